"""Runs the trials of a search for fixes, and reports the verdicts as they arrive."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from msgspec import structs

from gradblame.cancelling import CancelToken
from gradblame.kinds import spec_of
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.model.finding import Finding
from gradblame.model.fix import Candidate, Fixes
from gradblame.model.variables import VariableTypes
from gradblame.repair import summaries
from gradblame.repair.attempt import TIDY, EditAttempt
from gradblame.repair.edit_queue import MAX_STEPS, EditQueue
from gradblame.repair.listing import candidate
from gradblame.repair.order import sort_key
from gradblame.source import Program
from gradblame.trial import Judge, Outcome, Progress

_RUN_ON_SECONDS = 4.0
_SLOW_SECONDS = 10.0
"""A program that takes longer to reach its fault, or for each trial, gets as few as possible."""
_PROGRESS_EVERY = 1.0


def find_fixes(
    program: Program,
    *,
    judge: Judge | None = None,
    diagnosis: Diagnosis | None = None,
    trials: bool = True,
    time_limit: float | None = None,
    on_progress: Callable[[Fixes], None] | None = None,
    cancel: CancelToken | None = None,
) -> Fixes:
    """Derive edits from the program's first finding, try them, and rank them.

    `diagnosis` spares the unedited run when `trials` is off. `time_limit` is for the whole search,
    in seconds; by default there is none. `on_progress` gets the search as it stands, in this
    thread. `cancel` may be set from any thread.
    """
    if time_limit is not None and not time_limit > 0:
        raise GradblameError(
            f"The time limit must be a positive number of seconds, not {time_limit}."
        )
    report = on_progress or (lambda fixes: None)
    search = _Search(program, judge or Judge(program), time_limit, cancel or CancelToken(), report)
    result = search.run(None if trials else diagnosis, trials)
    report(result)
    return result


def apply(program: Program, candidate: Candidate) -> Program:
    """Return the program with a candidate's edit. Nothing is written."""
    for source in candidate.edits:
        program = program.with_text(source.file, source.text)
    return program


def _to_mend(diagnosis: Diagnosis | None) -> tuple[Finding, ...]:
    """Return the findings, or else the warnings for which there are edits."""
    warnings = diagnosis.warnings if diagnosis else ()
    mendable = tuple(one for one in warnings if spec_of(one.kind).repairing.families)
    return diagnosis.findings or mendable if diagnosis else ()


class _Search:
    """One search: a queue of attempts for each part of the program that has faults."""

    def __init__(
        self,
        program: Program,
        judge: Judge,
        time_limit: float | None,
        cancel: CancelToken,
        report: Callable[[Fixes], None],
    ) -> None:
        self.program, self.judge, self.cancel, self.report = program, judge, cancel, report
        self.started = time.monotonic()
        self.time_limit = time_limit
        self.stop = CancelToken(cancel)
        """Set by a cancel, or when the time limit is reached."""
        if time_limit is not None:
            self.stop.set_after(time_limit)
        self.seconds_to_fault = 0.0
        self.durations: list[float] = []
        self.queues: list[EditQueue] = []
        self.earlier: list[EditAttempt] = []
        """The best fix of each queue but the last."""
        self.diagnosis: Diagnosis | None = None
        self.notes: list[str] = []
        self.latest = Fixes(None, summary=summaries.STARTING)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def is_slow(self) -> bool:
        quickest = min(self.durations[1:], default=0.0)  # the first may include the reference
        return max(self.seconds_to_fault, quickest) > _SLOW_SECONDS

    def stopped(self) -> str:
        """Return why the search must end now, or nothing."""
        if self.cancel.is_set():
            return summaries.CANCELLED
        late = self.time_limit is not None and self.seconds >= self.time_limit
        return summaries.OUT_OF_TIME if late or self.stop.is_set() else ""

    def run(self, diagnosis: Diagnosis | None, trials: bool) -> Fixes:
        self.report(self.latest)
        types: VariableTypes = {}
        if diagnosis is None:
            control = self.judge.control(self.stop, self._show_progress)
            has_work = control.findings or (control.is_clean and _to_mend(control.diagnosis))
            if control.diagnosis is None or not has_work:
                return self._without_finding(control)
            diagnosis, self.seconds_to_fault = control.diagnosis, control.seconds
            types = control.variables
        elif not _to_mend(diagnosis):
            return Fixes(diagnosis, summary=summaries.without_finding(diagnosis), done=True)
        self.diagnosis = diagnosis
        diagnosis = structs.replace(diagnosis, findings=_to_mend(diagnosis))
        if trials:
            self._add_queue(self.program, diagnosis, types)
        else:
            self.queues.append(EditQueue(self.program, diagnosis, types))
        self.notes += summaries.notes(self.program, self.queues[0].diagnosis)
        if not trials:
            return self._snapshot(summaries.NO_TRIALS, done=True)
        while self._try_all() and self._meets_later_fault():
            pass
        slow = summaries.SLOW if self.queues[-1].best else summaries.SLOW_WITHOUT_FIX
        return self._snapshot(self.stopped() or slow, done=True)

    def _add_queue(self, program: Program, diagnosis: Diagnosis, types: VariableTypes) -> None:
        finding = diagnosis.findings[0]
        # Where the reference too may end at the fault, only an edit's own run reaches what follows.
        may_end_early = finding.error and spec_of(finding.kind).judging.may_lack_reference
        ran = None if may_end_early else self.judge.lines_run(self.stop, self._show_progress)
        self.queues.append(EditQueue(program, diagnosis, types, ran))
        if self.is_slow:
            self.queues[-1].begin_with_joint_edit()

    def _without_finding(self, control: Outcome) -> Fixes:
        """Only a run that reached its end shows that there is nothing to fix."""
        problem = ""
        if not control.is_clean:
            problem = control.error or summaries.ended_early(control, self.stopped())
        return Fixes(
            control.diagnosis,
            summary=problem or summaries.without_finding(control.diagnosis),
            problem=problem,
            needs=control.needs if problem else "",
            done=True,
            seconds=self.seconds,
        )

    def _next_trials(self) -> list[EditAttempt]:
        queue = self.queues[-1]
        return queue.essential() if self.is_slow else queue.pending()

    def _try_all(self) -> bool:
        """Try the last queue's attempts. Return False if the search was stopped."""
        while not self.stopped() and (pending := self._next_trials()):
            self._show_queue()
            began = self.seconds
            judgement = self.judge.judge(pending[0].program, self.stop, self._show_progress)
            if judgement.verdict != "unchecked" or not self.stopped():
                pending[0].judgement = judgement
                self.queues[-1].learn_from(pending[0])
                self.durations.append(self.seconds - began)
        return not self.stopped()

    def _meets_later_fault(self) -> bool:
        """Run the best fix on for a while, if its trial has ended before the program did."""
        best, limits = self.queues[-1].best, self.judge.limits
        if best is None or (best.judgement and best.judgement.is_whole):
            return False
        if self.is_slow:
            self.notes.append(summaries.NOT_RUN_ON)
            return False
        self._show_queue()
        seconds = min(limits.time or math.inf, _RUN_ON_SECONDS + 2 * self.seconds_to_fault)
        entropy = self.judge.entropy
        brief = Judge(best.program, structs.replace(limits, time=seconds), entropy=entropy)
        outcome = brief.control(self.stop, self._show_progress)
        if outcome.diagnosis is None or not outcome.findings:
            self.notes += summaries.on_running_on(outcome, seconds)
            return False
        for attempt in self.queues[-1].tried:
            if attempt.recommended:
                attempt.later_fault = summaries.later_fault(outcome.findings[0])
        if len(self.queues) == MAX_STEPS:
            return False
        self.earlier.append(best)
        self.judge = Judge(best.program, limits, entropy=entropy)
        self._add_queue(best.program, outcome.diagnosis, outcome.variables)
        return True

    def _show_queue(self) -> None:
        self.latest = self._snapshot(summaries.WAITING)
        self.report(self.latest)

    def _show_progress(self, progress: Progress) -> None:
        if self.seconds - self.latest.seconds >= _PROGRESS_EVERY:
            self.latest = structs.replace(self.latest, progress=str(progress), seconds=self.seconds)
            self.report(self.latest)

    def _snapshot(self, why_untried: str, done: bool = False) -> Fixes:
        queue = self.queues[-1]
        pending = [one for one in queue.pending() if one.family != TIDY]
        listed = sorted([*queue.listed(), *pending], key=sort_key)
        candidates = [candidate(self.program, self.earlier, one, why_untried) for one in listed]
        if self.earlier and queue.best is None:
            candidates.insert(0, candidate(self.program, self.earlier[:-1], self.earlier[-1], ""))
        advice = summaries.advice(queue.diagnosis.findings[0]) if done and not queue.best else []
        return Fixes(
            self.diagnosis,
            tuple(candidates),
            summaries.summary(candidates, why_untried),
            (*summaries.other_meaning(listed), *advice, *self.notes),
            done=done,
            tried=len(candidates) - len(pending),
            planned=len(candidates),
            seconds=self.seconds,
            seconds_left=0.0 if done else self._seconds_left(),
        )

    def _seconds_left(self) -> float | None:
        if not self.durations:
            return None
        left = (len(self._next_trials()) + 1) * sum(self.durations) / len(self.durations)
        return min(left, max((self.time_limit or math.inf) - self.seconds, 0.0))
