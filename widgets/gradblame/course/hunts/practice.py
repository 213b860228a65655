"""Runs hunts in a learner's kernel. `%%hunt` checks the kind, the line and the fix, each apart."""

from __future__ import annotations

import html
import secrets
import traceback
from collections import Counter
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from gradblame.course import catalog
from gradblame.course.hunts import answers
from gradblame.course.hunts.generator import NO_FAULT, FaultEdit, Hunt, hunt
from gradblame.course.hunts.kinds import KINDS, NAMES, explanation
from gradblame.course.hunts.self_tests import TEST_HUNTS, hunt_named, marks_record
from gradblame.course.lesson import expect_error
from gradblame.model.errors import GradblameError
from gradblame.model.site import Source
from gradblame.source import cells_program, lines, python_of
from gradblame.source.cell_names import cell_name
from gradblame.trial import Judge, warm_up

if TYPE_CHECKING:
    from gradblame.course.hunts.plain_run import PlainRun

_DRAWS = 5
"""Of so many hunts, the learner gets the one whose fault they have met least often."""
_ASK = (
    "Write the kind in place of `?` in the cell's last line, and end the guilty line with "
    "`# guilty`. Then run the cell again."
)
_SILENT = (
    "Many faults raise no error. Is each loss finite? Does each parameter get a gradient, and "
    "change? Does each term of the loss give a gradient? Is each gradient cleared once, after its "
    "step? Does a write go through `.data` or NumPy?"
)
_RETAINS = "retain_graph=True"
_NEEDLESSLY_RETAINED = (
    f"Your `{_RETAINS}` gives the right updates here. But it keeps a graph in memory that the fix "
    "above does not need."
)


class Practice:
    """Makes `%%hunt` work, and hands out new hunts."""

    def __init__(self) -> None:
        from IPython.core.getipython import get_ipython

        self._shell: Any = get_ipython()
        if self._shell is None:
            raise GradblameError("Hunts need a notebook. For a sheet, run `gradblame hunts`.")
        self._named: dict[str, set[int]] = {}
        """The line that was last marked in each hunt. A fix may delete it."""
        self._met: Counter[FaultEdit] = Counter()
        self._shell.register_magic_function(self._magic, "cell", answers.MAGIC)
        warm_up()

    def new(self, kind: str = "") -> None:
        """Add a cell with a new hunt, of any kind or of the one given."""
        if kind and kind not in NAMES:
            raise catalog.no_such("kind", str(kind), NAMES)
        seeds = map(str, count(secrets.randbelow(10**6)))
        drawn = [*islice((seed for seed in seeds if kind in ("", hunt(seed).kind)), _DRAWS)]
        if hunt(seed := drawn[0]).fault:
            faults = {each: fault for each in drawn if (fault := hunt(each).fault)}
            seed = min(faults, key=lambda each: self._met[faults[each]])
            self._met[faults[seed]] += 1
        self.reset(seed)

    def reset(self, name: int | str) -> None:
        """Add a cell with a hunt as it was handed out. The learner's own cell is kept."""
        from IPython.display import display

        cell = answers.hunt_cell(str(name), _hunt(str(name)))
        self._shell.set_next_input(cell, replace=False)
        text = "A new cell below holds the hunt."
        page = (
            f"<p>{text}</p><details><summary>If no cell has appeared, copy this into a new one"
            f"</summary><pre>{html.escape(cell)}</pre></details>"
        )
        display({"text/plain": text, "text/html": page}, raw=True)

    def answer(self, name: int | str) -> None:
        """Show a hunt's kind, guilty line and fix."""
        _show(explanation(_hunt(str(name)), with_fix=True))

    def _magic(self, line: str, answer: str) -> None:
        """`%%hunt NUMBER`: run this cell's program, and check what is named in it."""
        from IPython.core.error import UsageError

        try:
            self._check(line.partition("#")[0].strip(), answer)
        except GradblameError as error:
            raise UsageError(str(error)) from None

    def _check(self, name: str, answer: str) -> None:
        from gradblame.course.hunts.plain_run import difference, right_run

        hunted, cell = _hunt(name), cell_name(len(self._shell.history_manager.input_hist_raw) - 1)
        if not answers.is_answer_to(answer, hunted):
            raise GradblameError(
                f"This cell does not hold the program of hunt {name}. To get that program, run "
                f'practice.reset("{name}").'
            )
        kind, marked = answers.named_kind(answer), answers.named_lines(answer, hunted)
        if marked is not None:
            self._named[name] = marked
        result = self._run(answer, cell)
        wrong = difference(result, right_run(hunted))
        named = self._named.get(name) if hunted.fault else marked
        is_named = bool(answers.right_lines(hunted) & (named or set()))
        marks = (kind == hunted.kind, is_named if hunted.fault else named is None, not wrong)
        if name in TEST_HUNTS:
            _record(name, kind, named is not None, marks)
        elif not kind:
            _show(_ASK if result.error else f"{_SILENT}\n\n{_ASK} For no fault, write `none`.")
        else:
            _show(_feedback(name, hunted, kind, named, marks, wrong))
            if all(marks) and answer.count(_RETAINS) > hunted.solution.count(_RETAINS):
                _show(_NEEDLESSLY_RETAINED)
            if marks == (True, True, False):
                _open_widget(answer, cell)

    def _run(self, answer: str, cell: str) -> PlainRun:
        """Run the program, print its error, and leave its variables for other cells."""
        from gradblame.course.hunts.plain_run import run

        text, file = "\n" + python_of(answer), f"<{cell}>"
        lines.remember(file, text)  # anomaly mode quotes it
        with expect_error(Exception):
            result = run(text, file, quiet=False)
            self._shell.push({k: v for k, v in result.variables.items() if not k.startswith("__")})
            if result.error:
                print("Traceback, with the innermost line last:")
                for frame in traceback.extract_tb(result.error.__traceback__):
                    if frame.filename == file:
                        print(f"  line {frame.lineno}: {frame.line}")
                raise result.error
        return result


def _hunt(name: str) -> Hunt:
    if not (name.isdecimal() or name in TEST_HUNTS):
        raise GradblameError(f"There is no hunt {name!r}. Its number follows %%{answers.MAGIC}.")
    return hunt_named(name)


def _feedback(
    name: str, hunted: Hunt, kind: str, named: set[int] | None, marks: tuple[bool, ...], wrong: str
) -> str:
    if all(marks):
        done = "**✓ Passed.** The kind, the line and the gradients are right."
        return f"{done}\n\n{explanation(hunted, with_fix=True)}"
    missed = f"As it was handed out, the program is not a case of `{kind}`."
    if kind == NO_FAULT:
        missed = f"As it was handed out, the program has a fault. {_SILENT}"
    line = "End the guilty line with `# guilty`." if named is None else "The marked line is not it."
    if marks[0] and hunted.fault:
        line += f" The guilty line {KINDS[kind].guilty}. {KINDS[kind].hint}"
    elif marks[0]:
        line = "No line is guilty. Remove `# guilty`."
    replies = {
        "Kind": ("Right.", missed),
        "Line": ("Right." if hunted.fault else "You marked none, and none is guilty.", line),
        "Fix": ("Every update gets the right gradient.", wrong),
    }
    rows = [
        f"- **✓ {part}.** {yes}" if is_right else f"- **✗ {part}.** {no}"
        for (part, (yes, no)), is_right in zip(replies.items(), marks, strict=True)
    ]
    return "\n".join([*rows, "", f"To give up, run `practice.answer({name})` in a new cell."])


def _record(name: str, kind: str, has_line: bool, marks: tuple[bool, ...]) -> None:
    """Store a test's marks with the output, and show none of them."""
    if not (kind or has_line or marks[2]):
        _show(_ASK)
        return
    said = (
        f"the kind `{kind}`" if kind else "no kind",
        "a guilty line" if has_line else "no guilty line",
    )
    text = f"Recorded: {', '.join(said)}, and the program as it is now. Save the notebook."
    _show(text, marks_record(name, marks))


def _open_widget(answer: str, cell: str) -> None:
    from IPython.display import display

    from gradblame.api import Report

    control = Judge(cells_program([Source(cell, "\n" + answer)])).control()
    if control.diagnosis and (control.findings or control.diagnosis.warnings):
        _show("This is what gradblame finds in the cell as it is now:")
        display(Report(control.diagnosis))


def _show(text: str, metadata: dict[str, Any] | None = None) -> None:
    from IPython.display import display

    display({"text/markdown": text, "text/plain": text}, metadata=metadata, raw=True)
