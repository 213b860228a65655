"""Listens to a trial's backward calls, steps and reads of `.grad`, and fills its ledger."""

from __future__ import annotations

import random
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NoReturn, Protocol

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.optim import Optimizer

from gradblame.hooks import attach, private_reference
from gradblame.hooks.frames import module_of
from gradblame.hooks.hub import current_phase
from gradblame.hooks.listener import BackwardRequest, Listener, OpListener, Retry, SavedHook, Step
from gradblame.hooks.op_table import Args, Kwargs, Op
from gradblame.hooks.optimizers import parameters_of
from gradblame.session import is_autograd_error
from gradblame.trial.lead_in import NEEDS_WHOLE_WATCH
from gradblame.trial.trace import GradientTrace, LeadIn, Pass, RunPlan, TensorHistory
from gradblame.trial.worker.line_tracer import tracer
from gradblame.trial.worker.sampling.hidden_nans import HiddenNans
from gradblame.trial.worker.sampling.later_reads import LaterReads
from gradblame.trial.worker.sampling.lead_in_run import LeadInRun
from gradblame.trial.worker.sampling.ledger import Ledger, leaves_under
from gradblame.trial.worker.sampling.reference_mode import ReferenceMode
from gradblame.trial.worker.sampling.stop_rule import StopRule
from gradblame.trial.worker.sampling.variation import Variation, scaled


class Run(Protocol):
    """What a sampler needs from the run that it belongs to."""

    def start_session(self) -> None: ...

    def count_findings(self) -> int: ...

    def count_ops(self) -> int: ...

    def stop(self) -> NoReturn: ...

    def give_up(self, stop_reason: str) -> NoReturn: ...


class Sampler(Listener, OpListener):
    """A trial's listener on the hooks. Its mode lies above the session's, and hears ops first.

    In a control it only notes the backward calls, and hears no ops.
    """

    intercepts = True

    def __init__(self, plan: RunPlan, run: Run) -> None:
        self._is_compared, self._samples = plan.role != "control", False
        self.ops = self if self._is_compared else Listener.ops
        self.ops_heard = 0
        self._plan, self._run = plan, run
        self._ledger = Ledger()
        self.stop_rule = StopRule(
            plan, self._ledger, tracer().log, run.count_findings, run.count_ops
        )
        self._lead_in: LeadInRun | None = None
        self._state_after_lead_in = 0
        self._reads, self._in_plain_step = LaterReads(plan), False
        self._nans = HiddenNans() if plan.looks_for_nans else None
        starts = () if plan.varied == "scaled" else plan.varied
        self._variation = Variation(starts, self._ledger.value_of) if starts else None
        self.lock = threading.RLock()
        """Held while sampling, so that another thread can end the run."""
        self._mode = ReferenceMode(plan, self._ledger) if plan.lift else None
        self._passes: list[Pass] = []
        self._reached: list[Tensor] = []
        self._autocast_eps, self._scheduler_steps = 0.0, 0

    @property
    def backward_calls(self) -> int:
        return self._ledger.calls

    @property
    def is_in_lead_in(self) -> bool:
        return self._is_compared and not self._samples

    def start(self) -> None:
        hub = attach.thread_hub()
        if self._mode:
            self._mode.start()
        if lead_in := self._plan.lead_in:
            give_up = partial(self._run.give_up, NEEDS_WHOLE_WATCH)
            self._lead_in = LeadInRun(lead_in, hub, self._end_lead_in, give_up)
        self._samples = self._is_compared and not lead_in
        if self._mode and (not lead_in or lead_in.is_watched):
            self._mode.save_copies()
        private_reference.report_scheduler_steps(self._count_scheduler_step)
        attach.attach(hub, self)

    def _end_lead_in(self, lead_in: LeadIn) -> None:
        self._samples = True
        if self._mode and not lead_in.is_watched:
            self._mode.save_copies()
        if lead_in.passes:
            with self._noting() as ledger:
                self._state_after_lead_in = ledger.checksum()
        if lead_in.unwatched_calls:
            self._run.start_session()

    def _count_scheduler_step(self) -> None:
        self._scheduler_steps += 1

    def adopt(self, made: Sequence[Any]) -> None:
        """Track the parameters, modules and optimizers that were made before the start."""
        for thing in made if self._is_compared else ():
            if isinstance(thing, nn.Module):
                self._ledger.networks.add(thing)
            elif isinstance(thing, Optimizer):
                for parameter in parameters_of(thing):
                    self._ledger.track(parameter).optimizer = id(thing)
            else:
                self._ledger.track(thing)

    def trace(self, finished: bool) -> GradientTrace:
        histories: tuple[TensorHistory, ...] = ()
        with self._noting() as ledger:
            histories = ledger.close(finished) if self._samples else ()
        return GradientTrace(
            histories,
            tuple(self._passes),
            self._ledger.steps,
            tuple(self._mode.refused_writes) if self._mode else (),
            bool(self._mode and self._mode.checkpointed),
            self._autocast_eps,
            finished,
            tracer().close(finished),
            tuple(self.stop_rule.rounds),
            self.stop_rule.usual_calls,
            tuple(self._reads.found.values()),
            self._nans.found if self._nans else "",
            self._state_after_lead_in,
        )

    def before_op(self, op: Op, args: Args, kwargs: Kwargs) -> None:
        if self._plan.guilty_lines and self._follows_reads():
            with self._noting():
                self._reads.before_write(op, args, kwargs)

    def after_op(
        self,
        op: Op,
        args: Args,
        kwargs: Kwargs,
        result: Any,
        first_node: int,
        prepared: Any,
        caller: FrameType,
    ) -> Any:
        self.ops_heard += 1
        if not self._in_plain_step:
            self._resume_tracing()
        if self._lead_in and not self._samples:
            self._lead_in.after_op(self.ops_heard)
            return result
        if self._follows_reads() and self._reads.listens_at(self._ledger.calls):
            with self._noting():
                self._reads.after_op(op, args, kwargs, caller, self._ledger.calls)
        if self._nans:
            with self._noting():
                self._nans.after_op(op, result)
        if self._variation and not current_phase().step_name:
            with self._noting():
                self._variation.after_op(op, args, result)
        if op.name != "grad":
            return result
        owner = args[0]
        if self._mode and (stand_in := self._mode.stand_ins.get(owner)) is not None:
            owner, result = stand_in, stand_in.grad
        by_program = module_of(caller).partition(".")[0] not in ("torch", "gradblame")
        if by_program and not current_phase().step_name:
            with self._noting() as ledger:
                ledger.read(owner)
        return result

    def _follows_reads(self) -> bool:
        is_early = self._plan.role == "edit" or self.stop_rule.usual_calls is None
        # Reads are counted from a backward call, or from the start, which a lead-in skips.
        can_count = not self._lead_in or (self._samples and self._ledger.calls > 0)
        return is_early and can_count and not current_phase().step_name

    def _resume_tracing(self) -> None:
        if self._is_compared:
            tracer().resume()

    def op_failed(self, error: RuntimeError, op: Op, args: Args, kwargs: Kwargs) -> Retry | None:
        if self._lead_in and is_autograd_error(error):
            self._lead_in.op_refused()
        return self._mode.call if self._mode and self._mode.handles(error) else None

    def wrap_saved_hooks(self, pack: SavedHook, unpack: SavedHook) -> tuple[SavedHook, SavedHook]:
        if self._lead_in:
            self._lead_in.before_saved_hooks()
        return (self._mode.copying(pack) if self._mode else pack), unpack

    @contextmanager
    def _noting(self) -> Iterator[Ledger]:
        """Hide the block from torch and the line tracer."""
        began, tracing = time.thread_time(), sys.gettrace()
        sys.settrace(None)
        try:
            with self.lock, private_reference.unseen():
                yield self._ledger
        finally:
            sys.settrace(tracing)
            self.stop_rule.own_seconds += time.thread_time() - began

    def after_new_leaf(self, maker: str, value: Any, leaf: Tensor) -> None:
        if self._is_compared and isinstance(leaf, nn.Parameter):
            self._ledger.track(leaf)
        if self._variation:
            with self._noting():
                self._variation.offer(leaf)

    def after_new_module(self, module: nn.Module) -> None:
        self._resume_tracing()
        if self._is_compared:
            self._ledger.networks.add(module)

    def after_param_group(self, optimizer: Optimizer) -> None:
        self.adopt([optimizer])

    def after_autocast(self, autocast: Any) -> None:
        if self._is_compared and torch.is_autocast_enabled(autocast.device):
            self._autocast_eps = max(self._autocast_eps, torch.finfo(autocast.fast_dtype).eps)

    def around_backward(self, run: Callable[[BackwardRequest], Any], call: BackwardRequest) -> Any:
        self._resume_tracing()
        if self._mode:
            stand_ins = self._mode.stand_ins.by_id
            wanted = tuple(stand_ins.get(id(given), given) for given in call.inputs)
            call = replace(call, inputs=wanted, keep_graph=True)
        inputs = [tensor for tensor in call.inputs if isinstance(tensor, Tensor)]
        outermost, accumulates = not current_phase().backward_depth, call.accumulate_grad
        if self._variation:
            self._variation.before_backward()
        self._before_backward(call.outputs, inputs, outermost, accumulates)
        if self._plan.varied == "scaled" and outermost:
            call = replace(call, grad_tensors=tuple(map(scaled, call.grad_tensors)))
        if self._plan.twin == "rounded" and outermost and self._samples:
            call = replace(call, grad_tensors=tuple(map(_jittered, call.grad_tensors)))
        try:
            with private_reference.unseen():
                cut = any(isinstance(r, Tensor) and not r.requires_grad for r in call.outputs)
            if self._mode and cut and accumulates:
                return ()
            gradients = run(call)
        finally:
            self._ledger.calls += outermost
            tracer().after_backward(self._ledger.calls, self.stop_rule.is_past_fault)
        if outermost and self._samples:
            returned = [] if accumulates else list(zip(call.inputs, gradients, strict=True))
            self._after_backward(returned)
            if returned and self._passes and all(gradient is None for gradient in gradients):
                self._passes[-1] = replace(self._passes[-1], is_empty=True)
        elif outermost and self._lead_in:
            with self._noting() as ledger:
                plain = (one for one in gradients or () if not private_reference.is_batched(one))
                ledger.passed_unsampled(self._reached, plain)
            self._reached = []
            self._lead_in.after_backward(self._ledger.calls)
        return gradients

    def _before_backward(
        self, roots: Any, inputs: list[Tensor], outermost: bool, accumulates: bool
    ) -> None:
        with self._noting() as ledger:
            if self.is_in_lead_in and accumulates:
                self._reached += inputs or leaves_under(roots)
            elif self._samples:
                leaves = inputs or leaves_under(roots)
                for leaf in leaves:
                    ledger.track(leaf)
                if outermost:
                    self._reached = []
                if outermost and self._nans:
                    self._nans.before_backward(roots)
                self._reached += leaves if accumulates else []
                if outermost and not current_phase().step_name:
                    ledger.look()
        if outermost:
            if self._samples:
                tracer().before_backward()
            if self.stop_rule.is_reached():
                self._run.stop()
            with self._noting():
                drawn, steps = _random_state() if self._samples else 0, self._ledger.steps
                self._passes.append(Pass(_loss(roots), drawn, steps, self._scheduler_steps))
                if self._lead_in:
                    self._lead_in.before_backward(roots, self._passes)

    def _after_backward(self, returned: list[tuple[Any, Tensor | None]]) -> None:
        with self._noting() as ledger:
            ledger.deposited(leaf for leaf in self._reached if leaf.is_leaf)
            for tensor, gradient in returned:
                is_plain = isinstance(tensor, Tensor) and not private_reference.is_batched(gradient)
                if is_plain and gradient is not None:
                    ledger.returned(tensor, gradient)
        self._reached = []

    def before_zero_grad(self, owner: Optimizer | nn.Module) -> None:
        if self._lead_in and self._passes:
            self._lead_in.between_passes(self)

    def before_step(self, step: Step, caller: FrameType) -> None:
        self.before_zero_grad(step.optimizer)
        if self._samples:
            with self._noting() as ledger:
                ledger.look(due=parameters_of(step.optimizer))
                if not step.has_closure:  # some steps change the gradient as they go
                    ledger.applied(parameters_of(step.optimizer))

        if step.skips_ops:  # none of the user's code runs in it
            self._in_plain_step = True
            tracer().pause()

    def after_step(self, step: Step, completed: bool) -> None:
        self._in_plain_step = False
        self._resume_tracing()
        if self._samples and completed:
            with self._noting() as ledger:
                if step.has_closure:
                    ledger.applied(parameters_of(step.optimizer))
                ledger.stepped(parameters_of(step.optimizer))
        elif completed:
            self._ledger.unsampled_steps[id(step.optimizer)] += 1
        self._ledger.steps += completed


def _loss(roots: Sequence[Any]) -> float | None:
    if all(isinstance(root, Tensor) and root.is_floating_point() for root in roots):
        return sum(float(root.detach().sum()) for root in roots)
    return None


def _random_state() -> int:
    """Return a checksum of the global random generators."""
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states += torch.cuda.get_rng_state_all()
    _, key, position, *_ = np.random.get_state()
    checksum = zlib.crc32(torch.cat(states).numpy().tobytes() + np.asarray(key).tobytes())
    return hash((checksum, position, random.getstate()[1]))


def _jittered(seed: Tensor | None) -> Tensor | None:
    return None if seed is None else seed * (1 + 3 * min(torch.finfo(seed.dtype).eps, 2**-23))
