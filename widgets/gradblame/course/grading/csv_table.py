"""Reads a CSV file as a platform or a spreadsheet saves it, and writes it back in that form."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradblame.model.errors import GradblameError
from gradblame.storage.files import read_file

_LIMIT_MB = 50
_BOM = "\ufeff"


@dataclass(frozen=True)
class CsvTable:
    """A CSV file's rows, with what is needed to write it in the same way."""

    path: Path
    rows: list[list[str]]
    delimiter: str
    line_end: str
    bom: str

    @classmethod
    def read(cls, path: Path) -> CsvTable:
        """Read a file whose cells are separated by commas, semicolons or tabs."""
        try:
            text = read_file(path, "roster", _LIMIT_MB).decode()
        except UnicodeDecodeError:
            raise GradblameError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
        body = text.removeprefix(_BOM)
        delimiter = max(",;\t", key=body.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(body, newline=""), delimiter=delimiter, strict=True)
        try:
            rows = list(reader)
        except csv.Error as error:
            raise GradblameError(f"{path}, line {reader.line_num}, is not CSV: {error}.") from None
        line_end = "\r\n" if "\r\n" in body else "\n"
        return cls(path, rows, delimiter, line_end, _BOM if text.startswith(_BOM) else "")

    def cell(self, row: int, column: int) -> str:
        """Return a cell without its outer spaces. A spreadsheet may drop a row's last cells."""
        return "".join(self.rows[row][column : column + 1]).strip()

    def written(self, rows: Iterable[Sequence[str]]) -> bytes:
        """Return other rows as a file of this form."""
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter, lineterminator=self.line_end).writerows(rows)
        return (self.bom + text.getvalue()).encode()

    def error(self, row: int, problem: str) -> GradblameError:
        return GradblameError(f"{self.path}, row {row + 1}: {problem}")
