"""Describes the kinds of planted faults."""

from __future__ import annotations

import tomllib
from pathlib import Path

import msgspec
from msgspec import Struct

from gradblame.course.catalog import change_between
from gradblame.course.hunts.generator import NO_FAULT, Hunt


class PlantedKind(Struct, frozen=True, forbid_unknown_fields=True):
    """One table of kinds.toml."""

    sign: str
    guilty: str
    """It completes "the guilty line ..."."""
    hint: str
    lesson: str
    raises: tuple[str, ...] = ()
    """Parts of PyTorch's messages. With none, the fault is planted so that nothing is raised."""
    stays_finite: bool = True


KINDS = msgspec.convert(
    tomllib.loads(Path(__file__).with_name("kinds.toml").read_text("utf-8")), dict[str, PlantedKind]
)
NAMES = (*KINDS, NO_FAULT)
TABLE = "\n".join(
    [
        "| kind | what you see | the guilty line |",
        "|:--|:--|:--|",
        *(f"| `{name}` | {kind.sign} | {kind.guilty} |" for name, kind in KINDS.items()),
        f"| `{NO_FAULT}` | the program does what its first lines say | there is none |",
    ]
)


def explanation(hunted: Hunt, with_fix: bool = False) -> str:
    """Return a hunt's answer, as Markdown."""
    if not hunted.fault:
        return "This program has no fault."
    guilty = hunted.program.split("\n")[hunted.guilty[0] - 1].strip()
    text = f"The kind is `{hunted.kind}`. The line `{guilty}` {KINDS[hunted.kind].guilty}."
    fix = change_between(hunted.program, hunted.solution)
    return f"{text} One right fix:\n\n```diff\n{fix}\n```" if with_fix else text
