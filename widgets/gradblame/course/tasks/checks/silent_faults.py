"""Checks the tasks of lesson 8."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from gradblame.course.tasks.comparing import Function, require_same_function, require_same_training
from gradblame.course.tasks.examples import between, leaf, numbers


def join_the_cut(rotate: Function) -> str:
    def right(points: Tensor, angle: Tensor) -> Tensor:
        x, y, cos, sin = points[:, 0], points[:, 1], angle.cos(), angle.sin()
        return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=1)

    require_same_function(
        rotate,
        right,
        lambda: {"points": leaf(between(1, 4), 2), "angle": leaf()},
        "Every value between `angle` and the output must be a tensor that stays in the graph.",
    )
    return "`math.cos` and `torch.tensor` each cut the graph. `angle.cos()` and `stack` do not."


def clear_in_time(train: Function) -> str:
    def right(model: nn.Module, optimizer: Any, batches: Any) -> None:
        for pair in zip(batches[::2], batches[1::2], strict=True):
            optimizer.zero_grad()
            for x, y in pair:
                mse_loss(model(x), y).backward()
            optimizer.step()

    def second_only(model: nn.Module, optimizer: Any, batches: Any) -> None:
        for x, y in batches[1::2]:
            optimizer.zero_grad()
            mse_loss(model(x), y).backward()
            optimizer.step()

    def arguments() -> dict[str, Any]:
        model = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        batches = [(numbers(4, 3), numbers(4, 1)) for _ in range(2 * between(2, 5))]
        return {"model": model, "optimizer": optimizer, "batches": batches}

    lost = "The first batch of each pair is lost: its gradient is cleared before a step applies it."
    problem = (
        "The weights are wrong. Each step should apply the gradients of its own two batches, and "
        "nothing from earlier ones."
    )
    require_same_training(train, [right], arguments, {"model": problem}, {lost: second_only})
    return (
        "Each gradient is now applied once. Clear after a step, or before the first `backward()`."
    )
