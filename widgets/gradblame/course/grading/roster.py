"""Reads a Canvas gradebook or a Moodle grading worksheet, and writes the file to import.

The formats are those of Canvas's lib/gradebook_exporter.rb and of Moodle's
mod/assign/feedback/offline/importgradeslib.php.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from statistics import mode

from msgspec import Struct

from gradblame.course.grading.csv_table import CsvTable
from gradblame.course.grading.senders import Platform
from gradblame.model.errors import GradblameError

_CANVAS_ASSIGNMENT = re.compile(r"(?P<title>.*\S)\s*\(\d+\)", re.DOTALL)
_CANVAS_LOGINS = ("sis user id", "sis login id")
_CANVAS_NAMES = ("student", "lastname", "firstname")
_CANVAS_IDENTITY = (
    *(*_CANVAS_NAMES, "id", *_CANVAS_LOGINS),
    *("integration id", "root account", "section"),
)
"""In the order that the import requires."""
_CANVAS_NO_MARK = ("ex", "n/a")
"""The student is excused, or was not given the assignment."""
_PARTICIPANT = re.compile(r"\D+(\d+)")
"""Moodle's word for "Participant", in the user's language, and a number."""
_NUMBER = re.compile(r"\d+([.,](\d{1,2}|\d{4,}))?")
"""Three digits after the separator are refused: 1.000 may be one, or one thousand."""
_DECIMAL = re.compile(r"\d+([.,])\d{1,2}")
_LOGIN = re.compile(r"\S+@\S+|\d{5,}")
"""An email address, or the number that the school gave the student."""
_DATE = re.compile(r"\d{4}.*\d[:.]\d\d|\d[:.]\d\d.*\d{4}|\d+[./-]\d+[./-]\d+")
_DURATION = re.compile(r"\d(\s+[^\W\d]|[^\W\d\x00-\x7f])")
"""A number and its unit in any language, as in "2 days" or "2日"."""


class Student(Struct, frozen=True):
    """One enrolled student."""

    row: int
    id: int
    name: str
    logins: tuple[str, ...] = ()
    """Other values that identify the student: a login, an email address."""
    alias: str = ""
    """What Moodle calls the student in an anonymous download."""
    details: tuple[str, ...] = ()
    """The cells of a Moodle worksheet that may name the student's group."""
    late: bool = False


class GradeColumn(Struct, frozen=True):
    """The column that takes the marks."""

    index: int
    title: str
    maximum: float | None
    """The most points that the platform expects, if the file says."""


class Roster:
    """The students of a class, and the file in which the platform takes their marks."""

    platform: Platform
    students: list[Student]

    def __init__(self, path: Path) -> None:
        self._table = table = CsvTable.read(path)
        filled = [number for number, row in enumerate(table.rows) if "".join(row).strip()]
        if len(filled) < 2:
            raise GradblameError(f"{path} lists no student.")
        self._header, self._body = filled[0], filled[1:]
        self._titles = [title.strip() for title in table.rows[self._header]]
        self._keys = [_key(title) for title in self._titles]
        self._maximum_row: int | None = None
        participant = table.cell(filled[1], self._index("identifier", 0))
        if "id" in self._keys and not {"student", "lastname"}.isdisjoint(self._keys):
            self.platform, read_row = "Canvas", self._canvas_student
        elif len(self._keys) > 3 and _PARTICIPANT.fullmatch(participant):
            self.platform, read_row = "Moodle", self._moodle_student
        else:
            raise GradblameError(
                f"{path} is not a Canvas gradebook, which has the columns Student and ID, or a "
                "Moodle grading worksheet, whose rows start with a value such as Participant 17. "
                f"Its first row starts with {self._titles[0][:40]!r}. If you added rows above the "
                "header or moved columns, undo that."
            )
        for row in filled[1:]:
            if "".join(table.rows[row][len(self._titles) :]).strip():
                raise table.error(row, "it has more cells than the header.")
        self.students = [student for row in filled[1:] if (student := read_row(row))]
        if not self.students:
            raise GradblameError(f"{path} lists no student.")
        first_rows: dict[int, int] = {}
        for each in self.students:
            if (first := first_rows.setdefault(each.id, each.row)) != each.row:
                raise table.error(each.row, f"the ID {each.id} is also in row {first + 1}.")

    def column(self, name: str | None) -> GradeColumn:
        """Return the column with this title. Without a name, there must be only one choice."""
        choices = self._canvas_columns() if self.platform == "Canvas" else self._moodle_columns()
        if name is None:
            found = choices if self.platform == "Canvas" or "grade" in self._keys else []
        else:
            found = [index for index in choices if self._keys[index] == _key(name)]
            found = found or [index for index in choices if self._short_title(index) == _key(name)]
        if len(found) != 1:
            titles = ", ".join(f'"{self._titles[index]}"' for index in found or choices)
            problem = f"has no single column for marks{f' called {name}' if name else ''}."
            advice = f"Give --column one of: {titles}."
            if not choices:
                advice = "Create an assignment that is graded in points, and export the file again."
            raise GradblameError(f"{self._table.path} {problem} {advice}")
        return GradeColumn(found[0], self._titles[found[0]], self._maximum(found[0]))

    def mark(self, student: Student, column: GradeColumn) -> str:
        """Return what the student's cell holds now."""
        return self._table.cell(student.row, column.index)

    def is_excused(self, student: Student, column: GradeColumn) -> bool:
        return self.mark(student, column).lower() in _CANVAS_NO_MARK

    def filled(self, column: GradeColumn, marks: Mapping[Student, float]) -> bytes:
        """Return the file to import: who each student is, and the new marks.

        The platform takes every cell as the newest value, so any other cell would undo what was
        changed since the export. In Canvas even an empty cell does, for the student's whole group.
        """
        table = self._table
        decimals = (_DECIMAL.fullmatch(cell) for row in table.rows for cell in row)
        separator = mode([found[1] for found in decimals if found] or ["."])
        values = {
            student.row: f"{mark:.2f}".rstrip("0").rstrip(".").replace(".", separator)
            for student, mark in marks.items()
        }
        left_out = {
            each.row
            for each in self.students
            if each not in marks and (self.platform == "Canvas" or self.mark(each, column))
        }
        kept = self._columns_to_import(column)
        rows = []
        for row in (self._header, *self._body):
            if row not in left_out:
                cells = table.rows[row] + [""] * len(self._keys)
                cells[column.index] = values.get(row, cells[column.index])
                rows.append([cells[index] for index in kept])
        return table.written(rows)

    def _columns_to_import(self, column: GradeColumn) -> list[int]:
        """Return those that say who a student is, the marks, and what else the import requires."""
        if self.platform == "Canvas":
            return [*self._indices(_CANVAS_IDENTITY), column.index]
        columns = range(len(self._keys))
        logins = [i for i in columns[: column.index] if any(map(_LOGIN.fullmatch, self._cells(i)))]
        dates = [
            index
            for index in columns[column.index + 1 :]
            if all(cell.strip("'") == "-" or _DATE.search(cell) for cell in self._cells(index))
        ]
        # Moodle requires the date of the last mark. Only comments come after it.
        modified = self._index("last modified (grade)", max(dates, default=column.index))
        identity = (self._index("identifier", 0), self._name_column, *logins)
        return sorted({*identity, column.index, modified})

    def _indices(self, keys: Iterable[str]) -> list[int]:
        return [self._keys.index(key) for key in keys if key in self._keys]

    def _cells(self, column: int) -> list[str]:
        return [self._table.cell(row, column) for row in self._body]

    def _index(self, key: str, usual: int) -> int:
        """Return the column with this English title, or else its usual place in any language."""
        return self._keys.index(key) if key in self._keys else usual

    def _canvas_student(self, row: int) -> Student | None:
        table = self._table
        name = ", ".join(filter(None, (table.cell(row, i) for i in self._indices(_CANVAS_NAMES))))
        number = table.cell(row, self._keys.index("id"))
        if _key(name) == "points possible":
            self._maximum_row = row
        if not number and _key(name) in ("", "points possible"):  # or the "Manual Posting" row
            return None
        if not number.isdecimal():
            raise table.error(row, f"the ID of {name} is {number!r}, which is not a whole number.")
        logins = (table.cell(row, i) for i in self._indices(_CANVAS_LOGINS))
        return Student(row, int(number), name, tuple(filter(None, logins)))

    def _moodle_student(self, row: int) -> Student:
        table, first = self._table, self._table.cell(row, self._index("identifier", 0))
        if not (found := _PARTICIPANT.fullmatch(first)):
            raise table.error(row, f"it starts with {first!r}, not with a participant's number.")
        cells = [table.cell(row, index) for index in range(len(self._keys))]
        logins = tuple(filter(_LOGIN.fullmatch, cells))
        if "identifier" in self._keys:
            details = [cell for cell, key in zip(cells, self._keys, strict=True) if key == "group"]
        else:
            details = cells[self._name_column + 1 : self._grade_column]
        if "status" in self._keys:
            statuses = [cells[self._keys.index("status")]]
        else:
            statuses = [cell.partition(" - ")[2] for cell in cells[1 : self._grade_column]]
        late = any(map(_says_late, statuses))
        name, alias = cells[self._name_column], first.removesuffix(found[1])
        return Student(row, int(found[1]), name, logins, alias, tuple(details), late)

    @cached_property
    def _grade_column(self) -> int:
        """Moodle's column for marks. Those about the student and the group come before it."""
        return max(self._moodle_columns(), default=len(self._keys))

    @cached_property
    def _name_column(self) -> int:
        """An anonymous worksheet has no names. Its second column is the status, which repeats."""
        if "identifier" in self._keys:
            return self._index("full name", self._keys.index("identifier"))
        repeats = self._grade_column == 3 and 2 * len(set(self._cells(1))) < len(self._body)
        return 0 if self._keys[1] == "status" or self._grade_column == 2 or repeats else 1

    def _canvas_columns(self) -> list[int]:
        """Return the assignments. Their titles end in a number, and totals are "(read only)"."""
        row = self._maximum_row
        return [
            index
            for index, title in enumerate(self._titles)
            if _CANVAS_ASSIGNMENT.fullmatch(title)
            and not (row is not None and self._table.cell(row, index).startswith("("))
        ]

    def _moodle_columns(self) -> list[int]:
        """Return "Grade". In another language, return the columns that a maximum may follow."""
        if "grade" in self._keys:
            return [] if "scale" in self._keys else [self._keys.index("grade")]
        return [
            index
            for index in range(2, len(self._keys))
            if all(re.fullmatch(r"[\d.,]+", cell) for cell in self._cells(index + 1))
        ]

    def _short_title(self, index: int) -> str:
        found = _CANVAS_ASSIGNMENT.fullmatch(self._titles[index])
        return _key(found["title"]) if found else ""

    def _maximum(self, index: int) -> float | None:
        row = self._maximum_row
        if self.platform == "Moodle":
            usual = len(self._keys) if "grade" in self._keys else index + 1  # past the end: none
            index = self._index("maximum grade", usual)
            row = next((each for each in self._body if self._table.cell(each, index)), None)
        if row is None or not (text := self._table.cell(row, index)):
            return None
        if not _NUMBER.fullmatch(text):
            problem = f"the most points are given as {text!r}. Write them as 20 or 20.5."
            raise self._table.error(row, problem)
        return float(text.replace(",", ".")) or None


def _says_late(status: str) -> bool:
    """Whether a Moodle status gives a delay. The date of an extension may follow, and is none."""
    parts = takewhile(lambda part: not re.search(r"\d{4}", part), status.split(" - "))
    return any(map(_DURATION.search, parts))


def _key(text: str) -> str:
    return " ".join(text.casefold().split())
