"""Derives, from the run that was judged, the steps that bring a live kernel to the same state.

NOTE [Steps after a fix]
The judged run says what each cell has bound and what it has changed in place. A cell is run again
if it was edited, if the last cell depends on it and it uses something that is made anew, or if
another such cell needs a value of it which the kernel no longer has. Random numbers are not put
back.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from msgspec import Struct

from gradblame.model.site import Source
from gradblame.source.cell_flow import CellNames, read_cells
from gradblame.source.cells import python_of, split_magics
from gradblame.source.program import CellEffect, Program
from gradblame.source.syntax import Function, Syntax
from gradblame.text import listed

GRAD_MODE_ON = "torch.set_grad_enabled(True)"
_DEFINITIONS = ast.Import | ast.ImportFrom | Function | ast.ClassDef


class RerunStep(Struct, frozen=True):
    """A cell to run. Without a `file` it is a line of code that puts some state back."""

    file: str
    text: str
    is_gone: bool = False
    """The notebook no longer has this text, with which the cell once ran."""

    def __str__(self) -> str:
        return f"the old text of {self.file}" if self.is_gone else self.file or f"`{self.text}`"


class Advice(Struct, frozen=True):
    """What to do in the kernel: as sentences, and as steps that a front end can run."""

    text: str
    steps: tuple[RerunStep, ...] = ()
    restarts: bool = False
    """The kernel is restarted before the first step."""


@dataclass(frozen=True)
class Remedy:
    """What mends a fault that lies in the state of the kernel."""

    advice: Advice
    needs_no_edit: bool = False
    edits: Mapping[str, str] = field(default_factory=dict)
    """New texts of the cell that keep the fault from coming back, by their titles."""
    objection: str = ""
    """To any other edit that computes just what the faulty run did."""
    repeats: tuple[str, ...] = ()
    """See `ReplayPlan.repeats`."""


@dataclass(frozen=True)
class KernelState:
    """The live kernel, as far as the steps depend on it. The sets hold the names of variables."""

    weights: Collection[str] = ()
    """Whatever holds a parameter: an optimizer too."""
    models: Collection[str] = ()
    """Those of them that are a module or a tensor."""
    spoilt: Collection[str] = ()
    """They hold NaN weights or a used graph, or a cell outside the run has bound them."""
    clearings: Mapping[str, str] = field(default_factory=dict)
    """For a variable that holds gradients, the code that clears them."""
    latest: Mapping[str, Source | None] = field(default_factory=dict)
    """For a cell that has run again, its latest run. None for one that the notebook lacks."""
    grad_switch: str = ""
    """If grad mode is off, the code that turns it on."""
    modules: Mapping[Path, str] = field(default_factory=dict)
    """The names of the user's modules that it has imported, by their files."""
    reloaded: Collection[str] = ()
    """Those that `%autoreload` reads again after an edit."""


class CellGraph:
    """Knows from which earlier cells each cell of a run gets the values that it reads."""

    def __init__(
        self,
        program: Program,
        effects: Iterable[CellEffect],
        live: KernelState,
        edit: Mapping[str, str] | None = None,
    ) -> None:
        """`edit` has the new texts of cells. The program and its effects are without it."""
        self._program, self._live, self._edit = program, live, edit or {}
        plan, cells = program.replay, read_cells(program.with_texts(self._edit))
        self.cells = [cell for cell in cells if not plan or cell.file not in plan.superseded]
        self.last = self.cells[-1]
        self.last.reads.update(*(cell.reads_later - self.last.binds for cell in self.cells))
        failures = plan.failures if plan else ()
        self._raised = {one.cell for one in failures if one.interrupted_after is None}
        known = {effect.cell: effect for effect in effects}
        self._effects = {cell: self._effect(cell, known.get(cell.file)) for cell in self.cells}

    def advice(self, stale: Collection[str] = ()) -> Advice:
        """Return the steps after the edit. `stale` are the cells that use an edited module."""
        cells, keeping = (self._to_rerun(stale, keeps) for keeps in (False, True))
        steps = self._steps(cells)
        text = f"{said(steps)} {self._losses(cells)}"
        if kept := [name for name in self._reset_by(cells) if name not in self._reset_by(keeping)]:
            only = said(self._steps(keeping))
            text += (
                f" To keep {_quoted(kept)} with the updates of the faulty run, which was not "
                f"judged, {only[0].lower()}{only[1:]}"
            )
        return Advice(text.strip(), steps)

    def advice_without_edit(self, cells: list[CellNames] | None = None) -> Advice:
        """Return the steps that run these cells, or else that make the spoilt variables anew."""
        cells = cells or self._to_rerun((), keeps_updates=True)
        steps = self._steps(cells, clears=False)
        return Advice(f"{said(steps)} {self._losses(cells)}".strip(), steps)

    def advice_with_restart(self, files: Iterable[str]) -> Advice:
        """Return the steps after an edit of modules that the kernel does not read again."""
        bound = set().union(*(cell.binds - cell.imports for cell in self.cells))
        wanted = self._needed() | {cell for cell in self.cells if cell.reads.isdisjoint(bound)}
        cells = [
            cell
            for cell in self.cells
            if cell.file in self._edit or (cell in wanted and cell.file not in self._raised)
            if not self._text(cell).lstrip().startswith("%gradblame")
        ]
        steps = self._steps(cells, is_fresh=True)
        restart = f"Restart the kernel, so that it reads {listed(files)} again."
        losses = self._losses(cells, self._live.models)
        return Advice(f"{restart} {said(steps)} {losses}".strip(), steps, True)

    def sources(self, cell: CellNames, name: str) -> list[CellNames]:
        """Return the cell that binds a name for this one, and those that change it between."""
        found: list[CellNames] = []
        for earlier in reversed(self.cells[: self.cells.index(cell)]):
            if name in earlier.binds:
                return [earlier, *reversed(found)]
            if name in self._effects[earlier].changed and earlier.file not in self._raised:
                found.append(earlier)
        return []

    def _effect(self, cell: CellNames, seen: CellEffect | None) -> CellEffect:
        """Add what a replay cannot see, where it leaves a loop or has not run the cell."""
        seen = seen or CellEffect(
            cell.file, changed=frozenset(cell.reads) & set(self._live.weights)
        )
        cell.binds |= seen.bound
        trains = seen.trains or (cell is not self.last and cell.calls_backward)
        unseen = cell.reads.intersection(self._live.weights if trains else ())
        sets_mode = not self.last.reads.isdisjoint((".train", ".eval"))
        changed = seen.changed.union(unseen, () if sets_mode else seen.switched)
        updated = seen.updated | unseen
        return CellEffect(cell.file, changed=changed, updated=updated, folders=seen.folders)

    def _goals(self) -> set[CellNames]:
        """Return the last cell, and the watched one that computes its gradient if it does not."""
        watched = {cell.file for cell in self._program.cells[self._program.earlier :]}
        calling = [cell for cell in self.cells if cell.calls_backward and cell.file in watched]
        return {self.last, *calling[-1:]}

    def _needed(self) -> set[CellNames]:
        needed = self._goals()
        for cell in reversed(self.cells):
            if cell in needed:
                needed.update(*(self.sources(cell, name) for name in cell.reads))
        return needed

    def _to_rerun(self, stale: Collection[str], keeps_updates: bool) -> list[CellNames]:
        needed, size, edit = self._needed(), 0, self._edit
        bound = set().union(*(cell.binds for cell in self.cells))
        rerun = {cell for cell in self.cells if cell.file in edit or cell.file in stale}
        rerun |= self._goals()
        renewed = {
            cell: cell.binds
            if cell.file in stale
            else cell.binds - _bound_alike(self._text(cell), edit.get(cell.file, self._text(cell)))
            for cell in self.cells
        }
        uses = [
            (cell, name, sources)
            for cell in self.cells
            for name in cell.reads & bound
            if (cell in needed or cell in rerun) and (sources := self.sources(cell, name))
        ]
        outdated = set(self._live.spoilt)
        while size < (size := len(rerun) + len(outdated)):
            for cell, name, sources in uses:
                earlier = rerun.intersection(self.cells[: self.cells.index(cell)])
                is_new = any(name in renewed[one] for one in earlier) or (
                    sources[0] in rerun and not outdated.isdisjoint(sources[0].reads)
                )
                if is_new:
                    rerun.update((cell, *sources))
                    outdated.add(name)
                elif cell in rerun and not self._is_intact(cell, name, keeps_updates):
                    rerun.update(sources)
        return [cell for cell in self.cells if cell in rerun]

    def _is_intact(self, cell: CellNames, name: str, keeps_updates: bool) -> bool:
        """Whether the kernel still has the value that the cell has read in the judged run."""
        later = self.cells[self.cells.index(cell) :]
        if name in self._live.spoilt or name == "_":
            return False
        if any(name in one.binds - one.imports for one in later):
            return False
        if name in self._live.weights:
            return keeps_updates or not any(name in self._effects[one].updated for one in later)
        return not any(name in self._effects[one].changed for one in later)

    def _steps(
        self, cells: list[CellNames], is_fresh: bool = False, clears: bool = True
    ) -> tuple[RerunStep, ...]:
        cells = list(dict.fromkeys([*cells, self.last]))
        edit = {self._now(one): self._edit[one.file] for one in cells if one.file in self._edit}
        made = set().union(*(cell.binds for cell in cells))
        code = [*self._moves(cells)]
        if not is_fresh:
            used = self.last.reads - made if clears else ()
            clearings = [how for name, how in self._live.clearings.items() if name in used]
            before, is_called, _ = self._text(self.last).partition(".backward(")
            if len(clearings) == 1 and is_called and ".zero_grad(" in before:
                clearings = []
            code += [self._live.grad_switch, "; ".join(clearings)]
        steps = [RerunStep("", text) for text in code if text]
        for index, cell in enumerate(cells):
            text = self._text(cell)
            now = self._now(cell)
            again = [one for one in cells[index + 1 :] if now and self._now(one) == now]
            is_same = now is not None and split_magics(now.text)[1] == split_magics(text)[1]
            if again and (self.last in again or not is_same) and cell.binds <= again[-1].binds:
                continue
            if now and is_same:
                steps.append(RerunStep(now.file, edit.get(now, now.text)))
            elif cell is self.last or not cell.calls_backward or cell.binds & self._made_for(cell):
                body = split_magics(self._edit.get(cell.file, text))[1]
                steps.append(RerunStep(cell.file, body, is_gone=True))
        return tuple(steps)

    def _made_for(self, cell: CellNames) -> set[str]:
        """Return the names that later cells read. An old training that gives none is left out."""
        return set().union(*(one.reads for one in self.cells[self.cells.index(cell) + 1 :]))

    def _moves(self, cells: list[CellNames]) -> Iterator[str]:
        """Yield code that moves each folder aside which a cell could not make again."""
        for folder in (Path(one) for cell in cells for one in self._effects[cell].folders):
            if folder.is_dir():
                old = (
                    folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
                )
                free = next(new for n in count(1) if not Path(new := f"{old}.old{n}").exists())
                yield f"import os; os.rename({str(old)!r}, {free!r})"

    def _reset_by(self, cells: list[CellNames]) -> list[str]:
        return [name for name in self._live.models if any(name in one.binds for one in cells[:-1])]

    def _losses(self, cells: list[CellNames], models: Collection[str] = ()) -> str:
        saving = listed((self._now(one) or one).file for one in cells[:-1] if ".save" in one.reads)
        reset = _quoted(models or self._reset_by(cells))
        losses = (
            reset and f"That resets {reset}: any training so far is lost.",
            saving and f"It replaces what was saved in {saving}.",
        )
        return " ".join(filter(None, losses))

    def _now(self, cell: CellNames) -> Source | None:
        return self._live.latest.get(cell.file, Source(cell.file, self._text(cell)))

    def _text(self, cell: CellNames) -> str:
        return self._program.text_of(cell.file) or ""


def said(steps: Iterable[RerunStep]) -> str:
    """Return the steps as one sentence."""
    steps = list(steps)
    verb = "Rerun" if all(step.file for step in steps) else "Run"
    return f"{verb} {', then '.join(map(str, steps))}."


def _bound_alike(old: str, new: str) -> set[str]:
    """Return the names that rerunning the new text leaves as good as they are.

    They are the modules, constants, functions and plain classes that the edit does not touch.
    """
    before, after = (Syntax(python_of(text)).tree.body for text in (old, new))
    kept = {ast.dump(statement) for statement in after}
    same, changed = CellNames("", {}), CellNames("", {})
    calls: dict[str, set[str]] = {}
    for statement in before:
        one = CellNames("", calls)
        one.visit(statement)
        is_constant = isinstance(statement, ast.Assign) and isinstance(
            statement.value, ast.Constant
        )
        is_fixed = is_constant or isinstance(statement, _DEFINITIONS)
        uses = one.reads.union(*(calls.get(name, ()) for name in one.binds))
        is_same = is_fixed and ast.dump(statement) in kept and not uses & changed.binds
        (same if is_same else changed).visit(statement)
    return same.binds - changed.binds


def _quoted(names: Iterable[str]) -> str:
    return listed((f"`{name}`" for name in names), most=4)
