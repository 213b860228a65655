"""`gradblame hunts` writes generated exercises as a private sheet."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from itertools import islice
from pathlib import Path

from gradblame.cli import options
from gradblame.cli.options import Exit
from gradblame.cli.terminal import Terminal
from gradblame.model.errors import GradblameError
from gradblame.storage.files import check_writable, write_file
from gradblame.text import count

_MOST = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", required=True, metavar="S", help="any text; whoever knows it has the solutions"
    )
    parser.add_argument(
        "--count",
        type=options.positive_integer,
        default=5,
        metavar="N",
        help=f"how many hunts, up to {_MOST} (default: %(default)s)",
    )
    parser.add_argument(
        "--output", type=Path, required=True, metavar="F.toml", help="a new file for the sheet"
    )


def run(args: argparse.Namespace) -> int:
    from gradblame.course.catalog import course_sheets, sheet_name

    path: Path = args.output
    if not args.seed.strip():
        raise GradblameError("--seed is empty. Give a number or a text that learners cannot guess.")
    if args.count > _MOST:
        raise GradblameError(f"--count is {args.count}, and a sheet holds at most {_MOST} hunts.")
    if path.suffix != ".toml":
        raise GradblameError(f"A sheet is a TOML file, so {path} must end in .toml.")
    if os.path.lexists(path):
        raise GradblameError(f"{path} exists, and may be needed for grading. Name a new file.")
    name = sheet_name(path)
    if name in [sheet.name for sheet in course_sheets()]:
        raise GradblameError(f"The course has a sheet called {name}. Choose another name.")
    check_writable(path)

    from gradblame.course.hunts.generator import hunts
    from gradblame.course.hunts.private_sheet import sheet_text  # imports torch

    drawn = list(islice(hunts(args.seed), args.count))
    write_file(path, sheet_text(name, args.seed, drawn).encode())
    correct = sum(each.fault is None for each in drawn)
    Terminal(sys.stdout).say(
        f"Wrote {count(len(drawn), 'hunt')} to {path}, {correct} of them with no fault. The file "
        "holds the solutions. To hand the sheet out, run:\n\n"
        f"    gradblame lab handout --no-open --sheet {shlex.quote(str(path))} --only {name}"
    )
    return Exit.OK
