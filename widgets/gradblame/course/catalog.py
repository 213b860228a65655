"""Reads the sheets of exercises from their TOML files. docs/private-exercises.md has the keys."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches, unified_diff
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, structs

from gradblame.model.errors import GradblameError
from gradblame.source import lines
from gradblame.storage.files import read_file

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
_Name = Annotated[str, Meta(pattern=rf"^{NAME}\Z")]
_LIMIT_MB = 5
_RESERVED_SHEETS = 6
"""Those of release 0.1. A private sheet may be older than a later one, so it keeps its names."""


class Solution(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A whole program, or edits to the starter. With neither, the starter is right as it is."""

    title: str = ""
    program: str = ""
    edits: tuple[tuple[str, str], ...] = ()


class Exercise(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One program to fix, with its solutions and its prose."""

    id: _Name
    starter: str
    solutions: tuple[Solution, ...] = ()
    """One for each right computation. Empty only in a learner's copy of a private sheet."""
    title: str = ""
    task: str = ""
    hints: tuple[str, ...] = ()
    explanation: str = ""
    name_the_line: bool = False
    points: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    expected: bytes = b""
    """In a learner's copy of a private sheet: what the solutions compute. See sheet_record.py."""

    def solved(self) -> list[str]:
        """Return the program of each solution."""
        return [self.edited(each.edits, each.program) for each in self.solutions]

    def edited(self, edits: Iterable[tuple[str, str]], program: str = "") -> str:
        """Return the program, or else the starter, with each `old` text replaced by its `new`."""
        text = program or self.starter
        for old, new in edits:
            if (count := text.count(old)) != 1:
                raise ValueError(f"an edit of {self.id} finds {old!r} {count} times, not once")
            text = text.replace(old, new)
        return text

    def without_answers(self, expected: bytes) -> Exercise:
        """Return only what a learner's check needs."""
        return structs.replace(
            self, solutions=(), task="", hints=(), explanation="", expected=expected
        )


class SheetSource(Struct, frozen=True, forbid_unknown_fields=True):
    """One sheet, as its TOML file describes it."""

    name: _Name
    """The file's stem, which its notebooks share."""
    exercises: Annotated[tuple[Exercise, ...], Meta(min_length=1)]
    title: str = ""
    intro: str = ""


def sheet_name(path: Path) -> str:
    """Return the name that a sheet gets from its file."""
    name = "-".join(path.stem.split())
    if not re.fullmatch(NAME, name):
        raise GradblameError(
            f"Rename {path}. A sheet's name starts with an ASCII letter or a digit, and may also "
            "hold '-', '_' and '.'."
        )
    return name


def read_sheet(path: Path) -> SheetSource:
    """Read a sheet, and check that each exercise has a solution whose edits apply."""
    data, name = read_file(path, "sheet", _LIMIT_MB), sheet_name(path)
    try:
        table = tomllib.loads(lines.normalise(data.decode("utf-8-sig")))
        sheet = msgspec.convert({**table, "name": name}, SheetSource)
        for exercise in sheet.exercises:
            if not exercise.solved():
                raise ValueError(f"{exercise.id} has no solution")
    except UnicodeDecodeError:
        raise GradblameError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise GradblameError(f"{path} is not a sheet of exercises: {error}.") from None
    return sheet


@cache
def course_sheets() -> tuple[SheetSource, ...]:
    """Return the sheets that are installed with gradblame."""
    return tuple(map(read_sheet, sorted(Path(__file__).with_name("sheets").glob("*.toml"))))


def all_sheets(private: Iterable[Path] = ()) -> tuple[SheetSource, ...]:
    """Return the course's sheets, then an instructor's. A name that is used twice is an error."""
    own = [read_sheet(path) for path in private]
    taken = {name for sheet in own for name in _names_in(sheet)}
    first, later = course_sheets()[:_RESERVED_SHEETS], course_sheets()[_RESERVED_SHEETS:]
    sheets = (*first, *(each for each in later if taken.isdisjoint(_names_in(each))), *own)
    ids = [exercise.id for sheet in sheets for exercise in sheet.exercises]
    for what, names in (("sheets", [sheet.name for sheet in sheets]), ("exercises", ids)):
        if twice := [name for name in names if names.count(name) > 1]:
            raise GradblameError(f"Two {what} are called {twice[0]}. Rename yours.")
    return sheets


def _names_in(sheet: SheetSource) -> list[str]:
    return [sheet.name, *(each.id for each in sheet.exercises)]


def exercises_named(names: Iterable[str], sheets: Sequence[SheetSource]) -> set[str]:
    """Return the exercises that the names mean. A sheet's name means all of its exercises."""
    meanings = {sheet.name: [each.id for each in sheet.exercises] for sheet in sheets}
    meanings |= {each.id: [each.id] for sheet in sheets for each in sheet.exercises}
    chosen: set[str] = set()
    for name in names:
        if name not in meanings:
            raise no_such("exercise or sheet", name, meanings)
        chosen.update(meanings[name])
    return chosen


def change_between(starter: str, program: str) -> str:
    """Return a short diff, for a learner to read."""
    diff = unified_diff(starter.splitlines(), program.splitlines(), n=2, lineterm="")
    return "\n".join("..." if line.startswith("@@") else line for line in list(diff)[3:])


def no_such(what: str, name: str, known: Collection[str]) -> GradblameError:
    """Return the error for a mistyped name, with the nearest known name or else all of them."""
    near = get_close_matches(name, known, n=1)
    advice = f"Did you mean {near[0]}?" if near else f"There are: {', '.join(known)}."
    return GradblameError(f"There is no {what} called {name}. {advice}")
