"""What a learner reads after a check. It is Markdown and plain text, so it needs no widget."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradblame.course.catalog import Exercise
from gradblame.course.check import Result
from gradblame.course.stored import marked_lines, progress_record
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding
from gradblame.model.site import Site

_WIDTH = 100
_HEADINGS = {"passed": "✓ Passed.", "failed": "✗ Not yet.", "undecided": "? Undecided."}
_STATES = {True: "✓ passed", False: "✗ not yet", None: "not run"}


@dataclass(frozen=True)
class Progress:
    exercises: Sequence[Exercise]
    passed: Mapping[str, bool]

    def __repr__(self) -> str:
        done = sum(self.passed.get(exercise.id, False) for exercise in self.exercises)
        return f"{done} of {len(self.exercises)} passed on this sheet."

    def _repr_markdown_(self) -> str:
        rows = (
            f"| {number}. {each.title or each.id} | {_STATES[self.passed.get(each.id)]} |"
            for number, each in enumerate(self.exercises, 1)
        )
        return "\n".join([f"**{self!r}**", "", "| Exercise | Last check |", "|:--|:--|", *rows])


@dataclass(frozen=True)
class Feedback:
    exercise: str
    passed: bool
    reason: str
    markdown: str
    ended: bool
    """False where the trial had to be stopped, so the kernel should not try it."""
    graph: Diagnosis | None = field(default=None, compare=False)
    """What the widget may show by now."""

    def __repr__(self) -> str:
        return re.sub(r"\*\*|`{3,}\w*\n|\n`{3,}|^> ?", "", self.markdown, flags=re.MULTILINE)

    def _repr_markdown_(self) -> tuple[str, dict[str, Any]]:
        return self.markdown, progress_record(self.exercise, self.passed)


def feedback_on(exercise: Exercise, program: str, result: Result, progress: Progress) -> Feedback:
    graph, advice = result.diagnosis, ""
    if graph is None or not graph.findings:
        graph = None
    elif exercise.name_the_line and any(finding.blame for finding in graph.findings):
        named, advice = _on_the_guess(marked_lines(program), graph.findings)
        graph = graph if named else None
    passed = result.status == "passed"
    verdict = f"**{_HEADINGS[result.status]}** {result.reason}"
    after = [exercise.explanation.strip(), f"**{progress!r}**"] if passed else [advice]
    quoted = textwrap.indent("\n\n".join(filter(None, [verdict, *after])), "> ", lambda _: True)
    markdown = f"{_fenced(result.error)}\n\n{quoted}" if result.error else quoted
    return Feedback(exercise.id, passed, result.reason, markdown, result.ended, graph)


def _fenced(error: str) -> str:
    """PyTorch's messages are one long line, and a code block does not wrap."""
    rows = (textwrap.fill(line, _WIDTH, break_on_hyphens=False) for line in error.splitlines())
    return "\n".join(["````text", *rows, "````"])


def _on_the_guess(marked: Sequence[int], findings: Sequence[Finding]) -> tuple[bool, str]:
    """Whether the graph may open, and what to say about the line that the learner blames."""
    if not marked:
        return False, "To open the graph, end the line that you blame with `# guilty`."
    if len(marked) > 1:
        return False, "Mark only one line `# guilty`."
    line = marked[0] + 1  # a site counts the magic's line
    if _among(line, (finding.blame for finding in findings)):
        return True, "**That is the guilty line.** Now fix the program."
    if _among(line, (finding.needed for finding in findings)):
        return (
            False,
            "The line that you marked meets the fault, but did not cause it. Look earlier.",
        )
    if _among(line, (finding.saved for finding in findings)):
        return False, "The line that you marked saves a tensor for backward. Which line spoils it?"
    return False, "The line that you marked is not to blame for the fault that is there now."


def _among(line: int, sites: Iterable[Site | None]) -> bool:
    """The call of a helper counts as well as the line inside it."""
    places = (place for site in sites if site for place in (site, *site.callers))
    return any(place.line <= line <= (place.end_line or place.line) for place in places)
