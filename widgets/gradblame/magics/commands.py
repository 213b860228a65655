"""Implements `%gradblame` and `%%gradblame`."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from IPython.display import display
from msgspec import structs

from gradblame.api import explain
from gradblame.api.guarded_session import GuardedSession
from gradblame.api.watching import explains, finish, other_explanation
from gradblame.kinds.naming import RERUN_WATCHED
from gradblame.magics.arguments import (
    LINE_USAGE,
    MagicOptions,
    parse_cell_options,
    parse_line_options,
)
from gradblame.magics.body import handed_down, run_body
from gradblame.magics.history import CellRun, KernelHistory
from gradblame.magics.inquiry import Inquiry
from gradblame.magics.kernel_faults import NAN_KIND, nan_finding
from gradblame.magics.live import LiveKernel
from gradblame.magics.numbering import Numbering
from gradblame.magics.reporter import Reporter
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.source.cell_flow import read_cells


@magics_class
class GradblameMagics(Magics):
    """Runs the magics, and records each cell of the kernel for trials."""

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self._shell = shell
        self._history = KernelHistory(shell)
        self._live = LiveKernel(shell, self._history)
        self._reporter = Reporter(self._history, self._live)
        self._numbering = Numbering(shell, lambda: bool(self._session and not self._run))
        self._run = self._history.runs[-1] if self._history.runs else None
        self._nested = 0  # a magic such as %%capture runs a cell inside the cell
        self._session: GuardedSession | None = None
        self._options_while_on = MagicOptions()
        self._mentioned: set[str] = set()
        self._reported = False  # whether the running cell has shown its own report
        self._hidden_error: BaseException | None = None  # the last one before our UsageError

    def attach(self) -> None:
        self._numbering.attach()
        self._shell.events.register("pre_run_cell", self._before_cell)
        self._shell.events.register("post_run_cell", self._after_cell)

    def detach(self) -> None:
        self._stop()
        self._numbering.detach()
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)

    @no_var_expand
    @line_cell_magic
    def gradblame(self, line: str, cell: str | None = None) -> object:
        """Find the line behind an autograd error.

        %gradblame            explain the last error, or else examine the last training
        %gradblame TENSOR     draw that tensor's graph as it is now
        %gradblame --rerun    the same, always from a replay in a fresh process
        %gradblame on|off     watch every cell, and report a fault when it happens

        %%gradblame [--edits NAME] [--report NAME]    run this cell watched
        %%gradblame --values  also show the tensors' values and gradients on the graph
        %%gradblame setup     trials replay the cells so marked, and no others

        For trials, add --time-limit SECONDS, --memory-limit MB, --allow-commands,
        --allow-network or --allow-effects.
        """
        __tracebackhide__ = True
        self._live.note_grad_mode()
        try:
            if cell is not None:
                return self._cell_magic(line, cell)
            commands = {
                "": self._inquire,
                "--rerun": self._inquire,
                "on": self._on,
                "off": self._off,
            }
            options = parse_line_options(line)
            commands[options.command](options) if options else self._explain_tensor(line)
        except GradblameError as error:
            self._hidden_error = getattr(sys, "last_value", None)
            raise UsageError(str(error)) from None
        except SyntaxError as error:  # for this one error, IPython lists hidden frames too
            is_the_cells = (error.filename or "").startswith("<cell ")
            raise error.with_traceback(None if is_the_cells else error.__traceback__) from None
        return None

    def _cell_magic(self, line: str, body: str) -> object:
        __tracebackhide__ = True
        options = parse_cell_options(line, self._shell.user_ns)
        run = self._history.holding(self._run, f"%%gradblame {line}".strip(), body)
        if options.command != "setup":
            self._history.unmark_setup(run)
            return self._watch_cell(run, body, options)
        value = run_body(self._shell, run.source, body)
        self._history.mark_setup(run)
        return value

    def _watch_cell(self, run: CellRun, body: str, options: MagicOptions) -> object:
        __tracebackhide__ = True
        with suppress(Exception):  # the cell must run, whatever its variables hold
            run.nan_before = self._nan_models(run)
        session = GuardedSession()
        session.start(deep=True, values=options.values)
        value, error = None, None
        try:
            value = run_body(self._shell, run.source, body)
        except BaseException as raised:
            error = raised
            run.note_error(error)
        diagnosis = _with_old_nan(finish(session, error), run)
        self._reported, run.has_trained = True, diagnosis.backward_calls > 0
        self._live.note_grad_mode()
        if error is None or diagnosis.findings or diagnosis.own_fault:
            report = self._reporter.show_watched(diagnosis, run, options)
            if options.report:
                self._shell.user_ns[options.report] = report
        if error is not None:
            if not explains(diagnosis, error):
                raise error
            _remember(error)
        return value

    def _nan_models(self, run: CellRun) -> tuple[str, ...]:
        program = self._history.all_of([*self._history.runs[:-1], run])
        contents = self._live.contents(read_cells(program)[-1].reads)
        return tuple(name for name in self._live.models(contents) if contents[name].has_nan)

    def _inquire(self, options: MagicOptions) -> None:
        Inquiry(self._history, self._live, self._reporter, options).answer()

    def _explain_tensor(self, expression: str) -> None:
        from gradblame.record.namespace import is_nan, is_tensor

        name = expression.strip()
        try:
            value = self._shell.ev(expression)
        except Exception as error:
            raise GradblameError(
                f"Cannot evaluate `{name}` ({type(error).__name__}: {error}). {LINE_USAGE}"
            ) from None
        if is_nan(value):
            inquiry = Inquiry(self._history, self._live, self._reporter, MagicOptions())
            inquiry.answer(nan_finding([name], "is NaN"))
        elif is_tensor(value):
            display(explain(value))
        else:
            raise GradblameError(
                f"`{name}` is of type {type(value).__name__}, and only a tensor has a graph to "
                "draw. `%gradblame` alone examines the last training."
            )

    def _on(self, options: MagicOptions) -> None:
        self._options_while_on = options
        if self._session is None:
            self._session = GuardedSession()
            self._session.start()
        if self._session.own_fault:
            self._off(options)
        else:
            print("gradblame is watching every cell.")

    def _off(self, options: MagicOptions) -> None:
        self._stop()
        print("gradblame is not watching.")

    def _stop(self) -> None:
        if session := self._session:
            self._session = None
            finish(session, None)

    def run_inner_body(self) -> object:
        """Run what follows the running `%%time` or `%%capture` line, under its cell's number."""
        __tracebackhide__ = True
        if handed_down:
            return handed_down.pop()()
        if self._run is None:
            raise UsageError("gradblame has no record of this cell. Run `%gradblame off` first.")
        return run_body(self._shell, self._run.source, self._run.text.lstrip().partition("\n")[2])

    def _before_cell(self, info: ExecutionInfo) -> None:
        if self._run is not None and not info.store_history:
            self._nested += 1
            return
        self._run, self._reported = self._history.begin(info), False
        self._nested = 0
        if self._run:
            self._run.was_on = self._session is not None
            self._run.began_without_grad = self._live.is_grad_off

    def _after_cell(self, result: ExecutionResult | None) -> None:
        run, hidden, self._hidden_error = self._run, self._hidden_error, None
        self._live.note_grad_mode()
        if run is None or result is None:
            return
        error = result.error_in_exec or result.error_before_exec
        if hidden and isinstance(error, UsageError):
            _remember(hidden)  # the user will try again, as the message says
        elif error:
            run.note_error(error)
        self._history.end(run)
        if self._nested:
            self._nested -= 1
            return
        self._run = None
        was_watched = self._reported or self._session is not None
        if error and was_watched and (explanation := other_explanation(error)):
            print(explanation, file=sys.stderr)
        if self._session is None:
            return
        diagnosis = self._session.take(result.error_in_exec)
        if not self._reported:
            self._show_while_on(diagnosis, run)
        if diagnosis.own_fault:
            self._off(self._options_while_on)

    def _show_while_on(self, diagnosis: Diagnosis, run: CellRun) -> None:
        """Show what the cell has done wrong. What a later cell may complete gets one line, once."""
        findings = []
        for finding in diagnosis.findings:
            is_old = finding.blame and finding.blame.top.file != run.source.file
            if is_old and finding.cause == "piles-up":
                continue  # the network is one that the notebook has since replaced
            if not finding.has_cause("left-out", "idle-optimizer"):
                findings.append(finding)
            elif finding.title not in self._mentioned:
                self._mentioned.add(finding.title)
                print(
                    f"gradblame: so far, {finding.title}. If that is not meant, run `%gradblame`."
                )
        if findings or diagnosis.warnings or diagnosis.own_fault:
            is_whole = len(findings) == len(diagnosis.findings)
            show = self._reporter.show_watched if is_whole else self._reporter.show
            show(structs.replace(diagnosis, findings=tuple(findings)), run, self._options_while_on)


def _with_old_nan(diagnosis: Diagnosis, run: CellRun) -> Diagnosis:
    """Blame no line of a cell for the NaN that its weights held before it."""
    others = tuple(one for one in diagnosis.findings if one.kind != NAN_KIND)
    if not run.nan_before or not (
        len(others) < len(diagnosis.findings) or diagnosis.backward_calls
    ):
        return diagnosis
    note = f"The line that made them NaN ran earlier. {RERUN_WATCHED}"
    old = nan_finding(run.nan_before, "had NaN weights before this cell began", note)
    error = next((one.error for one in diagnosis.findings if one.kind == NAN_KIND), "")
    findings = (structs.replace(old, error=error), *others)
    return structs.replace(diagnosis, findings=findings, parameters=())


def _remember(error: BaseException) -> None:
    """Store the error as Python stores an uncaught one, for `%debug` and `%gradblame`."""
    last: dict[str, Any] = {"last_exc": error, "last_value": error, "last_type": type(error)}
    vars(sys).update(last, last_traceback=error.__traceback__)
