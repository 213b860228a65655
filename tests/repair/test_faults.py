"""The recommended edit makes each faulty program print what its right fix prints."""

from pathlib import Path

import pytest

from gradblame.program import load_program
from support.faults import CASES, fix_case, load_faults, prints_the_same, search

FAULTS = load_faults(Path(__file__).with_name("faults.txt"))


@pytest.mark.parametrize("title", FAULTS)
def test_the_best_edit_is_the_right_fix(title, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(FAULTS[title].text)
    fixes = search(load_program(str(script)))
    assert fixes.best, fixes.summary
    assert prints_the_same(fixes.best.edits[0].text, FAULTS[title].fixed), fixes.best.diff


# In each of these a wrong edit runs without an error. benchmarks/fixes.py runs all the cases.
@pytest.mark.parametrize(
    "name",
    [
        "forum-ddpg-critic-step",
        "freed-energy-forces",
        "freed-rotary-angle-table",
        "gan-one-forward-two-steps",
        "leaf-detector-bias-prior",
        "leaf-encoder-states-table",
        "leaf-manual-update",
        "overwrite-perturbation-budget",
        "softmax-under-forward-ad",
        "view-channel-normalize",
    ],
)
def test_a_case_is_fixed(name):
    outcome, fixes = fix_case(CASES / name)
    assert outcome == "fixed", fixes.best and fixes.best.diff


def test_a_straight_through_estimator_is_not_taken_apart():
    outcome, fixes = fix_case(CASES / "cut-codebook-loss")
    assert outcome == "no fix"
    assert "straight-through" in fixes.candidates[0].objection
    assert fixes.summary.startswith("No fix found")
    assert fixes.diagnosis.findings[0].kind == "cut-graph"
