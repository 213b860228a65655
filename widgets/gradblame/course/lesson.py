"""Prints PyTorch's errors, torchviz's pictures and tables of verdicts in the lessons."""

from __future__ import annotations

import base64
import math
import re
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

from gradblame.model.errors import GradblameError
from gradblame.source.cell_names import cell_name, cell_number
from gradblame.text import percent

if TYPE_CHECKING:
    from graphviz import Digraph

    from gradblame.api import Report
    from gradblame.api.cell import Edit
    from gradblame.model.judgement import Comparison

_WIDTH = 100
_FRAME = re.compile(r'^  File "(?P<file>.+)", line (?P<line>\d+), in .+\n    (?P<code>.+)', re.M)
_CPP_SOURCE = re.compile(r"\s*\(Triggered internally at [^)]*\)")


@contextmanager
def expect_error(kind: type[Exception] = RuntimeError) -> Iterator[None]:
    """Print the block's warnings and its error instead of raising it, so that "Run All" goes on.

    Autograd raises `RuntimeError`. An error of any other kind, such as a typo's, is raised.
    """
    outcome = "No error."
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        except kind as error:
            outcome = f"{type(error).__name__}: {error}"
            _remember(error)
    for warning in caught:
        print(_shorten(f"{warning.category.__name__}: {warning.message}"), end="\n\n")
    print(_wrap(outcome))


def _remember(error: BaseException) -> None:
    """Leave the error where `%debug` and `%gradblame` look for the last one."""
    vars(sys).update(
        last_exc=error, last_type=type(error), last_value=error, last_traceback=error.__traceback__
    )


def _wrap(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


def _shorten(warning: str) -> str:
    """Return a warning's first line, and of its traceback the cells' frames and the innermost."""
    frames = list(_FRAME.finditer(warning))
    lines = [_wrap(_CPP_SOURCE.sub("", warning.partition("\n")[0]))]
    for frame in frames:
        if frame["code"].startswith("get_ipython()"):  # a cell magic, with the whole cell's text
            continue
        if (number := cell_number(frame["file"])) is not None:
            lines.append(f"  {cell_name(number)}, line {frame['line']}: {frame['code']}")
        elif frame is frames[-1]:
            # PureWindowsPath accepts both kinds of slash.
            lines.append(f"  {PureWindowsPath(frame['file']).name}: {frame['code']}")
    return "\n".join(lines)


def draw(graph: Digraph) -> None:
    """Show torchviz's graph. Jupyter's own way needs Graphviz installed on the system."""
    from IPython.display import display

    from gradblame.view.render.picture import dot_to_svg

    svg = base64.b64encode(dot_to_svg(graph.source).encode()).decode()
    description = "torchviz's picture of the graph"
    picture = f'<img alt="{description}" src="data:image/svg+xml;base64,{svg}">'
    display({"text/html": picture, "text/plain": description}, raw=True)


def show_verdicts(title: str, report: Report, edits: Mapping[str, Edit]) -> None:
    """Judge each edit of a watched cell, and print one row for it under `title`."""
    print(title)
    if not report.findings:
        print("  The cell has no fault now. Bring the fault back to see the verdicts.\n")
        return
    width = max(map(len, edits), default=0)
    for label, edit in edits.items():
        try:
            result = report.judge(edit)
        except GradblameError:
            row = "does not fit the cell as it is now"
        else:
            unchecked = result.verdict == "unchecked"
            detail = result.reason if unchecked else _gradients(result.comparisons)
            row = f"{result.verdict:9}  {detail}"
        print(f"  {label:{width}}  {row}".rstrip())
    print()


def _gradients(comparisons: Iterable[Comparison]) -> str:
    """Say how the networks' gradients differ from the reference's."""
    gradients = [each for each in comparisons if each.quantity == "gradient"]
    changes = [_change(each) for each in gradients if each.outcome != "same"]
    return "; ".join(changes) or ("same gradients as the reference" if gradients else "")


def _change(gradient: Comparison) -> str:
    if not all(map(math.isfinite, gradient.edit_norms)):
        return f"{gradient.network}: gradient is not finite"
    if gradient.outcome == "differs" and not all(map(math.isfinite, gradient.reference_norms)):
        return f"{gradient.network}: gradient is finite now"
    if gradient.outcome == "differs":
        amount = "" if gradient.difference is None else f" by {percent(gradient.difference)}"
        return f"{gradient.network}: gradient differs{amount}"
    return f"{gradient.network}: {'no' if gradient.outcome == 'missing' else 'now has a'} gradient"
