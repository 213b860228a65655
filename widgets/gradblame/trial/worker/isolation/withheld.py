"""Records what a trial has kept from the program without stopping it. The caller reads it too."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from gradblame.model.judgement import Need

_FILE = "withheld"
_noted: set[Withheld] = set()


class Withheld(Struct, frozen=True):
    """One thing that the program asked for, and would have got outside a trial."""

    what: str
    """The end of a sentence that begins "The trial"."""
    needs: Need = ""


EMPTY_INPUT = Withheld("gave the program empty standard input")
REFUSED_SIGNAL = Withheld("refused a signal to another process", "effects")


def connection_to(place: str) -> Withheld:
    return Withheld(f"refused a connection to {place}", "network")


def note(scratch: Path, withheld: Withheld) -> None:
    """Add a line to the trial's record, from any of its processes."""
    with suppress(OSError):
        if withheld not in _noted:
            with (scratch / _FILE).open("ab") as record:
                record.write(json.encode(withheld) + b"\n")
            _noted.add(withheld)
        elif withheld.needs == "network":
            (scratch / _FILE).touch()


def changed_at(scratch: Path) -> int:
    """Return a time that moves on with each connection that Python refuses."""
    with suppress(OSError):
        return (scratch / _FILE).stat().st_mtime_ns
    return 0


def read(scratch: Path) -> list[Withheld]:
    with suppress(FileNotFoundError, DecodeError):  # a full disk cuts a line off
        return json.Decoder(Withheld).decode_lines((scratch / _FILE).read_bytes())
    return []
