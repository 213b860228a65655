"""Runs one job in this process, and does what the caller orders at each pause."""

from __future__ import annotations

import os
from contextlib import chdir
from pathlib import Path
from typing import NoReturn

import torch
from msgspec import structs

from gradblame.hooks import faults
from gradblame.model.diagnosis import Diagnosis
from gradblame.session import Session, go_inert, is_autograd_error
from gradblame.source.thread_errors import ThreadErrors
from gradblame.trial import messages
from gradblame.trial.job import Job
from gradblame.trial.line_sets import code_file
from gradblame.trial.messages import Described, Halted, Paused, Weights, WorkerLink
from gradblame.trial.outcome import (
    CutOff,
    Enough,
    Finished,
    Outcome,
    Raised,
    Stopped,
    ThreadError,
    own_failure,
)
from gradblame.trial.process.process_trees import exit_with_children
from gradblame.trial.worker import compiling
from gradblame.trial.worker.child_processes import IN_A_CHILD, ChildProcesses
from gradblame.trial.worker.error_text import (
    causes_of,
    code_of,
    failure_of,
    place_of,
    summary_of,
    traceback_of,
)
from gradblame.trial.worker.line_tracer import tracer, untraced
from gradblame.trial.worker.monitor import PERIOD, Monitor
from gradblame.trial.worker.replay.sharing import Sharing
from gradblame.trial.worker.sampling.sampler import Sampler
from gradblame.trial.worker.variable_types import TypeLog

_PARENTS_TURN = 5.0
"""Seconds in which a parent must make a backward call of its own, once a child has made one."""
_THREADS_TURN = {"control": 60.0, "reference": 5.0, "edit": 5.0, "compiled": 0.0}
"""Seconds for which a script's threads may go on after its last line."""
_IN_A_THREAD = (
    "in a thread, where a trial cannot watch it or compare an edit. "
    "For a verdict, call the thread's function directly"
)


def run_job(folder: Path, job: Job, link: WorkerLink, sharing: Sharing) -> NoReturn:
    run = _Run(folder, job, link, sharing)
    faults.handlers.insert(0, run.fail)  # before that of a shared start, if this is its fork
    try:
        run.run()
    except Exception as fault:  # the program's errors do not come this far
        run.fail(fault)


class _Run:
    """One run of a program. It ends in `_end` or `_halt`, unless the caller kills it first."""

    def __init__(self, folder: Path, job: Job, link: WorkerLink, sharing: Sharing) -> None:
        self._folder, self._job, self._protection = folder, job, sharing.protection
        self._link, self._pid, self._monitor = link, os.getpid(), Monitor(link, job)
        self._session: Session | None = None
        self._types: TypeLog | None = None
        self._running_thread: ThreadError | None = None
        self._sharing, self._cells = sharing, sharing.cells
        self._seconds_in_child = 0.0

    def run(self) -> NoReturn:
        try:
            go_inert()
            self._cells.effects.is_on = self._job.plan.role == "control"
            compiling.prepare(is_wanted=self._job.plan.role == "compiled")
            if self._job.plan.role != "compiled":
                tracer().start()  # also in a control, whose earlier cells other runs may share
            early_error = self._run_earlier_cells()
            self._watch()
        except OSError as error:
            self._give_up(f"could not be watched: {str(error).rstrip('.')}")
        if early_error:
            self._ended_by(early_error)
        try:
            self._cells.finish(self._job.program)
        except BaseException as error:
            self._ended_by(error)
        self._wait_for_threads()
        self._end(Finished())

    def pause(self, is_before_backward: bool) -> None:
        """Send what has been sampled, and return when the caller orders that."""
        self._link.send(Paused(self._sampler.part(), is_before_backward))
        while not isinstance(order := self._link.receive(), messages.GoOn):
            if isinstance(order, messages.Give):
                self._link.send(Weights(self._sampler.ledger.give(order.indices)))
            elif isinstance(order, Weights):
                self._sampler.ledger.take(order.values)
            else:
                self._link.send(Described(self._outcome(Enough())))

    def count_findings(self) -> int:
        return len(self._session.findings()) if self._session else 0

    def fail(self, fault: Exception) -> NoReturn:
        self._end_if_out_of_memory(fault)
        self._halt(own_failure(fault))

    def _wait_for_threads(self) -> None:
        """A run with no finding must not miss an error there. A kernel waits for no thread."""
        seconds = _THREADS_TURN[self._job.plan.role]
        is_needed = self._job.program.kind != "cells" and not self.count_findings()
        if is_needed and not self._threads.wait(seconds):
            summary = f"was still running {seconds:.0f} s after the last line"
            self._running_thread = ThreadError("", summary)

    def _run_earlier_cells(self) -> BaseException | None:
        """Return the error that an edit has caused there, if any."""
        try:
            self._sharing.run_earlier_cells(self._job, self._link, self._monitor)
        except BaseException as error:
            return error
        return None

    def _watch(self) -> None:
        plan = self._job.plan
        if plan.role in ("control", "edit"):
            self._start_session()
        made = self._cells.hand_over()
        self._sampler = Sampler(plan, self, self._job.program.is_exercise)
        self._children, self._threads = ChildProcesses(self._folder), ThreadErrors()
        if plan.role == "control":
            tracer().pause()
        elif plan.role != "compiled":
            tracer().follow_forks()
        with untraced():
            self._sampler.start(made)
        self._monitor.count_backward_calls = lambda: self._sampler.ledger.calls
        self._monitor.on_tick = self._end_if_only_a_child_trains

    def _start_session(self) -> None:
        plan, program = self._job.plan, self._job.program

        def heeds_ignore(file: str, line: int) -> bool:
            return not plan.new_ignores or (code_file(program, file), line) not in plan.new_ignores

        values = program.values and plan.role == "edit"
        with untraced(), chdir(program.cwd):  # a session names files from where it starts
            session = Session(True, of_trial=True, values=values, heeds_ignore=heeds_ignore)
            session.start()
            session.draw_iteration(plan.drawn_iteration)
            self._session = session
            if plan.role == "control":
                self._types = session.add_collector(TypeLog)

    def _end_if_only_a_child_trains(self) -> None:
        self._seconds_in_child += PERIOD * (not self._sampler.ledger.calls and self._children.train)
        if self._seconds_in_child > _PARENTS_TURN:
            self._give_up(IN_A_CHILD)

    def _ended_by(self, error: BaseException) -> NoReturn:
        cwd = self._job.program.cwd
        if isinstance(error, SystemExit) and not error.code:
            self._wait_for_threads()
            self._end(Finished(place_of(error, cwd)))
        self._end_if_out_of_memory(error)
        is_refusal = not self._job.program.is_exercise and self._protection.is_refusal(error)
        if is_refusal:
            self._end_if_late_enough(error)
        elif not is_autograd_error(error):
            self._protection.check_error(error)
        texts = traceback_of(error, cwd), summary_of(error, cwd), code_of(error)
        self._end(Raised(*texts, failure_of(error), is_autograd_error(error), is_refusal), error)

    def _end_if_late_enough(self, refusal: BaseException) -> None:
        """Count the run as complete if the training has ended, or has gone on for two rounds."""
        is_control, cwd = self._job.plan.role == "control", self._job.program.cwd
        has_ended = is_control or not tracer().interrupts_training(refusal)
        hides_error = not self._protection.is_refusal(causes_of(refusal)[-1])  # as in `finally`
        is_late = self._sampler.is_past_fault and (has_ended or len(self._sampler.rounds) > 2)
        if is_late and not hides_error:
            place = place_of(refusal, cwd) or "its end"
            self._end(CutOff(place, summary_of(refusal, cwd), code_of(refusal)), None, has_ended)

    def _end(
        self,
        ending: Finished | Raised | CutOff,
        error: BaseException | None = None,
        has_trained: bool = False,
    ) -> NoReturn:
        if os.getpid() == self._pid:  # a fork of the program has no say
            with self._sampler.lock:
                part = self._sampler.last_part(has_trained or isinstance(ending, Finished))
                if self._session:
                    self._session.stop(error)
                self._link.send(
                    Described(structs.replace(self._outcome(ending, error), trace=part))
                )
        exit_with_children()

    def _outcome(
        self, ending: Finished | Enough | Raised | CutOff, error: BaseException | None = None
    ) -> Outcome:
        diagnosis = self._diagnosis(ending)
        has_own_fault = bool(diagnosis and diagnosis.findings and self._sampler.ledger.calls)
        if self._children.train and not has_own_fault:
            self._give_up(IN_A_CHILD)
        return Outcome(
            ending,
            diagnosis,
            thread_error=self._thread_error(),
            replay=self._sharing.log,
            variables=self._types.close_with(error) if self._types else {},
        )

    def _thread_error(self) -> ThreadError | None:
        cwd, errors = self._job.program.cwd, self._threads.so_far()
        for error in filter(is_autograd_error, errors):
            self._give_up(f"{summary_of(error, cwd)} {_IN_A_THREAD}")
        for error in errors:
            if not self._protection.is_refusal(error):
                return ThreadError(type(error).__name__, summary_of(error, cwd))
        return self._running_thread

    def _diagnosis(self, ending: Finished | Enough | Raised | CutOff) -> Diagnosis | None:
        if self._session is None:
            return None
        diagnosis = self._session.diagnosis()
        if diagnosis.findings or not isinstance(ending, Enough):
            is_early = isinstance(ending, Raised) and not diagnosis.findings
            return structs.replace(diagnosis, ended_early=is_early)
        stopped = f"Only the first {diagnosis.backward_calls:,} backward calls were run."
        return structs.replace(diagnosis, notes=(*diagnosis.notes, stopped), ended_early=True)

    def _end_if_out_of_memory(self, error: BaseException) -> None:
        if isinstance(error, MemoryError) or _is_out_of_device_memory(error):
            self._halt(Stopped("full device", "ran out of memory"))

    def _give_up(self, predicate: str) -> NoReturn:
        self._halt(Stopped("unwatchable", predicate))

    def _halt(self, stopped: Stopped) -> NoReturn:
        """End here, since the program could catch an exception and go another way."""
        messages.halt(self._folder, Halted(stopped))
        exit_with_children()


def _is_out_of_device_memory(error: BaseException) -> bool:
    """The allocator raises OutOfMemoryError. A driver or a library reports it in a message."""
    signs = ("out of memory", "_ALLOC_FAILED")
    in_message = isinstance(error, RuntimeError) and type(error).__module__.startswith("torch")
    return isinstance(error, torch.OutOfMemoryError) or (
        (in_message or str(error).startswith(("CUDA error", "cuDNN error", "MPS backend")))
        and any(sign in str(error) for sign in signs)
    )
