"""Checks the tasks of lesson 9."""

from __future__ import annotations

from functools import partial
from itertools import cycle

import torch
from torch import nn

from gradblame.course.tasks.comparing import Function, require, require_same_function
from gradblame.course.tasks.examples import between, describe, examples, numbers, one_of, tried

# These are text, because gradblame reports only on the user's code and not on its own.
_ITERATION = """\
import torch
weight = torch.tensor({weight}, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
score = weight.{operation}()
{loss}
loss.backward()
optimizer.step()
"""
_CORRECT = {
    "is correct": "loss = score.sum()",
    "has only a harmless write": "loss = score.sum()\nloss += 1",
}
_FAULTY = {
    "writes through `.data`": "score.data += 1\nloss = score.sum()",
    "cuts one term of its loss": "loss = score.sum() + weight.square().sum().detach()",
    "raises the in-place error": "score += 1\nloss = score.sum()",
}


def fix_the_model(model: object) -> str:
    require(isinstance(model, nn.Sequential), "`image_model` should still be an `nn.Sequential`.")
    assert isinstance(model, nn.Sequential)
    layers = [type(layer).__name__ for layer in model]
    wanted = ["Conv2d", "BatchNorm2d", "ReLU", "Conv2d", "Sigmoid", "Hardtanh", "Conv2d", "ELU"]
    require(layers == wanted, "Keep the same eight layers, in the same order.")

    def out_of_place(copy: nn.Sequential, images: torch.Tensor) -> object:
        for layer in copy:
            vars(layer)["inplace"] = False
        return copy(images)

    limits = vars(model[5])["min_val"], vars(model[5])["max_val"]
    require(limits == (0.1, 0.9), "Keep the limits of `Hardtanh`: 0.1 and 0.9.")
    require_same_function(
        lambda copy, images: copy(images),
        out_of_place,
        lambda: {"model": model, "images": numbers(between(2, 3), 1, 8, between(8, 10))},
    )
    require(
        sum(getattr(layer, "inplace", False) for layer in model) == 2,
        "It runs, but you changed an innocent layer too. Two layers can keep `inplace=True`.",
    )
    return "`Sigmoid` saves its output, and `Hardtanh` wrote to it. The other two writes are safe."


def write_a_test(is_healthy: Function) -> str:
    for _, (description, loss) in zip(examples(), cycle((_CORRECT | _FAULTY).items())):
        weight, operation = describe(numbers(between(2, 4))), one_of(["exp", "tanh", "sigmoid"])
        text = _ITERATION.format(weight=weight, operation=operation, loss=loss)
        with tried(*text.splitlines()[1:]):
            got = is_healthy(partial(exec, compile(text, "<iteration>", "exec"), {}))
            require(isinstance(got, bool), "Return `True` or `False`.")
            want = description in _CORRECT
            require(got == want, f"For a function that {description}, you return `{got}`.")
    return "In a test of your own project, write `assert is_healthy(train_one_batch)`."
