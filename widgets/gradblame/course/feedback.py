"""Writes what a learner reads after a check, as Markdown and plain text. It needs no widget."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradblame.course.catalog import Exercise
from gradblame.course.check import CheckResult, Status
from gradblame.course.progress_tables import SheetProgress
from gradblame.course.saved_notebooks import marked_lines, progress_record
from gradblame.kinds import spec_of
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding
from gradblame.model.site import Site

_WIDTH = 100
_HEADINGS = {"passed": "✓ Passed.", "failed": "✗ Not yet.", "undecided": "? Undecided."}


@dataclass(frozen=True)
class Feedback:
    """The result of a check. It displays under the learner's cell."""

    exercise: str
    status: Status
    reason: str
    error: str
    """The traceback, if the program raised."""
    advice: tuple[str, ...]
    """Paragraphs of Markdown that follow the reason."""
    ended: bool
    """False if the trial had to stop the program."""
    graph: Diagnosis | None = field(default=None, compare=False)
    """The fault, if the learner may see its graph now."""

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def markdown(self) -> str:
        paragraphs = [f"**{_HEADINGS[self.status]}** {self.reason}", *self.advice]
        quoted = textwrap.indent("\n\n".join(paragraphs), "> ", lambda _: True)
        return f"````text\n{self.error}\n````\n\n{quoted}" if self.error else quoted

    def __repr__(self) -> str:
        parts = [self.error, f"{_HEADINGS[self.status]} {self.reason}", *self.advice]
        return "\n\n".join(filter(None, parts))

    def _repr_mimebundle_(self, **_options: object) -> tuple[dict[str, str], dict[str, Any]]:
        passed = None if self.status == "undecided" else self.passed
        return {"text/markdown": self.markdown}, progress_record(self.exercise, passed)


def feedback_on(
    exercise: Exercise, program: str, result: CheckResult, progress: SheetProgress | None = None
) -> Feedback:
    """Return the feedback on an answer, with the graph unless the line must be named first."""
    graph, advice = result.diagnosis, []
    if graph is None or not graph.findings:
        graph = None
    elif exercise.name_the_line and any(finding.blame for finding in graph.findings):
        named, reply = _reply_to_guess(marked_lines(program), graph.findings)
        graph, advice = graph if named else None, [reply]
    if result.status == "passed":
        advice = [exercise.explanation.strip(), f"That makes {progress!r}" if progress else ""]
        if marked_lines(program) and exercise.starter in exercise.solved():
            advice.insert(0, "The line that you marked is not guilty: this program had no fault.")
    paragraphs = tuple(filter(None, advice))
    error = wrapped(result.error)
    return Feedback(
        exercise.id, result.status, result.reason, error, paragraphs, result.ended, graph
    )


def wrapped(error: str) -> str:
    """Wrap a traceback. PyTorch's messages are one long line, and a code block does not wrap."""
    rows = (textwrap.fill(line, _WIDTH, break_on_hyphens=False) for line in error.splitlines())
    return "\n".join(rows)


def _reply_to_guess(marked: Sequence[int], findings: Sequence[Finding]) -> tuple[bool, str]:
    """Return whether the learner marked the guilty line, and what to tell them."""
    if not marked:
        return False, "To open the graph, end the line that you blame with `# guilty`."
    if len(marked) > 1:
        return False, "Mark only one line `# guilty`."
    line = marked[0] + 1  # a site counts the magic's line
    blamed = [finding.blame for finding in findings if finding.blame]
    if _among(line, blamed):
        return True, "That is the guilty line. Now fix the program."
    carriers = [finding.carrier for finding in findings if finding.carrier]
    near_misses: dict[str, list[Site | None]] = {
        "leads to the guilty line. Look inside what it calls.": [
            caller for site in blamed for caller in site.callers
        ],
        "meets the fault, but did not cause it.": [finding.needed for finding in findings],
        "saves a tensor for backward. Look for what happens to that tensor later.": [
            finding.saved for finding in findings if finding.edges
        ],
        "carries an old graph into the next iteration, so the fix may well go there.": [
            site for carrier in carriers for site in (carrier.made, carrier.used)
        ],
        "takes part in the fault, but another line causes it.": [
            label.site for finding in findings for label in finding.labels
        ],
    }
    near = (reply for reply, sites in near_misses.items() if _among(line, sites))
    reply = next(near, "is not to blame for this fault.")
    verb = spec_of(findings[0].kind).drawing.verb
    return False, f"The line that you marked {reply} Mark the line that {verb}."


def _among(line: int, sites: Iterable[Site | None]) -> bool:
    return any(site.line <= line <= (site.end_line or site.line) for site in sites if site)
