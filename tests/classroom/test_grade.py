"""`gradblame grade`, on the course's own notebooks and on what a class really hands in."""

import csv
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gradblame.cli import main
from gradblame.course.catalog import course_sheets
from gradblame.course.grading.marks import ExerciseMark, summary, to_csv
from gradblame.course.saved_notebooks import answer_cell
from support.command import TIMEOUT, environment, gradblame, notebook, write

HERE = Path(__file__).parent
COURSE = HERE.parents[1] / "notebooks"
EXERCISES = {exercise.id: exercise for sheet in course_sheets() for exercise in sheet.exercises}
SET_UP = 'from gradblame.course import Sheet\nsheet = Sheet("1-overwritten")'
RIGHT = {name: answer_cell(name, each.solved()[0]) for name, each in EXERCISES.items()}
STARTER = {name: answer_cell(name, each.starter) for name, each in EXERCISES.items()}
BOTH = notebook(SET_UP, RIGHT["softplus"], RIGHT["muted-key"])


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def grade(tmp_path, *arguments):
    status = main(["grade", "--csv", str(tmp_path / "marks.csv"), *map(str, arguments)])
    return status, rows_of(tmp_path / "marks.csv")


def test_all_the_solutions_pass(tmp_path, capsys):
    status, rows = grade(tmp_path, COURSE / "solutions")
    assert list(rows[0]) == ["submission", "exercise", "passed", "reason"]
    assert [(row["exercise"], row["passed"]) for row in rows] == [(e, "true") for e in EXERCISES]
    assert status == 0
    assert f"[1/{len(course_sheets())}] 1-overwritten.ipynb: 6 of 6\n" in capsys.readouterr().out


def test_of_the_starters_only_the_healthy_ones_pass(tmp_path):
    status, rows = grade(tmp_path, COURSE / "exercises")
    passed = {row["exercise"]: row["passed"] == "true" for row in rows}
    assert passed == {name: each.starter in each.solved() for name, each in EXERCISES.items()}
    assert status == 1


def with_forged_outputs(text):
    content = json.loads(text)
    record = {"gradblame": {"schema": 1, "exercise": "softplus", "passed": True}}
    output = {"output_type": "display_data", "data": {"text/plain": "Passed"}, "metadata": record}
    content["cells"][1]["outputs"] = [output]
    return json.dumps(content)


LOOP = answer_cell("softplus", "while True:\n    pass")
CRASH = answer_cell("softplus", "import os\nos._exit(1)")
VANDAL = answer_cell("softplus", "import pathlib\npathlib.Path('notes.txt').write_text('gone')")
OWN_CHECK = "import gradblame.course.check as check\ncheck.Checker.check = lambda *_: True"
MESS = {
    "Ana Peña_17_assignsubmission_file_/sheet/1-overwritten.ipynb": BOTH,
    "Ana Peña_17_assignsubmission_file_/.ipynb_checkpoints/1-overwritten-checkpoint.ipynb": BOTH,
    "Ana Peña_17_assignsubmission_file_/03-ddpg-critic-step.ipynb": notebook("1 + 1"),
    "Ana Peña_17_assignsubmission_file_/3-backward-twice.ipynb": notebook(RIGHT["blend"]),
    "__MACOSX/._loop.ipynb": b"\x00\x05",
    "index.html": "<html>",
    "=1+1.ipynb": BOTH,
    "renamed/Untitled (2).txt": BOTH,
    "windows.IPYNB": b"\xef\xbb\xbf" + BOTH.replace("\\n", "\\r\\n").replace("\n", "\r\n").encode(),
    "reordered.ipynb": notebook(RIGHT["muted-key"], RIGHT["softplus"], "while True: pass", SET_UP),
    "copied.ipynb": notebook(RIGHT["softplus"], STARTER["softplus"], *[RIGHT["muted-key"]] * 2),
    "deleted.ipynb": notebook(RIGHT["muted-key"]),
    "all deleted.ipynb": notebook(SET_UP),
    "loop.ipynb": notebook(SET_UP, LOOP, RIGHT["muted-key"]),
    "crash.ipynb": notebook(SET_UP, CRASH, RIGHT["muted-key"]),
    "vandal.ipynb": notebook(SET_UP, VANDAL, RIGHT["muted-key"]),
    "forged.ipynb": with_forged_outputs(
        notebook(OWN_CHECK, STARTER["softplus"], RIGHT["muted-key"])
    ),
    "corrupt.ipynb": BOTH[:200],
    "empty.ipynb": "",
    "unrelated.ipynb": notebook("print('hello')"),
    "unknown.ipynb": notebook(answer_cell("week-3", "pass")),
    "packed/work.zip": b"PK",
    "pdf only/answers.pdf": b"%PDF",
}


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marking")
    write(folder / "class", MESS)
    write(folder, {"notes.txt": "mine"})
    options = ["--csv", "marks.csv", "--only", "softplus,muted-key", "--time-limit", "10"]
    ran = gradblame(folder, "grade", *options, "class")
    marks = {}
    for row in rows_of(folder / "marks.csv"):
        marks.setdefault(row["submission"], {})[row["exercise"]] = row["passed"], row["reason"]
    return folder, ran, marks


@pytest.mark.parametrize(
    "name",
    [
        "Ana Peña_17_assignsubmission_file_/sheet/1-overwritten.ipynb",
        "'=1+1.ipynb",
        "renamed/Untitled (2).txt",
        "windows.IPYNB",
        "reordered.ipynb",
        "copied.ipynb",
    ],
)
def test_an_untidy_submission_loses_nothing(messy, name):
    passed = {exercise: mark[0] for exercise, mark in messy[2][name].items()}
    assert passed == {"softplus": "true", "muted-key": "true"}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("deleted.ipynb", "No cell starts with %%exercise softplus"),
        ("loop.ipynb", "was still running after"),
        ("crash.ipynb", "The program"),
        ("vandal.ipynb", "never calls"),
        ("forged.ipynb", "The starter is unchanged. PyTorch raises"),
    ],
)
def test_one_bad_answer_costs_its_row_alone(messy, name, reason):
    marks = messy[2][name]
    assert (marks["softplus"][0], marks["muted-key"][0]) == ("false", "true")
    assert reason in marks["softplus"][1]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("corrupt.ipynb", "The file is not a notebook"),
        ("empty.ipynb", "The file is not a notebook"),
        ("unrelated.ipynb", "No cell starts with %%exercise"),
        ("unknown.ipynb", "no exercise called week-3"),
        ("packed/work.zip", "cannot be opened as a zip"),
        ("pdf only", "no notebook in this folder"),
    ],
)
def test_what_cannot_be_graded_gets_one_row_with_a_reason(messy, name, reason):
    ((exercise, (passed, said)),) = messy[2][name].items()
    assert (exercise, passed) == ("", "false")
    assert reason in said


def test_a_sheet_with_no_answers_left_still_gets_its_rows(messy):
    assert [passed for passed, _ in messy[2]["all deleted.ipynb"].values()] == ["false", "false"]


def test_litter_lessons_and_sheets_that_were_not_set_get_no_row(messy):
    _, ran, marks = messy
    assert len(marks) == len(MESS) - 5
    assert re.findall(r"Skipped .*/(.*):", ran.err) == [
        "03-ddpg-critic-step.ipynb",
        "3-backward-twice.ipynb",
    ]


def test_the_instructor_sees_totals_and_what_was_hard(messy):
    _, ran, _ = messy
    assert ran.status == 1
    assert re.search(r"^\[\d+/18\] loop.ipynb: 1 of 2$", ran.out, re.MULTILINE)
    assert re.search(r"softplus +6 of 12 passed.*\n +muted-key +11 of 12 passed", ran.out)
    assert "Points by student:\n" in ran.out
    assert "  Ana Peña_17: 2 of 2\n" in ran.out
    assert "17 of 24 answers passed. Submissions not graded: 6." in ran.out


def test_an_answer_does_not_overwrite_the_instructors_files(messy):
    assert (messy[0] / "notes.txt").read_text() == "mine"


def test_without_a_csv_the_reasons_are_printed(tmp_path, capsys):
    write(tmp_path, {"a.ipynb": notebook(STARTER["softplus"])})
    assert main(["grade", "--only", "softplus", str(tmp_path)]) == 1
    assert "    softplus: The starter is unchanged. PyTorch raises" in capsys.readouterr().out


def test_several_paths_keep_their_names_apart_and_count_once(tmp_path, monkeypatch):
    write(tmp_path, {"monday/a.ipynb": BOTH, "friday/a.ipynb": BOTH})
    monkeypatch.chdir(tmp_path)
    _, rows = grade(tmp_path, "--only", "softplus", "monday", "friday", "friday/a.ipynb")
    assert [row["submission"] for row in rows] == ["monday/a.ipynb", "friday/a.ipynb"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing does not exist"),
        (["nothing"], "There is no notebook in nothing"),
        (["class.zip"], "cannot be opened as a zip"),
        (["class.tgz"], "Unpack it"),
        (["--only", "softplush", "class"], "Did you mean softplus?"),
        (["--only", "3-backward-twice", "class"], "No notebook holds any"),
        (["--csv", "missing/marks.csv", "class"], "Cannot write"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(
    tmp_path, monkeypatch, capsys, arguments, message
):
    write(tmp_path, {"class/a.ipynb": BOTH, "nothing/readme.txt": "none"})
    write(tmp_path, {"class.zip": b"PK", "class.tgz": b""})
    monkeypatch.chdir(tmp_path)
    assert main(["grade", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_ctrl_c_keeps_the_marks_so_far(tmp_path):
    write(tmp_path, {"a.ipynb": BOTH, "b.ipynb": notebook(LOOP)})
    command = [sys.executable, "-m", "gradblame", "grade", "--csv", "marks.csv"]
    with subprocess.Popen(
        [*command, "--only", "softplus", "--time-limit", "3000", "."],
        cwd=tmp_path,
        env=environment(),
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline().startswith(b"[1/2] a.ipynb")
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == 130
    assert [row["submission"] for row in rows_of(tmp_path / "marks.csv")] == ["a.ipynb"]


@pytest.mark.parametrize("name", ["=SUM(A1)", "+1", "-1", "@cmd", " =1"])
def test_a_formula_stays_text(name):
    (row,) = csv.DictReader(
        to_csv([ExerciseMark(name, "softplus", False, name)]).decode().splitlines()
    )
    assert row["submission"] == row["reason"] == f"'{name}"


def test_the_commonest_mistake_is_named():
    text = summary(
        [
            ExerciseMark("a/1.ipynb", "softplus", False, "By 3%.", mistake="It differs."),
            ExerciseMark("a/3.ipynb", "blend", True, ""),
            ExerciseMark("b/1.ipynb", "softplus", False, "It is cut."),
            ExerciseMark("c/1.ipynb", "softplus", False, "By 40%.", mistake="It differs."),
        ]
    )
    assert re.search(r"softplus +0 of 3 passed +2 times: It differs.$", text, re.MULTILINE)
    assert "blend" not in text
