"""Makes the runs that a verdict needs, and keeps those of the unedited program for later edits."""

from __future__ import annotations

import math
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from msgspec import msgpack, structs

from gradblame.cancelling import CancelToken
from gradblame.model.errors import GradblameError
from gradblame.model.finding import Finding
from gradblame.model.judgement import Judgement
from gradblame.source import Program, diff
from gradblame.trial.job import Limits, RunPlan, Varied
from gradblame.trial.judging.hearing import Hearing
from gradblame.trial.judging.policy import Policy
from gradblame.trial.judging.reference import OpenRun, Reference
from gradblame.trial.judging.replay_search import longer_replay, meets_fault, replayed_like
from gradblame.trial.judging.stop_rule import USUAL, StopRule, has_shown_its_faults
from gradblame.trial.judging.verdict import unchecked
from gradblame.trial.judging.withholding import as_control
from gradblame.trial.line_sets import LineLog, code_file
from gradblame.trial.outcome import CANCELLED, Outcome
from gradblame.trial.process.detours import Detours
from gradblame.trial.process.run import Conditions, Recording, Run
from gradblame.trial.progress import OnProgress
from gradblame.trial.trace import GradientTrace

_DEFAULT_LIMITS = Limits()
_REFERENCES_PAUSE = 120.0
"""The least wait for a reference, which may evaluate for long, or may wait for ever."""
_FRESH_RUN = "This is about a fresh, seeded run of those cells, not about your live weights."


@dataclass(frozen=True)
class LinesRun:
    """The lines of a program that ran, as far as a comparison usually goes."""

    program: Program
    log: LineLog

    def has(self, file: str, line: int, last_line: int | None = None) -> bool:
        """Whether any of these lines of a `Site.file` ran."""
        lines = self.log.files.get(code_file(self.program, file), {})
        return any(number in lines for number in range(line, (last_line or line) + 1))


class Judge:
    """Judges edits of one program, from any thread. No process outlives a call.

    `expected` are the findings of a live run. A verdict on a fresh run that lacks them would say
    nothing about that fault. For an exercise, every run goes to the program's end, and a line that
    never ran does not count. `entropy` is that of another judge, whose runs this one continues.
    """

    def __init__(
        self,
        before: Program,
        limits: Limits = _DEFAULT_LIMITS,
        *,
        expected: Sequence[Finding] = (),
        entropy: int | None = None,
    ) -> None:
        self.before, self.limits, self._expected = before, limits, tuple(expected)
        self._is_whole = limits.whole or before.is_exercise
        fresh = 0 if before.is_exercise else secrets.randbits(64)  # a record must stay true
        self.entropy = fresh if entropy is None else entropy
        self._outcomes: dict[bytes, Outcome] = {}
        self._recordings: dict[bytes, Recording] = {}
        self._watched: dict[bytes, tuple[Finding, ...]] = {}
        self._running, self._detours = threading.Lock(), Detours()
        self._replay_notes: tuple[str, ...] = ()

    def control(
        self, cancel: CancelToken | None = None, on_progress: OnProgress | None = None
    ) -> Outcome:
        """Return the run of the unedited program, watched, up to its fault or its end.

        `on_progress` is called in this thread, a few times a second, while a run lasts.
        """
        while True:
            control = self._outcome(RunPlan("control"), self._conditions(cancel, on_progress))
            self._replay_notes = control.replay.notes
            if (longer := longer_replay(self.before, control, self._expected)) is None:
                return as_control(control)
            self.before = longer

    def judge(
        self,
        after: Program,
        cancel: CancelToken | None = None,
        on_progress: OnProgress | None = None,
    ) -> Judgement:
        """Return the verdict on an edit. It never raises for what the program does."""
        judgement = self._judge(after, self._conditions(cancel, on_progress))
        replayed = tuple(cell.file for cell in after.cells)
        notes = (*judgement.notes, *self._replay_notes, _FRESH_RUN) if replayed else judgement.notes
        changes = diff(self.before, after)
        return structs.replace(judgement, notes=notes, replayed=replayed, diff=changes)

    def lines_run(
        self, cancel: CancelToken | None = None, on_progress: OnProgress | None = None
    ) -> LinesRun | None:
        """Return the lines that the reference runs, or None if it was stopped.

        The first verdict needs that run too, so this adds none.
        """
        control = self.control(cancel, on_progress)
        conditions = self._conditions(cancel, on_progress)
        if control.stopped:
            return None
        try:
            with ExitStack() as stack:
                rule = StopRule(is_whole=self._is_whole)
                outcome = self._reference(control, conditions, rule, stack).outcome
        except _Interrupted:
            return None
        return None if outcome.stopped else LinesRun(self.before, outcome.trace.lines)

    def sampled(self, cancel: CancelToken | None = None, varied: Varied = ()) -> Outcome:
        """Return a whole, sampled run of the unedited program. It is watched unless `varied`."""
        plan = RunPlan("reference" if varied else "edit", varied=varied)
        return self._outcome(plan, self._conditions(cancel, None))

    def baseline(self, varied: Varied = ()) -> tuple[GradientTrace, GradientTrace]:
        """Return the whole run that edits are compared with, and one that is rounded otherwise."""
        conditions, rule = self._conditions(None, None), StopRule(is_whole=True)
        with ExitStack() as stack:
            reference = self._reference(self.control(), conditions, rule, stack, varied)
            return reference.trace, reference.twin(math.inf)

    def _judge(self, after: Program, conditions: Conditions) -> Judgement:
        control = self.control(conditions.cancel, conditions.on_progress)
        if control.stopped:
            return unchecked(control, "The unedited program")
        if objection := self._objection(control):
            return Judgement("unchecked", objection, notes=control.notes, needs=control.needs)
        after = replayed_like(after, self.before, control)
        opener = self._opener(control, conditions)
        hearing = Hearing(self.before, after, control, conditions, opener, self._watched)
        try:
            with ExitStack() as stack:
                return hearing.verdict(self._reference(control, conditions, hearing.rule, stack))
        except _Interrupted as stop:
            return unchecked(stop.args[0], "The unedited program")

    def _conditions(self, cancel: CancelToken | None, on_progress: OnProgress | None) -> Conditions:
        limits = structs.replace(self.limits, whole=self._is_whole)
        return Conditions(limits, cancel or CancelToken(), on_progress, self.entropy, self._detours)

    def _reference(
        self,
        control: Outcome,
        conditions: Conditions,
        rule: StopRule,
        stack: ExitStack,
        varied: Varied = (),
    ) -> Reference:
        guilty = tuple(
            (code_file(self.before, site.file), line)
            for site in (finding.blame for finding in control.findings if finding.blame)
            for line in range(site.line, (site.end_line or site.line) + 1)
        )
        base = RunPlan("reference", guilty_lines=guilty, varied=varied)
        reference = Reference(Policy(control), base, rule, self._opener(control, conditions), stack)
        _raise_if_interrupted(reference.outcome)
        return reference

    def _objection(self, control: Outcome) -> str:
        if control.raised and not (control.findings or control.is_autograd_error):
            return (
                f"Run afresh, the unedited program {control.raised.summary}, "
                "so there is nothing to compare an edit with."
            )
        if self._expected and not meets_fault(self.before, control, self._expected):
            return (
                "The fault does not recur in a fresh, seeded run, so no edit can be shown to fix "
                "it. It may depend on chance, or on something earlier that was not replayed."
            )
        return ""

    def _opener(self, control: Outcome, conditions: Conditions) -> OpenRun:
        return partial(self._open, conditions.with_patience(_REFERENCES_PAUSE, control.seconds))

    @contextmanager
    def _open(self, conditions: Conditions, plan: RunPlan, is_recorded: bool) -> Iterator[Run]:
        """Yield a run of the unedited program, and keep the longest recording of each plan."""
        key = msgpack.encode((plan, self.before.replay))
        known = self._recordings.get(key) if is_recorded else None
        with Run(self.before, plan, conditions, known) as run:
            yield run
            _raise_if_interrupted(run.outcome())
            recording = run.recording() if is_recorded else None
            if recording and len(recording.parts) > len(known.parts if known else ()):
                self._recordings[key] = recording

    def _outcome(self, plan: RunPlan, conditions: Conditions) -> Outcome:
        """Return a run of the unedited program to its end. A control ends past its faults."""
        key = msgpack.encode((plan, self.before.replay))
        while key not in self._outcomes and not conditions.cancel.is_set():
            if not self._running.acquire(timeout=0.05):
                continue
            with ExitStack() as stack:
                stack.callback(self._running.release)
                if key in self._outcomes:
                    break
                run = stack.enter_context(Run(self.before, plan, conditions))
                while not (run.is_over or (plan.role == "control" and self._has_shown(run.trace))):
                    run.advance()
                outcome = run.outcome()
                if outcome.stopped and outcome.stopped.is_temporary:
                    return outcome
                self._outcomes[key] = outcome
        return self._outcomes.get(key) or Outcome(CANCELLED)

    def _has_shown(self, trace: GradientTrace) -> bool:
        is_survey = self.before.replay and self.before.replay.is_survey and not self._is_whole
        return has_shown_its_faults(trace) or bool(is_survey and USUAL.is_spent(trace, since=0))


class _Interrupted(GradblameError):
    """A run of the reference was cancelled, or gradblame failed in it. It holds that outcome."""

    def __str__(self) -> str:
        return str(self.args[0].problem)


def _raise_if_interrupted(outcome: Outcome) -> None:
    if outcome.stopped and outcome.stopped.reason in ("cancelled", "own fault"):
        raise _Interrupted(outcome)
