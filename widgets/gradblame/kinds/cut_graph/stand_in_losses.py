"""Follows numbers that the program makes from nothing, since one may stand in for a loss."""

from __future__ import annotations

import torch

from gradblame.hooks.tensor_map import TensorMap
from gradblame.kinds.cut_graph.event import Cut
from gradblame.record.collector import OpCall
from gradblame.record.graph_builder import display_name
from gradblame.record.logs import Logs
from gradblame.record.op_log import Origin


class StandInLosses:
    """Maps a tensor that is computed from such numbers alone to the call that made the latest."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._origins: TensorMap[Origin] = logs.new_tensor_map()

    def follow(self, call: OpCall, inputs: list[torch.Tensor]) -> None:
        """Hear of an op that read the values of these inputs, none of which has a path or a cut."""
        result, origins = call.result, self._origins.by_id
        if not inputs:
            if type(result) is torch.Tensor and result.numel() == 1:
                self._origins.set(result, Origin(call.place, self._logs.ops.now))
        elif origins and id(inputs[0]) in origins:
            known = [origins[id(one)] for one in inputs if id(one) in origins]
            if len(known) < len(inputs):
                for target in call.written:
                    self._origins.discard(target.tensor)
            elif type(result) is torch.Tensor:
                self._origins.set(result, max(known, key=lambda origin: origin.time or 0))

    def behind(self, ends: list[torch.Tensor]) -> tuple[Cut, ...]:
        """`ends` are the leaves of a loss's graph, or the loss itself if it has none."""
        origins = list(filter(None, map(self._origins.get, ends)))
        site = self._logs.places.site
        return tuple(
            Cut("constant", display_name(at.call), site(at), None, frozenset(), time or 0, None)
            for at, time in (origins if len(origins) == len(ends) else ())
        )
