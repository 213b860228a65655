"""Defines `Report`: a diagnosis that prints, displays and exports."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradblame.api.cell import CellVerdict, Edit, ReportedCell
from gradblame.api.limits import changed_limits
from gradblame.api.status_line import in_kernel
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.model.finding import Finding
from gradblame.model.judgement import Judgement
from gradblame.model.parameters import ParameterRecord
from gradblame.storage import reports
from gradblame.storage.files import write_file
from gradblame.view.printed.findings import diagnosis_text

if TYPE_CHECKING:
    import graphviz

    from gradblame.widget import DiagnosisWidget

StrPath = str | os.PathLike[str]


class Report:
    """Holds what gradblame found. It prints as text, and displays in a notebook as the widget."""

    def __init__(self, diagnosis: Diagnosis, cell: ReportedCell | None = None) -> None:
        self._diagnosis = diagnosis
        self._cell = cell

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The fault that PyTorch raised comes first. Empty for a healthy run."""
        return self._diagnosis.findings

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """What is true and may be meant. Each has the fields of a finding."""
        return self._diagnosis.warnings

    @property
    def parameters(self) -> tuple[ParameterRecord, ...]:
        """For each leaf that is meant to learn, how far it got."""
        return self._diagnosis.parameters

    @property
    def own_fault(self) -> str:
        """How gradblame itself failed, if it did. Empty `findings` then prove nothing."""
        return self._diagnosis.own_fault

    @classmethod
    def load(cls, path: StrPath) -> Report:
        """Open what `save` or `--json` wrote. This needs no torch."""
        diagnosis = reports.diagnosis_in(reports.load(Path(path)))
        if diagnosis is None:
            raise GradblameError(f"{path} holds a verdict alone. Read it with `gradblame show`.")
        return cls(diagnosis)

    def save(self, path: StrPath) -> None:
        """Write the report as JSON."""
        reports.save(self._diagnosis, Path(path))

    def to_html(self, path: StrPath | None = None) -> str:
        """Return an offline page with the graph, timeline and source, and write it to `path`."""
        from gradblame.view.render.export import to_html

        return _written(to_html(self._diagnosis), path)

    def to_svg(self, path: StrPath | None = None) -> str:
        """Return the graph as a picture, and write it to `path`."""
        from gradblame.view.render.export import to_svg

        return _written(to_svg(self._diagnosis), path)

    def to_graphviz(self) -> graphviz.Digraph:
        from gradblame.view.render.export import to_digraph

        return to_digraph(self._diagnosis)

    def judge(
        self,
        edit: Edit,
        *,
        time_limit: float | None = None,
        memory_limit: float | None = None,
        whole: bool | None = None,
        allow_commands: bool | None = None,
        allow_network: bool | None = None,
        allow_effects: bool | None = None,
    ) -> CellVerdict:
        """Try an edit of the cell in a fresh process: `{old: new}`, or its whole new text.

        The limits are in seconds and in MB. Each keyword replaces that option of the cell's magic.
        """
        if cell := self._cell:
            limits = changed_limits(
                cell.limits,
                time_limit,
                memory_limit,
                whole=whole,
                allow_commands=allow_commands,
                allow_network=allow_network,
                allow_effects=allow_effects,
            )
            return cell.judge(edit, limits)
        from gradblame.session import is_inert

        if is_inert():
            return CellVerdict(Judgement("unchecked", "Nothing is judged inside a trial."))
        raise GradblameError(
            "Only the report of a cell can judge an edit: run the cell with `%%gradblame --report "
            "NAME`. For a script, use `gradblame judge BEFORE AFTER`."
        )

    def __repr__(self) -> str:
        return diagnosis_text(self._diagnosis)

    def _ipython_display_(self) -> None:
        """Show the text and a picture as one output, and the widget as a second."""
        from IPython.display import display

        still, widget, metadata = self._outputs()
        display(still, raw=True)
        if widget:
            display(widget, raw=True, metadata=metadata)

    def _outputs(self) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """Return the bundle of the text and the picture, the widget's bundle, and its metadata."""
        text = repr(self)
        if not in_kernel():
            return {"text/plain": text}, {}, {}
        try:
            html, widget, metadata = self._pictures
            self._widget.note_display()
        except Exception as error:  # the text alone still names the line
            note = f"note: The graph could not be drawn: {error!r}"
            return {"text/plain": f"{text}\n\n{note}"}, {}, {}
        return {"text/plain": text, "text/html": html}, widget, metadata

    @cached_property
    def _widget(self) -> DiagnosisWidget:
        from gradblame.widget import DiagnosisWidget

        return DiagnosisWidget(self._diagnosis, self._cell)

    @cached_property
    def _pictures(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        from gradblame.widget import outputs_of

        return outputs_of(self._diagnosis, self._widget)


def _written(text: str, path: StrPath | None) -> str:
    if path is not None:
        write_file(Path(path), text.encode("utf-8", "replace"))
    return text
