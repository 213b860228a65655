"""Checks the tasks of lesson 6."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from gradblame.course.tasks.comparing import Function, require_same_function
from gradblame.course.tasks.examples import between, leaf


def own_memory(without_first_column: Function) -> str:
    require_same_function(
        without_first_column,
        lambda table: nn.functional.pad(table[:, 1:], (1, 0)),
        lambda: {"table": leaf(between(1, 3), between(2, 4))},
        "The copy must stay in the graph, and the write to it must be recorded.",
    )
    return (
        "A function that writes to its argument, or to a view of it, writes to its caller's tensor."
    )


def fill_a_sequence(states_of: Function) -> str:
    def right(layer: nn.Module, first: Tensor, length: int) -> Tensor:
        states = [first]
        while len(states) < length:
            states.append(layer(states[-1]).tanh())
        return torch.stack(states)

    require_same_function(
        states_of,
        right,
        lambda: {"layer": nn.Linear(4, 4), "first": leaf(4), "length": between(2, 6)},
        "The gradient must flow from each state back to the state before it.",
    )
    return "The layer now saves tensors that have their own version counters, and none is written."
