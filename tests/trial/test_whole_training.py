"""Every step counts, and so do settings and saved files. A comparison that ends early says so."""

import pytest

from gradblame.model.judgement import Difference
from gradblame.trial import Judge, Limits
from support.trials import FIX, PATIENT, TRAINING, check, edited, judged, program, short_comparisons

STEP = "    optimizer.step()\n"
# Here a difference in the last bit grows until the two models have nothing in common.
CHAOTIC = edited(TRAINING, {"(12)": "(150)", "body(x).tanh()": "(5 * body(x)).sin().tanh()"})
SAVES = edited(TRAINING, {"for step": "best = 1e9\nfor step"}) + (
    "    if loss < best:\n        best = loss.item(); torch.save(head.state_dict(), 'best.pt')\n"
)
SCHEDULED = edited(
    TRAINING,
    {
        "for step": "plan = torch.optim.lr_scheduler.MultiStepLR(optimizer, [90], 0.5)\nfor step",
        STEP: STEP + "    plan.step()\n",
    },
)
LONG = edited(TRAINING, {"for step in range(12)": "late = 70\nfor step in range(100)"})
LONG = edited(LONG, {"x[:, :1]": "x[:, :1] + (step > late)"})


def test_rounding_that_training_magnifies_is_no_difference_and_hides_none():
    judge = Judge(program(CHAOTIC), PATIENT)
    rounding = {"hidden += 1": "hidden = hidden * 0.7 + 1 + hidden * 0.3"}
    same = judge.judge(program(edited(CHAOTIC, rounding)))
    assert (same.verdict, same.is_whole) == ("verified", True), same.reason
    assert "took the reference's weights" in same.notes[0]
    late = {"loss.backward": "(loss * (1.01 if step > 130 else 1)).backward"}
    other = judge.judge(program(edited(CHAOTIC, rounding | late)))
    assert other.verdict == "changed"
    assert "differs by 1% at step 132" in other.reason


def test_a_setting_counts_before_it_acts():
    judge = Judge(program(SCHEDULED), PATIENT)
    for change, name in ({"[90]": "[9000]"}, "milestones"), ({", 0.5)": ", 0.1)"}, "gamma"):
        judgement = judge.judge(program(edited(SCHEDULED, FIX | change)))
        assert (judgement.verdict, judgement.differences[0].type) == ("changed", "update")
        assert name in judgement.reason


def test_what_the_program_saves_is_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worst = judged(SAVES, FIX | {"1e9": "0", "loss < best": "loss > best"})
    assert (worst.verdict, worst.differences) == ("changed", (Difference("saved", ("best.pt",)),))
    check(
        SAVES,
        (FIX | {"head.state_dict()": "body.state_dict()"}, "changed.*other values in `best.pt`"),
        (FIX | {"torch.save(": "print("}, "changed.*no longer saves `best.pt`"),
        (FIX | {"'best.pt'": "'head.pt'"}, "verified"),
    )


@short_comparisons
@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({"late = 70": "late = 80"}, 3),
        ({"range(100)": "range(90)"}, 4),
        ({"step > late": "step >= late"}, 8),
        ({"(step > late)": "(step > late) * -1"}, 8),
    ],
)
def test_an_edit_that_could_act_later_needs_the_whole_program(change, line):
    early = judged(LONG, FIX | change)
    assert (early.verdict, early.needs) == ("unchecked", "whole")
    assert early.reason.startswith("Only the first 21 steps were compared.")
    assert f"cell 2:{line} could act later." in early.reason
    whole = judged(LONG, FIX | change, Limits(whole=True))
    assert whole.verdict in ("changed", "masked")
    assert whole.is_whole


@short_comparisons
def test_a_term_whose_weight_is_still_zero_could_act_later():
    total = "    weight = max(step - 50, 0)\n    loss = loss + weight * x.mean() * loss\n"
    text = edited(LONG, {"    optimizer.zero_grad()\n": f"    optimizer.zero_grad()\n{total}"})
    check(
        text,
        (FIX | {"loss + weight": "loss - weight"}, "unchecked.*could act later"),
        (FIX | {"x.mean()": "x.sum()"}, "unchecked.*could act later"),
        (FIX | {"x.mean()": "x.detach().mean()"}, "verified"),
    )


@short_comparisons
def test_an_edit_that_cannot_act_later_is_verified_early():
    said = "verified: Only the first 21 steps were compared."
    check(
        LONG,
        (FIX, said),
        ({"hidden += 1": "hidden = hidden.clone()\n    hidden += 1"}, said),
        (FIX | {"late": "switch", STEP: STEP + "    print(loss)\n"}, said),
    )


@short_comparisons
def test_a_slow_machine_gives_the_same_judgement():
    quick, slow = (
        judged(edited(LONG, {"    x = ": f"    __import__('time').sleep({pause})\n    x = "}), FIX)
        for pause in (0, 0.1)
    )
    assert (slow.reason, slow.comparisons) == (quick.reason, quick.comparisons)


LATE_FAULT = edited(TRAINING, {"(12)": "(50)", "hidden += 1": "if step >= 40: hidden += 1"})


def test_the_steps_before_a_late_fault_are_compared(runs):
    check(
        LATE_FAULT,
        (FIX, "verified"),
        ({"hidden += 1": "hidden.data += 1"}, "masked.*`silent-overwrite`.* at step 41"),
    )
    assert runs == ["control", "reference", "edit", "edit"]
    check(LATE_FAULT, (FIX | {"x[:, :1])": "x[:, :1] + (step == 5))"}, "changed.*at step 6"))


def test_a_program_that_turns_random_late_does_not_blame_the_edit():
    seed = "    step < 38 or torch.manual_seed(__import__('time').time_ns())\n    x = "
    check(edited(LATE_FAULT, {"    x = ": seed}), (FIX, "unchecked.*does not repeat"))
