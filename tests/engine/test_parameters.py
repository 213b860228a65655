"""The record of each parameter, and the table that ends a report."""

import pickle
import re

import pytest
import torch

from gradblame import Report
from gradblame.session import Session
from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.culprits import CULPRIT
from gradblame.view.graph.subject import subjects_of
from gradblame.view.printed.findings import diagnosis_text
from support.watched import run

LOOP = """
net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
first, last = net
x = torch.ones(2)
{start}
opt = torch.optim.SGD({held}, lr=0.1)
for _ in range(4):
    opt.zero_grad()
    last({hidden}).sum().backward()
    {between}
    opt.step()
"""


def loop(start="", held="net.parameters()", hidden="first(x)", between=""):
    return LOOP.format(start=start, held=held, hidden=hidden, between=between)


def links(text, deep=True):
    return {one.name: one.failed for one in run(text, deep).diagnosis.parameters}


FAILURES = [
    ("requires-grad", loop(start="first.requires_grad_(False)")),
    ("loss", loop(hidden="x")),
    ("gradient", loop(hidden="first(x).detach()")),
    ("non-zero", loop(hidden="first(x).sign()")),
    ("kept", loop(between="first.zero_grad()")),
    ("kept", loop(between="first.zero_grad(set_to_none=False)")),
    ("kept", loop(between="for p in first.parameters(): p.grad.data.zero_()")),
    ("updater", loop(held="last.parameters()")),
    ("moves", loop(held="[dict(params=first.parameters(), lr=0), dict(params=last.parameters())]")),
]


@pytest.mark.parametrize(("link", "text"), FAILURES)
def test_the_first_link_that_fails_is_recorded(link, text):
    passed = {"net.1.weight": "", "net.1.bias": ""}
    assert links(text) == {"net.0.weight": link, "net.0.bias": link, **passed}


def test_weight_decay_does_not_hide_a_gradient_of_zero():
    text = loop(hidden="first(x).sign()").replace("lr=0.1", "lr=0.1, weight_decay=0.1")
    assert links(text)["net.0.weight"] == "non-zero"


def test_a_gradient_that_is_not_finite_is_a_failed_link():
    assert links(loop(hidden="(first(x) * 0).sqrt()"))["net.0.weight"] == "finite"


@pytest.mark.parametrize(("deep", "verb"), [(True, "learned"), (False, "updated")])
def test_a_healthy_run_ends_with_one_line(deep, verb):
    text = diagnosis_text(run(loop(), deep).diagnosis)
    assert text.endswith(f"4 optimizer steps.\n\nParameters: 4 of 4 {verb}.")


def test_the_table_goes_by_module_and_names_the_cause():
    watched = run(loop(hidden="first(x).detach()"))
    assert diagnosis_text(watched.diagnosis).split("\n")[-2:] == [
        "Parameters: 2 of 4 learned.",
        "  net.0  2 tensors  feeds a loss, but gets no gradient  "
        f"cut-graph, {watched.findings[0].blame}",
    ]


def test_a_symptom_that_no_kind_explains_is_still_shown():
    text = diagnosis_text(run(loop(hidden="x").replace("range(4)", "range(1)")).diagnosis)
    assert text.endswith("net.0  2 tensors  has no path to a loss  cause unknown")


def test_a_run_that_ends_before_its_first_step_gets_no_table():
    text = diagnosis_text(run(loop(hidden="first(x).exp().add_(1)")).diagnosis)
    assert text.endswith("\n\nParameters: no update was seen for 4 tensors.")


@pytest.mark.parametrize(
    "text",
    [
        loop(start="nn.init.zeros_(last.weight)"),
        loop(between="first.weight.grad[0].zero_()"),
        loop(between="net.zero_grad()\n    for p in net.parameters(): p.grad = torch.ones_like(p)"),
        loop(between="net.zero_grad(False)\n    for p in net.parameters(): p.grad.add_(1)"),
        loop()
        .replace("opt.step()", "for p in net.parameters(): p.data -= p.grad")
        .replace("opt = torch.optim.SGD(net.parameters(), lr=0.1)", "opt = net"),
    ],
    ids=["zero at first", "masked", "assigned", "refilled", "by hand"],
)
def test_other_ways_to_learn_fail_no_link(text):
    assert list(links(text).values()) == [""] * 4


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "complex64"])
def test_one_changed_element_of_a_large_table_is_a_move(dtype):
    (record,) = run(f"""
        table = nn.Parameter(torch.zeros(5000, 3, dtype=torch.{dtype}).t())
        opt = torch.optim.SGD([table], lr=0.5)
        (table[1, 7] - 1).abs().backward()
        opt.step()
    """).diagnosis.parameters
    assert (record.failed, record.moved, record.gradients, record.updates) == ("", True, 1, 1)


def test_a_watch_that_outlasts_an_older_one_keeps_its_own_record():
    weight = torch.ones(2, requires_grad=True)
    older, newer = Session(deep=True), Session(deep=True)
    older.start()
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for change in (newer.start, older.stop, newer.stop):
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
        change()
    records = [session.diagnosis().parameters[0] for session in (older, newer)]
    assert [(one.updates, one.failed) for one in records] == [(2, ""), (2, "")]
    assert newer.findings() == ()


def test_the_records_are_saved_and_loaded(tmp_path):
    report = Report(run(loop(hidden="first(x).detach()")).diagnosis)
    report.save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json").parameters == report.parameters != ()


def test_one_line_gets_a_warning_for_each_cause():
    held = "[dict(params=first.parameters()), dict(params=last.parameters(), lr=0)]"
    text = loop(held=held, hidden="first(x).sign()").replace(
        "backward()\n    \n    ", "backward(); "
    )
    warnings = run(text).diagnosis.warnings
    assert [(one.cause, one.tensors[0]) for one in warnings] == [
        ("dies", "net.0.weight"),
        ("zero-rate", "net.1.weight"),
    ]
    assert warnings[0].blame.line == warnings[1].blame.line


def test_an_error_in_backward_explains_the_gradient_that_never_came():
    records = run("""
        actor, critic = nn.Linear(2, 2), nn.Linear(2, 1)
        a, c = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (actor, critic))
        score = critic(actor(torch.ones(2))).sum()
        critic(torch.ones(2)).sum().backward()
        c.step()
        score.backward()
    """).diagnosis.parameters
    failed = [(one.name, one.failed, one.kind) for one in records if one.failed]
    assert failed == [(f"actor.{name}", "gradient", "overwritten") for name in ("weight", "bias")]


def test_one_zero_gradient_before_an_error_is_no_failure():
    records = run("""
        cell, state = nn.RNNCell(1, 2), torch.zeros(2)
        opt = torch.optim.SGD(cell.parameters(), lr=0.1)
        for _ in range(2):
            state = cell(torch.ones(1), state)
            state.sum().backward()
            opt.step()
    """).diagnosis.parameters
    assert [(one.updates, one.failed) for one in records] == [(1, "")] * 4


def test_a_rebinding_under_no_grad_is_told_to_update_in_place():
    (finding,) = run("""
        w = torch.ones(2, requires_grad=True)
        for _ in range(2):
            w.square().sum().backward()
            with torch.no_grad():
                w = w - 0.1 * w.grad
    """).findings
    assert "`p -= lr * p.grad`" in finding.notes[-1]


@pytest.mark.parametrize(("when", "link"), [("step == 2", "updater"), ("True", "")])
def test_it_takes_two_changes_to_count_as_updated_by_hand(when, link):
    text = f"""
net = nn.Linear(2, 1, bias=False)
for step in range(8):
    if {when}:
        net.weight.detach().numpy()[:] += 1
    net.zero_grad()
    net(torch.ones(2)).sum().backward()
"""
    assert links(text) == {"net.weight": link}


def code_at(text, site):
    return text.split("\n")[site.line - 1][site.column : site.end_column]


def test_a_group_is_named_after_the_parameter_that_its_span_makes():
    text = """\
net = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2), nn.Linear(2, 5), nn.Linear(5, 1))
opt = torch.optim.SGD(net[3].parameters(), lr=0.1)
for _ in range(3):
    net.zero_grad(); net(torch.ones(4)).sum().backward(); opt.step()
"""
    diagnosis = run(text).diagnosis
    (finding,) = diagnosis.findings
    assert code_at(text, finding.blame) == "nn.Linear(4, 3)"
    assert finding.title.startswith("net.0 (and 2 more)")
    assert finding.tensors[0].startswith("net.0.")
    graph = diagnosis.graphs[finding.graph]
    marked = {graph.nodes[mark.node].output.name: code_at(text, mark.site) for mark in graph.marks}
    blamed = {one.name: code_at(text, one.blame) for one in diagnosis.parameters if one.blame}
    assert marked == blamed
    assert blamed["net.2.bias"] == "nn.Linear(2, 5)"


def test_two_ops_on_one_line_each_get_their_own_parameters():
    text = """\
a, b = nn.Linear(2, 1), nn.Linear(2, 1); x = torch.ones(2)
opt = torch.optim.SGD([*a.parameters(), *b.parameters()], lr=0.1)
for _ in range(4):
    opt.zero_grad(); (a(x).round() + b(x).softmax(0)).sum().backward(); opt.step()
"""
    assert [(code_at(text, one.blame), one.tensors) for one in run(text).diagnosis.warnings] == [
        ("a(x).round()", ("a.weight", "a.bias")),
        ("b(x).softmax(0)", ("b.weight", "b.bias")),
    ]


STOPPING = """\
net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)); first, last = net
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(12):
    if step == 4: {change}
    opt.zero_grad(); last(first(torch.ones(2))).sum().backward(); opt.step()
"""


@pytest.mark.parametrize(
    ("change", "row"),
    [
        ("first.requires_grad_(False)", r"frozen  cell \d+:4"),
        ("first = torch.clone", "no gradient  cause unknown"),
        ("first = lambda x: net[0](x).detach()", r"no gradient  cell \d+:4"),
        ("opt = torch.optim.SGD(last.parameters(), lr=0.1)", "no update  cause unknown"),
    ],
)
def test_a_layer_that_stops_later_gets_a_row_and_no_warning(change, row):
    diagnosis = run(STOPPING.format(change=change)).diagnosis
    assert diagnosis.findings == diagnosis.warnings == ()
    summary, shown = diagnosis_text(diagnosis).split("\n")[-2:]
    assert summary == "Parameters: 4 of 4 learned, and 2 of them then stopped."
    assert re.fullmatch(f"  net.0  2 tensors  stopped after step 4: {row}", shown)


def test_a_gradient_that_becomes_zero_has_its_row_and_its_op():
    change = "first = lambda x: net[0](x).round()"
    diagnosis = run(STOPPING.format(change=change).replace("range(12)", "range(30)")).diagnosis
    (warning,) = diagnosis.warnings
    assert warning.title == "the gradient of net.0 has become zero"
    assert (warning.blame.line, warning.cause) == (4, "dies")
    assert "gradient is zero from step 16 or earlier" in diagnosis_text(diagnosis)


def test_a_cut_before_an_item_is_shown_too():
    text = """\
first, last = nn.Linear(2, 2), nn.Linear(2, 1)
hidden = first(torch.ones(2)).detach()
error = last(hidden).item()
torch.tensor(error).backward()
"""
    (finding,) = run(text).findings
    assert [label.site.line for label in finding.labels] == [2, 3, 4]


def test_a_cut_in_compiled_code_is_reported_once_for_the_weight_and_the_bias():
    compiled = "torch.compile(lambda x: last(first(x).detach()), backend='aot_eager')"
    text = loop(start=f"whole = {compiled}").replace("last(first(x)).sum", "whole(x[None]).sum")
    diagnosis = run(text).diagnosis
    (reported,) = diagnosis.findings + diagnosis.warnings  # a warning where torch hides the ops
    assert reported.tensors == ("net.0.weight", "net.0.bias")
    assert "--eager" in reported.notes[-1]


def test_a_loop_that_goes_on_without_its_step_is_a_stop():
    diagnosis = run(STOPPING.format(change="opt.step = lambda: None")).diagnosis
    assert "net  4 tensors  stopped after step 4: no update" in diagnosis_text(diagnosis)


def test_gradients_after_the_last_step_are_no_stop():
    text = loop() + "for _ in range(5):\n    net.zero_grad(); net(x).sum().backward()"
    assert diagnosis_text(run(text).diagnosis).endswith("Parameters: 4 of 4 learned.")


def test_the_weights_of_an_outdated_optimizer_share_one_explained_row():
    text = loop(start="old = list(copy.deepcopy(net).parameters())", held="old")
    diagnosis = run(text.replace("for _", "del old\nfor _")).diagnosis
    row = r"\(no name\) +4 tensors  has no path to a loss +untrained-parameter, cell \d+:6\n"
    assert re.search(row, diagnosis_text(diagnosis) + "\n")


class Counting(torch.nn.Linear):
    def forward(self, x):
        self.requires_grad, self.last = True, super().forward(x)
        return self.last * hasattr(self, "requires_grad")


def test_the_hook_on_assignments_leaves_modules_as_they_are():
    def behaviour():
        plain, flagged = torch.nn.Identity(), Counting(1, 1).requires_grad_(False)
        flagged.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.ones(1)})
        result = torch.compile(flagged, backend="eager", fullgraph=True)(torch.ones(1))
        copied = pickle.loads(pickle.dumps(flagged))
        return hasattr(plain, "requires_grad"), dir(plain), copied.requires_grad, result.item()

    original, session = torch.nn.Module.__setattr__, Session(deep=True)
    session.start()
    try:
        watched = behaviour()
    finally:
        session.stop()
    assert torch.nn.Module.__setattr__ is original
    assert watched == behaviour()
    assert session.diagnosis().own_fault == ""


def test_an_ignored_warning_still_explains_its_row():
    text = loop(hidden="first(x).sign()").replace("backward()", "backward()  # gradblame: ignore")
    diagnosis = run(text).diagnosis
    assert diagnosis.warnings == ()
    assert [one.kind for one in diagnosis.parameters if one.failed] == ["idle-parameter"] * 2


def test_a_gradient_that_dies_in_compiled_code_gets_the_command_that_shows_its_line():
    start = "flat = torch.compile(lambda h: h.sign(), backend='aot_eager')"
    (warning,) = run(loop(start=start, hidden="flat(first(x))")).diagnosis.warnings
    assert "--eager" in warning.notes[-1]


def test_the_guilty_box_is_linked_only_to_what_its_span_makes():
    diagnosis = run(loop(start="old = copy.deepcopy(net)", held="old.parameters()")).diagnosis
    diagram = build_diagram(subjects_of(diagnosis)[0])
    linked = [link.head for link in diagram.links.values() if link.tail == CULPRIT]
    assert {diagram.boxes[box].rows[0].name for box in linked} == {"net.0.weight"}
