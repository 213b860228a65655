"""Decides which marks go to the platform, and tells the instructor which of them change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from gradblame.course.grading.roster import GradeColumn, Roster, Student
from gradblame.course.grading.students import StudentGrade


def gradebook(
    roster: Roster, column: GradeColumn, grades: Sequence[StudentGrade]
) -> tuple[bytes, list[str]]:
    """Return the file to import, and lines about it. Marks are scaled to the column's maximum."""
    total = grades[0].total
    scale = column.maximum / total if column.maximum and total else 1.0
    marks = {
        each.work.student: round(each.points * scale, 2)
        for each in grades
        if each.work.student and each.work.gets_mark
    }
    note = f'Filled "{column.title}" for {roster.platform}, out of {column.maximum or total:g}.'
    if scale != 1:
        note += f" The exercises' {total:g} points were scaled to that."
    elif not column.maximum:
        note += " The roster gives no maximum for this column, so the marks were not scaled."
    old = {each: roster.mark(each, column) for each in roster.students}
    replaced = [
        f"{_called(each)}: {old[each]} becomes {mark:g}"
        for each, mark in marks.items()
        if old[each] and not _is_number(old[each], mark)
    ]
    left = [each for each in roster.students if each not in marks]
    kept = [f"{_called(each)}: {old[each]}" for each in left if old[each]]
    lines = [
        note,
        *_section("The import replaces these marks:", replaced),
        *_section("These students keep what they have:", kept),
        *_section(
            "These students get no mark from this file:", (_called(e) for e in left if not old[e])
        ),
    ]
    return roster.filled(column, marks), lines


def _is_number(text: str, number: float) -> bool:
    try:
        return float(text.replace(",", ".")) == number
    except ValueError:
        return False


def _called(student: Student) -> str:
    return f"{student.name} ({student.id})"


def _section(heading: str, lines: Iterable[str]) -> Iterator[str]:
    if indented := [f"  {line}" for line in lines]:
        yield from (heading, *indented)
