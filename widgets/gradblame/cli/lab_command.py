"""`gradblame lab` copies the course to a folder, and opens it."""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path

from gradblame.cli.options import Exit
from gradblame.cli.terminal import Terminal
from gradblame.text import count

_INSTALL = """JupyterLab is not installed. To open the course in it, run:

    {python} -m pip install "gradblame[lab]"

and then this command again."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("my-course"),
        metavar="FOLDER",
        help="where the course goes (default: %(default)s); files that are there are kept",
    )
    parser.add_argument("--solutions", action="store_true", help="add the exercises' solutions")
    outputs = parser.add_mutually_exclusive_group()
    outputs.add_argument(
        "--blank", action="store_true", help="leave out the lessons' outputs; this is the default"
    )
    outputs.add_argument(
        "--outputs", action="store_true", help="keep the lessons' outputs, which show answers"
    )
    add_sheets(parser)
    add_only(parser, "copy only these lessons or sheets")
    parser.add_argument(
        "--source", metavar="URL", help="where the notebooks install gradblame from, as on Colab"
    )
    parser.add_argument("--no-open", action="store_true", help="only copy; start no JupyterLab")
    parser.add_argument(
        "--jupyter",
        action="append",
        default=[],
        metavar="OPTION",
        help="pass an option on, as in --jupyter=--no-browser; may be repeated",
    )


def add_sheets(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sheet",
        action="append",
        type=Path,
        default=[],
        metavar="FILE.toml",
        help="a sheet of your own exercises; may be repeated",
    )


def add_only(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--only",
        action="extend",
        type=lambda names: names.replace(",", " ").split(),
        default=[],
        metavar="NAMES",
        help=f"{purpose}, with commas between; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    from gradblame.course import handout

    terminal, folder = Terminal(sys.stdout), args.folder
    files = handout.course_files(args.solutions) | _private_notebooks(args.sheet, args.solutions)
    if args.only:
        files = handout.only(files, args.only)
    if not args.outputs:
        files = {name: handout.blank(data) for name, data in files.items()}
    if args.source:
        files = {name: handout.with_source(data, args.source) for name, data in files.items()}
    copied = len(handout.copy_missing(files, folder))
    kept = f" Kept the {len(files) - copied} that it had." if copied < len(files) else ""
    terminal.say(f"Copied {copied} of {count(len(files), 'notebook')} to {folder}.{kept}")
    if (args.blank or args.outputs) and kept:
        terminal.say("Those stay as they are. For a fresh course, name a new folder.")
    if not args.solutions and (folder / "solutions").is_dir():
        terminal.say(f"Note that {folder / 'solutions'} is still there.")
    first = handout.INDEX if handout.INDEX in files else next(iter(files))
    if not args.no_open and not handout.open_lab(folder, first, args.jupyter):
        python = sys.executable if sys.platform == "win32" else shlex.quote(sys.executable)
        terminal.say(_INSTALL.format(python=python))
    return Exit.OK


def _private_notebooks(paths: list[Path], solutions: bool) -> dict[str, bytes]:
    if not paths:
        return {}
    from gradblame.course.authoring import notebooks_of  # nbformat takes a second to import
    from gradblame.course.catalog import all_sheets

    sheets = all_sheets(paths)[-len(paths) :]
    return {name: data for each in sheets for name, data in notebooks_of(each, solutions).items()}
