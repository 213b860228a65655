"""What users stored with each release still opens whole.

Each folder holds files exactly as that release wrote them. Never write them again. `week-3.ipynb`
is `week-3.toml` as it was handed out, and `1-overwritten.ipynb` was run and saved by a learner's
kernel, with two right answers and a wrong one.
"""

import csv
import json
import re
from pathlib import Path

import pytest

from gradblame.cli import main
from gradblame.course.catalog import read_sheet
from gradblame.course.saved_notebooks import saved_progress
from gradblame.storage import reports
from support.private_sheets import sheet_in

HERE = Path(__file__).parent
SHEET = HERE / "week-3.toml"
EXERCISES = read_sheet(SHEET).exercises


def stored(name):
    paths = sorted(HERE.glob(f"*/{name}"))
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}"
    )


def leaves(value, place=()):
    """Yield each plain value of a JSON document, with the keys that lead to it."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*place, key))
    else:
        yield place, value


@stored("*.json")
def test_a_report_loses_no_field(path, tmp_path):
    reports.save(reports.load(path), tmp_path / "again.json")
    before, after = (json.loads(each.read_bytes()) for each in (path, tmp_path / "again.json"))
    assert set(leaves(before)) - set(leaves(after)) == set()


@stored("*.json")
def test_a_report_is_shown(path, capsys):
    status, words = {
        "run": (1, "train.py:5  hidden += 1"),
        "judge": (0, "verified: The fault is gone"),
        "fix": (0, "+hidden = hidden + 1"),
    }[path.stem]
    assert main(["show", str(path)]) == status
    assert words in "".join(capsys.readouterr())


def passed_in(tmp_path, *arguments):
    main(["grade", "--csv", str(tmp_path / "marks.csv"), *map(str, arguments)])
    rows = csv.DictReader((tmp_path / "marks.csv").read_text("utf-8").splitlines())
    return [row["exercise"] for row in rows if row["passed"] == "true"]


@stored("1-overwritten.ipynb")
def test_a_learners_notebook_keeps_its_progress_and_its_marks(path, tmp_path):
    assert saved_progress(path) == {"softplus": True, "residuals": True, "muted-key": False}
    assert passed_in(tmp_path, path) == ["softplus", "residuals"]


@stored("week-3.ipynb")
@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda each: each.id)
def test_a_handed_out_sheet_still_checks_answers(path, exercise):
    sheet = sheet_in(path)

    def status(line):
        return sheet.check(exercise.id, exercise.edited([("y *= 2", line)])).status

    has_record = path.parent.name != "f4d354e"
    assert status("y = y + y") == "passed"
    assert status("y.data *= 2") == "failed"
    assert status("y = y * 3") == ("failed" if has_record else "undecided")


@stored("week-3.ipynb")
def test_a_handed_out_sheet_is_still_graded(path, tmp_path):
    answered = tmp_path / "answered.ipynb"
    answered.write_bytes(re.sub(rb'"y \*= 2', b'"y = y * 2', path.read_bytes()))
    assert passed_in(tmp_path, "--sheet", SHEET, answered) == ["doubled-tanh"]


@stored("week-3.ipynb")
def test_typed_numbers_do_not_pass_on_a_handed_out_sheet(path):
    beginning = EXERCISES[0].starter.partition("y = ")[0]
    typed = f"{beginning}(x * torch.tensor([1.5729, 0.8399])).sum().backward()"
    result = sheet_in(path).check("doubled-tanh", typed)
    has_varied_run = path.parent.name not in ("f4d354e", "fc83d79")
    assert result.status == ("failed" if has_varied_run else "undecided")
    assert "Numbers that are typed in do not count." in result.reason
