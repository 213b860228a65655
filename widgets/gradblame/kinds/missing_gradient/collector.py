"""Describes a tensor whose gradient is asked for although none can arrive."""

from __future__ import annotations

from types import FrameType

import torch
from msgspec.structs import replace
from torch import nn

from gradblame.caches import BoundedDict
from gradblame.hooks import op_table, private
from gradblame.hooks.frames import is_users, running_frames
from gradblame.hooks.names import Names
from gradblame.hooks.places import Place
from gradblame.kinds.missing_gradient import KIND, NOT_A_LEAF
from gradblame.kinds.missing_gradient.event import GradientMissing, MissingCause
from gradblame.kinds.missing_gradient.none_checks import skips_none
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall, OpHandler, RaisedError
from gradblame.record.graph_builder import display_name, graph_under, plain_tensor
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.saved import leaves_in, node_of, walk

_MAKE_NOTHING = op_table.ACCESSORS - op_table.DETACHES
_MOST_READS = 500
_MOST_SOURCE_NODES = 50


class MissingGradientCollector(Collector):
    """Under deep watching it also notes where each tensor without a node was made."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._reads: BoundedDict[tuple[Place, Place], GradientMissing | None]
        self._reads = BoundedDict(_MOST_READS)
        """By the line that reads and the line that made. None if the read is harmless."""

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        return None if made_nodes or name in _MAKE_NOTHING else self._note_birth

    def _note_birth(self, call: OpCall) -> None:
        made, births = call.result, self._logs.births
        if type(made) is torch.Tensor and made.is_floating_point() and id(made) not in births.by_id:
            births.set(made, (call.place, self._logs.ops.now))

    def after_empty_grad(self, tensor: torch.Tensor, caller: FrameType) -> None:
        if tensor.is_leaf or tensor.retains_grad or not is_users(caller):
            return
        place = self._logs.places.here("grad", caller)
        key = place, self._logs.maker_of(tensor).place
        if key not in self._reads:
            harmless = not place.frames or skips_none(*self._logs.places.locate(place.frames[0]))
            self._reads[key] = (
                None if harmless else self._describe("non-leaf-read", [tensor], place)
            )
        if event := self._reads[key]:
            self._logs.emit(event)

    def explain_error(self, error: RaisedError) -> GradientMissing | None:
        if NOT_A_LEAF in error.message:
            cause: MissingCause = "non-leaf-optimized"
            tensors = [one for one in private.rejected_group(error.frames) if not one.is_leaf]
        elif KIND.raises(error.message):
            cause, tensors = "input-without-grad", error.operands
        else:
            return None
        if not tensors:
            return None
        event = self._describe(cause, tensors, error.place, error.frames)
        return replace(event, error=error.message)

    def after_backward(self, call: BackwardCall) -> GradientMissing | None:
        inputs = call.unreachable_inputs() if call.error and KIND.raises(call.error) else []
        if not inputs:
            return None
        frozen = [one for one in inputs if not one.requires_grad]
        cause: MissingCause = "input-without-grad" if frozen else "unused-input"
        event = self._describe(cause, frozen or inputs, call.origin.place, call.frames)
        source = _only_leaf_under(inputs[0])
        is_used = source is not None and node_of(source) in call.nodes
        return replace(event, error=call.error, source_is_used=is_used)

    def _describe(
        self,
        cause: MissingCause,
        tensors: list[torch.Tensor],
        asked: Place,
        frames: list[FrameType] | None = None,
    ) -> GradientMissing:
        logs, names = self._logs, Names(frames or running_frames())
        tensor, *others = tensors
        node, made, source = node_of(tensor), logs.maker_of(tensor).place, _only_leaf_under(tensor)
        return GradientMissing(
            cause,
            replace(plain_tensor(names.of_tensor(tensor), tensor), leaf=tensor.is_leaf),
            logs.places.site(asked),
            logs.places.site(made),
            display_name(made.call),
            isinstance(tensor, nn.Parameter),
            tuple(filter(None, map(names.of_tensor, others))),
            "" if source is None else names.of_tensor(source),
            snapshot=node and graph_under(logs, self._leaves.key_of, names, [node]),
            traced=logs.phase.deep,
        )


def _only_leaf_under(tensor: torch.Tensor) -> torch.Tensor | None:
    node = private.grad_fn_of(tensor)
    nodes = [] if node is None else walk([node], _MOST_SOURCE_NODES)
    leaves = leaves_in(nodes)
    return leaves[0] if len(leaves) == 1 and len(nodes) <= _MOST_SOURCE_NODES else None
