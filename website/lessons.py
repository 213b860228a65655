"""Turns a notebook of the course into the notebook from which myst-nb makes its page."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_output

from gradblame.course.handout import INDEX
from gradblame.course.tasks.task import task_named
from website.recordings import widgets_of
from website.repository import Repository

_SOLUTION = re.compile(r'<p>Run <code>show_solution\("([\w-]+)"\)</code> in a new cell\.</p>')


def page(name: str, course: Mapping[str, bytes], repository: Repository | None) -> str:
    """Return the page's source. `name` is the notebook's path within the course."""
    notebook = nbformat.reads(course[name].decode(), as_version=4)
    links = _links(name, repository)
    _put_widgets([cell for cell in notebook.cells if cell.cell_type == "code"])
    before = ""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _prose(cell.source, links)
            cell.pop("attachments", None)
        else:
            _fold(cell, is_answer="**Predict.**" in before)
        before = cell.source

    first = notebook.cells[0]
    title, _, rest = first.source.replace("\n### ", "\n## ").partition("\n")
    note = f"To run the code: {links}."
    if any("widget" in cell.metadata.get("tags", ()) for cell in notebook.cells):
        note = f"The widgets here are recorded. To run the code, or try your own edit: {links}."
    first.source = f'{title}\n\n<p class="run-it">{note}</p>\n{rest}'
    if name == INDEX:
        notebook.cells[-1:] += [nbformat.v4.new_markdown_cell(_contents(notebook, course))]
    notebook.metadata.language_info.pygments_lexer = "ipython3"
    return str(nbformat.writes(notebook))


def _links(name: str, repository: Repository | None) -> str:
    links = f'<a href="{PurePosixPath(name).name}" download>download the notebook</a>'
    if repository:
        links += f', or <a href="{repository.on_colab(f"notebooks/{name}")}">open it on Colab</a>'
    return links


def _prose(source: str, links: str) -> str:
    """Use the figures' own files, and put each solution in its fold."""

    def solution(found: re.Match[str]) -> str:
        code = html.escape(task_named(found[1]).solution.strip()).replace("\n", "&#10;")
        return f'<pre tabindex="0">{code}</pre>'

    source = re.sub(r"\(attachment:([\w-]+)\.png\)", r"(figures/\1.svg)", source)
    if source.startswith("### Task"):
        source += f'\n\n<p class="run-it">To do this task: {links}.</p>'
    return _SOLUTION.sub(solution, source)


def _has_picture(output: NotebookNode) -> bool:
    return "data-gb-still" in output.get("data", {}).get("text/html", "")


def _put_widgets(cells: list[NotebookNode]) -> None:
    """Replace each stored picture of a widget by a recording. nbval vouches for other outputs."""
    last = max((n for n, c in enumerate(cells, 1) if any(map(_has_picture, c.outputs))), default=0)
    # A table of verdicts is slow, and changes nothing.
    sources = ["pass" if "show_verdicts(" in cell.source else cell.source for cell in cells[:last]]
    shown = widgets_of(sources) if sources else []
    for cell, widgets in zip(cells, shown, strict=False):
        pictures = [index for index, output in enumerate(cell.outputs) if _has_picture(output)]
        for index, widget in zip(pictures, widgets, strict=True):
            cell.outputs[index] = new_output("display_data", {"text/html": widget})
            cell.metadata.tags = ["widget"]


def _fold(cell: NotebookNode, is_answer: bool) -> None:
    """Fold what would give an answer away, and drop what makes sense only in a kernel."""
    tags = cell.metadata.setdefault("tags", [])
    if "SOURCE = " in cell.source:
        tags.append("remove-cell")
    elif re.search(r"check_(task|tool)\(|(progress|gain|practice\.new)\(\)", cell.source):
        tags.append("remove-output")
    elif cell.metadata.get("jupyter", {}).get("source_hidden"):
        tags.append("hide-cell")
        summary = cell.source.partition("\n")[0].removeprefix("# ")
        cell.metadata.mystnb = {"code_prompt_show": summary, "code_prompt_hide": summary}
    elif "widget" in tags:
        if cell.source.startswith("%%gradblame"):  # the widget shows this code itself
            tags.append("hide-input")
    elif is_answer:
        tags.append("hide-output")


def _contents(index: NotebookNode, course: Mapping[str, bytes]) -> str:
    """Return the sidebar's entries: the lessons in the index's order, and then the rest."""
    prose = "\n".join(cell.source for cell in index.cells)
    rows = re.findall(r"(?m)^\| \[.+?\]\(([\w-]+\.ipynb)\)", prose)
    names = dict.fromkeys([*rows, *(name for name in course if name != INDEX)])
    return "\n".join(["```{toctree}", ":hidden:", *names, "```"])
