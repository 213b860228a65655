"""`gradblame grade` marks learners' notebooks, fills a gradebook and writes feedback."""

from __future__ import annotations

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from gradblame.cli import options
from gradblame.cli.lab_command import add_only, add_sheets
from gradblame.cli.options import Exit
from gradblame.cli.terminal import Terminal
from gradblame.model.errors import GradblameError
from gradblame.storage.files import check_writable, write_file
from gradblame.text import one_line

if TYPE_CHECKING:
    from gradblame.course.grading.classroom import Classroom
    from gradblame.course.grading.marks import ExerciseMark
    from gradblame.course.grading.roster import GradeColumn, Roster


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Grading runs the submitted code, with your permissions. It is no sandbox."
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="ZIP_OR_FOLDER",
        help="the platform's zip, a folder, which is searched at any depth, or a notebook",
    )
    parser.add_argument(
        "--csv", type=options.report_path, metavar="F", help="save a row for each answer"
    )
    parser.add_argument(
        "--roster", type=Path, metavar="F", help="a Canvas gradebook or a Moodle grading worksheet"
    )
    parser.add_argument(
        "--gradebook",
        type=options.report_path,
        metavar="F",
        help="save the marks in a file that is ready to import",
    )
    parser.add_argument("--column", metavar="NAME", help="the roster's column for the marks")
    parser.add_argument("--feedback", type=Path, metavar="DIR", help="write each student a page")
    add_only(parser, "the exercises or sheets that were set")
    add_sheets(parser)
    options.add_limits(parser, "the longest that one answer may take (default: 20)")
    parser.set_defaults(time_limit=20)


def run(args: argparse.Namespace) -> int:
    from gradblame.course.catalog import all_sheets
    from gradblame.course.grading import marks
    from gradblame.course.grading.classroom import Classroom
    from gradblame.course.grading.gradebook import gradebook
    from gradblame.course.grading.roster import Roster

    if args.gradebook and not args.roster:
        raise GradblameError("--gradebook needs --roster, which names the students.")
    if args.column and not args.roster:
        raise GradblameError("--column needs --roster, which has that column.")
    options.check_outputs([args.csv, args.gradebook], [*args.paths, *args.sheet, args.roster])
    roster = Roster(args.roster) if args.roster else None
    column = _column(roster, args) if roster else None
    classroom = Classroom(args.paths, all_sheets(args.sheet), args.only, roster, column)
    if args.feedback:
        _make_folder(args.feedback)
    out = Terminal(sys.stdout)
    rows = _mark_all(classroom, args, out) + classroom.absent()
    if args.csv:
        write_file(args.csv, marks.to_csv(rows))
    grades = classroom.grades(rows)
    out.say("\n".join(map(one_line, classroom.report(grades))))
    out.say(marks.summary(rows))
    if roster and column and args.gradebook:
        data, lines = gradebook(roster, column, grades)
        write_file(args.gradebook, data)
        out.say("\n".join(map(one_line, [*lines, f"Import {args.gradebook.name}."])))
    if args.feedback:
        from gradblame.course.grading.feedback_folder import write_pages

        out.say("\n".join(map(one_line, write_pages(classroom.feedback(rows), args.feedback))))
    matched = not any(map(classroom.is_unmatched, grades))
    return Exit.OK if matched and all(row.passed for row in rows) else Exit.FAULT


def _column(roster: Roster, args: argparse.Namespace) -> GradeColumn | None:
    """Return the column for the marks. Without a gradebook, it only says who is excused."""
    try:
        return roster.column(args.column)
    except GradblameError:
        if args.gradebook or args.column:
            raise
        return None


def _mark_all(classroom: Classroom, args: argparse.Namespace, out: Terminal) -> list[ExerciseMark]:
    """Check every answer, and print each submission's total. After Ctrl-C, save the CSV so far."""
    from gradblame.course.check import Checker
    from gradblame.course.grading import marks
    from gradblame.course.grading.marking import grade
    from gradblame.trial import isolation_notice

    limits = options.limits_of(args)
    submissions, checker = classroom.submissions, Checker(limits)
    notes = [
        *classroom.notes,
        isolation_notice(limits),
        f"Submissions to grade: {len(submissions)}",
    ]
    Terminal(sys.stderr).say("\n".join(one_line(note) for note in notes if note))
    rows: list[ExerciseMark] = []
    reasons = not (args.csv or args.feedback)
    try:
        with closing(grade(submissions, classroom.exercises, checker)) as graded:
            for number, own in enumerate(graded, 1):
                rows += own
                out.say(f"[{number}/{len(submissions)}] {marks.total(own, reasons)}")
    except KeyboardInterrupt:
        if args.csv and rows:
            write_file(args.csv, marks.to_csv(rows))
        raise
    return rows


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GradblameError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    check_writable(folder / "feedback.html")
