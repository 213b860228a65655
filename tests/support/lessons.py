"""Reads the committed lessons: their cells, tasks, offered edits and stored verdicts."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

import nbformat

COURSE = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(COURSE.glob("[0-9]*.ipynb"))
TASK_LESSONS = [path for path in LESSONS if path.stem != "13-hunts"]
"""Those that call `check_task`. tests/hunts/ has the tests of the last lesson's tasks."""
UNTAUGHT_KINDS = {"lost-gradient", "idle-parameter", "kept-graph", "ddp-reduction"}
"""These have a page in the docs, and no lesson or exercise."""
_VERDICT_ROW = re.compile(r"^  (\S.*?)  +(verified|changed|masked|failing|unchecked)\b", re.M)


@cache
def cells(path, cell_type=None):
    notebook = nbformat.read(path, as_version=4)
    return [cell for cell in notebook.cells if cell_type in (None, cell.cell_type)]


def text_of(cell):
    return "\n".join(output.get("text") or output.data["text/plain"] for output in cell.outputs)


def task_in(cell):
    """Return the name of the task that a code cell checks, or None."""
    found = re.search(r'check_task\("([\w-]+)"', cell.source)
    return found and found[1]


def checking_lines(cell):
    """Return a task's cell from the line that calls `check_task` on."""
    return cell.source[cell.source.rfind("\n", 0, cell.source.index("check_task(")) + 1 :]


def edited(text, replacements):
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return text


def edits_named_by(cell):
    """Return the variable that a watched cell passes to `--edits`, or None."""
    found = re.match(r"%%gradblame .*--edits (\w+)", cell.source)
    return found and found[1]


def offered_edits(path):
    """Return each dict of edits that the lesson offers, by its variable's name."""
    offers, code = {}, cells(path, "code")
    for before, cell in pairwise(code):
        if name := edits_named_by(cell):
            variables = {}
            exec(before.source, variables)
            offers[name] = variables[name]
    return offers


def stored_verdicts(path):
    """Return the lesson's stored tables of verdicts, as {edits' variable: {label: verdict}}."""
    tables = {}
    for cell in cells(path, "code"):
        if names := re.findall(r"^show_verdicts\(.*, (\w+)\)$", cell.source, re.M):
            texts = text_of(cell).strip().split("\n\n")
            for name, text in zip(names, texts, strict=True):
                tables[name] = dict(_VERDICT_ROW.findall(text))
    return tables
