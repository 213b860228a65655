"""Findings, verdicts and the recommended fix do not depend on a program's names or spelling.

Each case is rewritten, and must then give what its golden files hold. `GRADBLAME_SPELLING=N`
takes other names, and makes the trials for every case and not for one in four.
"""

import json
import os

import pytest

from gradblame.source import load_program
from gradblame.trial import Judge
from support.faults import faulty_cases, fix_case, prints_the_same
from support.golden import GOLDEN
from support.respelling import new_names, respelled
from support.trials import PATIENT
from support.watched import run

SEED = os.environ.get("GRADBLAME_SPELLING", "")
CASES = faulty_cases()


def golden(topic, case):
    return json.loads((GOLDEN / topic / f"{case.name}.json").read_text(encoding="utf-8"))


def rewritten(case):
    texts = {path.name: path.read_text() for path in case.glob("*.py")}
    names = new_names(texts.values(), SEED + case.name)
    first = golden("findings", case)["deep"][0]
    writes = [first["blame"]] if first["cause"] == "in-place" else []
    assert len(names) > 2
    return {
        file: respelled(text, names, writes if file == "case.py" else ())
        for file, text in texts.items()
    }


def test_the_new_names_collide_and_look_like_pytorchs_own():
    renamings = [
        new_names((path.read_text() for path in case.glob("*.py")), case.name)
        for case in CASES[::4]
    ]
    assert sum(len(set(one.values())) < len(one) for one in renamings) > len(renamings) / 3
    assert {"grad", "data", "step"} <= {name[:4] for one in renamings for name in one.values()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_findings_stay(case):
    texts = rewritten(case)
    assert prints_the_same(texts["fixed.py"], (case / "fixed.py").read_text())
    found = [
        (one.kind, one.cause, one.blame and one.blame.line, one.saved and one.saved.line)
        for one in run(texts["case.py"]).findings
    ]
    expected = golden("findings", case)["deep"]
    assert found == [(one["kind"], one["cause"], one["blame"], one["saved"]) for one in expected]


@pytest.mark.parametrize("case", CASES if SEED else CASES[::4], ids=lambda case: case.name)
def test_the_verdicts_and_the_best_fix_stay(case, tmp_path):
    for file, text in rewritten(case).items():
        (tmp_path / file).write_text(text)
    judge = Judge(load_program(str(tmp_path / "case.py")), PATIENT)
    for file, (expected, *_) in golden("verdicts", case).items():
        assert judge.judge(load_program(str(tmp_path / file))).verdict == expected, file
    outcome, fixes = fix_case(tmp_path, judge=judge)
    expected = golden("fixes", case)
    best = fixes.best and (fixes.best.family, fixes.best.judgement.verdict)
    wanted = expected["best"] and (expected["best"]["family"], expected["best"]["verdict"])
    assert (outcome, best) == (expected["outcome"], wanted), fixes.best and fixes.best.diff
