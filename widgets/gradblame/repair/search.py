"""Run the plan's trials, within a time limit, and report as the verdicts arrive."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.model.fix import Candidate, Fixes
from gradblame.model.judgement import Judgement
from gradblame.model.site import Source
from gradblame.program import Program, diff
from gradblame.repair import wording
from gradblame.repair.attempt import Attempt, edited_files
from gradblame.repair.plan import Plan
from gradblame.trial import Judge

_LEAST_TIME_LIMIT = 90.0
_TRIALS_IN_TIME_LIMIT = 20


def find_fixes(
    program: Program,
    *,
    judge: Judge | None = None,
    diagnosis: Diagnosis | None = None,
    trials: bool = True,
    time_limit: float | None = None,
    on_progress: Callable[[Fixes], None] | None = None,
    cancel: threading.Event | None = None,
) -> Fixes:
    """Derive edits from the program's first finding, try them, and rank them.

    `diagnosis` spares the unedited run when `trials` is off. `time_limit` is for the whole search,
    in seconds. `on_progress` gets the search as it stands, in this thread. `cancel` may be set from
    any thread.
    """
    if time_limit is not None and not time_limit > 0:
        raise GradblameError(
            f"The time limit must be a positive number of seconds, not {time_limit}."
        )
    search = _Search(program, judge or Judge(program), time_limit, cancel or threading.Event())
    report = on_progress or (lambda fixes: None)
    report(Fixes(None, summary="Running the program as it is…"))
    with search.interruptible():
        result = search.run(None if trials else diagnosis, trials, report)
    report(result)
    return result


def apply(program: Program, candidate: Candidate) -> Program:
    """The program with a candidate's edit. Nothing is written."""
    for source in candidate.edits:
        program = program.with_text(source.file, source.text)
    return program


class _Search:
    def __init__(
        self, program: Program, judge: Judge, time_limit: float | None, cancel: threading.Event
    ) -> None:
        self.program, self.judge, self.cancel = program, judge, cancel
        self.time_limit = time_limit
        self.started = time.monotonic()
        self.durations: list[float] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def stopped(self) -> str:
        """Why the search must end now, or nothing."""
        if self.cancel.is_set():
            return wording.CANCELLED
        if self.time_limit is not None and self.seconds >= self.time_limit:
            return wording.OUT_OF_TIME
        return ""

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """End the trial in flight as soon as the search must end."""
        over = threading.Event()

        def watch() -> None:
            while not over.wait(0.05):
                if self.stopped():
                    self.judge.cancel()

        thread = threading.Thread(target=watch, name="gradblame-fix", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def run(
        self, diagnosis: Diagnosis | None, trials: bool, report: Callable[[Fixes], None]
    ) -> Fixes:
        problem = ""
        if diagnosis is None:
            control = self.judge.control()
            diagnosis, problem = control.diagnosis, control.problem or control.error
            if self.time_limit is None:
                self.time_limit = max(_LEAST_TIME_LIMIT, _TRIALS_IN_TIME_LIMIT * control.seconds)
        if diagnosis is None or not diagnosis.findings:
            if problem and (why := self.stopped()):
                problem = f"The program had not shown a fault yet when {why}."
            summary = problem or wording.CLEAN
            return Fixes(
                diagnosis, summary=summary, problem=problem, done=True, seconds=self.seconds
            )
        plan = Plan(self.program, diagnosis)
        while trials and not self.stopped() and (pending := plan.pending()):
            report(self._snapshot(plan, wording.WAITING))
            self._try(plan, pending[0])
        return self._snapshot(plan, self.stopped() if trials else wording.NO_TRIALS, done=True)

    def _try(self, plan: Plan, attempt: Attempt) -> None:
        began = self.seconds
        judgement = self.judge.judge(attempt.program)
        if judgement.verdict == "unchecked" and self.stopped():
            return
        attempt.judgement = judgement
        plan.learn_from(attempt)
        self.durations.append(self.seconds - began)

    def _snapshot(self, plan: Plan, why_untried: str, done: bool = False) -> Fixes:
        pending, tried = plan.pending(), len(plan.tried)
        listed = [*plan.shown(), *(one for one in pending if one.family != "tidy")]
        candidates = tuple(
            self._candidate(one, why_untried) for one in sorted(listed, key=Attempt.rank)
        )
        return Fixes(
            plan.diagnosis,
            candidates,
            wording.summary(candidates, tried, len(pending), why_untried),
            wording.notes(self.program, plan.diagnosis) if done else (),
            done=done,
            tried=tried,
            planned=tried + len(pending),
            seconds=self.seconds,
            seconds_left=0.0 if done else self._estimate(len(pending)),
        )

    def _estimate(self, trials: int) -> float | None:
        if not self.durations:
            return None
        usual = self.durations[1:] or self.durations  # the first also pays for the reference run
        left = trials * sum(usual) / len(usual)
        return min(left, max((self.time_limit or left) - self.seconds, 0.0))

    def _candidate(self, attempt: Attempt, why_untried: str) -> Candidate:
        after = attempt.program
        files = edited_files(self.program, after)
        changes = diff(self.program, after)
        untried = Judgement("unchecked", f"Not tried: {why_untried}.", diff=changes)
        return Candidate(
            id=attempt.id,
            title=attempt.title,
            family=attempt.steps[0].family,
            edits=tuple(Source(file, after.text_of(file) or "") for file in files),
            diff=changes,
            judgement=attempt.judgement or untried,
            tried=attempt.judgement is not None,
            objection=attempt.objection,
        )
