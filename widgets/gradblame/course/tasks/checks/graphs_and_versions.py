"""Checks the tasks of lesson 0."""

from __future__ import annotations

import re

from gradblame.course.tasks.comparing import Function, require, require_same_function
from gradblame.course.tasks.examples import between, leaf


def read_the_message(shape: object, operation: object, writes: object) -> str:
    answered = all(each is not ... for each in (shape, operation, writes))
    require(answered, "Replace each `...` with your answer.")
    require(
        isinstance(shape, list | tuple) and list(shape) == [4, 3],
        "The shape is the list of numbers after `torch.FloatTensor`.",
    )
    named = re.search(r"\btanh", str(operation), re.IGNORECASE)
    require(named, 'The name of the operation comes after "output 0 of".')
    require(not isinstance(writes, str), "Give `writes` as a number, without quotes.")
    require(writes != 0, "0 is the version at which the tensor was saved. Which has it now?")
    require(writes == 3, "Each write adds 1 to the version. Compare the two versions.")
    return "The message gives a shape, an operation and the number of writes, but no line."


def keep_the_saved_tensor(loss_of: Function) -> str:
    require_same_function(
        loss_of,
        lambda weight: (3 * weight.tanh() - 1).sum(),
        lambda: {"weight": leaf(between(2, 5))},
        "The loss is right, so either a saved tensor is overwritten or autograd misses a line.",
    )
    return (
        "`tanh` saves its output. After one out-of-place line, `score` is a new tensor that no "
        "node has saved, so a later write does no harm."
    )
