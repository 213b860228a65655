"""Parses what follows `%gradblame` and `%%gradblame`."""

from __future__ import annotations

import argparse
import keyword
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gradblame.api.limits import add_limits, add_switches, limits_of
from gradblame.model.errors import GradblameError
from gradblame.trial import Limits

_LIMITS = (
    "LIMITS are `--time-limit SECONDS`, `--memory-limit MB`, `--whole`, `--allow-commands`, "
    "`--allow-network` and `--allow-effects`."
)
_CELL_USAGE = (
    "Write `%%gradblame setup`, or `%%gradblame [--edits NAME] [--report NAME] [--values] "
    f"[LIMITS]`. {_LIMITS}"
)
LINE_USAGE = (
    "Write `%gradblame TENSOR`, `%gradblame off` or `%gradblame [on | --rerun] [LIMITS]`. "
    f"{_LIMITS}"
)


@dataclass
class MagicOptions:
    """What a magic's line asks for."""

    command: str = ""
    """One of "setup", "on", "off" and "--rerun", or nothing."""
    limits: Limits = field(default_factory=Limits)
    edits: Mapping[str, Any] = field(default_factory=dict)
    report: str | None = None
    values: bool = False

    @property
    def usage(self) -> str:
        """The line magic as it was written, without its limits."""
        return f"%gradblame {self.command}".strip()


class _MagicParser(argparse.ArgumentParser):
    """Takes the limits of a trial, and raises where argparse would exit."""

    def __init__(self, usage: str) -> None:
        super().__init__(usage=usage, add_help=False, allow_abbrev=False)
        add_limits(self, "")
        add_switches(self)

    def error(self, message: str) -> NoReturn:
        raise GradblameError(f"{message[0].upper()}{message[1:]}. {self.usage}")


def parse_line_options(line: str) -> MagicOptions | None:
    """Return the options of `%gradblame`, or None if the line is an expression."""
    words = line.partition("#")[0].split()
    if words and words[0] not in ("on", "off") and not words[0].startswith("--"):
        return None
    parser = _MagicParser(LINE_USAGE)
    commands = parser.add_mutually_exclusive_group()
    commands.add_argument("switch", nargs="?", choices=("on", "off"))
    commands.add_argument("--rerun", action="store_const", const="--rerun")
    args = parser.parse_args(words)
    return MagicOptions(args.switch or args.rerun or "", limits_of(args))


def parse_cell_options(line: str, namespace: Mapping[str, Any]) -> MagicOptions:
    """Return the options of `%%gradblame`."""
    words = line.partition("#")[0].split()
    if words == ["setup"]:
        return MagicOptions("setup")
    parser = _MagicParser(_CELL_USAGE)
    parser.add_argument("--edits")
    parser.add_argument("--report")
    parser.add_argument("--values", action="store_true")
    args = parser.parse_args(words)
    if args.report is not None and (
        not args.report.isidentifier() or keyword.iskeyword(args.report)
    ):
        raise GradblameError(f"--report takes the name of a variable, not {args.report!r}.")
    edits = {} if args.edits is None else namespace.get(args.edits)
    if not isinstance(edits, Mapping):
        raise GradblameError(
            f"--edits takes the name of a dict, {{label: {{old: new}}}}, and `{args.edits}` is "
            f"not one. Run the cell that defines it first."
        )
    return MagicOptions("", limits_of(args), edits, args.report, args.values)
