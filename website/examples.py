"""Reads the example of a page of the docs: a program, and a table of edits with their verdicts."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass, field

_ROW = re.compile(r"(?m)^\| ([^|`]+): (`.*?) \| `(\w+)` \|")
_CHANGE = re.compile(r"`([^`]+)` → (?:`([^`]+)`|nothing)")


def block(language: str, text: str) -> str:
    """Return the first fenced block of that language, or "" if there is none."""
    found = re.search(rf"(?s)```{language}\n(.*?)```", text)
    return found[1] if found else ""


@dataclass(frozen=True)
class Example:
    code: str
    edits: dict[str, dict[str, str]]
    """{label: {old text: new text}}"""
    verdicts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def on(cls, page: str) -> Example:
        """Return the first program of a page or a section, with the first table of edits."""
        rows = _ROW.findall(page.partition("\n| Edit |")[2].partition("\n\n")[0])
        edits = {label: dict(_CHANGE.findall(changes)) for label, changes, _ in rows}
        return cls(block("python", page), edits, {label: verdict for label, _, verdict in rows})

    def edited(self, label: str) -> Example:
        code = self.code
        for old, new in self.edits[label].items():
            if old not in code:
                raise ValueError(f'The edit "{label}" does not apply: {old!r}')
            code = code.replace(old, new)
        return Example(code, {})

    def diff(self, label: str) -> str:
        lines = difflib.ndiff(self.code.splitlines(), self.edited(label).code.splitlines())
        return "\n".join(line for line in lines if line[0] in "+-")

    def error(self) -> str:
        """Run the program, and return its error as Python prints it, or "" if it has none."""
        try:
            exec(self.code, {"print": lambda *_: None})
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return ""

    def cells(self) -> tuple[str, str]:
        """Return a cell that defines the edits, and one that shows them in the widget."""
        magic = "%%gradblame --values --edits edits\n"
        edits = {label: magic + self.edited(label).code for label in self.edits}
        return f"edits = {edits!r}", magic + self.code
