"""Notes where each inference tensor was made, and describes the one that PyTorch refuses."""

from __future__ import annotations

import weakref

import torch
from msgspec.structs import replace

from gradblame.hooks import private
from gradblame.hooks.frames import is_users, locals_of
from gradblame.hooks.names import Names
from gradblame.hooks.places import UNKNOWN, Place
from gradblame.hooks.tensor_map import tensors_in
from gradblame.kinds.inference_tensor import KIND
from gradblame.kinds.inference_tensor.rule import InferenceTensorRefused
from gradblame.record.collector import Collector, OpCall, OpHandler, RaisedError
from gradblame.record.graph_builder import display_name, graph_under, plain_tensor
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.saved import node_of


class InferenceTensorCollector(Collector):
    """Notes makers under deep watching only. A view, made anywhere, has the maker of its base."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._makers: weakref.WeakKeyDictionary[torch.UntypedStorage, Place]
        self._makers = weakref.WeakKeyDictionary()

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        return None if made_nodes else self._note_maker

    def _note_maker(self, call: OpCall) -> None:
        if torch.is_inference_mode_enabled():
            for tensor in tensors_in((call.result,)):
                storage = private.storage_of(tensor) if tensor.is_inference() else None
                if storage is not None and storage not in self._makers:
                    self._makers[storage] = call.place

    def explain_error(self, error: RaisedError) -> InferenceTensorRefused | None:
        if not KIND.raises(error.message):
            return None
        logs, names = self._logs, Names(error.frames)
        event = InferenceTensorRefused(
            error.message, logs.places.site(error.place), None, traced=logs.phase.deep
        )
        if (tensor := self._refused_tensor(error)) is None:
            return event
        made = self._maker_of(tensor)
        roots = [node for one in error.operands if not one.is_inference() if (node := node_of(one))]
        return replace(
            event,
            tensor=replace(plain_tensor(names.of_tensor(tensor), tensor), leaf=False),
            made=logs.places.site(made),
            op=display_name(made.call),
            switch=logs.places.grad_switch_around(made),
            snapshot=graph_under(logs, self._leaves.key_of, names, roots),
        )

    def _maker_of(self, tensor: torch.Tensor) -> Place:
        storage = private.storage_of(tensor)
        return UNKNOWN if storage is None else self._makers.get(storage, UNKNOWN)

    def _refused_tensor(self, error: RaisedError) -> torch.Tensor | None:
        """Return the inference tensor among the operands. If the call was not seen, return one of
        the failing frame's, provided that one line made them all."""
        if found := [one for one in (*error.targets, *error.operands) if one.is_inference()]:
            return found[0]
        variables = (locals_of(frame) for frame in error.frames[::-1] if is_users(frame))
        values = tensors_in(value for _, value in next(variables, []))
        found = [one for one in values if one.is_inference()]
        return found[0] if len(set(map(self._maker_of, found))) == 1 else None
