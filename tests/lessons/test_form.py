"""What every committed lesson must look like. nbval checks that the outputs are still true."""

import re
import tomllib
from base64 import b64decode
from itertools import pairwise
from pathlib import Path
from typing import get_args

import pytest

from gradblame.course.tasks.task import all_tasks
from gradblame.kinds import KINDS
from gradblame.model.judgement import Verdict
from support.lessons import (
    COURSE,
    LESSONS,
    TASK_LESSONS,
    UNTAUGHT_KINDS,
    cells,
    offered_edits,
    stored_verdicts,
    task_in,
    text_of,
)

INDEX, GLOSSARY = COURSE / "index.ipynb", COURSE / "glossary.ipynb"
GUIDE = COURSE / "reading-the-message.ipynb"
TAUGHT = tomllib.loads(Path(__file__).with_name("verdicts.toml").read_text("utf-8"))
ANSWER = re.compile(r"<details><summary>.+</summary><p><b>(Right|No)\.</b> (.*)</p></details>")

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
each_notebook = pytest.mark.parametrize(
    "path", [INDEX, GUIDE, *LESSONS], ids=lambda path: path.stem
)


def prose(path):
    return "\n".join(cell.source for cell in cells(path, "markdown"))


def printed(path):
    return "\n".join(map(text_of, cells(path, "code")))


def is_folded(cell):
    return cell.metadata.get("jupyter", {}).get("source_hidden", False)


@each_notebook
def test_every_cell_was_run_in_order(path):
    # Even strict nbval compares nothing in a cell that has no execution count.
    counts = [cell.execution_count for cell in cells(path, "code")]
    assert counts == list(range(1, len(counts) + 1))


@each_notebook
def test_no_cell_is_excused_by_a_tag_or_a_comment(path):
    for cell in cells(path, "code"):
        assert not cell.metadata.get("tags")
        assert not re.search("NBVAL_|PYTEST_VALIDATE", cell.source)


@each_notebook
def test_nothing_of_the_recording_machine_is_stored(path):
    assert "jupyter.widget-" not in path.read_text(encoding="utf-8")
    assert not re.search(r"/(tmp|home|root|Users|var)/|site-packages|ipykernel_", printed(path))


@each_lesson
def test_each_widget_shows_values_and_leaves_a_picture(path):
    watched = [c for c in cells(path, "code") if re.match("%%gradblame(?! setup)", c.source)]
    assert watched or "%load_ext gradblame" not in path.read_text(encoding="utf-8")
    for cell in watched:
        assert "--values" in cell.source.partition("\n")[0]
        assert 'src="data:image/svg+xml;base64,' in cell.outputs[-1].data["text/html"]


@each_notebook
def test_the_same_install_cell_comes_first_and_is_folded(path):
    assert is_folded(cells(path, "code")[0])
    assert cells(path, "code")[0].source == cells(INDEX, "code")[0].source


@each_lesson
def test_each_prediction_has_one_right_answer_and_feedback_for_all(path):
    questions = [cell.source for cell in cells(path) if "**Predict.**" in cell.source]
    assert len(questions) >= 2
    for question in questions:
        answers = ANSWER.findall(question)
        assert len(answers) == question.count("<details>") >= 2
        assert [mark for mark, _ in answers].count("Right") == 1
        assert all(len(feedback.split()) >= 5 for _, feedback in answers)


def test_the_right_answers_are_spread_over_the_letters():
    by_lesson = [re.findall(r"<summary>(\w)\. .*<b>Right\.", prose(path)) for path in LESSONS]
    letters = [letter for some in by_lesson for letter in some]
    assert all(0.25 <= letters.count(letter) / len(letters) <= 0.4 for letter in "ABC")
    assert all(len(set(some)) > 1 for some in by_lesson)


@each_lesson
def test_each_offered_edit_has_the_verdict_that_the_prose_teaches(path):
    assert stored_verdicts(path) == TAUGHT.get(path.stem, {})
    labels = {name: list(edits) for name, edits in offered_edits(path).items()}
    assert labels == {name: list(table) for name, table in stored_verdicts(path).items()}


@each_lesson
def test_the_edits_and_the_one_table_of_verdicts_are_folded(path):
    tables = [cell for cell in cells(path, "code") if "show_verdicts(" in cell.source]
    offers = [cell for cell in cells(path, "code") if "edits = {" in cell.source]
    assert len(tables) == bool(offers)
    assert all(map(is_folded, tables + offers))


@pytest.mark.parametrize("path", TASK_LESSONS, ids=lambda path: path.stem)
def test_each_task_has_hints_and_a_solution(path):
    names = []
    for before, cell in pairwise(cells(path)):
        if cell.cell_type == "code" and (name := task_in(cell)):
            names.append(name)
            assert before.source.startswith(f"### Task {len(names)}. ")
            assert "<summary>Hint 2</summary>" in before.source
            assert f'show_solution("{name}")' in before.source
    assert len(names) >= 2
    assert names == [task.name for task in all_tasks().values() if task.lesson == path.stem]


@each_lesson
def test_each_cell_has_its_place_in_the_slides(path):
    slides = [cell.metadata.slideshow.slide_type for cell in cells(path)]
    assert slides[0] == "slide"
    assert set(slides) <= {"slide", "subslide", "fragment", "skip", "-"}


def test_each_figure_is_stored_in_the_cell_that_shows_and_describes_it():
    shown = set()
    for cell in (cell for path in LESSONS for cell in cells(path, "markdown")):
        for description, name in re.findall(r"!\[(.*)\]\(attachment:(.+)\)", cell.source):
            assert len(description.split()) >= 15
            assert b64decode(cell.attachments[name]["image/png"]).startswith(b"\x89PNG")
            shown.add(name.removesuffix(".png"))
    assert shown == {figure.stem for figure in COURSE.glob("figures/*.svg")}


def test_the_lessons_show_every_kind():
    shown = set(re.findall(r"^([a-z-]+):", "\n".join(map(printed, LESSONS)), re.M))
    assert shown >= {kind.name for kind in KINDS} - UNTAUGHT_KINDS


def test_the_glossary_explains_every_kind_and_verdict():
    words = [*(kind.name for kind in KINDS), *get_args(Verdict)]
    assert [word for word in words if f"| `{word}` |" not in prose(GLOSSARY)] == []


@each_lesson
def test_each_lesson_ends_with_its_rule_and_pytorchs_notes(path):
    last = cells(path)[-1].source
    assert last.startswith("## The rule")
    assert "https://docs.pytorch.org/" in last


@each_notebook
def test_no_heading_skips_a_level(path):
    levels = [len(marks) for marks in re.findall(r"^(#+) ", prose(path), re.M)]
    assert levels[0] == 1
    assert all(after <= before + 1 for before, after in pairwise(levels))


@each_notebook
def test_links_within_the_course_lead_somewhere(path):
    links = re.findall(r"\]\((?!https:|attachment:)([^)]+)\)", prose(path))
    assert links
    assert [link for link in links if not (COURSE / link).is_file()] == []


def test_the_index_lists_each_lesson_with_its_title_and_time():
    rows = re.findall(r"^\| \[(.+?)\]\((.+?)\) \| (\d+) \|", prose(INDEX), re.M)
    assert sorted(COURSE / file for _, file, _ in rows) == LESSONS
    for title, file, minutes in rows:
        assert prose(COURSE / file).startswith(f"# {title}\n\n*{minutes} minutes.")


def test_the_index_links_every_exercise_sheet():
    sheets = [f"(exercises/{sheet.name})" for sheet in COURSE.glob("exercises/*.ipynb")]
    assert sheets
    assert [sheet for sheet in sheets if sheet not in prose(INDEX)] == []


def test_each_message_in_the_index_is_raised_in_its_lesson():
    rows = re.findall(r'^\| "(.+)" \| \[\d+\]\((.+?)\)', prose(INDEX), re.M)
    assert len(rows) >= 6
    for message, file in rows:
        assert message in " ".join(printed(COURSE / file).split())


def prerequisites(path):
    """Return the numbers of the lessons that a lesson's first lines say it comes after."""
    byline = prose(path).split("\n\n")[1]
    return [int(number) for number in re.findall(r"\[lesson (\d+)\]", byline)]


def test_the_index_gives_each_lessons_own_prerequisites_and_lists_them_before_it():
    rows = re.findall(r"^\| \[(\d+)\..+?\) \| \d+ \|([\d, ]*)\|", prose(INDEX), re.M)
    order = [int(number) for number, _ in rows]
    assert sorted(order) == list(range(len(LESSONS)))
    for position, (number, column) in enumerate(rows):
        listed = [int(each) for each in re.findall(r"\d+", column)]
        assert listed == prerequisites(LESSONS[int(number)])
        assert set(listed) <= set(order[:position])


def test_each_teaching_plan_puts_a_lesson_after_its_prerequisites():
    page = (COURSE.parent / "docs" / "teaching.md").read_text("utf-8")
    tables = re.findall(r"(?:^\|.*\n)+", page, re.M)
    plans = [re.findall(r"Lesson (\d+)", table) for table in tables]
    plans = [[int(number) for number in plan] for plan in plans if plan]
    assert len(plans) >= 2
    for plan in plans:
        for position, number in enumerate(plan):
            assert set(prerequisites(LESSONS[number])) <= set(plan[:position]), number
