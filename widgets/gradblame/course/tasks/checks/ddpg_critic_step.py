"""Checks the tasks of lesson 3."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from gradblame.course.tasks.comparing import Function, require_names, require_same_training
from gradblame.course.tasks.examples import between, examples, numbers, tried


def find_by_shape(candidates: Function) -> str:
    for _ in examples():
        sizes = [between(1, 4) for _ in range(between(3, 4))]
        network = nn.Sequential(*(nn.Linear(*pair) for pair in pairwise(sizes)))
        shapes = {name: list(each.shape) for name, each in network.named_parameters()}
        held = [f"{name} has the shape {shape}" for name, shape in shapes.items()]
        for shape in [*shapes.values(), *(each[::-1] for each in shapes.values()), [5, 5]]:
            want = [name for name, own in shapes.items() if shape in (own, own[::-1])]
            with tried(*held, shape=shape):
                require_names(candidates(network, list(shape)), want)
    return "Several parameters may fit one shape. Then compare their `_version` with the message."


def two_updates(update: Function) -> str:
    problems = {
        "rater": "It runs, but the rater's weights are wrong after two calls. Its step should "
        "apply the gradient of `rater_loss` alone. Which `backward()` calls add to its `.grad`?",
        "painter": "It runs, but the painter's weights are wrong after two calls. Does it clear "
        "its gradient and step? Are the rater's weights the same in its forward and backward pass?",
    }
    orders = [_painter_first, _rater_first]
    require_same_training(update, orders, _painter_and_rater, problems, calls=2)
    return (
        "Both orders are right: the painter first, or the rater first and then a new forward pass."
    )


def _painter_and_rater() -> dict[str, Any]:
    batch, pixels = between(2, 6), between(2, 5)
    painter = nn.Linear(3, pixels)
    rater = nn.Sequential(nn.Linear(pixels, 5), nn.Tanh(), nn.Linear(5, 1))
    return {
        "painter": painter,
        "rater": rater,
        "painter_optimizer": torch.optim.SGD(painter.parameters(), lr=0.3),
        "rater_optimizer": torch.optim.SGD(rater.parameters(), lr=0.3),
        "batch": (numbers(batch, 3), numbers(batch, pixels), numbers(batch, 1)),
    }


def _step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _painter_first(painter: Any, rater: Any, for_painter: Any, for_rater: Any, batch: Any) -> None:
    _step(for_painter, -rater(painter(batch[0])).mean())
    _step(for_rater, mse_loss(rater(batch[1]), batch[2]))


def _rater_first(painter: Any, rater: Any, for_painter: Any, for_rater: Any, batch: Any) -> None:
    _step(for_rater, mse_loss(rater(batch[1]), batch[2]))
    _step(for_painter, -rater(painter(batch[0])).mean())
