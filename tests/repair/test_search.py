"""Ranking, progress, limits, and where edits may go."""

import re
import threading
from textwrap import dedent
from unittest import mock

import pytest
from msgspec import structs

from gradblame.cancelling import CancelToken
from gradblame.model.errors import GradblameError
from gradblame.model.site import Source
from gradblame.repair import apply, find_fixes
from gradblame.source import cells_program, load_program
from gradblame.trial import Judge, Limits
from support.faults import CASES, rivals_only, search
from support.trials import FIX, IMPORTS, PATIENT, TRAINING, edited, program, short_comparisons

# A small program's trial runs to its end. With this in its loop, it stops after the fault.
LONG = "    for _ in range(1100): torch.ones(1)\n"


def search_as_if_slow(before):
    with mock.patch("gradblame.repair.search._SLOW_SECONDS", 0):
        return find_fixes(before, judge=Judge(before, PATIENT))


def case(name):
    return load_program(str(CASES / name / "case.py"))


def verdicts(fixes):
    return [one.judgement.verdict for one in fixes.candidates]


@pytest.fixture(scope="module")
def ddpg():
    snapshots = []
    return search(case("forum-ddpg-critic-step"), on_progress=snapshots.append), snapshots


def test_verified_comes_before_changed_and_wrong_edits_come_last(ddpg):
    fixes, _ = ddpg
    order = ["verified", "changed", "masked", "failing"]
    assert list(dict.fromkeys(verdicts(fixes))) == order
    assert fixes.best is fixes.candidates[0]
    assert [one.family for one in fixes.candidates if one.recommended] == ["reorder", "recompute"]


def test_tempting_edits_are_listed_with_why(ddpg):
    wrong = [one for one in ddpg[0].candidates if not one.recommended]
    assert wrong[0].title.startswith("Move `critic_optimizer.step()` below")
    assert "stray-gradient" in wrong[0].judgement.reason
    (tempting,) = (one for one in wrong if one.family == "tempting")
    assert (tempting.judgement.verdict, "retain_graph=True" in tempting.diff) == ("failing", True)
    assert "not from being overwritten" in tempting.objection


def test_verdicts_are_reported_as_they_arrive(ddpg):
    fixes, snapshots = ddpg
    assert snapshots[-1] == fixes
    assert [one.done for one in snapshots] == [False] * (len(snapshots) - 1) + [True]
    assert {one.tried for one in snapshots} == set(range(fixes.tried + 1))
    first = next(one for one in snapshots if one.tried == 1)
    assert first.best.id == fixes.best.id
    assert first.planned > 1
    assert first.seconds_left > 0
    assert "unchecked" in verdicts(first)


def test_the_smallest_verified_edit_is_best():
    fixes = search(program(TRAINING))
    assert verdicts(fixes).count("verified") > 1
    assert fixes.best.edits == (Source("cell 2", edited(TRAINING, FIX)),)


def test_a_second_fault_is_fixed_too_and_half_way_steps_are_not_listed():
    fixes = search(case("normalize-two-towers"))
    assert "r = r / (r.norm" in fixes.best.diff
    assert "q = q / (q.norm" in fixes.best.diff
    assert not fixes.best.judgement.diagnosis.findings
    halves = [one for one in fixes.candidates[1:] if "out of place" in one.title]
    assert not halves


@short_comparisons
@rivals_only()
def test_an_edit_is_not_recommended_if_a_later_fault_has_no_fix():
    text = TRAINING + LONG + "head(x.new_ones(4)).argsort().float().sum().backward()\n"
    fixes = search(program(text))
    assert fixes.best is None
    assert "later the program meets another: `cut-graph`" in fixes.candidates[0].objection


@short_comparisons
@rivals_only()
def test_a_fault_beyond_the_trial_is_fixed_too_and_a_change_is_not_called_verified():
    first = edited(TRAINING, {"hidden += 1": "hidden = hidden.detach()"})
    fixes = search(program(first + LONG + edited(TRAINING, {"12": "2"})))
    assert [finding.kind for finding in fixes.diagnosis.findings] == ["cut-graph"]
    assert fixes.best.judgement.verdict == "changed"
    assert ".detach()" not in fixes.best.edits[0].text
    assert "hidden = hidden + 1" in fixes.best.judgement.diff


def test_retain_graph_goes_once_it_hides_nothing():
    best = search(case("forum-retain-graph")).best
    assert best.judgement.verdict == "verified"
    assert "td_error.detach()" in best.diff
    assert "retain_graph" not in best.edits[0].text


def test_without_trials_everything_is_listed_unchecked():
    fixes = search(program(TRAINING), trials=False)
    assert set(verdicts(fixes)) == {"unchecked"}
    assert (fixes.tried, fixes.best) == (0, None)
    assert "+    hidden = hidden + 1" in fixes.candidates[0].diff
    assert "trials are turned off" in fixes.summary


def test_cancelling_keeps_what_was_found_and_lists_the_rest():
    cancel = CancelToken()
    fixes = search(
        program(TRAINING), cancel=cancel, on_progress=lambda now: now.tried and cancel.set()
    )
    assert fixes.best.judgement.verdict == "verified"
    assert fixes.tried < fixes.planned
    assert "cancelled" in fixes.candidates[-1].judgement.reason


def test_cancelling_ends_the_trial_in_flight():
    cancel = CancelToken()
    threading.Timer(1, cancel.set).start()
    fixes = search(program("while True: pass"), cancel=cancel)
    assert "cancelled" in fixes.problem


def test_the_time_limit_leaves_candidates_unchecked():
    judge = Judge(program(TRAINING), PATIENT)
    judge.control()
    fixes = search(judge.before, judge=judge, time_limit=1e-9)
    assert set(verdicts(fixes)) == {"unchecked"}
    assert "time limit" in fixes.candidates[0].judgement.reason


@pytest.mark.parametrize("limit", [0, -1, float("nan")])
def test_a_bad_time_limit_is_refused(limit):
    with pytest.raises(GradblameError, match="time limit"):
        find_fixes(program(TRAINING), time_limit=limit)


def test_a_clean_program_has_nothing_to_fix():
    fixes = search(program(edited(TRAINING, FIX)))
    assert (fixes.candidates, fixes.problem, fixes.diagnosis.findings) == ((), "", ())


def test_a_program_that_fails_for_another_reason_is_a_problem():
    fixes = search(program("1 / 0"))
    assert "ZeroDivisionError" in fixes.problem
    assert not fixes.candidates


@rivals_only()
def test_magic_lines_and_other_cells_stay_as_they_are():
    text = "%%gradblame\n!echo start\n%matplotlib inline\n" + TRAINING + "%time done = 1"
    before = cells_program([Source("cell 1", IMPORTS), Source("cell 7", text)])
    after = apply(before, search(before).best)
    assert after.cells == (before.cells[0], Source("cell 7", edited(text, FIX)))


LAYER = "def squash(h):\n    h += 1  # shift\n    return h\n"
CALLER = f"""\
    {IMPORTS}
    import sys; sys.path.insert(0, "site-packages")
    from layer import squash
    w = torch.ones(3, requires_grad=True)
    squash(w.exp()).sum().backward()
    """


def search_with_layer_in(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / "layer.py").write_text(LAYER)
    (tmp_path / "train.py").write_text(dedent(CALLER))
    fixes = search(load_program("train.py"))
    assert (tmp_path / folder / "layer.py").read_text() == LAYER
    return fixes


@rivals_only()
def test_a_fault_in_an_imported_module_is_fixed_there(tmp_path, monkeypatch):
    best = search_with_layer_in(".", tmp_path, monkeypatch).best
    assert best.edits == (Source("layer.py", LAYER.replace("h += 1", "h = h + 1")),)


def test_an_installed_package_is_shielded_from_the_users_line(tmp_path, monkeypatch):
    fixes = search_with_layer_in("site-packages", tmp_path, monkeypatch)
    assert {edit.file for one in fixes.candidates for edit in one.edits} == {"train.py"}
    assert "squash(w.exp().clone())" in fixes.best.edits[0].text
    assert fixes.best.judgement.verdict == "verified"
    assert "Your own line train.py:5 can shield the tensor" in fixes.notes[0]


def test_a_slow_programs_search_ends_at_the_first_verified_edit():
    before = program(TRAINING)
    fixes = search_as_if_slow(before)
    assert (fixes.tried, fixes.best.judgement.verdict) == (1, "verified")
    assert "the program is slow" in fixes.candidates[1].judgement.reason


SEVERAL_WRITES = """\
    w = torch.ones(3, requires_grad=True)
    a, b, c = w.exp(), w.tanh(), w.sigmoid()
    a += 1
    b *= 2
    c -= 3
    (a * b * c).sum().backward()"""
SEVERAL_STEPS = """\
    actor, one, two = nn.Linear(2, 2), nn.Linear(2, 1), nn.Linear(2, 1)
    acting, first, second = (torch.optim.SGD(m.parameters(), lr=0.1) for m in (actor, one, two))
    for x in torch.randn(3, 2):
        actor_loss = one(actor(x)).sum() + two(actor(x)).sum()
        first.zero_grad()
        one(x).sum().backward()
        first.step()
        second.zero_grad()
        two(x).sum().backward()
        second.step()
        acting.zero_grad()
        actor_loss.backward()
        acting.step()"""


@pytest.mark.parametrize("text", [SEVERAL_WRITES, SEVERAL_STEPS], ids=["writes", "steps"])
def test_a_slow_program_with_several_guilty_lines_needs_one_trial(text):
    judge = Counting(before := program(dedent(text)), PATIENT)
    with mock.patch("gradblame.repair.search._SLOW_SECONDS", 0):
        fixes = find_fixes(before, judge=judge)
    assert len(fixes.diagnosis.findings) > 1
    assert (judge.trials, fixes.best.judgement.verdict) == (1, "verified")


def test_a_program_with_an_early_fault_is_slow_if_its_trials_are():
    class EarlyFault(Judge):
        def control(self, *args):
            return structs.replace(super().control(*args), seconds=0.0)

    before = program(TRAINING)
    with mock.patch("gradblame.repair.search._SLOW_SECONDS", 0):
        fixes = find_fixes(before, judge=EarlyFault(before, PATIENT))
    assert (fixes.tried, fixes.best.judgement.verdict) == (2, "verified")
    assert "the program is slow" in fixes.summary


def test_a_run_that_was_stopped_is_a_problem_and_not_clean():
    before = program("import time; time.sleep(600)\n" + TRAINING)
    fixes = search(before, judge=Judge(before, Limits(time=0.5)))
    assert (fixes.best, fixes.needs) == (None, "time")
    assert "was stopped" in fixes.problem


def test_a_line_that_did_not_run_is_not_edited():
    unused = "def unused(loss):\n    loss.backward(retain_graph=True)\n    return nn.ReLU(True)\n"
    text = """\
        layers = [nn.Linear(2, 2), nn.Sigmoid(), nn.ReLU(True), nn.Sigmoid(), nn.ReLU(True)]
        nn.Sequential(*layers)(torch.ones(2)).sum().backward(retain_graph=True)"""
    fixes = search(program(unused + dedent(text)))
    assert fixes.best.judgement.verdict == "verified"
    assert "True" not in fixes.best.edits[0].text.removeprefix(unused)
    assert all(one.edits[0].text.startswith(unused) for one in fixes.candidates)


def test_what_the_code_computed_and_what_it_meant_are_both_offered():
    text = """\
        w, shift = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
        def decode(tokens):
            tokens += shift
            return tokens.sin().sum()
        codes = w * 2
        (decode(codes) + decode(codes)).backward()"""
    fixes = search(program(text))
    offered = {one.family: one.judgement.verdict for one in reversed(fixes.candidates)}
    assert fixes.best.family == "clone-saved"
    assert (offered["clone-saved"], offered["out-of-place"]) == ("verified", "changed")
    assert "no longer changes the tensor that `tokens` came from" in fixes.notes[0]


def test_another_design_of_the_loss_is_advice():
    text = """\
        net = nn.Linear(2, 1)
        F.mse_loss((net(torch.ones(3, 2)) > 0).float(), torch.ones(3, 1)).backward()"""
    fixes = search(program(text))
    assert [one.family for one in fixes.candidates] == ["tempting"]
    assert "`cross_entropy` on the scores" in fixes.notes[0]


class Counting(Judge):
    trials = 0

    def judge(self, *args):
        self.trials += 1
        return super().judge(*args)


@pytest.mark.parametrize("find", [search, search_as_if_slow])
def test_the_needless_parts_of_a_fix_are_dropped(find):
    text = """\
        %matplotlib inline
        net = nn.Sequential(
            nn.Linear(2, 9), nn.ReLU(True), nn.Linear(9, 9), nn.ReLU(True), nn.Linear(9, 9),
            nn.ReLU(True), nn.Linear(9, 9), nn.ReLU(True), nn.Linear(9, 9),
            nn.Sigmoid(), nn.ReLU({0}),
            nn.Linear(9, 9), nn.Sigmoid(), nn.ReLU({0}))
        net(torch.randn(5, 2)).sum().backward()"""
    best = find(program(text.format("True"))).best
    assert best.edits[0].text == dedent(text.format(""))
    assert best.title == "Turn off `inplace` in `nn.ReLU(True)` at lines 5 and 6"
    assert best.judgement.verdict == "verified"


def test_an_edit_with_one_part_is_tried_once():
    judge = Counting(before := program(TRAINING), PATIENT)
    fixes = search(before, judge=judge)
    assert judge.trials == len(fixes.candidates)


def test_a_cut_is_offered_only_where_the_graph_shows_that_it_helps():
    text = """\
        net = nn.Linear(2, 1)
        def predict(x):
            return net(x).tanh()
        x = torch.randn(4, 2)
        wanted = predict(x + 1)
        for _ in range(2):
            gap = predict(x) - wanted
            gap.square().sum().backward()"""
    offered = search(program(text), trials=False).candidates
    assert sorted(one.title for one in offered if one.family == "detach") == [
        "Detach `predict(x + 1)` at line 5",
        "Detach `wanted` at line 7",
    ]


@pytest.mark.parametrize("keeping", ["total += loss{}", "log.append((step, loss{}))"])
def test_a_warning_about_kept_graphs_is_fixed(keeping):
    text = f"total, log = 0, []\n{edited(TRAINING, FIX)}    {keeping}\n"
    fixes = search(program(text.format("")))
    assert fixes.diagnosis.findings == ()
    assert fixes.best.edits[0].text == text.format(".detach()")
    assert fixes.summary == "Found a fix that keeps the gradients. 1 edit was tried."


def test_no_change_is_recommended_for_a_lost_gradient_that_may_be_meant():
    skip = "if step % 4 == 3: optimizer.zero_grad()\n    optimizer.step()"
    fixes = search(program(edited(TRAINING, FIX | {"optimizer.step()": skip})))
    assert (fixes.diagnosis.findings, fixes.best) == ((), None)
    first = fixes.candidates[0]
    assert re.fullmatch(r"Remove `.*` before `optimizer.step\(\)`", first.title)
    assert first.objection.startswith("Its change is not known to be")


@rivals_only()
def test_a_loop_that_kept_the_old_optimizer_gets_the_new_one():
    new = "".join(TRAINING.splitlines(keepends=True)[:2]).replace("optimizer", "new")
    best = search(program(edited(TRAINING, FIX | {"for step": f"{new}for step"}))).best
    assert "    new.zero_grad()\n    loss.backward()\n    new.step()" in best.edits[0].text


@rivals_only()
def test_a_fix_says_that_it_leaves_an_evaluation_building_graphs():
    encode = "@torch.no_grad()\ndef encode(x):\n    return body(x)\n"
    text = encode + edited(TRAINING, FIX | {"body(x).tanh": "encode(x).tanh"})
    notes = [search(program(text + end)).best.judgement.notes for end in ("", "encode(x).sum()")]
    assert [any("builds graphs" in note for note in one) for one in notes] == [False, True]


def test_a_copied_line_draws_no_new_batch():
    text = """\
        net, head = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), nn.Linear(2, 1)
        first, second = (torch.optim.SGD(one.parameters(), lr=0.1) for one in (head, net))
        batches = iter(torch.randn(40, 4, 2))
        for _ in range(3):
            score = head(net(next(batches)))
            first.zero_grad()
            score.square().mean().backward(retain_graph=True)
            first.step()
            second.zero_grad()
            score.mean().backward()
            second.step()"""
    texts = [one.edits[0].text for one in search(program(text), trials=False).candidates]
    assert any(one.count("score = head(net(drawn))") == 2 for one in texts)
    assert {one.count("next(batches)") for one in texts} == {1}


def test_a_dict_is_not_cloned():
    text = """\
        def decode(outputs):
            outputs["score"][0] = 0
            return outputs["score"].sum()
        made = {"score": torch.ones(3, requires_grad=True).sigmoid()}
        decode(made).backward()"""
    before = program(text)
    diffs = [one.diff for one in search(before, trials=False).candidates]
    assert any('outputs["score"] = outputs["score"].clone()' in diff for diff in diffs)
    assert not [diff for diff in diffs if re.search(r"(outputs|made|})\.clone", diff)]


def test_a_helper_keeps_its_argument():
    text = """\
        def descend(loss, keep=False):
            loss.backward(retain_graph=keep)
        hidden = torch.ones(3, requires_grad=True).exp()
        descend(hidden.sum())
        descend(hidden.mean())"""
    fixes = search(program(text))
    assert "+descend(hidden.sum(), keep=True)" in fixes.best.diff
    assert all("retain_graph=keep" in one.edits[0].text for one in fixes.candidates)


@pytest.mark.parametrize(
    ("writes", "wider"),
    [
        ("for p in (w, b):\n    p -= p.grad\n", "the loop around `p -= p.grad`"),
        ("w -= w.grad\nb -= b.grad\n", "`w -= w.grad` and the writes after it"),
    ],
)
def test_a_title_says_how_much_goes_under_no_grad(writes, wider):
    start = f"{IMPORTS}\nw, b = (torch.ones(3, requires_grad=True) for _ in range(2))\n"
    fixes = find_fixes(program(f"{start}(w * b).sum().backward()\n{writes}"), trials=False)
    titles = [one.title for one in fixes.candidates]
    assert f"Put {wider} under `torch.no_grad()`" in titles
    assert len(set(titles)) == len(titles)


def test_an_error_that_the_fault_had_hidden_is_not_blamed_on_the_edit():
    text = TRAINING + "best = np.no_such_name\n"
    judge = Judge(program(text), PATIENT)
    fixes = find_fixes(program(text), judge=judge)
    assert fixes.best is None
    assert re.match(
        "No fix could be checked. Past the fault, .*`AttributeError.* first.$", fixes.summary
    )
    assert any("hidden = hidden + 1" in one.diff for one in fixes.candidates)
    own = judge.judge(program(edited(text, FIX | {"best = ": "np.other_name\nbest = "})))
    assert (own.verdict, own.failure.in_unedited) == ("failing", False)


def test_a_moved_update_leaves_another_updates_zero_grad_in_place():
    text = """\
        nets = actor, critic, value = [nn.Linear(2, 2) for _ in range(3)]
        first, second, third = (torch.optim.SGD(net.parameters(), lr=0.1) for net in nets)
        x = torch.randn(4, 2)
        loss = critic(actor(x)).sum()
        second.zero_grad(); critic(x).sum().backward(); second.step()
        third.zero_grad()
        value(x).sum().backward()
        third.step()
        if x.numel():
            loss.backward()
            first.step()
        """
    before = program(text)
    moved = find_fixes(before, trials=False).candidates[0]
    assert moved.title.startswith("Do the update of `loss.backward()` before")
    assert "third.zero_grad()\nvalue(x)" in apply(before, moved).cells[1].text
