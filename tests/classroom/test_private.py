"""An instructor's own sheet, taken word for word from the docs."""

import base64
import re
import shlex
import tomllib
import zlib
from pathlib import Path

import nbformat
import pytest
from msgspec import msgpack, structs

from gradblame.cli import main
from gradblame.course import Sheet
from gradblame.course.catalog import course_sheets, read_sheet
from gradblame.course.check import Checker
from gradblame.course.saved_notebooks import answer_cell, pack, unpack
from gradblame.model.errors import GradblameError
from support.command import notebook, write
from support.private_sheets import sheet_in

PAGE = (Path(__file__).parents[2] / "docs" / "private-exercises.md").read_text("utf-8")
SHEET = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
STARTER = re.search(r"starter = '''\n(.*?)'''", SHEET, re.DOTALL)[1]


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    write(tmp_path, {"week-3.toml": SHEET})
    monkeypatch.chdir(tmp_path)


def answer(line):
    return STARTER.replace("y *= 2", line)


def test_the_commands_in_the_docs_work(tmp_path):
    lines = {"a": "y = y + y", "b": "y.data *= 2", "c": "y = y * 3"}
    cells = {name: answer_cell("doubled-tanh", answer(line)) for name, line in lines.items()}
    write(tmp_path / "handed-in", {f"{name}.ipynb": notebook(cell) for name, cell in cells.items()})

    commands = re.findall(r"^gradblame (.*)", PAGE, re.MULTILINE)
    assert [main(shlex.split(each, comments=True)) for each in commands] == [0, 1, 0, 0, 1]

    marks = re.findall(
        r"(\w).ipynb,doubled-tanh,(\w+)", (tmp_path / "marks.csv").read_text("utf-8")
    )
    assert marks == [("a", "true"), ("b", "false"), ("c", "false")]


def test_a_learners_copy_has_no_solution_and_agrees_with_the_grade(tmp_path):
    main(["lab", "handout", "--no-open", "--sheet", "week-3.toml", "--only", "week-3"])
    (path,) = (tmp_path / "handout").rglob("*.ipynb")
    cells = nbformat.read(path, 4).cells
    (packed,) = re.findall(r'Sheet\("week-3", "(.*)"', cells[2].source)
    assert b"2 * x.tanh()" not in path.read_bytes() + zlib.decompress(base64.b64decode(packed))
    assert "(2 points)" in cells[3].source

    sheet = sheet_in(path)
    assert sheet.check("doubled-tanh", answer("y = y * 2")).passed
    assert "`.data` hides" in sheet.check("doubled-tanh", answer("y.data *= 2")).reason
    wrong = repr(sheet.check("doubled-tanh", answer("y = y * 3")))
    assert re.fullmatch(r"✗ Not yet\. .* differs .* difference is 50%\.", wrong)


COURSE = {each.id: each for sheet in course_sheets() for each in sheet.exercises}
ANSWERS = tomllib.loads(Path(__file__).with_name("answers.toml").read_text("utf-8"))


# Two solutions, an update by hand, a large layer with a cut, and a gradient that is only read.
@pytest.mark.parametrize("name", ["planner", "descent-by-hand", "shared-helper", "sliding-window"])
def test_without_its_solutions_an_exercise_of_the_course_is_checked_as_with_them(name):
    checker, exercise = Checker(), COURSE[name]
    (copy,) = unpack(pack([checker.learners_copy(exercise)]))
    assert not copy.solutions
    for program in [*exercise.solved(), *map(exercise.edited, ANSWERS[name]["right"])]:
        assert checker.check(copy, program).status == "passed"
    for wrong in ANSWERS[name]["wrong"]:
        result = checker.check(copy, exercise.edited(wrong["edits"]))
        assert (result.status, wrong["says"] in result.reason) == ("failed", True), result.reason


def test_a_learners_copy_quotes_no_difference_that_it_can_only_estimate():
    checker, exercise = Checker(), COURSE["skip-connection"]
    wrong = exercise.edited([("out += x", "out = out + 1.1 * x")])
    graded = checker.check(exercise, wrong).reason
    seen = checker.check(checker.learners_copy(exercise), wrong).reason
    assert re.fullmatch(rf"{re.escape(seen)} The difference is [\d.]+%\.", graded)


def test_a_machine_that_computes_other_numbers_does_not_fail_an_answer():
    checker, exercise = Checker(), COURSE["muted-key"]
    copy = checker.learners_copy(exercise)
    elsewhere = structs.replace(copy, starter=copy.starter.replace("seed(0)", "seed(1)"))
    result = checker.check(elsewhere, exercise.solved()[0].replace("seed(0)", "seed(1)"))
    assert result.status == "undecided"


def test_a_damaged_set_up_cell_says_what_to_do():
    with pytest.raises(GradblameError, match="Copy the cell from the notebook"):
        Sheet("week-3", pack([COURSE["blend"]])[:-20])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record[:-9], "softplus is checked is damaged: .*truncated"),
        (lambda record: record.replace(b"stepped", b"skipped"), "damaged: .*field `stepped`"),
        (lambda _: msgpack.encode([1]), "damaged"),
        (lambda _: msgpack.encode({"schema": 2, "solutions": [], "starter": []}), "damaged"),
        (lambda _: msgpack.encode({"schema": 3}), "newer gradblame: it has schema 3.* Upgrade"),
    ],
)
def test_a_damaged_or_newer_record_is_named_as_the_cause(change, message):
    copy = Checker().learners_copy(COURSE["softplus"])
    sheet = Sheet("week-3", pack([structs.replace(copy, expected=change(copy.expected))]))
    with pytest.raises(GradblameError, match=message):
        sheet.check("softplus", copy.starter)


def test_a_private_exercise_keeps_a_name_that_the_course_took_later(tmp_path):
    handed_in = notebook(answer_cell("gravity", answer("y = y * 2")))
    write(tmp_path, {"week-3.toml": SHEET.replace("doubled-tanh", "gravity"), "a.ipynb": handed_in})
    assert main(["grade", "--sheet", "week-3.toml", "a.ipynb"]) == 0


def test_a_sheet_saved_on_windows_is_read(tmp_path):
    write(tmp_path, {"week 4.toml": b"\xef\xbb\xbf" + SHEET.replace("\n", "\r\n").encode()})
    assert main(["lab", "mine", "--no-open", "--solutions", "--sheet", "week 4.toml"]) == 0
    assert main(["grade", "--sheet", "week 4.toml", "mine/solutions/week-4.ipynb"]) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[exercises", "is not a sheet of exercises"),
        (SHEET.replace("points = 2", "points = -2"), r"exercises[0].points"),
        (SHEET.replace("hints", "hint"), "unknown field `hint`"),
        (SHEET.partition("[[exercises.solutions]]")[0], "doubled-tanh has no solution"),
        (SHEET + 'edits = [["sinh", "cosh"]]', "finds 'sinh' 0 times"),
        (SHEET.replace("doubled-tanh", "softplus"), "Two exercises are called softplus"),
        (SHEET.replace("y = 2 * x.tanh()", "y = x.tanh().mul_(2)"), "does not run cleanly"),
    ],
)
def test_a_broken_sheet_is_refused_and_marks_no_one(tmp_path, capsys, text, message):
    handed_in = notebook(answer_cell("doubled-tanh", "pass"))
    write(tmp_path, {"week-3.toml": text, "a.ipynb": "corrupt", "b.ipynb": handed_in})
    assert main(["grade", "--csv", "marks.csv", "--sheet", "week-3.toml", "."]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "marks.csv").exists()


@pytest.mark.parametrize(
    ("name", "encoding", "message"),
    [("Übung (1).toml", "utf-8", "^Rename .*ASCII"), ("a.toml", "utf-16", "Save it as UTF-8")],
)
def test_a_sheet_that_is_saved_in_the_wrong_way_says_how_to_save_it(
    tmp_path, name, encoding, message
):
    (tmp_path / name).write_text(SHEET, encoding)
    with pytest.raises(GradblameError, match=message):
        read_sheet(tmp_path / name)
