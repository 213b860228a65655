"""Describes what to run, and the edits to run it with."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from gradblame.model.errors import GradblameError
from gradblame.model.site import Source
from gradblame.source.cells import split_magics
from gradblame.source.owners import is_users_file
from gradblame.source.script import read_script


class CellFailure(Struct, frozen=True):
    """How a cell's run in the kernel ended early."""

    cell: str
    line: int | None = None
    """The line of the cell that was running, if that is known."""
    interrupted_after: float | None = None
    """Seconds, if the user interrupted it."""


class CellEffect(Struct, frozen=True):
    """What a cell did in a replay. The sets hold the names of variables."""

    cell: str
    bound: frozenset[str] = frozenset()
    changed: frozenset[str] = frozenset()
    """In place."""
    updated: frozenset[str] = frozenset()
    """Those of the changed ones in which a parameter has changed."""
    switched: frozenset[str] = frozenset()
    """A module of theirs went to `train()` or `eval()`. That alone is not in `changed`."""
    trains: bool = False
    """The replay left it at a backward call, so its updates were not seen."""
    folders: tuple[str, ...] = ()
    """It makes them, and would fail on them now that they exist."""


class ReplayPlan(Struct, frozen=True):
    """How a trial runs the history of a live kernel. See NOTE [Replaying a kernel]."""

    folder: str
    """Where the kernel began."""
    earlier: int
    """How many cells only prepare the state: their findings and gradients do not count."""
    failures: tuple[CellFailure, ...] = ()
    backward_calls: int | None = 0
    """How many of them each statement of an earlier cell may make. None: all."""
    known_errors: tuple[str, ...] | None = None
    """What the unedited history raises in a replay. None until it has been replayed."""
    superseded: tuple[str, ...] = ()
    """The cells to leave out, because later cells replace their results."""
    repeats: tuple[str, ...] = ()
    """Earlier runs of the last cell that are part of its fault, and so take its edits too."""
    is_survey: bool = False
    """No fault is known, so the run ends after as many steps as a comparison has."""


class Program(Struct, frozen=True):
    """A script, a module or a list of cells, with the texts that stand in for its files."""

    kind: Literal["script", "module", "cells"]
    target: str
    """The script's or the notebook's path as given, or the module's name; empty for live cells."""
    args: tuple[str, ...]
    cwd: str
    cells: tuple[Source, ...] = ()
    """As the user wrote them, magics included."""
    edits: tuple[Source, ...] = ()
    """Texts that stand in for files on disk: the script, or a module that it imports."""
    values: bool = False
    """Its runs record the tensors' values and gradients, as `%%gradblame --values` asks."""
    other_files: tuple[tuple[str, bytes | None], ...] = ()
    """Bytes that stand in for files that are not Python. None for any file that is absent."""
    replay: ReplayPlan | None = None
    """For the history of a live kernel."""
    edited_cells: tuple[str, ...] = ()
    """The cells that `with_text` has replaced."""
    links: tuple[tuple[str, str | None], ...] = ()
    """Symbolic links, each with the target that stands in for its own. None: it is no link."""
    is_exercise: bool = False
    """It runs to its end in an empty folder, and can read only Python's installation."""

    @property
    def earlier(self) -> int:
        """The number of leading cells that are a kernel's history."""
        return self.replay.earlier if self.replay else 0

    @property
    def has_unedited_history(self) -> bool:
        """Whether it has earlier cells, and no edit can change what they do."""
        history = {cell.file for cell in self.cells[: self.earlier]}
        return bool(history) and not self.edits and history.isdisjoint(self.edited_cells)

    def edited_texts(self) -> dict[Path, str]:
        return {self.path_of(edit.file): edit.text for edit in self.edits}

    def text_of(self, file: str) -> str | None:
        """Return the text of a `Site.file`, or None if it is not the user's to edit."""
        if cell := self._cell(file):
            return cell.text
        path = self.path_of(file)
        if (edited := self.edited_texts().get(path)) is not None:
            return edited
        if any(self.path_of(name) == path for name, _ in self.other_files):
            return None
        if not (is_users_file(path) or self.is_script(file)):
            return None
        try:
            return read_script(path).text if path.is_file() else None
        except GradblameError:
            return None

    def with_text(self, file: str, text: str) -> Program:
        """Return this program with one cell or file replaced. Nothing is written."""
        source = Source(file, text)
        if self._cell(file):
            body = split_magics(text)[1]
            texts = {one.file: split_magics(one.text)[0] + body for one in self.runs_of(file)}
            texts[file] = text
            cells = tuple(Source(cell.file, texts.get(cell.file, cell.text)) for cell in self.cells)
            return structs.replace(self, cells=cells, edited_cells=(*self.edited_cells, *texts))
        if self.text_of(file) is None:
            raise GradblameError(f"{file} is not a file of yours that gradblame can edit.")
        others = (edit for edit in self.edits if self.path_of(edit.file) != self.path_of(file))
        return structs.replace(self, edits=(*others, source))

    def runs_of(self, file: str) -> list[Source]:
        """Return the runs that an edit of this one changes. See `ReplayPlan.repeats`."""
        linked = (*self.replay.repeats, self.cells[-1].file) if self.replay else ()
        return [cell for cell in self.cells if cell.file in (linked if file in linked else [file])]

    def with_texts(self, texts: Mapping[str, str]) -> Program:
        return reduce(lambda program, one: program.with_text(*one), texts.items(), self)

    def path_of(self, file: str) -> Path:
        """Return where a `Site.file` really is."""
        path = Path(file).expanduser() if file.startswith(("~/", "~\\")) else Path(file)
        return (self.cwd / path).resolve()

    def is_script(self, file: str) -> bool:
        return self.kind == "script" and self.path_of(file) == self.path_of(self.target)

    def _cell(self, file: str) -> Source | None:
        return next((cell for cell in self.cells if cell.file == file), None)
