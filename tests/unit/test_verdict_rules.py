"""The verdict's rules, on traces that are made by hand."""

from contextlib import ExitStack, nullcontext
from math import nan
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding
from gradblame.model.judgement import Failure
from gradblame.model.site import Site, Source
from gradblame.source import cells_program
from gradblame.trial.compare.tolerance import finite_part
from gradblame.trial.job import RunPlan
from gradblame.trial.judging.case import Case
from gradblame.trial.judging.coverage import Coverage
from gradblame.trial.judging.edited_lines import EditedLines
from gradblame.trial.judging.evidence import Evidence
from gradblame.trial.judging.expectation import Expectation
from gradblame.trial.judging.policy import Policy
from gradblame.trial.judging.reference import Reference
from gradblame.trial.judging.stop_rule import StopRule
from gradblame.trial.judging.verdict import decide
from gradblame.trial.outcome import Enough, Finished, Outcome, Raised, out_of_time
from gradblame.trial.trace import Pass
from support.traces import LINE, trace, weight


def finding(kind, **more):
    return Finding(kind, "it happened", Site("cell 1", 3), None, **more)


def run(result, *findings):
    return Outcome(Finished() if result.finished else Enough(), Diagnosis(findings), result)


def said(fault, reference, edit, more=None):
    """Return "verdict: reason". A run that is given as a trace has no finding and no error."""
    reference, edit = (one if isinstance(one, Outcome) else run(one) for one in (reference, edit))
    more, policy = dict(more or {}), Policy(run(trace(), fault))
    ended = SimpleNamespace(is_over=True, outcome=lambda: reference)
    plan = RunPlan("reference")
    runs = Reference(policy, plan, StopRule(), lambda *_: nullcontext(ended), ExitStack())
    coverage = Coverage(runs, edit, EditedLines(new=more.pop("lines", ())))
    evidence = Evidence(runs.trace, edit.trace, finite_part(runs.trace), more.pop("shared", False))
    program = cells_program([Source("cell 1", "")])
    case = Case(policy, runs, edit, program, coverage, evidence, **more)
    judgement = decide(case, Expectation(policy, coverage.lines, evidence, lambda: None, tuple))
    return f"{judgement.verdict}: {judgement.reason}"


OVERWRITTEN, SAME = finding("overwritten"), trace(weight())
BOTH = trace(weight(), weight("v", shape=(2,)))
RAISES = Outcome(Raised("x", "raises `E`", "", Failure("E", "")))
SHARED = {"shared": True}
NAN_FAULT = finding("nan-gradient", after_backwards=2)
TURNS_NAN = trace(weight(gradients=(1, 2, nan, nan, nan, nan)))
UNTRAINED = finding("untrained-parameter", tensors=("v", "u"))
IDLE = trace(weight(), weight("v", rate=None, shape=(2,)), weight("u", rate=None, shape=(3,)))
MISSING = finding("missing-gradient")
EMPTY_CALL = replace(SAME, passes=[Pass(1.0, 0, is_empty=True), *SAME.passes[1:]])

RULES = {
    "stopped": (
        (OVERWRITTEN, SAME, Outcome(out_of_time(9))),
        "unchecked",
        "still running after 9 s",
    ),
    "raises": ((OVERWRITTEN, SAME, RAISES), "failing", "raises `E`"),
    "a finding": ((OVERWRITTEN, SAME, run(SAME, finding("cut-graph"))), "masked", "`cut-graph`"),
    "no reference": ((OVERWRITTEN, RAISES, SAME), "unchecked", "nothing to compare"),
    "a gain": ((MISSING, RAISES, SAME), "changed", "`w` now gets a gradient and is updated"),
    "no gain": ((MISSING, RAISES, trace()), "masked", "no longer computes any gradient"),
    "asked in vain": ((MISSING, RAISES, EMPTY_CALL), "masked", "no path to any of its inputs"),
    "a lost network": ((OVERWRITTEN, BOTH, SAME), "masked", "`v` no longer learns"),
    "a lost update": ((OVERWRITTEN, SAME, trace(weight(rate=0))), "masked", "never updated"),
    "NaN mended": ((NAN_FAULT, TURNS_NAN, SAME), "changed", "before that, the two programs agree"),
    "NaN mended, and more": (
        (NAN_FAULT, TURNS_NAN, trace(weight(gradients=(1, 3, 3, 4, 5, 6)))),
        "changed",
        "Before that, the gradient of `w` differs by 50% at step 2",
    ),
    "NaN replaced": (
        (NAN_FAULT, TURNS_NAN, replace(SAME, hidden_nan="gradient")),
        "masked",
        "backward still computes a NaN",
    ),
    "NaN made zero": (
        (NAN_FAULT, TURNS_NAN, trace(weight(gradients=(1, 2, 0, 0, 0, 0)))),
        "masked",
        "zero or unused from step 3",
    ),
    "NaN frozen out": (
        (finding("nan-gradient"), trace(weight(), weight("v", [nan] * 6, shape=(2,))), SAME),
        "masked",
        "`v` can no longer learn",
    ),
    "another fault's NaN": (
        (OVERWRITTEN, trace(weight(gradients=[nan] * 6)), SAME),
        "unchecked",
        "own gradient is NaN",
    ),
    "no repeat": (
        (OVERWRITTEN, SAME, trace(weight(rate=0.2)), {"repeats": False}),
        "unchecked",
        "does not repeat",
    ),
    "still cut": ((finding("cut-graph", cause="detach"), SAME, SAME), "masked", "still missing"),
    "still untrained": ((UNTRAINED, IDLE, SAME), "masked", "nothing updates `v` and `u`"),
    "partly trained": ((UNTRAINED, IDLE, BOTH), "masked", "nothing updates `u` yet"),
    "trained": (
        (UNTRAINED, IDLE, trace(*BOTH.histories, weight("u", shape=(3,)))),
        "changed",
        "`v` now gets an update",
    ),
    "differs": ((OVERWRITTEN, SAME, trace(weight(rate=0.2))), "changed", "differs by 100%"),
    "equal": ((OVERWRITTEN, SAME, SAME), "verified", "gradients and updates of `w` equal"),
    "nothing": ((OVERWRITTEN, trace(), trace()), "unchecked", "nothing to compare"),
    "a line not run": ((OVERWRITTEN, SAME, SAME, {"lines": (LINE,)}), "unchecked", "cell 1:7"),
    "a change, and a line not run": (
        (OVERWRITTEN, SAME, trace(weight(rate=0.2)), {"lines": (LINE,)}),
        "changed",
        "cell 1:7 is not checked",
    ),
    "a jump from the same weights": (
        (OVERWRITTEN, SAME, trace(weight(gradients=(1 + 1e-7, 2, 3, 4, 5, 6.1))), SHARED),
        "changed",
        "at step 6",
    ),
    "a small difference that is soon gone": (
        (OVERWRITTEN, SAME, trace(weight(gradients=(1 + 1e-7, 2, 3, 4.1, 5, 6))), SHARED),
        "unchecked",
        "rounding alone can cause",
    ),
    "a NaN that only comes later": (
        (NAN_FAULT, TURNS_NAN, trace(weight(rate=0.01))),
        "masked",
        "only changes how fast",
    ),
    "an early end": (
        (OVERWRITTEN, *[trace(weight(), finished=False)] * 2),
        "verified: Only the first 6 steps were compared.",
        "equal",
    ),
}


@pytest.mark.parametrize(("runs", "verdict", "words"), RULES.values(), ids=RULES)
def test_each_rule(runs, verdict, words):
    result = said(*runs)
    assert result.startswith(verdict), result
    assert words in result
