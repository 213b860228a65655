"""Plants one fault, or none, in a correct program. It only changes text, and needs no torch.

Each file in `programs/` holds a correct program and the faults that fit it. In both, `{{a|b}}` is
a choice, and equal choices are made alike.

Learners keep notebooks that name a hunt by its seed alone. So an edit of these files changes what
their cells are checked against, and a test pins the result.
"""

from __future__ import annotations

import hashlib
import re
import tomllib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

NO_FAULT = "none"
_ONE_CORRECT_IN = 8
_NO_REPEAT_WITHIN = 30
_CHOICE = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_MARK = "\0"
_T = TypeVar("_T")


class FaultEdit(Struct, frozen=True, forbid_unknown_fields=True):
    """An edit that breaks a program."""

    old: str
    new: str
    also: tuple[str, str] | None = None
    """A second edit, for a line that moves."""
    guilty: tuple[str, ...] = ()
    """Text that starts on each line that the kind's definition fits. By default, `new`."""


class Template(Struct, frozen=True, forbid_unknown_fields=True):
    """A correct program, and its faults by kind."""

    title: str
    names: tuple[tuple[str, ...], ...]
    """Each is a name in the program, and others that it may get."""
    program: str
    faults: dict[str, tuple[FaultEdit, ...]]

    def all_faults(self) -> list[tuple[str, FaultEdit]]:
        return [(kind, fault) for kind, some in self.faults.items() for fault in some]


@dataclass(frozen=True)
class Hunt:
    """A program to search, and its answer."""

    title: str
    program: str
    solution: str
    """The program before the fault was planted."""
    kind: str
    guilty: tuple[int, ...]
    """The lines of `program` that are right to blame, counted from 1."""
    fault: FaultEdit | None


@cache
def templates() -> tuple[Template, ...]:
    paths = sorted(Path(__file__).with_name("programs").glob("*.toml"))
    return tuple(msgspec.convert(tomllib.loads(p.read_text("utf-8")), Template) for p in paths)


def hunt(seed: str) -> Hunt:
    """Return the hunt of a seed."""
    template = _pick(templates(), seed, "program")
    if _number(seed, "correct") % _ONE_CORRECT_IN == 0:
        return plant(template, NO_FAULT, None, seed)
    return plant(template, *_pick(template.all_faults(), seed, "fault"), seed)


def hunts(seed: str) -> Iterator[Hunt]:
    """Yield hunts without end. A fault does not come again soon."""
    recent: deque[tuple[str, FaultEdit | None]] = deque(maxlen=_NO_REPEAT_WITHIN)
    for number in count():
        drawn = hunt(f"{seed}/{number}")
        if drawn.fault is None or (drawn.title, drawn.fault) not in recent:
            recent.append((drawn.title, drawn.fault))
            yield drawn


def plant(template: Template, kind: str, fault: FaultEdit | None, seed: str) -> Hunt:
    """Return a hunt with this fault. The seed chooses names, sizes, spellings and the order."""
    text = template.program
    if fault:
        text = _replace(text, fault.old, fault.new if fault.guilty else _MARK + fault.new)
        text = _replace(text, *fault.also) if fault.also else text
        for start in fault.guilty:
            text = _replace(text, start, _MARK + start)
    text = _vary(text, template, seed)
    guilty = tuple(number for number, line in enumerate(text.split("\n"), 1) if _MARK in line)
    solution = _vary(template.program, template, seed)
    return Hunt(template.title, text.replace(_MARK, ""), solution, kind, guilty, fault)


def _replace(text: str, old: str, new: str) -> str:
    if (found := text.count(old)) != 1:
        raise ValueError(f"a fault finds {old!r} {found} times, not once")
    return text.replace(old, new)


def _vary(text: str, template: Template, seed: str) -> str:
    text = _CHOICE.sub(lambda found: _pick(found[1].split("|"), seed, found[1]), text)
    names = {options[0]: _pick(options, seed, options[0]) for options in template.names}

    def rename(found: re.Match[str]) -> str:
        # In a docstring, only what is in backticks is a name.
        if found[0].startswith('"""'):
            return re.sub(r"(?<=`)\w+(?=`)", rename, found[0])
        return names.get(found[0], found[0])

    text = re.sub(r'""".*?"""|\w+', rename, text, flags=re.DOTALL)
    settings, *definitions, training = text.split("\n\n\n")
    definitions.sort(key=lambda block: _number(seed, block.partition("(")[0]))
    return "\n\n\n".join([settings, *definitions, training])


def _pick(options: Sequence[_T], seed: str, purpose: str) -> _T:
    return options[_number(seed, purpose) % len(options)]


def _number(seed: str, purpose: str) -> int:
    """`random` does not promise the same choices in every release of Python. A hash does."""
    data = f"{seed}\n{purpose}".encode(errors="backslashreplace")
    return int.from_bytes(hashlib.sha256(data).digest()[:8])
