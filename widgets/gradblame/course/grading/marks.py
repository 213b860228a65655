"""Writes the marks of all answers as a CSV file, and as a summary for the instructor."""

from __future__ import annotations

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from textwrap import shorten

from msgspec import Struct

from gradblame.course.catalog import Exercise
from gradblame.course.check import CheckResult
from gradblame.text import printable

_COLUMNS = ("submission", "exercise", "passed", "reason")
_FORMULA = ("=", "+", "-", "@")
_HARDEST = 10


class ExerciseMark(Struct, frozen=True):
    """Whether one submission passes one exercise."""

    submission: str
    exercise: str
    """Empty in the one row of a submission that could not be read."""
    passed: bool
    reason: str
    program: str = ""
    result: CheckResult | None = None
    """None if there was no answer to check."""
    mistake: str = ""
    """A shorter reason, which is equal for answers that fail in the same way."""


def is_starter(exercise: Exercise, program: str) -> bool:
    """Whether the student left the exercise's cell as it was handed out."""
    return program.strip() == exercise.starter.strip()


def to_csv(marks: Iterable[ExerciseMark]) -> bytes:
    """Return the file that `--csv` saves."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for mark in marks:
        row = (mark.submission, mark.exercise, str(mark.passed).lower(), mark.reason)
        writer.writerow(map(_as_text, row))
    return text.getvalue().encode(errors="replace")  # a file name need not be valid Unicode


def total(marks: Sequence[ExerciseMark], reasons: bool) -> str:
    """Return one submission's line. With `reasons`, a line follows for each failed answer."""
    first = marks[0]
    if not first.exercise:
        return printable(f"{first.submission}: not graded. {first.reason}")
    failed = [f"    {mark.exercise}: {mark.reason}" for mark in marks if not mark.passed]
    lines = [f"{first.submission}: {_score(marks)}", *(failed if reasons else [])]
    return "\n".join(map(printable, lines))


def summary(marks: Sequence[ExerciseMark]) -> str:
    """Return the exercises that the fewest passed, and the count of all passes."""
    graded = [mark for mark in marks if mark.exercise]
    last = f"{_score(graded)} answers passed."
    if unread := len(marks) - len(graded):
        last += f" Submissions not graded: {unread}."
    return "\n".join(map(printable, [*_hardest(graded), "", last]))


def _hardest(marks: Sequence[ExerciseMark]) -> list[str]:
    exercises = defaultdict(list)
    for mark in marks:
        exercises[mark.exercise].append(mark)
    hard = [rows for rows in exercises.values() if len(rows) > 1 and _passes(rows) < len(rows)]
    hard.sort(key=lambda rows: _passes(rows) / len(rows))
    width = max(map(len, exercises), default=0)
    lines = []
    for rows in hard[:_HARDEST]:
        mistakes = Counter(row.mistake or row.reason for row in rows if not row.passed)
        ((mistake, count),) = mistakes.most_common(1)
        usual = f"{count} times: " if count > 1 else ""
        usual += shorten(mistake, 70, placeholder="...")
        lines.append(f"  {rows[0].exercise:<{width}}  {_score(rows):>8} passed  {usual}")
    return ["", "Hardest exercises, with the commonest mistake:", *lines] if lines else []


def _passes(marks: Iterable[ExerciseMark]) -> int:
    return sum(mark.passed for mark in marks)


def _score(marks: Sequence[ExerciseMark]) -> str:
    return f"{_passes(marks)} of {len(marks)}"


def _as_text(field: str) -> str:
    """Put an apostrophe before a value such as `=cmd|...`, which a spreadsheet would run."""
    field = printable(field)
    return f"'{field}" if field.lstrip().startswith(_FORMULA) else field
