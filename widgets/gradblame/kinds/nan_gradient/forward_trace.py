"""Follows infinities and NaNs through the forward pass, from the op that first made them."""

from __future__ import annotations

import math

import torch

from gradblame.caches import BoundedDict
from gradblame.hooks import op_table, private
from gradblame.hooks.op_table import KEEPS_FINITE
from gradblame.hooks.tensor_map import TensorMap, tensors_in
from gradblame.kinds.nan_gradient.event import NanCause
from gradblame.kinds.nan_gradient.finite import has_nan, is_finite, non_finite_value, offence
from gradblame.kinds.nan_gradient.stops import Stops
from gradblame.kinds.nan_gradient.taint import FirstNonFinite, Taint
from gradblame.kinds.nan_gradient.updates import Updates, untraced_gradient
from gradblame.record.collector import OpCall
from gradblame.record.copies import holds_values
from gradblame.record.graph_builder import display_name
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.saved import children_of, is_leaf

_MOST_OPS = 20_000
_UNINITIALISED = ("empty", "new_empty")


class ForwardTrace:
    """Checks each op's results. A taint belongs to a storage, so views and aliases share it."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        self._logs, self._leaves = logs, leaves
        self._taints: TensorMap[Taint] = logs.new_tensor_map()
        """By storage."""
        self.by_time: BoundedDict[int | None, Taint] = BoundedDict(_MOST_OPS)
        """For the ops that made nodes and had a non-finite operand or result."""
        self.stops, self.updates = Stops(logs), Updates()
        self._has_marked = False

    def needs(self, op: str) -> bool:
        """Whether `follow` has anything to do for such an op."""
        return self._has_marked or op not in KEEPS_FINITE

    def taint_of(self, tensor: torch.Tensor) -> Taint | None:
        return self._taints.get(private.storage_of(tensor)) if self._taints.by_id else None

    def mark(self, tensor: torch.Tensor, taint: Taint) -> None:
        if (storage := private.storage_of(tensor)) is not None:
            self._taints.set(storage, taint)
        if not self._has_marked:
            self._has_marked = True
            self._logs.op_handlers.clear()

    def clear(self) -> None:
        self._taints.clear()
        self.by_time.clear()
        self.stops.clear()

    def follow(self, call: OpCall) -> Taint | None:
        """Return the taint of the op's results, if one of them is not finite."""
        known = self._taints.by_id and self._tainted_operands(call)
        if not known:
            if call.name in KEEPS_FINITE:
                return None
            # An in-place op that returns its target has just read or written all of that.
            is_all = (
                not call.written or call.written[-1].tensor is call.result is call.written[0].tensor
            )
            if type(call.result) is torch.Tensor and is_all and is_finite(call.result):
                return None
            if call.name == "__setitem__" and _assigns_finite(*call.operands[::2]):
                return None  # a replay buffer must not be read whole at each write
        return self._follow_closely(call, known or [])

    def _follow_closely(
        self, call: OpCall, known: list[tuple[torch.Tensor, Taint]]
    ) -> Taint | None:
        if call.written:
            outputs = [target.tensor for target in call.written if holds_values(target.tensor)]
        else:
            outputs = tensors_in((call.result,))
            if known and outputs and all(map(self.taint_of, outputs)):
                return None  # views
        bad = [output for output in outputs if not is_finite(output)]
        if not (bad or known):
            return None
        carried = [(one, taint) for one, taint in known if call.written or not is_finite(one)]
        if not bad:
            self._note_finite_result(call, carried, outputs)
            return None
        taint = self._inherited(call, carried, bad) or Taint(self._first(call, bad[0]))
        for output in bad:
            self.mark(output, taint)
        self._note_op(call, taint)
        return taint

    def note_refusal(self, call: OpCall, message: str) -> None:
        """Note an op that checks its operands' values, and has raised."""
        for operand in [one for one in call.tensors if not is_finite(one)][:1]:
            used = FirstNonFinite("input", call.place, self._logs.ops.now)
            taint = self.taint_of(operand) or self._made_out_of_sight(operand, used)
            self.stops.note(call.place, taint, non_finite_value(operand), message)

    def after_step(self, weight: torch.Tensor) -> Taint | None:
        """Return why a weight is not finite, if a step was the last to write it."""
        memory = self._logs.memories.of(weight)
        last = memory.writes[-1] if memory and memory.writes else None
        if last is None or last.cause not in ("step", "fused"):
            return None
        gradient = weight.grad if weight.is_leaf else None
        taint = None if gradient is None or is_finite(gradient) else self.taint_of(gradient)
        taint = Taint(taint.first if taint else self.updates.explain(weight, last.place, last.time))
        self.mark(weight, taint)
        return taint

    def _tainted_operands(self, call: OpCall) -> list[tuple[torch.Tensor, Taint]]:
        operands = () if op_table.reads_shapes_only(call.name) else call.tensors
        return [(one, taint) for one in operands if (taint := self.taint_of(one))]

    def _note_op(self, call: OpCall, taint: Taint) -> None:
        ops = self._logs.ops
        if call.made_nodes:
            time = ops.now - 1
        elif not torch.is_grad_enabled() and call.place.in_function:
            time = ops.function_time
        else:
            return
        self.by_time[time] = taint
        if taint.first.entered_graph is None:
            taint.first.entered_graph = time

    def _note_finite_result(
        self, call: OpCall, carried: list[tuple[torch.Tensor, Taint]], outputs: list[torch.Tensor]
    ) -> None:
        """Note an op, such as `softmax` or `nan_to_num`, that leaves no bad value behind."""
        keeps_values = not (op_table.reads_no_values(call.name) or call.name.startswith("sign"))
        floats = [output for output in outputs if output.is_floating_point() and keeps_values]
        for operand, taint in carried:
            self._note_op(call, taint)
            if (
                keeps_values
                and not floats
                and (taint.first.cause != "constant" or has_nan(operand))
            ):
                self.stops.note(call.place, taint, non_finite_value(operand))
            if taint.in_gradient:
                taint.first.tested |= call.name in op_table.TESTS_FINITE
                taint.first.cleaned |= any(output.shape == operand.shape for output in floats)
            elif call.name in op_table.SELECTS and call.made_nodes:
                taint.first.left_out = call.place
        for output in outputs if call.written else ():
            storage = private.storage_of(output)
            if storage is not None and output.nbytes >= storage.nbytes():
                self._taints.discard(storage)

    def _inherited(
        self, call: OpCall, carried: list[tuple[torch.Tensor, Taint]], bad: list[torch.Tensor]
    ) -> Taint | None:
        """Return the taint of the operand that best explains the bad result."""
        overwritten = [target.tensor for target in call.written]
        carried = [
            (operand, taint)
            for operand, taint in carried
            if not is_finite(operand)
            if not (_among(operand, overwritten) and _is_uninitialised(taint.first.place.call))
        ]
        if not carried:
            return None
        if not has_nan(bad[0]):
            return _likeliest_infinity([taint for _, taint in carried])
        intact = [pair for pair in carried if not _among(pair[0], overwritten)]
        if with_nan := [taint for operand, taint in intact if has_nan(operand)]:
            return min(with_nan, key=lambda taint: taint.first.time or 0)
        taint = _likeliest_infinity([taint for _, taint in carried])
        if taint.turned_nan or len(intact) < len(carried):
            return taint
        return taint._replace(turned_nan=call.place)

    def _first(self, call: OpCall, result: torch.Tensor) -> FirstNonFinite:
        """Describe an op that got no tainted operand, and gave a result that is not finite."""
        place, now = call.place, self._logs.ops.now
        time = now - 1 if call.made_nodes or call.written else now
        overwritten = [target.tensor for target in call.written]
        operands = [None if _among(one, overwritten) else one for one in call.operands]
        tensors = [] if op_table.reads_shapes_only(call.name) else tensors_in(operands)
        value, op = non_finite_value(result), display_name(call.name)
        if unseen := [operand for operand in tensors if not is_finite(operand)]:
            return self._made_out_of_sight(unseen[0], FirstNonFinite("input", place, time)).first
        if any(isinstance(one, float) and not math.isfinite(one) for one in operands):
            return FirstNonFinite("constant", place, time, f"`{op}` puts in {value}")
        if _is_uninitialised(call.name):
            detail = f"`{op}` leaves its memory uninitialised, and that holds {value}"
            return FirstNonFinite("input", place, time, detail)
        if call.name.startswith(op_table.COLLECTIVE):
            return FirstNonFinite("input", place, time, f"`{op}` gets {value} from another process")
        if not (tensors or overwritten):
            return FirstNonFinite("input", place, time, f"`{op}` is given {value}")
        if call.name.startswith("__r"):  # `1 / x` arrives as `x.__rdiv__(1)`
            op, operands = op[1:], operands[::-1]
        found = offence(op.rstrip("_").replace("truediv", "div"), operands, result)
        cause: NanCause = "overflow" if found.overflowed else "undefined"
        return FirstNonFinite(cause, place, time, f"{found.text} gives {value}")

    def _made_out_of_sight(self, operand: torch.Tensor, used: FirstNonFinite) -> Taint:
        """Blame the step that spoilt an untainted operand or its weight, or else its first use."""
        sources = [operand, *self._weights_behind(operand)]
        taints = (self.taint_of(one) or self.after_step(one) for one in sources)
        if (taint := next(filter(None, taints), None)) is None:
            memory, source = self._logs.memories.of(sources[-1]), sources[-1]
            if self._is_gradient(operand):
                taint = Taint(untraced_gradient())
            elif private.grad_fn_of(source) is not None or (memory and memory.writes):
                taint = Taint(FirstNonFinite(""))  # in compiled code, or before deep watching began
            else:
                op, value = display_name(used.place.call), non_finite_value(operand)
                used.detail = f"an input of `{op}` already holds {value}"
                taint = Taint(used)
        self.mark(operand, taint)
        return taint

    def _is_gradient(self, tensor: torch.Tensor) -> bool:
        storage = private.storage_of(tensor)
        gradients = tensors_in(
            [leaf.grad for leaf, _ in self._leaves.known.items() if leaf.is_leaf]
        )
        return storage is not None and any(private.storage_of(one) is storage for one in gradients)

    def _weights_behind(self, operand: torch.Tensor) -> list[torch.Tensor]:
        """Return the bad leaves that reach the operand through unchecked ops, such as a look-up."""
        nodes = [node] if (node := private.grad_fn_of(operand)) is not None else []
        seen = set(nodes)
        for node in nodes:
            if not is_leaf(node) and self._logs.ops.origin_of(node).place.call in KEEPS_FINITE:
                new = [child for child in children_of(node) if child not in seen]
                seen.update(new)
                nodes += new
        return [node.variable for node in nodes if is_leaf(node) and not is_finite(node.variable)]


def _assigns_finite(target: torch.Tensor, value: object) -> bool:
    """Whether the value is finite, and stays so in the target's dtype."""
    if not target.is_floating_point():
        return False
    largest = torch.finfo(target.dtype).max
    if not isinstance(value, torch.Tensor):
        return isinstance(value, int | float) and abs(value) <= largest
    is_narrow = value.is_floating_point() and torch.finfo(value.dtype).max <= largest
    return is_narrow and is_finite(value)


def _among(value: object, tensors: list[torch.Tensor]) -> bool:
    return any(value is tensor for tensor in tensors)


def _is_uninitialised(call: str) -> bool:
    return call.startswith(_UNINITIALISED)


def _likeliest_infinity(taints: list[Taint]) -> Taint:
    """Prefer a computed infinity to one that the program wrote, and then the latest."""
    return max(taints, key=lambda taint: (taint.first.cause != "constant", taint.first.time or 0))
