"""Listens to a trial's backward calls, steps and reads of `.grad`, and fills its ledger."""

from __future__ import annotations

import random
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from types import FrameType
from typing import Any, Protocol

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
from gradblame.hooks.private import next_sequence, unobserved
from gradblame.record import saved
from gradblame.trial.job import RunPlan
from gradblame.trial.trace import GradientTrace, Pass, Save
from gradblame.trial.worker import compiling
from gradblame.trial.worker.line_tracer import tracer
from gradblame.trial.worker.sampling.hidden_nans import HiddenNans
from gradblame.trial.worker.sampling.hidden_writes import HiddenWrites
from gradblame.trial.worker.sampling.holding import Holding
from gradblame.trial.worker.sampling.later_reads import LaterReads
from gradblame.trial.worker.sampling.ledger import Ledger, nodes_under
from gradblame.trial.worker.sampling.reference_mode import ReferenceMode
from gradblame.trial.worker.sampling.saves import report_saves
from gradblame.trial.worker.sampling.settings import SettingsLog
from gradblame.trial.worker.sampling.variation import Variation, scaled

_WORK_OF_AN_OP, _WORK_OF_A_WEIGHT = 2_000, 4
"""Measured in elements of an op's result. See NOTE [Length of a comparison]."""
_SHORTEST_ROUND, _LONGEST_ROUND = 3, 50
"""Backward calls. Within these bounds, a round lasts until each trained tensor has been updated."""


class Host(Protocol):
    """What a sampler needs from the run that it belongs to."""

    def pause(self, is_before_backward: bool) -> None: ...

    def count_findings(self) -> int: ...


class Sampler(Listener, OpListener):
    """A trial's listener on the hooks. Its mode lies above the session's, and hears ops first.

    In a run that is not compared, it only notes the backward calls and counts the work.
    """

    intercepts = True

    def __init__(self, plan: RunPlan, run: Host, is_exercise: bool) -> None:
        self._plan, self._run, self._samples = plan, run, plan.role in ("reference", "edit")
        self.ops = Listener.ops if plan.role == "compiled" else self
        self.ledger, self.rounds = Ledger(), list[int]()
        self.lock = threading.RLock()
        """Held while sampling and while paused, since any thread may call backward."""
        self._new = GradientTrace()
        """What the next part will hold, besides the ledger's samples."""
        self._fault, self._findings = plan.fault, 0
        self._last_finding_at: int | None = None
        self._work = self._scheduler_steps = self._sent_settings = self._sent_reads = 0
        self._reads, self._writes, self._in_plain_step = LaterReads(plan), HiddenWrites(), False
        self._nans = HiddenNans() if plan.looks_for_nans else None
        # A private sheet records neither settings nor saves, and must check as the grader does.
        self._settings = SettingsLog() if self._samples and not is_exercise else None
        starts = () if plan.varied == "scaled" else plan.varied
        self._variation = Variation(starts, self.ledger.value_of) if starts else None
        self._mode = ReferenceMode(plan, self.ledger) if plan.lift else None
        self._holding = Holding(plan.holds, self.ledger) if plan.holds else None
        self._reached: list[Tensor] = []
        self._autocast_eps = 0.0
        self._first_node = self._last_node = next_sequence()
        self._used_nodes = 0

    @property
    def is_past_fault(self) -> bool:
        return self.ledger.calls > (self._fault or 0)

    def start(self, made: Sequence[Any]) -> None:
        """`made` are the parameters, modules and optimizers from before the start."""
        if self._mode:
            self._mode.start()
        if self._settings:
            report_saves(self._note_save)
        private_reference.report_scheduler_steps(self._note_scheduler_step)
        attach.attach(attach.thread_hub(), self)
        self._adopt(made)

    def part(self, finished: bool = False) -> GradientTrace:
        """Return what has been sampled since the last part."""
        new, self._new = self._new, GradientTrace()
        if self._mode:
            new.refused_writes, self._mode.refused_writes = self._mode.refused_writes, []
            new.checkpointed = self._mode.checkpointed
        if self._settings:
            new.settings = self._settings.entries[self._sent_settings :]
            self._sent_settings += len(new.settings)
        new.later_reads = list(islice(self._reads.found.values(), self._sent_reads, None))
        self._sent_reads += len(new.later_reads)
        new.histories, new.steps = self.ledger.news(), self.ledger.use.steps
        new.work, new.last_finding_at = self._work, self._last_finding_at
        new.spare = self._last_node - self._first_node - self._used_nodes
        new.lines, new.finished = tracer().news(finished), finished
        new.compiles, new.autocast_eps = compiling.was_asked_for, self._autocast_eps
        new.hidden_nan = self._nans.found if self._nans else ""
        return new

    def last_part(self, finished: bool) -> GradientTrace:
        if self._samples:
            with self._noting() as ledger:
                ledger.close(finished)
        return self.part(finished)

    @contextmanager
    def _noting(self) -> Iterator[Ledger]:
        """Hide the block from torch and the line tracer."""
        tracing = sys.gettrace()
        sys.settrace(None)
        try:
            with self.lock, private_reference.unseen():
                yield self.ledger
        finally:
            sys.settrace(tracing)

    def _adopt(self, made: Sequence[Any]) -> None:
        for thing in made if self._samples else ():
            if isinstance(thing, nn.Module):
                self.ledger.networks.add(thing)
            elif isinstance(thing, Optimizer):
                self.ledger.add_optimizer(thing)
            else:
                self.ledger.track(thing)

    def _note_scheduler_step(self, scheduler: Any) -> None:
        self._scheduler_steps += 1
        if self._settings:
            with self._noting():
                self._settings.add_scheduler(scheduler)
                tracer().note_training()

    def _note_save(self, file: str, tensors: dict[str, Tensor]) -> None:
        with self._noting() as ledger:
            self._new.saves.append(Save(file, ledger.calls, ledger.saved(tensors)))

    def before_op(self, op: Op, args: Args, kwargs: Kwargs) -> None:
        if self._samples and not current_phase().step_name:
            self._writes.before_write(op, args, kwargs)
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
        if self._in_plain_step:
            return result
        self._last_node = first_node
        if self.rounds:
            with unobserved():
                is_plain = type(result) is Tensor and not result.is_nested
                self._work += _WORK_OF_AN_OP + (result.numel() if is_plain else 0)
        if not self._samples:
            return result
        if self._reads.listens_at(self.ledger.calls) and self._follows_reads():
            with self._noting():
                self._reads.after_op(op, args, kwargs, caller, self.ledger.calls)
        if self._nans:
            with self._noting():
                self._nans.after_op(op, result)
        if self._variation and not current_phase().step_name:
            with self._noting():
                self._variation.after_op(op, args, result)
        if self._holding:
            with self._noting():
                self._holding.after_op(op, args, kwargs, result)
        if op.name in ("data", "detach"):
            self._writes.after_alias(args[0], result)
        return self._read_gradient(args[0], result, caller) if op.name == "grad" else result

    def _read_gradient(self, owner: Tensor, gradient: Any, caller: FrameType) -> Any:
        if self._mode and (stand_in := self._mode.stand_ins.get(owner)) is not None:
            owner, gradient = stand_in, stand_in.grad
        by_program = module_of(caller).partition(".")[0] not in ("torch", "gradblame")
        if by_program and not current_phase().step_name:
            with self._noting() as ledger:
                ledger.read(owner)
                if self._holding and gradient is not None:
                    self._holding.expect_update([owner])
        return gradient

    def _follows_reads(self) -> bool:
        """The reference follows them from just before the fault, for two rounds."""
        is_near = self.ledger.calls >= (self._fault or 0) - 1 and len(self.rounds) < 3
        return (is_near or self._plan.role == "edit") and not current_phase().step_name

    def op_failed(self, error: RuntimeError, op: Op, args: Args, kwargs: Kwargs) -> Retry | None:
        if not (self._mode and self._mode.handles(error)):
            return None
        return partial(self._retry, self._mode, op)

    def _retry(self, mode: ReferenceMode, op: Op, func: Any, args: Args, kwargs: Kwargs) -> Any:
        result = mode.call(func, args, kwargs)
        if self._holding:
            with self._noting():
                self._holding.after_op(op, args, kwargs, result)
        return result

    def wrap_saved_hooks(self, pack: SavedHook, unpack: SavedHook) -> tuple[SavedHook, SavedHook]:
        return (self._mode.copying(pack) if self._mode else pack), unpack

    def after_new_leaf(self, maker: str, value: Any, leaf: Tensor) -> None:
        if isinstance(leaf, nn.Parameter):
            self._adopt([leaf])
        if self._variation:
            with self._noting():
                self._variation.offer(leaf)

    def after_new_module(self, module: nn.Module) -> None:
        self._adopt([module])

    def after_param_group(self, optimizer: Optimizer) -> None:
        self._adopt([optimizer])

    def after_autocast(self, autocast: Any) -> None:
        if self._samples and torch.is_autocast_enabled(autocast.device):
            self._autocast_eps = max(self._autocast_eps, torch.finfo(autocast.fast_dtype).eps)

    def around_backward(self, run: Callable[[BackwardRequest], Any], call: BackwardRequest) -> Any:
        if self._mode:
            stand_ins = self._mode.stand_ins.by_id
            wanted = tuple(stand_ins.get(id(given), given) for given in call.inputs)
            call = replace(call, inputs=wanted, keep_graph=True)
        outermost, accumulates = not current_phase().backward_depth, call.accumulate_grad
        if self._variation:
            self._variation.before_backward()
        with self._noting():
            nodes = self._note_leaves(call, outermost) if self._samples else 0
            if outermost:
                self._before_backward(call.outputs, nodes)
            cut = any(isinstance(r, Tensor) and not r.requires_grad for r in call.outputs)
        if self._plan.varied == "scaled" and outermost:
            call = replace(call, grad_tensors=tuple(map(scaled, call.grad_tensors)))
        if self._plan.rounds_otherwise and outermost:
            call = replace(call, grad_tensors=tuple(map(_jittered, call.grad_tensors)))
        filled: list[Tensor] = []
        try:
            if self._mode and cut and accumulates:
                return ()
            gradients, filled = run(call), self._reached
        finally:
            if outermost:
                with self._noting() as ledger:
                    ledger.deposited(filled)
            tracer().after_backward(self.ledger.calls, self.is_past_fault)
        if outermost and self._samples:
            self._after_backward([] if accumulates else [*zip(call.inputs, gradients, strict=True)])
        return gradients

    def _note_leaves(self, call: BackwardRequest, outermost: bool) -> int:
        """Return the size of the graph."""
        nodes = nodes_under(call.outputs)
        in_graph = saved.leaves_in(nodes)
        self._used_nodes += len(nodes) - len(in_graph)
        leaves = [one for one in call.inputs if isinstance(one, Tensor)] or in_graph
        for leaf in leaves:
            self.ledger.track(leaf)
        if outermost:
            self._reached = []
            tracer().before_backward()
            if self._nans:
                self._nans.before_backward(call.outputs)
            if not current_phase().step_name:
                self.ledger.look()
        self._reached += leaves if call.accumulate_grad else []
        return len(nodes)

    def _before_backward(self, roots: Sequence[Any], nodes: int) -> None:
        ledger = self.ledger
        if (findings := self._run.count_findings()) > self._findings:
            self._findings, self._last_finding_at = findings, ledger.calls - 1
            if self._plan.role == "control":  # it goes on for a while after each new fault
                self._fault, self._work = ledger.calls - 1, 0
        if self.is_past_fault and (self._fault is not None or self._plan.role != "control"):
            self._work += _WORK_OF_A_WEIGHT * ledger.elements
            self._count_round()
        self._run.pause(is_before_backward=True)
        drawn, hidden = _random_state() if self._samples else 0, self._writes.take_count()
        counts = ledger.use.steps, self._scheduler_steps, ledger.turns
        self._new.passes.append(Pass(_loss(roots), drawn, *counts, nodes, hidden))

    def _count_round(self) -> None:
        calls = self.ledger.calls
        length = calls - self.rounds[-1] if self.rounds else _LONGEST_ROUND
        is_complete = length >= _SHORTEST_ROUND and (
            not self._samples or self.ledger.use.all_updated_since(calls - length)
        )
        if is_complete or length >= _LONGEST_ROUND:
            self.rounds.append(calls)
            self._new.rounds.append(calls)

    def _after_backward(self, returned: list[tuple[Any, Tensor | None]]) -> None:
        with self._noting() as ledger:
            for tensor, gradient in returned:
                is_plain = isinstance(tensor, Tensor) and not private_reference.is_batched(gradient)
                if is_plain and gradient is not None:
                    ledger.returned(tensor, gradient)
                    if self._holding:
                        self._holding.after_grad(tensor)
            if (missed := [tensor for tensor, one in returned if one is None]) and self._new.passes:
                self._new.passes[-1] = replace(
                    self._new.passes[-1],
                    is_empty=len(missed) == len(returned),
                    misses_an_input=not all(isinstance(one, nn.Parameter) for one in missed),
                )
            self._reached = []
            if self._plan.shares_weights and not current_phase().step_name:
                self._run.pause(is_before_backward=False)

    def before_zero_grad(self, owner: Optimizer | nn.Module) -> None:
        if self._samples:
            tracer().note_training()

    def before_step(self, step: Step, caller: FrameType) -> None:
        self._in_plain_step = step.skips_ops  # none of the user's code runs in it
        if not self._samples:
            return
        with self._noting() as ledger:
            tracer().note_training()
            ledger.look(due=parameters_of(step.optimizer))
            if not step.has_closure:  # some steps change the gradient as they go
                ledger.applied(parameters_of(step.optimizer))
            elif self._holding:
                self._holding.expect_update(parameters_of(step.optimizer))
            for group, index in self._settings.of_groups(step.optimizer) if self._settings else ():
                for parameter in group:
                    ledger.track(parameter).history.settings.append(index)
        if step.skips_ops:
            tracer().pause()

    def after_step(self, step: Step, completed: bool) -> None:
        self._in_plain_step = False
        if self._samples:
            tracer().resume()
        elif completed:
            self.ledger.applied(())
        if self._samples and completed:
            with self._noting() as ledger:
                if step.has_closure:
                    ledger.applied(parameters_of(step.optimizer))
                ledger.stepped(step.optimizer, undoes=bool(self._holding))
                if self._plan.shares_weights:
                    self._run.pause(is_before_backward=False)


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
