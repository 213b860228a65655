"""Recognises the faults that only a kernel has, and says them in the words of a notebook.

Each needs a finding, and the state of the kernel that explains it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import replace

from msgspec import structs

from gradblame.api.cell import ReportedCell
from gradblame.kinds import KINDS, spec_of
from gradblame.magics.history import CellRun, KernelHistory
from gradblame.magics.live import LiveKernel
from gradblame.model.finding import Finding, Label
from gradblame.source import python_of
from gradblame.source.cell_flow import CellNames
from gradblame.source.cells import split_magics
from gradblame.source.rerun_steps import Advice, CellGraph, Remedy, RerunStep, said
from gradblame.source.syntax import Syntax
from gradblame.text import listed

NAN_KIND = next(spec.name for spec in KINDS if spec.judging.turns_non_finite)
_LEFT_OFF = "grad mode is off in this kernel, so the loss has no graph"

_Explained = tuple[Finding, Remedy]


def nan_finding(names: Iterable[str], predicate: str, note: str = "") -> Finding:
    """Return a finding for values that hold NaN, where nobody has seen how that began."""
    title = f"{listed(names, most=3)} {predicate}"
    return Finding(NAN_KIND, title, None, None, notes=(note,) if note else ())


class KernelFaults:
    """Explains a finding about one cell by what the kernel has run before that cell."""

    def __init__(
        self, run: CellRun, cell: ReportedCell, history: KernelHistory, live: LiveKernel
    ) -> None:
        self._run, self._history, self._live = run, history, live
        self._program, self._effects = cell.program, cell.effects
        self._state = live.state(cell.program)
        self._graph = self._graph_with(())
        self._contents = live.contents(set().union(*(cell.reads for cell in self._graph.cells)))

    def explain(self, finding: Finding, is_replayed: bool) -> _Explained | None:
        return (
            self._grad_mode_off(finding, is_replayed)
            or self._run_twice(finding, is_replayed)
            or self._old_optimizer(finding)
            or self._nan_weights(finding)
        )

    def _nan_weights(self, finding: Finding) -> _Explained | None:
        spoilt = {name for name, held in self._contents.items() if held.has_nan}
        if finding.kind != NAN_KIND or finding.blame or not spoilt & self._graph.last.reads:
            return None
        advice = self._graph_with(spoilt).advice_without_edit()
        note = f"To start from finite weights, {advice.text[0].lower()}{advice.text[1:]}"
        return structs.replace(finding, notes=(*finding.notes, note)), Remedy(advice)

    def _grad_mode_off(self, finding: Finding, is_replayed: bool) -> _Explained | None:
        is_cut = finding.error and spec_of(finding.kind).judging.adds_gradient
        if not (is_cut and self._state.grad_switch and finding.has_cause("no_grad", "")):
            return None
        blame = finding.blame
        top = blame.top.file if blame else ""
        if not is_replayed and top == self._run.source.file and self._run.began_without_grad:
            blame = None  # the watch began after the switch, and took the first call for it
        advice = self._graph.advice_without_edit()
        is_gone = blame is not None and self._history.is_outdated(blame.file)
        cause = f": {blame} has left it off" if blame else ""
        cause += ", in a text that the cell no longer has" if is_gone else ""
        notes = (
            f"Grad mode is off in this kernel{cause}. {advice.text}",
            "To turn it off for a part only, use a `torch.no_grad()` context.",
        )
        labels = [Label("blame", blame, "turns grad mode off")] if blame else []
        labels += [one for one in finding.labels if one.role == "needed"]
        finding = structs.replace(
            finding,
            title=_LEFT_OFF,
            blame=blame,
            labels=tuple(labels),
            notes=notes,
            graph=finding.graph if blame else None,
        )
        return finding, Remedy(advice, needs_no_edit=is_gone)

    def _run_twice(self, finding: Finding, is_replayed: bool) -> _Explained | None:
        if not finding.error or spec_of(finding.kind).repairing.blamed not in (
            "freeing",
            "overwrite",
        ):
            return None
        graph, here = self._graph, self._run.source.file
        made = {
            name: sources[0]
            for name, held in self._contents.items()
            if held.has_graph and name in graph.last.reads
            if (sources := graph.sources(graph.last, name))
        }
        since = min(map(graph.cells.index, made.values()), default=-1)
        files = [cell.file for cell in self._program.cells]
        after = files[files.index(graph.cells[since].file) + 1 : -1]
        twins = [one for one in self._history.runs_of(self._run) if one.source.file in after]
        first = next((one.source.file for one in twins if not one.failure), None)
        top = finding.blame.top.file if finding.blame else first
        if first is None or (top != first and (is_replayed or top != here)):
            return None
        names = listed(f"`{name}`" for name in made)
        advice = self._graph_with(self._state.spoilt).advice_without_edit()
        note = (
            f"You ran this cell twice, as {first} and as {here}, on the one graph of {names} from "
            f"{listed(cell.file for cell in made.values())}. The first run has used it up. "
            f"{advice.text} To run this cell more than once, compute {names} in it."
        )
        magics, body = split_magics(self._run.text)
        edits = {f"Compute {names} in this cell": f"{magics}{self._making(made)}\n{body}"}
        repeats = [one.source.file for one in twins if split_magics(one.text)[1] == body]
        title = f"{here} was run twice on one graph"
        objection = f"Every run would use the old {names}, and miss the updates of what made it."
        remedy = Remedy(advice, edits=edits, repeats=tuple(repeats), objection=objection)
        return structs.replace(finding, title=title, notes=(note,)), remedy

    def _old_optimizer(self, finding: Finding) -> _Explained | None:
        graph, held = self._graph, self._contents
        used = {name: graph.sources(graph.last, name) for name in graph.last.reads & held.keys()}
        makers = {name: sources[0] for name, sources in sorted(used.items()) if sources}
        pairs = [
            (name, model)
            for name, maker in makers.items()
            for model in makers.keys() & self._state.models & (maker.reads | maker.binds)
            if self._live.is_optimizer(name) and held[name].weights.isdisjoint(held[model].weights)
            if graph.cells.index(makers[model]) > graph.cells.index(maker)
        ]
        if finding.cause != "replaced" or not pairs:
            return None
        name, model = pairs[0]
        advice = self._new_optimizer(name, makers[name], model)
        note = (
            f"`{model}` was rebuilt in {makers[model].file}, and `{name}` from {makers[name].file} "
            f"still holds the parameters of the old model. {advice.text}"
        )
        title = f"{model} was rebuilt under its old optimizer, so it is never updated"
        finding = structs.replace(finding, title=title, notes=(note,))
        return finding, Remedy(advice, needs_no_edit=True)

    def _new_optimizer(self, name: str, maker: CellNames, model: str) -> Advice:
        """Make the optimizer again, and what was made from it, such as a scheduler."""
        graph = self._graph
        later = graph.cells[graph.cells.index(maker) + 1 : -1]
        users = [one for one in later if name in one.reads and one.binds & graph.last.reads]
        cells = [*(one for one in users if not one.calls_backward), graph.last]
        if model not in maker.binds:
            return graph.advice_without_edit([maker, *cells])
        # The whole cell would bring the old model back.
        lines = (text for text, one in self._statements(maker) if _makes_from(one, name))
        steps = (RerunStep("", "\n".join(lines)), *graph.advice_without_edit(cells).steps)
        return Advice(said(steps), steps)

    def _graph_with(self, spoilt: Iterable[str]) -> CellGraph:
        return CellGraph(self._program, self._effects, replace(self._state, spoilt=set(spoilt)))

    def _making(self, wanted: Iterable[str]) -> str:
        """Return the statements of earlier cells that have built the graphs of these variables."""
        wanted, lines = set(wanted), []
        with_graph = {name for name, held in self._contents.items() if held.has_graph}
        for cell in reversed(self._graph.cells[:-1]):
            for text, names in reversed(self._statements(cell)):
                if names.binds & wanted:
                    lines.append(text)
                    wanted = (wanted - names.binds) | (names.reads & with_graph)
        return "\n".join(reversed(lines))

    def _statements(self, cell: CellNames) -> list[tuple[str, CellNames]]:
        python, found = python_of(self._program.text_of(cell.file) or ""), []
        for statement in Syntax(python).tree.body:
            found.append((ast.get_source_segment(python, statement) or "", CellNames("", {})))
            found[-1][1].visit(statement)
        return found


def _makes_from(statement: CellNames, name: str) -> bool:
    """Whether it binds the variable or builds on it, and does not train."""
    is_user = name in statement.reads and bool(statement.binds)
    return (name in statement.binds or is_user) and not statement.calls_backward
