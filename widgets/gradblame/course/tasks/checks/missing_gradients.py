"""Checks the tasks of lesson 12."""

from __future__ import annotations

import torch
from torch import nn

from gradblame.course.tasks.comparing import (
    Function,
    as_tensor,
    require,
    require_names,
    require_same_function,
)
from gradblame.course.tasks.examples import between, examples, leaf, one_of, shuffled, tried


def make_a_leaf(small_weights: Function) -> str:
    for _ in examples():
        size = between(2000, 4000)  # enough values to measure their spread
        with tried(size=size):
            weights = as_tensor(small_weights(size))
        require(weights.shape == (size,), "Return a tensor of shape `[size]`.")
        require(weights.dtype == torch.float64, "The tensor should have the type `torch.float64`.")
        normal = 0.09 < weights.std() < 0.11 and weights.mean().abs() < 0.02
        require(normal, "The values should be `randn` times 0.1.")
        require(weights.requires_grad, "The tensor does not require grad.")
        require(weights.is_leaf, "A recorded operation made the tensor, so it is not a leaf.")
    return "Compute the starting values first, and make the leaf last."


def second_derivative(acceleration: Function) -> str:
    require_same_function(
        acceleration,
        lambda frequency, t: -(frequency**2) * (frequency * t).sin(),
        lambda: {"frequency": leaf(), "t": leaf(between(2, 5))},
        "The output will be used in a loss, so it needs a graph too.",
        ignored=["t"],
    )
    return (
        "Each gradient that is differentiated again, or used in a loss, needs `create_graph=True`."
    )


def not_in_the_optimizer(left_out: Function) -> str:
    for _ in examples():
        model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(between(1, 3))))
        own = dict(model.named_parameters())
        copies = {f"a copy of {name}": nn.Parameter(own[name].detach().clone()) for name in own}
        held = shuffled([*own, *shuffled([*copies])[: between(0, 2)]])[between(0, len(own) - 1) :]
        groups = [held] if len(held) == 1 else one_of([[held], [held[:1], held[1:]]])
        optimizer = torch.optim.SGD(
            [{"params": [(own | copies)[name] for name in group]} for group in groups], lr=0.1
        )
        lines = [f"a group of the optimizer holds {', '.join(group)}" for group in groups]
        with tried(f"the model has {', '.join(own)}", *lines):
            require_names(left_out(model, optimizer), [name for name in own if name not in held])
    return "Run this once before a long training run. It should return an empty list."
