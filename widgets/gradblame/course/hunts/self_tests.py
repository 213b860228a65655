"""Marks the tests before and after the course from their saved notebooks, and shows the gain."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradblame.course.hunts.generator import Hunt, hunt
from gradblame.course.hunts.kinds import KINDS
from gradblame.source.notebook import read_notebook

SEEDS = {"before": (1039, 1034, 1119, 1280, 1032), "after": (1009, 1127, 1056, 1269, 1074)}
"""Both tests have the same five kinds and the same five programs, paired in another way."""
TEST_HUNTS = {
    f"{test}-{number}": str(seed)
    for test, seeds in SEEDS.items()
    for number, seed in enumerate(seeds, 1)
}
_PARTS = ("kind", "line", "fix")


def hunt_named(name: str) -> Hunt:
    return hunt(TEST_HUNTS.get(name, name))


def marks_record(name: str, marks: Sequence[bool]) -> dict[str, Any]:
    """Return the metadata of an answer's output, which the front end saves with the notebook."""
    return {"gradblame": {"schema": 1, "hunt": name, "marks": list(marks)}}


@dataclass(frozen=True)
class Gain:
    """Displays the marks of both tests."""

    marks: Mapping[str, Sequence[bool]]
    """For each answered hunt, whether its kind, line and fix are right."""

    def by_kind(self, test: str) -> dict[str, Sequence[bool]]:
        """Return a test's marks, or nothing if it has no answer."""
        names = [name for name in TEST_HUNTS if name.startswith(test)]
        if self.marks.keys().isdisjoint(names):
            return {}
        marks = {hunt_named(name).kind: self.marks.get(name, [False] * 3) for name in names}
        return dict(sorted(marks.items()))  # the test's own order would give its answers away

    def __repr__(self) -> str:
        before, after = (self.by_kind(test) for test in SEEDS)
        text = f"Before the course: {_score(before)}. After it: {_score(after)}."
        gain = f" Gain: {_points(after) - _points(before):+}." if before and after else ""
        return text + gain

    def _repr_markdown_(self) -> str:
        before, after = (self.by_kind(test) for test in SEEDS)
        if not after:  # the kinds would give the second test away
            return f"**{self!r}**"
        rows = [
            f"| `{kind}` | {_right_parts(before.get(kind))} | {_right_parts(marks)} |"
            for kind, marks in after.items()
        ]
        weak = [
            f"- `{kind}`: read [its lesson]({KINDS[kind].lesson}.ipynb), then run "
            f'`practice.new("{kind}")` in [lesson 13](13-hunts.ipynb).'
            for kind, marks in after.items()
            if not all(marks)
        ]
        table = ["| kind | right before | right after |", "|:--|:--|:--|", *rows]
        advice = ["These kinds need practice:", "", *weak] if weak else ["All five are right."]
        return "\n".join([f"**{self!r}**", "", *table, "", *advice])


def course_gain(folder: str | os.PathLike[str] = ".") -> Gain:
    """Read the answers in the saved tests of a copy of the course."""
    marks: dict[str, Sequence[bool]] = {}
    for path in sorted(Path(folder).glob("self-tests/*.ipynb")):
        for cell in read_notebook(path).stored_cells:
            for output in cell.get("outputs") or ():
                match output:
                    case {"metadata": {"gradblame": {"hunt": str(name), "marks": [*parts]}}}:
                        marks[name] = [each is True for each in parts]
    return Gain(marks)


def _points(marks: Mapping[str, Sequence[bool]]) -> int:
    return sum(map(sum, marks.values()))


def _score(marks: Mapping[str, Sequence[bool]]) -> str:
    return f"{_points(marks)} of {len(marks) * len(_PARTS)} points" if marks else "no saved answer"


def _right_parts(marks: Sequence[bool] | None) -> str:
    if marks is None:
        return "not taken"
    return ", ".join(part for part, ok in zip(_PARTS, marks, strict=False) if ok) or "nothing"
