"""`gradblame hunts`, through handout and grading, and the benchmark."""

import re
import runpy
import shlex
from itertools import islice
from pathlib import Path

import nbformat
import pytest

from gradblame.cli import main
from gradblame.course.catalog import read_sheet
from gradblame.course.hunts.generator import hunts
from gradblame.course.saved_notebooks import answer_cell
from support.private_sheets import sheet_in

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_commands_in_the_docs_hand_out_and_grade_a_sheet(tmp_path):
    page = (ROOT / "docs" / "hunts.md").read_text("utf-8")
    make, hand_out, grade = (
        shlex.split(each) for each in re.findall("^gradblame (.*)", page, re.M)
    )
    assert [main([*make, "--count", "2"]), main(hand_out)] == [0, 0]

    seed = make[make.index("--seed") + 1]
    first, second = islice(hunts(seed), 2)
    assert first.fault
    assert second.fault
    (path,) = (tmp_path / "handout").rglob("*.ipynb")
    assert seed not in path.read_text("utf-8")
    sheet = sheet_in(path)
    assert sheet.check("spring-1", first.solution).passed
    assert not sheet.check("spring-1", first.program).passed

    notebook = nbformat.read(path, 4)
    cell = next(cell for cell in notebook.cells if cell.id == "answer-1")
    assert cell.source == answer_cell("spring-1", first.program)
    cell.source = answer_cell("spring-1", first.solution)
    (tmp_path / "handed-in").mkdir()
    nbformat.write(notebook, tmp_path / "handed-in" / "a.ipynb")
    assert main(grade) == 1
    marks = re.findall(r"a.ipynb,(spring-\d),(\w+)", (tmp_path / "marks.csv").read_text("utf-8"))
    assert marks == [("spring-1", "true"), ("spring-2", "false")]


def test_a_sheet_holds_the_hunts_of_its_seed(tmp_path):
    seed = "a \"b\" '''\n\\ é 😀"
    assert main(["hunts", "--seed", seed, "--count", "12", "--output", "week 3.toml"]) == 0
    found = [(one.starter, *one.solved()) for one in read_sheet(Path("week 3.toml")).exercises]
    assert found == [(one.program, one.solution) for one in islice(hunts(seed), 12)]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--output old.toml", "old.toml exists"),
        ("--output notes.py", "must end in .toml"),
        ("--output nowhere/a.toml", "Cannot write"),
        ("--output é.toml", "ASCII letter"),
        ("--output 1-overwritten.toml", "The course has a sheet"),
        ("--output a.toml --count 201", "at most 200"),
        ("--output a.toml --seed ' '", "--seed is empty"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, capsys, options, says):
    (tmp_path / "old.toml").write_text("last term")
    assert main(["hunts", "--seed", "1", *shlex.split(options)]) == 2
    assert says in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.toml": "last term"}


def test_the_benchmark_scores_what_it_plants(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["hunts.py", "--count", "3", "--fix", "1"])
    runpy.run_path(str(ROOT / "benchmarks" / "hunts.py"))["main"]()
    assert re.search(r"^all +3 +3 100.0% +1 +1 100.0% +0$", capsys.readouterr().out, re.M)
