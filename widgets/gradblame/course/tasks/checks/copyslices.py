"""Checks the tasks of lesson 1."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from gradblame.course.tasks.comparing import Function, require, require_same_function
from gradblame.course.tasks.examples import between, examples, numbers, tried
from gradblame.course.tasks.task import NotYet


def finite_differences(slope: Function) -> str:
    def function(x: Tensor) -> Tensor:
        return (x**3).sum() + x.prod()

    for _ in examples():
        start = numbers(between(2, 5), dtype=torch.float64)
        x, i = start.clone(), between(0, len(start) - 1)
        want = torch.autograd.functional.jacobian(function, start)[i].item()
        with tried("function(x) = (x**3).sum() + x.prod()", x=x, i=i):
            # With no graph, so that autograd cannot give the answer.
            got = slope(lambda x: function(x.detach()), x, i)
            require(got is not None and got is not ..., "`slope` does not return a number yet.")
            require(torch.allclose(x, start, 0, 1e-12), "`slope` changes `x`. Work on a copy.")
            got = torch.as_tensor(got)
            require(got.numel() == 1, "`slope` should return one number.")
            if not abs(got.item() - want) < 0.005:
                twice = abs(got.item() - 2 * want) < 0.005
                require(not twice, "Your slope is twice too large. The points are 2h apart.")
                raise NotYet(
                    f"You return {got.item():.4g}, and the slope is {want:.4g}. Move only entry "
                    "`i`, up in one copy and down in another, and divide by `(2 * h)`."
                )
    return "This test needs no autograd, so you can use it on any gradient that you doubt."


def constant_goal(loss_of: Function) -> str:
    def right(network: nn.Module, state: Tensor, next_state: Tensor, reward: Tensor) -> Tensor:
        return mse_loss(network(state), reward + 0.99 * network(next_state).detach())

    def arguments() -> dict[str, Any]:
        batch, width = between(3, 6), between(3, 5)
        states = {"state": numbers(batch, width), "next_state": numbers(batch, width)}
        return {"network": nn.Linear(width, 1), **states, "reward": numbers(batch, 1)}

    advice = "Gradient should flow through `score`, and not through `goal`."
    require_same_function(loss_of, right, arguments, advice)
    return "`detach()` and `no_grad` act on one use of a network. Its other uses still train it."
