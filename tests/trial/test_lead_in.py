"""A long way to the fault is run unwatched, and no verdict is the worse for it."""

import re

import pytest

from gradblame.trial import Judge
from gradblame.trial import judge as judge_module
from support.trials import FIX, PATIENT, edited, program

# The pause makes the first 40 steps worth passing quickly.
LATE = """\
import copy, time
body, head = nn.Linear(3, 4), nn.Linear(4, 1)
average = copy.deepcopy(head)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
for step in range(50):
    time.sleep(2 if step == 1 else 0)
    x = torch.randn(8, 3)
    hidden = body(x).tanh()
    if step >= 40:
        hidden += 1
    loss = F.mse_loss(head(hidden), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step < 9:
        average.load_state_dict(head.state_dict())
"""
# About 42,000 torch calls come before the first backward call.
ACTING = """\
body, head = nn.Linear(3, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
def act(x):
    hidden = body(x).tanh()
    hidden += 1
    return head(hidden)
memory = [act(torch.randn(3)).item() for _ in range(7000)]
for step in range(6):
    loss = (act(torch.randn(8, 3)) - memory[step]).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


@pytest.fixture
def runs(monkeypatch):
    """The runs that are made, each as its role, with "+" if it has a lead-in."""
    made, run_trial = [], judge_module.run_trial

    def noting(program, plan, *rest):
        made.append(plan.role + "+" * bool(plan.lead_in))
        return run_trial(program, plan, *rest)

    monkeypatch.setattr(judge_module, "run_trial", noting)
    return made


def assert_judged(judge, text, changes, pattern):
    judgement = judge.judge(program(edited(text, changes)))
    assert re.match(pattern, f"{judgement.verdict}: {judgement.reason}"), judgement.reason
    return judgement


@pytest.fixture(scope="module")
def late():
    return Judge(program(LATE), PATIENT)


def test_a_late_fault_takes_one_watched_run_and_the_verdict_says_what_was_compared(runs):
    judgement = assert_judged(Judge(program(LATE), PATIENT), LATE, FIX, "verified")
    assert runs == ["control", "reference+", "edit+"]
    assert judgement.notes[0].startswith("At the first 37 backward calls the two programs have")


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"hidden += 1": "hidden.data += 1"}, "masked.*`silent-overwrite` at cell 2:10"),
        (
            {"hidden += 1": "hidden = hidden + 2"},
            "changed.*the gradient of `body` differs.* at step 41",
        ),
        ({"hidden += 1": "hidden.add_(1)"}, "failing: PyTorch still raises"),
        ({"loss.backward()": "loss.detach().backward()"}, "failing.*`cut-graph` at cell 2:13"),
        (
            FIX | {"    if step < 9": "    if step == 44: break\n    if step < 9"},
            "masked.*45 steps of 50",
        ),
        ({"x = torch.randn": "x = torch.randm"}, "failing.*AttributeError"),
    ],
)
def test_a_wrong_edit_needs_no_whole_reference(late, runs, changes, pattern):
    assert_judged(late, LATE, changes, pattern)
    assert "reference" not in runs


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"x[:, :1])": "x[:, :1] + (step == 5))"}, "changed.*at step 6"),
        ({"step < 9": "step < 8"}, "(changed|masked).*`average`"),
        ({"hidden + 1": "hidden + float('nan')"}, "masked.*nan-gradient"),
        ({"lr=0.1": "lr=1 / 10"}, "verified"),
    ],
    ids=[
        "an early loss",
        "a weight that no loss reads",
        "another kind of fault",
        "a line of the set-up",
    ],
)
def test_what_an_edit_does_in_the_lead_in_is_watched(late, runs, changes, pattern):
    judgement = assert_judged(late, LATE, FIX | changes, pattern)
    assert [run for run in runs if run.startswith("edit")] == ["edit+", "edit"]
    assert "At the first" not in " ".join(judgement.notes)


def test_the_lead_in_ends_where_no_graph_is_shared(runs):
    two_losses = "loss.backward(retain_graph=True)\n    hidden.sum().backward()"
    text = edited(LATE, {"loss.backward()": two_losses})
    judgement = assert_judged(Judge(program(text), PATIENT), text, FIX, "verified")
    assert runs == ["control", "reference+", "edit+"]
    assert judgement.notes[0].startswith("At the first 76 backward calls")


@pytest.mark.parametrize(
    "block",
    [
        "torch.device('cpu')",
        "torch.autograd.graph.save_on_cpu() if step < 5 else torch.enable_grad()",
    ],
    ids=["a mode", "saved-tensor hooks"],
)
def test_a_program_with_hooks_of_its_own_is_watched_in_its_lead_in(runs, block):
    text = edited(LATE, {"    loss.backward()": f"    with {block}:\n        loss.backward()"})
    judge = Judge(program(text), PATIENT)
    assert_judged(judge, text, FIX, "verified")
    assert_judged(judge, text, {"hidden += 1": "hidden.data += 1"}, "masked.* at step 41")
    assert runs == ["control", "reference+", "reference+", "edit+", "edit+"]


@pytest.mark.parametrize(
    ("making", "is_watched"),
    [
        ("w = head.weight.data", True),
        ("w = torch.ones(1, 4); head.weight.data = w[:]", True),
        ("w = head.weight.data.detach()", False),
    ],
)
def test_a_write_through_an_alias_from_the_lead_in_is_still_found(making, is_watched):
    alias = {"for step": f"{making}\nfor step", "hidden += 1": "pass"}
    decay = "    step < 40 or w.copy_(w * (1 - 1e-6))\n    loss.backward()"
    text = edited(LATE, alias | {"    loss.backward()": decay})
    judge = Judge(program(text), PATIENT)
    assert judge.control().lead_in.is_watched == is_watched
    assert_judged(judge, text, {"(1 - 1e-6)": "0.999999"}, "masked.*silent-overwrite")


@pytest.mark.parametrize(("origin", "has_lead_in"), [("head.weight", False), ("x.exp()", True)])
def test_an_alias_from_a_long_start_matters_only_if_its_tensor_lives_on(origin, has_lead_in):
    keeping = f"def act(x):\n    kept.append({origin}.data)"
    text = edited(ACTING, {"def act(x):": f"kept = []\n{keeping}"})
    assert bool(Judge(program(text), PATIENT).control().lead_in) == has_lead_in


@pytest.mark.parametrize(
    "changes",
    [
        {
            "optimizer.step()": "for p in [*body.parameters(), *head.parameters()]: "
            "p.data -= 0.1 * p.grad"
        },
        {
            "randn(8, 3)": "randn(8, 3, requires_grad=True)",
            "    loss = ": "    g = torch.autograd.grad(body(x).sum(), x, create_graph=True)[0]\n"
            "    loss = g.pow(2).mean() + ",
        },
    ],
    ids=["updates by hand", "a gradient penalty"],
)
def test_gradients_that_no_optimizer_applies_do_not_end_the_lead_in(runs, changes):
    text = edited(LATE, changes)
    assert_judged(Judge(program(text), PATIENT), text, FIX, "verified")
    assert runs == ["control", "reference+", "edit+"]


def test_early_gradients_of_an_input_are_compared():
    saliency = {
        "torch.randn(8, 3)": "torch.randn(8, 3, requires_grad=step < 20)",
        "    optimizer.step()": "    optimizer.step()\n    print(x.grad)",
    }
    text = edited(LATE, saliency)
    changes = FIX | {"x[:, :1]": "x[:, :1].detach()"}
    assert_judged(Judge(program(text), PATIENT), text, changes, "changed.*the gradient of `x`")


def test_a_program_that_turns_random_after_the_lead_in_does_not_blame_the_edit(runs):
    text = edited(
        LATE, {"    x = ": "    step < 38 or torch.manual_seed(time.time_ns())\n    x = "}
    )
    assert_judged(Judge(program(text), PATIENT), text, FIX, "unchecked.*does not repeat")
    assert "reference" not in runs


def test_a_fault_that_may_begin_in_the_set_up_has_no_lead_in():
    text = edited(LATE, {"hidden += 1": "hidden = hidden * float('nan')"})
    control = Judge(program(text), PATIENT).control()
    assert ([one.kind for one in control.findings], control.lead_in) == (["nan-gradient"], None)


def test_a_long_start_without_training_is_passed_and_all_gradients_are_compared(runs):
    judge = Judge(program(ACTING), PATIENT)
    judgement = assert_judged(judge, ACTING, FIX, "verified")
    assert len(judgement.comparisons[0].edit_norms) == 6
    assert_judged(judge, ACTING, {"hidden += 1": "hidden.data += 1"}, "masked.*silent-overwrite")
    assert runs == ["control", "reference+", "edit+", "edit+"]


def test_a_graph_from_the_long_start_needs_a_whole_watch(runs):
    kept = {"act(torch.randn(3)).item()": "act(torch.randn(3)) * 1", "[step]": "[3000 + step]"}
    text = edited(
        ACTING, kept | {"range(6)": "range(2)", "    optimizer.step()": "optimizer.step()"}
    )
    assert_judged(Judge(program(text), PATIENT), text, FIX, "verified")
    assert runs == ["control", "reference+", "reference", "edit"]


@pytest.mark.parametrize("steps", [1, 6])
def test_a_write_that_no_longer_reaches_its_caller_is_named_after_a_long_start(steps):
    text = f"""\
        w = torch.ones(3, requires_grad=True)
        def report(p):
            p *= 100
        for _ in range(21000):
            report(torch.ones(3))
        for step in range({steps}):
            p = w.sigmoid()
            report(p)
            p.sum().backward()"""
    changes = {"p *= 100": "p = p.clone() * 100"}
    judge = Judge(program(text), PATIENT)
    assert judge.control().lead_in
    assert_judged(judge, text, changes, "changed.*The write no longer reaches `p`")
