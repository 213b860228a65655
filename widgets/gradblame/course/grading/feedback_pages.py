"""Makes the feedback page of a student or a group. It needs no network and runs no script."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template
from markdown_it import MarkdownIt
from markupsafe import Markup

from gradblame.course.catalog import Exercise
from gradblame.course.grading.marks import ExerciseMark
from gradblame.course.grading.students import StudentGrade
from gradblame.course.saved_notebooks import answer_cell
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.model.finding import Label
from gradblame.text import printable
from gradblame.view.render.export import without_home
from gradblame.view.render.picture import picture_html


@dataclass(frozen=True)
class AnswerView:
    """What a page shows of one exercise."""

    exercise: Exercise
    passed: bool
    reason: str
    lines: tuple[tuple[str, list[Label]], ...] = ()
    """The student's cell, line by line, with what the first fault says of each line."""
    picture: Markup | None = None
    notes: tuple[str, ...] = ()
    """What to do about the student's own fault, which need not be the starter's."""


def page_of(grade: StudentGrade) -> str:
    """Return a student's page: the points, then each answer with its fault and explanation."""
    answers = [_view(exercise, mark) for exercise, mark in grade.marks]
    return printable(_template().render(grade=grade, answers=answers))


def _view(exercise: Exercise, mark: ExerciseMark | None) -> AnswerView:
    if mark is None:
        return AnswerView(exercise, False, "No answer to this exercise was found.")
    if mark.result is None:
        return AnswerView(exercise, False, mark.reason)
    run = mark.result.diagnosis
    finding = run.findings[0] if run and run.findings else None
    labels, notes = (finding.labels, finding.notes) if finding else ((), ())
    cell = answer_cell(exercise.id, mark.program).split("\n")
    lines = tuple(
        (text, [label for label in labels if label.site.line == number])
        for number, text in enumerate(cell, 1)
    )
    picture = _picture(run) if run and finding else None
    return AnswerView(exercise, mark.passed, mark.reason, lines, picture, notes)


@lru_cache(maxsize=256)  # many students hand in the same fault
def _picture(run: Diagnosis) -> Markup | None:
    try:
        return Markup(picture_html(without_home(run)))
    except GradblameError:  # the marked lines still show the fault
        return None


@cache
def _template() -> Template:
    prose = MarkdownIt("commonmark", {"html": False}).enable("table")
    code_spans = MarkdownIt("zero").enable("backticks")  # a reason may quote the student's text
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["prose"] = lambda text: Markup(prose.render(text))
    environment.filters["code_spans"] = lambda text: Markup(code_spans.renderInline(text))
    return environment.from_string(Path(__file__).with_name("feedback.html").read_text("utf-8"))
