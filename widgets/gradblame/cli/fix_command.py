"""`gradblame fix`. Standard output gets the patch and nothing else, so it can go to `git apply`."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from gradblame.api.limits import command_advice
from gradblame.cli import options
from gradblame.cli.options import Exit
from gradblame.cli.terminal import Terminal, discard
from gradblame.model.errors import GradblameError
from gradblame.model.fix import Candidate, Fixes
from gradblame.source import Program, diff, load_program, patch, save
from gradblame.source.cell_names import is_cell
from gradblame.storage import reports
from gradblame.view.printed.verdicts import (
    chosen_text,
    diff_text,
    fault_text,
    others_text,
    progress_text,
)

_LOG_EVERY = 15.0
"""Seconds between two lines on one run's progress, where no terminal can replace a line."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [--output F | --write] [-m] SCRIPT [ARGS...]"
    parser.add_argument("--json", type=options.report_path, metavar="F", help="save every verdict")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--output", type=Path, metavar="F", help="write a fixed copy there")
    target.add_argument(
        "--write", action="store_true", help="edit in place, if the fix is verified or picked"
    )
    parser.add_argument("--pick", type=int, metavar="N", help="take edit N, not the best one")
    parser.add_argument(
        "--all", action="store_true", help="also print the other edits' reasons and diffs"
    )
    parser.add_argument(
        "--no-trials", action="store_true", help="list the edits at once, all unchecked"
    )
    options.add_limits(parser, "the longest that the search may take")
    options.add_switches(parser)
    options.add_program(parser)


def run(args: argparse.Namespace) -> int:
    terminal = Terminal(sys.stderr)
    program = options.program_of(args)
    _check(args, program)
    options.warn_of_misplaced_options(program, args, terminal)
    fixes, interrupted = _search(program, args, terminal)
    if args.json:
        reports.save(fixes, args.json)
    if fixes.problem:
        raise GradblameError(f"{fixes.problem} {command_advice(fixes.needs)}".rstrip())
    if fixes.diagnosis is not None:
        terminal.say(f"\n{fault_text(fixes.diagnosis, terminal.ink, args.all)}\n")
    if interrupted:  # the numbers are not final, so nothing is picked or written
        terminal.say(others_text(fixes, None, terminal.ink, args.all))
        raise KeyboardInterrupt
    if fixes.diagnosis is not None and not (fixes.diagnosis.findings or fixes.candidates):
        terminal.say(fixes.summary)
        return Exit.OK
    return _offer(program, fixes, args, terminal)


def _check(args: argparse.Namespace, program: Program) -> None:
    if args.pick is not None and args.pick < 1:
        raise GradblameError("--pick counts from 1.")
    copy = args.output if args.output and not args.output.is_dir() else None
    if args.output and program.kind != "module":
        name = Path(program.target).name
        if program.path_of(str(copy or args.output / name)) == program.path_of(program.target):
            raise GradblameError("--output would replace the program. To do that, use --write.")
    options.check_outputs([args.json, copy], [program.target])


def _search(program: Program, args: argparse.Namespace, terminal: Terminal) -> tuple[Fixes, bool]:
    """Return the search as far as it got, and whether it was interrupted."""
    latest, said_at = Fixes(None), 0.0

    def on_progress(fixes: Fixes) -> None:
        nonlocal latest, said_at
        latest = fixes
        is_due = terminal.interactive or fixes.seconds - said_at >= _LOG_EVERY
        if not fixes.done and (is_due or not fixes.progress):
            said_at = fixes.seconds
            terminal.progress(progress_text(fixes))

    try:
        on_progress(latest)
        from gradblame.repair import find_fixes
        from gradblame.trial import Judge, isolation_notice

        limits = options.limits_of(args)
        if notice := isolation_notice(limits):
            terminal.say(notice)
        latest = find_fixes(
            program,
            judge=Judge(program, limits),
            trials=not args.no_trials,
            time_limit=args.time_limit,
            on_progress=on_progress,
        )
    except KeyboardInterrupt:
        return latest, True
    finally:
        terminal.progress("")
    return latest, False


def _offer(program: Program, fixes: Fixes, args: argparse.Namespace, terminal: Terminal) -> Exit:
    from gradblame.repair import apply

    chosen = (
        fixes.best if args.pick is None else dict(enumerate(fixes.candidates, 1)).get(args.pick)
    )
    if chosen is None:
        terminal.say(others_text(fixes, None, terminal.ink, args.all or args.no_trials))
        for need in dict.fromkeys(one.judgement.needs for one in fixes.candidates):
            if need:
                terminal.say(command_advice(need))
        if args.pick is not None and fixes.candidates:
            raise GradblameError(
                f"There is no edit {args.pick}: the last is {len(fixes.candidates)}."
            )
        only_warns = fixes.diagnosis is not None and not fixes.diagnosis.findings
        return Exit.OK if only_warns else Exit.FAULT
    _check_unchanged(program, chosen, fixes)
    after = apply(program, chosen)
    terminal.say(others_text(fixes, chosen, terminal.ink, args.all) + "\n")
    try:
        _print_patch(program, after)
    except BrokenPipeError:
        if not (args.write or args.output):
            raise
        discard(1)
    terminal.say("\n" + chosen_text(fixes, chosen, terminal.ink, args.all))
    if args.write and args.pick is None and chosen.judgement.verdict != "verified":
        number = fixes.candidates.index(chosen) + 1
        terminal.say(
            "\nNothing was written, because this edit changes what the program computes. "
            f"To take it, add --pick {number}."
        )
        return Exit.FAULT
    if args.write or args.output:
        _write(program, after, fixes, args.output, terminal)
    return Exit.OK if chosen.recommended else Exit.FAULT


def _check_unchanged(program: Program, chosen: Candidate, fixes: Fixes) -> None:
    """Refuse an edit of a file that changed during the search: it holds the whole old text."""
    now = load_program(program.target) if program.kind == "cells" else program
    for edit in chosen.edits:
        seen = fixes.diagnosis.text_of(edit.file) if fixes.diagnosis else None
        if seen is None or is_cell(edit.file):
            seen = program.text_of(edit.file)
        if (seen or "").rstrip() != (now.text_of(edit.file) or "").rstrip():
            raise GradblameError(f"{edit.file} changed during the search. Run the command again.")


def _print_patch(before: Program, after: Program) -> None:
    if sys.stdout is None:  # closed before Python started
        raise BrokenPipeError
    out = Terminal(sys.stdout)
    if out.interactive:  # for a notebook the patch is of its JSON, which nobody wants to read
        out.say(diff_text(diff(before, after), out.ink))
    else:
        sys.stdout.buffer.write(patch(before, after))
        sys.stdout.buffer.flush()


def _write(
    before: Program, after: Program, fixes: Fixes, output: Path | None, terminal: Terminal
) -> None:
    for original, place in save(before, after, output).items():
        name = os.path.relpath(original) if original.is_relative_to(Path.cwd()) else original
        what = f"Wrote {place}, a copy of {name} with the edit." if output else f"Edited {name}."
        terminal.say(f"\n{what}")
