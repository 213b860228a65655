"""Returns the widget's table of parameters, with the line and the graph that each row leads to."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from gradblame.model.site import Site
from gradblame.text import count
from gradblame.view.graph.subject import Subject
from gradblame.view.parameter_table import ModuleRow, module_rows, parameter_summary

_MOST_ROWS = 200


class SheetRow(Struct):
    """One module. A click opens `panel`, marks `site`, and shows `node` or else the fault."""

    module: str
    size: str
    outcome: str
    reason: str
    has_failed: bool
    site: Site | None
    panel: int | None
    node: int | None


class ParameterSheet(Struct):
    """The summary is empty if the run had no parameter."""

    summary: str
    rows: list[SheetRow]


def sheet_of(subjects: Sequence[Subject]) -> ParameterSheet:
    """Return the sheet for one run. `subjects` are its panels, in their order."""
    diagnosis = subjects[0].diagnosis
    rows, summary = module_rows(diagnosis), parameter_summary(diagnosis)
    if len(rows) > _MOST_ROWS:
        summary += f" The table has the first {_MOST_ROWS} of {len(rows):,} modules."
    leaves = {
        node.output.name: (panel, node.id)
        for panel, subject in reversed(list(enumerate(subjects if rows else ())))
        for node in subject.graph.nodes
        if node.is_leaf and node.output and node.output.name
    }
    return ParameterSheet(summary, [_row(row, subjects, leaves) for row in rows[:_MOST_ROWS]])


def _row(
    row: ModuleRow, subjects: Sequence[Subject], leaves: dict[str, tuple[int, int]]
) -> SheetRow:
    first = row.first
    explaining = (
        (panel, None)
        for panel, subject in enumerate(subjects)
        if (found := subject.finding) and found.kind == first.kind and first.name in found.tensors
    )
    panel, node = next(explaining, None) or leaves.get(first.name) or (None, None)
    size, site = count(row.size, "tensor"), first.blame or first.made
    return SheetRow(row.module, size, row.outcome, row.reason, row.has_failed, site, panel, node)
