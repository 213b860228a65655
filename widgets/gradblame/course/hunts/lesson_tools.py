"""Checks the two tools that a learner writes in lesson 13, on generated inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import nn

from gradblame.course.catalog import no_such
from gradblame.course.tasks.checking import TaskResult
from gradblame.course.tasks.task import NotYet


def check_tool(name: str, tool: Callable[..., Any]) -> TaskResult:
    """Check a function by what it returns. An error in it is reported, not raised."""
    if name not in _CHECKS:
        raise no_such("tool", name, _CHECKS)
    try:
        with torch.random.fork_rng(devices=[]):
            return TaskResult(name, True, _CHECKS[name](tool))
    except NotYet as problem:
        return TaskResult(name, False, str(problem))
    except Exception as error:
        return TaskResult(name, False, "Running your answer gave this error:", repr(error))


def _first_writer(tool: Callable[..., Any]) -> str:
    for before, between in product(range(3), repeat=2):
        # The first write is innocent. The last two reach the saver's output, through any views.
        layers = [nn.Linear(3, 3), nn.ReLU(inplace=True), *[nn.Softsign() for _ in range(before)]]
        saver = nn.ReLU(inplace=True) if between == 1 else nn.Tanh()  # its output is at version 1
        layers += [saver, *[nn.Flatten() for _ in range(between)]]
        model = nn.Sequential(*layers, nn.ELU(inplace=True), nn.ReLU(inplace=True), nn.Linear(3, 1))
        maker, wanted = str(2 + before), str(len(layers))
        found = tool(model, torch.randn(2, 3), maker)
        if found != wanted:
            raise NotYet(
                f"In a model of the check, module `{wanted!r}` is the first to write to the output "
                f"of module `{maker!r}`. Your function returns `{found!r}`."
            )
        if any(module._forward_hooks for module in model.modules()):
            raise NotYet("The name is right, but hooks are left on the model. Remove each handle.")
    return "The hooks find the write, and you did not have to change the model's code."


def _first_bad(tool: Callable[..., Any]) -> str:
    for size, first in [(1000, 1), (1000, 618), *((n, k + 1) for n in (1, 2, 7) for k in range(n))]:
        allowed = math.ceil(math.log2(size)) + 2
        calls: list[int] = []

        def is_bad(
            k: int, first: int = first, calls: list[int] = calls, most: int = allowed
        ) -> bool:
            calls.append(k)
            if len(calls) > most:
                raise NotYet(
                    f"Your function calls `is_bad` more than {most} times, last with "
                    f"{calls[-3:]}. Each call should halve the part that is left."
                )
            return k >= first

        if (found := tool(size, is_bad)) != first:
            raise NotYet(
                f"Of {size} blocks, number {first} is the first bad one. Your function returns "
                f"`{found!r}`."
            )
    return "Ten runs are enough for a thousand blocks."


_CHECKS = {"first-writer": _first_writer, "first-bad": _first_bad}
