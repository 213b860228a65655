"""The README's commands on another torch. `make test-old-torch` and `test-newest-torch` run it."""

import json
import shutil
from pathlib import Path

import pytest

from support.command import gradblame, places

CASE = Path(__file__).parents[1] / "cases" / "forum-ddpg-critic-step"
TRUTH = json.loads((CASE / "truth.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(CASE, tmp_path / "case")


def test_run_names_both_lines(folder):
    ran = gradblame(folder, "run", "--json", "r.json", "case.py")
    lines = (f"case.py:{TRUTH[role][0]}" for role in ("blame", "saved"))
    assert places(folder / "r.json") == [(TRUTH["kind"], *lines)]
    assert ran.status == 1


@pytest.mark.parametrize(("edit", "verdict"), [("fixed.py", "verified"), ("masked.py", "masked")])
def test_judge_tells_a_fix_from_a_mask(folder, edit, verdict):
    ran = gradblame(folder, "judge", "case.py", edit)
    assert ran.out.startswith(verdict), ran.out + ran.err
