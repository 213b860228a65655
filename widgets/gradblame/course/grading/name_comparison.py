"""Compares the names of people and groups, as platforms and people spell them, in any script."""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Mapping
from functools import cache
from typing import TypeVar

T = TypeVar("T")

_DROPPED = re.compile(r"""[&<>"`|'\u2019:\\/*?]""")
"""Moodle and the programs that unpack a zip take these out of a file's name."""
_ACCENTS = re.compile("[\u0300-\u036f]")
_STROKES = str.maketrans("øłđðħ\u0131", "olddhi")
_TWO_LETTERS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "æ": "ae", "ø": "oe", "å": "aa"})


def words(text: str) -> list[str]:
    """Return the runs of letters and digits. Unlike `\\w`, they keep the vowel signs of Hindi."""
    text = unicodedata.normalize("NFKC", _DROPPED.sub("", text))
    return "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()


def safe_name(name: str) -> str:
    """Return a name's letters and digits, joined by hyphens, for use in a file's name."""
    return "-".join(words(name))[:50] or "student"


def closeness(label: str, name: str) -> int:
    """Return 2 if a label is a person's name, 1 if only the accents differ, or else 0.

    The order of the words does not matter, and the label may join them: "libo" is "Bo Li".
    """
    for rank, found, wanted in zip((2, 1, 1), _spellings(label), _spellings(name), strict=True):
        orders = ("".join(wanted[first:] + wanted[:first]) for first in range(len(wanted)))
        if wanted and (sorted(wanted) == sorted(found) or "".join(found) in orders):
            return rank
    return 0


def group_closeness(label: str, group: str) -> int:
    """Return 2 if Moodle writes a group's name so in a zip, 1 if spaces or case differ, or 0."""
    found, *wanted = (
        _DROPPED.sub("", unicodedata.normalize("NFC", text)).replace("_", " ").split()
        for text in (label, group, html.escape(group, quote=False))
    )
    if not found:
        return 0
    if found in wanted:
        return 2
    return int("".join(found).casefold() in ("".join(each).casefold() for each in wanted))


def closest(ranks: Mapping[T, int]) -> list[T]:
    """Return the keys with the highest closeness, if that is above 0."""
    best = max([1, *ranks.values()])
    return [key for key, rank in ranks.items() if rank == best]


@cache
def _spellings(text: str) -> tuple[list[str], ...]:
    """Return the words as written, without accents, and with "ue" for "ü"."""
    exact = " ".join(words(text.casefold()))
    plain = (
        _ACCENTS.sub("", unicodedata.normalize("NFD", each)).translate(_STROKES)
        for each in (exact, exact.translate(_TWO_LETTERS))
    )
    return tuple(each.split() for each in (exact, *plain))
