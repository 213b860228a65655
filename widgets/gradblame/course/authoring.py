"""Makes the notebooks of a sheet: its exercises, and its solutions.

`python -m gradblame.course.authoring notebooks` writes those of the course.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from gradblame.course.catalog import Exercise, SheetSource, change_between, course_sheets
from gradblame.course.check import Checker
from gradblame.course.handout import BACK_LINK, INDEX
from gradblame.course.saved_notebooks import SOLUTIONS_TITLE, answer_cell, pack
from gradblame.storage.files import write_file

INSTALL = """\
# Does nothing where gradblame is installed. Elsewhere, as on Colab, fill in SOURCE first.
from importlib.util import find_spec

SOURCE = ""  # the path or URL of gradblame's wheel, or "git+" and the URL of its repository

if not getattr(find_spec("gradblame"), "origin", None):
    if not SOURCE:
        raise RuntimeError("gradblame is not installed. Set SOURCE above, and run this cell again.")
    %pip install --quiet "{SOURCE}" matplotlib torchviz"""

_HOW = """\
### How it works

- Run the next two cells first, and again after a restart.
- Each exercise is one cell that starts with `%%exercise`. Keep that line, edit the rest, and run \
the cell to have it checked. Keep the whole program in that cell.
- Read each program before you run it, and predict what will happen. A program may have no fault. \
Then leave it as it is.
- The check compares gradients and updates with those of a right solution, so any right fix \
passes. Leave the data, the models and the settings as they are. You may add `print` calls.
- To start an exercise again, run `sheet.reset("{example}")` with its name in a new cell. Your own \
cell is kept.
- Save the notebook to keep your answers and your progress."""

_NAME_THE_LINE = (
    "**Name the line first.** If you find a fault, end the line that causes it with `# guilty`, "
    "and run the cell. When you are right, gradblame draws the fault. The fix may go on another "
    "line."
)
_FOLDED = {"jupyter": {"source_hidden": True}}
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def notebooks_of(sheet: SheetSource, solutions: bool) -> dict[str, bytes]:
    """Return the sheet's notebooks, by their paths in the course.

    This runs the solutions of a private sheet, to record what they compute.
    """
    files = {f"exercises/{sheet.name}.ipynb": _notebook(sheet, solved=False)}
    if solutions:
        files[f"solutions/{sheet.name}.ipynb"] = _notebook(sheet, solved=True)
    return files


def _notebook(sheet: SheetSource, solved: bool) -> bytes:
    title = f"{SOLUTIONS_TITLE if solved else '# Exercises:'} {sheet.title or sheet.name}"
    how = "" if solved else _HOW.format(example=sheet.exercises[0].id)
    cells = [
        _prose("title", title, sheet.intro, how),
        _code("install", INSTALL, folded=True),
        _set_up(sheet, solved),
    ]
    weighted = any(each.points != 1 for each in sheet.exercises)
    for number, exercise in enumerate(sheet.exercises, 1):
        heading = f"## {number}. {exercise.title or exercise.id}"
        if weighted:
            heading += f" ({exercise.points:g} {'point' if exercise.points == 1 else 'points'})"
        cells.extend((_solved_cells if solved else _open_cells)(exercise, number, heading))
    cells.append(_prose("end", "## Your progress"))
    cells.append(_code("progress", "sheet.progress()"))
    cells.append(_prose(BACK_LINK, f"[Back to the index](../{INDEX})"))
    text: str = nbformat.writes(new_notebook(cells=cells, metadata=_METADATA))
    return f"{text}\n".encode()


def _set_up(sheet: SheetSource, solved: bool) -> NotebookNode:
    """Return the cell that calls `Sheet`. A private sheet is not installed, so this carries it."""
    text = "from gradblame.course import Sheet\n\nsheet = Sheet({})\nsheet.progress()"
    if sheet in course_sheets():
        return _code("set-up", text.format(f'"{sheet.name}"'))
    exercises = sheet.exercises if solved else [*map(Checker().learners_copy, sheet.exercises)]
    comment = "# Run this cell. It holds the exercises, and the numbers that their checks need.\n"
    source = comment + text.format(f'"{sheet.name}", "{pack(exercises)}"')
    return _code("set-up", source, folded=True)


def _open_cells(exercise: Exercise, number: int, heading: str) -> Iterator[NotebookNode]:
    rule = _NAME_THE_LINE if exercise.name_the_line else ""
    yield _prose(f"task-{number}", heading, exercise.task, rule)
    yield _code(f"answer-{number}", answer_cell(exercise.id, exercise.starter))
    if exercise.hints:
        total = len(exercise.hints)
        hints = (_fold(f"Hint {n} of {total}", hint) for n, hint in enumerate(exercise.hints, 1))
        yield _prose(f"hints-{number}", *hints)


def _solved_cells(exercise: Exercise, number: int, heading: str) -> Iterator[NotebookNode]:
    first, *others = exercise.solved()
    changes = (
        f"**{solution.title or 'The fix'}:**\n\n```diff\n{change}\n```"
        for solution, program in zip(exercise.solutions, (first, *others), strict=True)
        if (change := change_between(exercise.starter, program))
    )
    yield _prose(f"task-{number}", heading, exercise.task, *changes, exercise.explanation)
    yield _code(f"answer-{number}", answer_cell(exercise.id, first))


def _fold(summary: str, text: str) -> str:
    """Return text that opens on a click. It needs no kernel, and "Run all" does not show it."""
    return f"<details><summary>{summary}</summary>\n\n{text.strip()}\n\n</details>"


def _code(cell_id: str, source: str, folded: bool = False) -> NotebookNode:
    cell: NotebookNode = new_code_cell(source, id=cell_id, metadata=_FOLDED if folded else {})
    return cell


def _prose(cell_id: str, *paragraphs: str) -> NotebookNode:
    text = "\n\n".join(paragraph.strip() for paragraph in paragraphs if paragraph)
    cell: NotebookNode = new_markdown_cell(text, id=cell_id)
    return cell


def write_course(folder: Path) -> None:
    """Write the notebooks of every sheet of the course."""
    for sheet in course_sheets():
        for name, data in notebooks_of(sheet, solutions=True).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_file(folder / name, data)


if __name__ == "__main__":
    write_course(Path(sys.argv[1]))
