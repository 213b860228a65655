"""Checks the tasks of lesson 11."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from gradblame.course.tasks.comparing import Arguments, Function, require, require_same_function
from gradblame.course.tasks.examples import between, numbers, shuffled


def large_scores(log_sum_exp: Function) -> str:
    for spread, centre in [(1, 0), (1, 1000), (1, -1000), (1000, 0)]:
        arguments = _around("scores", centre, spread)
        require_same_function(log_sum_exp, lambda scores: scores.logsumexp(dim=0), arguments)
    return "It works for any scores now. PyTorch has this function as `torch.logsumexp`."


def both_branches(entropy: Function) -> str:
    def right(probs: Tensor) -> Tensor:
        positive = probs[probs > 0]
        return -(positive * positive.log()).sum()

    def arguments() -> dict[str, Tensor]:
        tenths = between(1, 9)
        probs = [tenths / 10, 1 - tenths / 10, 10.0 ** -between(20, 30), *[0.0] * between(0, 2)]
        return {"probs": torch.tensor(shuffled(probs), dtype=torch.float64, requires_grad=True)}

    require_same_function(
        entropy,
        right,
        arguments,
        "An entry that is 0 should get the gradient 0, and every other entry its exact gradient.",
    )
    return "`log` never sees a 0 now, in the branch that is used or in the other one."


def custom_backward(function: Any) -> str:
    require(
        isinstance(function, type) and issubclass(function, torch.autograd.Function),
        "`Softplus` should be a subclass of `torch.autograd.Function`.",
    )
    for spread, advice in [
        (2, "The chain rule: multiply `grad` by the derivative of softplus."),
        (1000, "It is right for small inputs. Far from 0, `exp` can be infinite."),
    ]:
        require_same_function(function.apply, softplus, _around("x", 0, spread), advice)
    at_zero = {"x": torch.zeros(1, requires_grad=True)}
    require_same_function(function.apply, softplus, lambda: at_zero, "Softplus is smooth at 0.")
    return "Your `backward` is right, and it stays finite for very large and very small inputs."


def _around(name: str, centre: float, spread: float) -> Arguments:
    return lambda: {
        name: (centre + spread * numbers(between(2, 5), dtype=torch.float64)).requires_grad_()
    }
