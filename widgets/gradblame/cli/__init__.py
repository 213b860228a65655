"""Implements the `gradblame` command. Each subcommand's module has `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Sequence

from gradblame.cli import (
    fix_command,
    grade_command,
    hunts_command,
    judge_command,
    lab_command,
    run_command,
    show_command,
)
from gradblame.cli.options import Exit
from gradblame.cli.terminal import Terminal, discard
from gradblame.model.errors import GradblameError

_COMMANDS = {
    "lab": (lab_command, "copy the course to a folder, and open it in JupyterLab"),
    "run": (run_command, "diagnose a script, a module or a notebook"),
    "judge": (judge_command, "say whether an edit fixes a fault or only hides it"),
    "fix": (fix_command, "find a fix, prove it, and print it as a diff"),
    "show": (show_command, "read a saved report"),
    "grade": (grade_command, "mark learners' exercise notebooks"),
    "hunts": (hunts_command, "write generated exercises as a private sheet"),
}

_EXITS = """exit status:
  0    no finding; a verified or changed edit; a fix found
  1    findings; any other verdict; no fix, or none written
  2    bad usage; the program failed with no finding; gradblame itself failed
  130  interrupted
  143  run was terminated, with no finding"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help(sys.stderr)
        return Exit.ERROR
    terminal = Terminal(sys.stderr)
    try:
        return int(_COMMANDS[args.command][0].run(args))
    except GradblameError as error:
        terminal.error(str(error))
        return Exit.ERROR
    except KeyboardInterrupt:
        terminal.say("gradblame: interrupted")
        return Exit.INTERRUPTED
    except BrokenPipeError:  # as after `| head`
        discard(1)
        return Exit.ERROR
    except Exception:  # left to Python it would exit with 1, which here means findings
        terminal.say(traceback.format_exc().rstrip())
        terminal.error("This is a fault in gradblame itself.")
        return Exit.ERROR


class _Version(argparse.Action):
    """Prints the installed version, which is looked up only then."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slower than all the rest of --help

        print(f"gradblame {version('gradblame')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gradblame",
        description="Find the line behind an autograd error, and prove a fix by its gradients.",
        epilog=_EXITS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        module.add_arguments(
            commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        )
    return parser
