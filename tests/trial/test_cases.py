"""Every labelled edit in tests/cases gets one of its acceptable verdicts."""

import json
from pathlib import Path

import pytest

from gradblame.program import load_program
from gradblame.trial import Judge
from support.trials import PATIENT

CASES = Path(__file__).parents[1] / "cases"
VERDICTS = {
    label.parent.name: verdicts
    for label in sorted(CASES.glob("*/truth.json"))
    if (verdicts := json.loads(label.read_text()).get("verdicts"))
}


@pytest.mark.parametrize("case", VERDICTS)
def test_edits_are_judged_as_labelled(case, monkeypatch):
    monkeypatch.chdir(CASES / case)
    judge = Judge(load_program("case.py"), PATIENT)
    for edit, acceptable in VERDICTS[case].items():
        judgement = judge.judge(load_program(edit))
        assert judgement.verdict in acceptable, f"{edit}: {judgement.reason}"
