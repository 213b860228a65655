"""Reads and writes the parts of a learner's notebook that hold answers and progress.

Learners keep their notebooks, so every later release must read these formats.
docs/exercises.md describes them.
"""

from __future__ import annotations

import base64
import binascii
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gradblame.course.catalog import NAME, Exercise
from gradblame.model.errors import GradblameError
from gradblame.model.site import Source
from gradblame.source.notebook import Notebook, read_notebook

MAGIC = "exercise"
SOLUTIONS_TITLE = "# Solutions:"
_ANSWER = re.compile(rf"\s*%%{MAGIC}[^\S\n]+({NAME}).*\n?")
_TASK = re.compile(rf"""\bcheck_(?:task|tool)\(\s*["']({NAME})["']""")
_SHEET = re.compile(rf"""\bSheet\(\s*["']({NAME})["']""")
_GUILTY = re.compile(r"#\s*guilty\b", re.IGNORECASE)


class SavedCheck(Struct, frozen=True):
    """A cell that answers an exercise or a lesson's task, and the result saved under it."""

    name: str
    cell_id: str
    passed: bool | None
    """None if the cell has no saved result, or the result was undecided."""


def answer_cell(exercise: str, program: str) -> str:
    """Return the text of a cell that answers an exercise."""
    return f"%%{MAGIC} {exercise}\n{program.rstrip()}"


def answers_in(cells: Iterable[Source]) -> dict[str, list[str]]:
    """Return the programs given for each exercise. There are several if a cell was copied."""
    answers: dict[str, list[str]] = {}
    for cell in cells:
        if found := _ANSWER.match(cell.text):
            answers.setdefault(found[1], []).append(cell.text[found.end() :])
    return answers


def sheets_named_in(cells: Iterable[Source]) -> set[str]:
    """Return the names that the cells pass to `Sheet`."""
    return {name for cell in cells for name in _SHEET.findall(cell.text)}


def is_solutions(notebook: Notebook) -> bool:
    """Whether this is a copy of a sheet's solutions, which their title shows."""
    match notebook.stored_cells:
        case [{"source": [str(title), *_] | str(title)}, *_]:
            return title.startswith(SOLUTIONS_TITLE)
    return False


def marked_lines(program: str) -> list[int]:
    """Return the numbers of the lines that the learner marked `# guilty`."""
    return [number for number, line in enumerate(program.split("\n"), 1) if _GUILTY.search(line)]


def pack(exercises: Sequence[Exercise]) -> str:
    """Return a private sheet's exercises as one line of text, for its set-up cell."""
    return base64.b64encode(zlib.compress(msgspec.msgpack.encode(exercises), 9)).decode()


def unpack(text: str) -> tuple[Exercise, ...]:
    """Return the exercises that `pack` was given."""
    try:
        data = zlib.decompress(base64.b64decode(text))
        return msgspec.msgpack.decode(data, type=tuple[Exercise, ...])
    except (binascii.Error, zlib.error, ValueError, msgspec.DecodeError):
        raise GradblameError(
            "The long text in this cell was changed, or needs a newer gradblame. "
            "Copy the cell from the notebook that you were given."
        ) from None


def progress_record(exercise: str, passed: bool | None) -> dict[str, Any]:
    """Return the metadata of a check's output, which the front end saves with the notebook."""
    return {"gradblame": {"schema": 1, "exercise": exercise, "passed": passed}}


def saved_checks(path: Path) -> list[SavedCheck]:
    """Return a notebook's answers and tasks, with their saved results. Grading never uses these."""
    notebook = read_notebook(path)
    checks = []
    for source, position in zip(notebook.cells, notebook.positions, strict=True):
        cell, answer = notebook.stored_cells[position], _ANSWER.match(source.text)
        results = _saved_results(cell.get("outputs"))
        for name in [answer[1]] if answer else _TASK.findall(source.text):
            checks.append(SavedCheck(name, str(cell.get("id", "")), results.get(name)))
    return checks


def saved_progress(path: Path) -> dict[str, bool]:
    """Return whether each answer or task has passed. Of several copies the best counts."""
    progress: dict[str, bool] = {}
    for check in saved_checks(path):
        progress[check.name] = bool(check.passed) or progress.get(check.name, False)
    return progress


def _saved_results(outputs: Any) -> dict[str, bool]:
    results = {}
    for output in outputs if isinstance(outputs, list) else ():
        match output:
            case {"metadata": {"gradblame": {"exercise": str(name), "passed": bool(passed)}}}:
                results[name] = passed
    return results
