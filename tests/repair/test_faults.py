"""The recommended edit makes each faulty program print what its right fix prints."""

from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pytest

from gradblame.source import load_program
from support.faults import (
    CASES,
    faulty_cases,
    fix_case,
    load_faults,
    prints_the_same,
    rivals_only,
    search,
)
from support.golden import assert_golden

FAULTS = load_faults(Path(__file__).with_name("faults.txt"))
WON_BY_A_SECOND_CHOICE = {"a head that is run again on a detached input"}


@cache
def searched(case):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(case)
        return fix_case(case)


@pytest.mark.parametrize("title", FAULTS)
def test_the_best_edit_is_the_right_fix(title, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(FAULTS[title].text)
    with nullcontext() if title in WON_BY_A_SECOND_CHOICE else rivals_only():
        fixes = search(load_program(str(script)))
    assert fixes.best, fixes.summary
    assert prints_the_same(fixes.best.edits[0].text, FAULTS[title].fixed), fixes.best.diff


@pytest.mark.parametrize("case", faulty_cases(), ids=lambda case: case.name)
def test_the_best_fix_of_a_case_is_the_golden_one(case):
    outcome, fixes = searched(case)
    best = fixes.best and {
        "title": fixes.best.title,
        "family": fixes.best.family,
        "verdict": fixes.best.judgement.verdict,
        "diff": fixes.best.diff.splitlines(),
    }
    assert outcome != "harmful"
    for one in fixes.candidates:
        passes = one.judgement.verdict == "verified" or one.judgement.is_expected
        assert one.recommended == passes or "later the program meets" in one.objection
    assert_golden("fixes", case.name, {"outcome": outcome, "best": best})


@pytest.mark.parametrize(
    ("case", "advice"),
    [
        ("freed-gp-exponentiated-once", "compute the function in each forward pass"),
        ("softmax-under-forward-ad", "Write the function out"),
    ],
)
def test_an_edit_that_would_design_the_model_is_advice(case, advice):
    assert advice in searched(CASES / case)[1].notes[0]


def test_a_straight_through_estimator_is_not_taken_apart():
    outcome, fixes = searched(CASES / "cut-codebook-loss")
    assert outcome == "no fix"
    assert "straight-through" in fixes.candidates[0].judgement.reason
    assert fixes.summary.startswith("No fix found")
    assert fixes.diagnosis.findings[0].kind == "cut-graph"
