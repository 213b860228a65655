"""Runs a task's check in the learner's kernel, and shows the result."""

from __future__ import annotations

import inspect
import textwrap
import traceback
from dataclasses import dataclass
from typing import Any

from gradblame.course.saved_notebooks import progress_record
from gradblame.course.tasks.task import NotYet, task_named
from gradblame.model.errors import GradblameError
from gradblame.source.cell_names import cell_name, cell_number
from gradblame.source.owners import is_users_file
from gradblame.text import count


@dataclass(frozen=True)
class TaskResult:
    """The result of one check. Its output stores the learner's progress in the notebook."""

    task: str
    passed: bool
    message: str
    """Markdown."""
    error: str = ""
    """What the learner's code raised, and the inputs on which it failed, as plain text."""

    @property
    def _heading(self) -> str:
        return "✓ Passed." if self.passed else "✗ Not yet."

    def __repr__(self) -> str:
        return f"{self._heading} {self.message}\n{self.error}".rstrip()

    def _repr_mimebundle_(self, **_options: object) -> tuple[dict[str, str], dict[str, Any]]:
        markdown = f"> **{self._heading}** {self.message}"
        if self.error:
            markdown += "\n\n" + textwrap.indent(self.error, "    ")  # a code block
        return {"text/markdown": markdown}, progress_record(self.task, self.passed)


def check_task(name: str, *answer: object) -> TaskResult:
    """Check an answer by what it does. An error in the answer is reported, not raised."""
    import torch

    check = task_named(name).load_check()
    if len(answer) != (wanted := len(inspect.signature(check).parameters)):
        raise GradblameError(f'Give check_task("{name}", ...) {count(wanted, "answer")}.')
    try:
        # The check has random numbers of its own, so later cells do not depend on it.
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            return TaskResult(name, True, check(*answer))
    except NotYet as problem:
        return TaskResult(name, False, str(problem), _details(problem))
    except Exception as error:
        return TaskResult(name, False, "Running your answer gave this error:", _details(error))


def show_solution(name: str) -> None:
    """Print one right answer to a task."""
    print(task_named(name).solution, end="")


def _details(error: BaseException) -> str:
    """Return the learner's innermost line that was running, its error, and the inputs."""
    notes = getattr(error, "__notes__", [])
    if isinstance(error, NotYet):
        return _details(error.__cause__) if error.__cause__ else "\n".join(notes)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [_place(frame) for frame in frames if frame.line and is_users_file(frame.filename)]
    message = textwrap.fill(f"{type(error).__name__}: {error}", 96, break_on_hyphens=False)
    return "\n".join([*lines[-1:], message, *notes])


def _place(frame: traceback.FrameSummary) -> str:
    number = cell_number(frame.filename)
    cell = "" if number is None else f"{cell_name(number)}, "
    return f"Raised in {cell}line {frame.lineno}: {frame.line}"
