"""Decides whether a value that is not finite does harm, or is thrown away."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace
from torch.optim import Optimizer

from gradblame.caches import BoundedDict
from gradblame.hooks import op_table
from gradblame.hooks.frames import running_frames
from gradblame.hooks.names import Names
from gradblame.hooks.places import Place
from gradblame.hooks.tensor_map import TensorMap, tensors_in
from gradblame.kinds.nan_gradient import KIND
from gradblame.kinds.nan_gradient.backward_trace import BackwardTrace
from gradblame.kinds.nan_gradient.event import GradientNotFinite
from gradblame.kinds.nan_gradient.final_check import FinalCheck
from gradblame.kinds.nan_gradient.finite import has_nan, is_finite, non_finite_value
from gradblame.kinds.nan_gradient.forward_trace import ForwardTrace
from gradblame.kinds.nan_gradient.statistics import Statistics
from gradblame.kinds.nan_gradient.taint import FirstNonFinite, Taint
from gradblame.model.errors import message_of
from gradblame.model.events import Snapshot
from gradblame.model.site import Site
from gradblame.record import postmortem
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall, OpHandler
from gradblame.record.graph_builder import display_name
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.op_log import Origin
from gradblame.record.saved import is_leaf, node_of

MOST_SKIPPED_STEPS = 30
"""By then a GradScaler has divided its scale by a billion, so overflow is not the cause."""
_MOST_LINES = 64
_SCALER_CHECK = "_amp_foreach_non_finite_check_and_unscale_"


@dataclass(slots=True, eq=False)
class _BadGradient:
    """What one backward call left that is not finite."""

    first: FirstNonFinite
    event: GradientNotFinite
    call_number: int
    for_optimizer: bool
    was_read: bool
    reported: bool = False


class NanGradientCollector(Collector):
    """Traces values under deep watching. Light watching only checks the weights at its end."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._forward = ForwardTrace(logs, leaves)
        self._final = FinalCheck(logs, leaves)
        self._statistics = Statistics(logs, self._forward)
        self._traces: dict[int, BackwardTrace] = {}
        """For each running backward call, by its depth."""
        self._in_grad: TensorMap[_BadGradient] = logs.new_tensor_map()
        """By leaf."""
        self._by_line: BoundedDict[Place, _BadGradient] = BoundedDict(_MOST_LINES)
        """The first from each backward line that may still be reported."""
        self._skipped: BoundedDict[Place, tuple[int, int]] = BoundedDict(_MOST_LINES)
        """By backward line: its bad gradients in a row, and its leaves' updates by the last."""
        self._described: BoundedDict[tuple[Place, Place], GradientNotFinite]
        self._described = BoundedDict(_MOST_LINES)
        self._has_scaler = self._has_reported = False

    def after_param_group(self, optimizer: Optimizer, made: Origin) -> None:
        self._final.keep_sample(optimizer)
        self._forward.updates.optimizers.add(optimizer)

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        if name == "grad":
            return self._note_read
        if name == _SCALER_CHECK:
            self._has_scaler = True
            return None
        if name in op_table.KEEP_STATISTICS:
            return lambda call: self._statistics.after_norm(call, self._forward.follow(call))
        if name in op_table.RUN_ENGINE or not self._forward.needs(name):
            return None
        return self._follow_write if writes else self._forward.follow

    def _note_read(self, call: OpCall) -> None:
        if bad := self._in_grad.get(call.operands[0]):
            bad.was_read = True

    def _follow_write(self, call: OpCall) -> None:
        if self._forward.follow(call):
            owners = [one for target in call.written for one in self._logs.owners_of(target.tensor)]
            if any(map(self._in_grad.get, owners)):
                name = self._logs.phase.step_name or call.name
                self.after_deep_step(owners, self._logs.places.here(name))

    def after_deep_step(self, parameters: list[torch.Tensor], place: Place) -> None:
        """Report a bad gradient that is still in `.grad`, and has got into its weight."""
        for parameter in parameters if self._in_grad.by_id else ():
            bad, grad = self._in_grad.get(parameter), parameter.grad if parameter.is_leaf else None
            if bad is None or grad is None or is_finite(grad) or is_finite(parameter):
                continue
            spoilt = [one for one in parameters if not is_finite(one)]
            for one in spoilt:
                self._forward.mark(one, Taint(bad.first))
                self._in_grad.discard(one)
            keys = tuple(leaf.key for leaf in self._leaves.known_of(spoilt))
            self._report(bad, leaves=keys, update=self._logs.places.site(place))
        if self._statistics.spoilt:
            self._report_statistics()

    def after_failed_op(self, call: OpCall, message: str) -> None:
        if call.name.startswith(op_table.CHECKS_VALUES):
            self._forward.note_refusal(call, message)

    def after_error(self, error: BaseException) -> None:
        if read := self._forward.stops.read_behind(error):
            site = postmortem.site_of(self._logs, error)
            event = GradientNotFinite("", _in_words(read.value), (), harm="raised", harmed_at=site)
            self._report_harm(replace(event, error=message_of(error)), read.taint)

    def inspect_graph(self, call: BackwardCall) -> None:
        if self._logs.phase.deep:
            trace = BackwardTrace(self._logs, self._forward, call.ops)
            self._traces[self._logs.phase.backward_depth] = trace

    def after_backward(self, call: BackwardCall) -> GradientNotFinite | None:
        trace = self._traces.pop(self._logs.phase.backward_depth, None)
        if trace is not None:
            trace.close()
        if call.error and KIND.raises(call.error):
            taint = (trace and trace.latest) or Taint(FirstNonFinite(""))
            event = self._describe(call, taint, [], "NaN")
            return replace(event, error=call.error, traced=trace is not None)
        if trace is not None and not call.raised:
            self._note_results(call, trace)
        return None

    def before_report(self) -> None:
        calls = self._logs.phase.backward_calls
        for bad in self._by_line.values():
            first = bad.first
            passed_over = bad.call_number < calls - 1 and (bad.for_optimizer or first.tested)
            handled = self._has_scaler or passed_over or first.cleaned
            if bad.was_read and not (handled or first.reported):
                self._report(bad)
        self._by_line.clear()
        if self._logs.phase.deep:
            self._statistics.check_all()
            self._report_statistics()
        if (found := self._final.check()) and not self._has_reported:
            event, weights = found
            traced = weights if self._logs.phase.deep else ()
            taints = (
                self._forward.taint_of(one) or self._forward.after_step(one) for one in traced
            )
            taint = next(filter(None, taints), None)
            self._logs.emit(self._with_origin(event, taint) if taint else event)
        self._has_reported = False

    def leave_deep(self) -> None:
        while self._traces:
            self._traces.popitem()[1].close()
        self._forward.clear()
        self._in_grad.clear()

    def _note_results(self, call: BackwardCall, trace: BackwardTrace) -> None:
        results = _bad_results(call, trace) if trace.received else []
        line = call.origin.place
        if not results:
            if not call.nested:
                self._skipped.pop(line, None)
                self._note_nan_loss(call)
            return
        owners, taint = [owner for owner, _, _ in results], results[0][2]
        value = "NaN" if has_nan(results[0][1]) else "infinite"
        bad = _BadGradient(
            taint.first,
            self._describe(call, taint, owners, value),
            self._logs.phase.backward_calls - (not call.nested),
            for_optimizer=any(leaf.in_optimizer for leaf in self._leaves.known_of(owners)),
            was_read=not call.request.accumulate_grad,
        )
        for owner, gradient, own in results:
            self._forward.mark(gradient, own)
            if call.request.accumulate_grad:
                self._in_grad.set(owner, bad)
        if line not in self._by_line or not self._by_line[line].was_read:
            self._by_line[line] = bad
        if bad.for_optimizer and call.request.accumulate_grad and not call.nested:
            self._count_skipped(line, bad, owners)

    def _note_nan_loss(self, call: BackwardCall) -> None:
        """Name the line behind a NaN loss whose gradient is finite, as with `log(-1)`."""
        for loss in tensors_in(call.request.outputs):
            taint = self._forward.taint_of(loss)
            site = self._logs.places.site(taint.first.place) if taint else None
            if site and has_nan(loss):
                self._logs.note(
                    f"A loss is NaN because of {site}, although its gradient is finite."
                )

    def _count_skipped(self, line: Place, bad: _BadGradient, leaves: list[torch.Tensor]) -> None:
        """Report a line whose gradient is thrown away every time, so that nothing is learnt."""
        updates = sum(leaf.updates for leaf in self._leaves.known_of(leaves))
        skipped, updates_before = self._skipped.get(line, (0, updates))
        skipped = skipped + 1 if updates == updates_before else 1
        self._skipped[line] = skipped, updates
        if skipped == MOST_SKIPPED_STEPS and self._has_scaler:
            self._report(bad, skipped_steps=skipped)

    def _describe(
        self, call: BackwardCall, taint: Taint, owners: list[torch.Tensor], value: str
    ) -> GradientNotFinite:
        """Return the event for a bad gradient. Its names and graph are those of its first time."""
        first, places = taint.first, self._logs.places
        key = call.origin.place, first.place
        if key not in self._described:
            self._leaves.name_all()
            names, site = Names(running_frames()), places.site(call.origin.place)
            snapshot = call.graph(self._logs, self._leaves.key_of, names)
            module = first.place.module() if first.place.module else None
            node = _node_for(snapshot, first) if snapshot else None
            fed_by, selected_at = _neighbours(snapshot, node)
            left_out = selected_at if first.cause == "derivative" else places.site(first.left_out)
            is_loss_finite = all(map(is_finite, tensors_in(call.request.outputs)))
            self._described[key] = GradientNotFinite(
                first.cause,
                value,
                tuple(filter(None, map(names.of_tensor, owners))),
                site=places.site(first.place, names.of_module(module)),
                backward=site,
                snapshot=snapshot,
                node=node,
                fed_by=fed_by,
                left_out=left_out if is_loss_finite else None,
                spread_by=places.site(taint.spread_by) if is_loss_finite else None,
            )
        return self._with_origin(replace(self._described[key], value=value), taint)

    def _with_origin(self, event: GradientNotFinite, taint: Taint) -> GradientNotFinite:
        first, places = taint.first, self._logs.places
        return replace(
            event,
            cause=first.cause,
            site=event.site or places.site(first.place),
            op=display_name(first.place.call),
            detail=first.detail,
            turned_nan=taint.turned_nan and places.site(taint.turned_nan),
            turned_nan_op=taint.turned_nan.call if taint.turned_nan else "",
            loses_eps=first.loses_eps,
            was_updated=any(leaf.updates for _, leaf in self._leaves.known.items()),
        )

    def _report_statistics(self) -> None:
        for variance, name, place, taint in self._statistics.take():
            value, site = _in_words(non_finite_value(variance)), self._logs.places.site(place)
            names = (name,) if name else ()
            event = GradientNotFinite("", value, names, harm="statistics", harmed_at=site)
            self._report_harm(event, taint)

    def _report_harm(self, event: GradientNotFinite, taint: Taint) -> None:
        """Report what a value has done outside a gradient, unless its origin has a finding."""
        if not taint.first.reported:
            taint.first.reported = self._has_reported = True
            self._logs.emit(self._with_origin(event, taint))

    def _report(self, bad: _BadGradient, **use: object) -> None:
        if not bad.reported:
            bad.reported = bad.first.reported = self._has_reported = True
            self._logs.emit(replace(bad.event, **use))


def _in_words(value: str) -> str:
    return value if value == "NaN" else "infinite"


def _bad_results(
    call: BackwardCall, trace: BackwardTrace
) -> list[tuple[torch.Tensor, torch.Tensor, Taint]]:
    """Return each tensor whose gradient is not finite, with that gradient and its taint."""
    found: list[tuple[Any, Any, Taint | None]]
    if call.request.accumulate_grad:
        leaves = [(node.variable, taint) for node, taint in trace.received.items() if is_leaf(node)]
        found = [(leaf, leaf.grad, taint) for leaf, taint in leaves]
    else:
        pairs = zip(call.request.inputs, call.result, strict=True)  # type: ignore[call-overload]
        found = [(one, grad, trace.received.get(node_of(one))) for one, grad in pairs]
    return [
        (owner, grad, taint)
        for owner, grad, taint in found
        if taint and len(tensors_in((owner, grad))) == 2 and not is_finite(grad)
    ]


def _neighbours(snapshot: Snapshot | None, node: int | None) -> tuple[str, Site | None]:
    """Return the op before a node, and the line of an op after it that selects from its result."""
    if snapshot is None or node is None:
        return "", None
    nodes = snapshot.graph.nodes
    selecting = set(map(display_name, op_table.SELECTS))
    after = (one.site for one in nodes if node in one.inputs and one.call in selecting)
    return next((nodes[given].call for given in nodes[node].inputs), ""), next(after, None)


def _node_for(snapshot: Snapshot, first: FirstNonFinite) -> int | None:
    """Return the node of the guilty op, or else the first one that got its result."""
    if first.sequence is not None and first.sequence in snapshot.keys:
        return snapshot.keys.index(first.sequence)
    nodes = [node for node in snapshot.graph.nodes if node.time == first.entered_graph]
    return nodes[-1].id if nodes and first.entered_graph is not None else None
