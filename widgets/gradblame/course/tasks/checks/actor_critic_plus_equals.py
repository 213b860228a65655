"""Checks the tasks of lesson 4."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradblame.course.tasks.comparing import Function, require, require_same_function
from gradblame.course.tasks.examples import between, leaf, numbers


def place_the_detach(total_loss: Function) -> str:
    def right(log_prob: Tensor, baseline: Tensor, reward: Tensor) -> Tensor:
        advantage = reward - baseline
        return -(advantage.detach() * log_prob).mean() + advantage.square().mean()

    def arguments() -> dict[str, Tensor]:
        batch = between(2, 6)
        return {"log_prob": leaf(batch), "baseline": leaf(batch), "reward": numbers(batch)}

    advice = "`baseline` should learn from `critic_loss` only, and `log_prob` from `actor_loss`."
    require_same_function(total_loss, right, arguments, advice)
    return "The advantage is a constant in the actor's loss, and keeps its graph in the critic's."


def one_guilty_write(block: Function) -> str:
    def right(x: Tensor, weight: Tensor) -> Tensor:
        return ((x @ weight + 1).sigmoid() + x) * 2 + x

    def arguments() -> dict[str, Tensor]:
        width = between(2, 4)
        return {"x": leaf(between(1, 3), width), "weight": leaf(width, width)}

    require_same_function(block, right, arguments, "Autograd must record every line.")
    with _WriteCount() as counted:
        block(*arguments().values())
    require(
        counted.writes >= 2,
        "The gradient is right, but you changed an innocent line too. Keep two of the three `+=`.",
    )
    return "`sigmoid` saves its output. Nothing saves the output of `@` or of `* 2` here."


class _WriteCount(TorchFunctionMode):
    """Counts the calls that change the version of their first argument."""

    writes = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first = args[0] if args and isinstance(args[0], Tensor) else torch.empty(0)
        version = first._version
        result = func(*args, **(kwargs or {}))
        self.writes += first._version != version
        return result
