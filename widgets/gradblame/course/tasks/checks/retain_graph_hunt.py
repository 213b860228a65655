"""Checks the tasks of lesson 5."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from gradblame.course.tasks.comparing import Function, require, require_same_function
from gradblame.course.tasks.examples import between, numbers
from gradblame.course.tasks.task import NotYet

_GUILTY_LINES = {"F", "I"}
_INNOCENT_LINES = {
    "C": "Line C is a write, but it runs before the tensor is saved, and on other memory.",
    "D": "Line D saves the tensor. It writes nothing.",
    "H": "Line H is a write to a tensor of the same shape. Does the version change there?",
    "K": "Line K is a write, but to a tensor of another shape.",
}


def hunt_the_tensor(tensor_name: object) -> str:
    require(isinstance(tensor_name, str), "Replace `...` with a variable's name, in quotes.")
    name = str(tensor_name).strip(" `")
    require(
        name not in ("edges", "varied", "smooth"),
        f"`{name}` has the right shape, and so do three other variables. Anomaly mode and the "
        "message name the same operation. Which variable receives its output?",
    )
    require(name == "maps", "That is not the tensor. Which variable does anomaly mode's line set?")
    return "Line D saves `maps`. The writes come after that line, and before `backward()`."


def hunt_the_lines(guilty_lines: object) -> str:
    marked = set(re.findall(r"\b[A-Z]\b", str(guilty_lines).upper()))
    require(marked, 'Put the letters of the guilty lines in the list, for example `["A"]`.')
    if innocent := sorted(marked - _GUILTY_LINES):
        default = f"The version is the same before and after line {innocent[0]}."
        raise NotYet(_INNOCENT_LINES.get(innocent[0], default))
    require(
        marked == _GUILTY_LINES,
        "That line is guilty. But how many writes does the message count, and how many have you "
        "found?",
    )
    return "Both writes are inside a function, under another name. The version shows them anyway."


def hunt_the_fix(loss_of: Function) -> str:
    def right(model: Any, images: Tensor, labels: Tensor, cut: bool = False) -> Tensor:
        edges = model.norm(model.conv(images)) + 0.5
        maps = edges.sigmoid().detach() if cut else edges.sigmoid()
        varied = nn.functional.pad(maps[..., 1:, :], (0, 0, 1, 0)).flip(-1)
        smooth = (varied + varied.roll(1, dims=-1)) / 2 + edges
        return cross_entropy(model.head(smooth.mean(dim=(2, 3))) / 2, labels)

    def arguments() -> dict[str, Any]:
        layers = {"conv": nn.Conv2d(1, 4, 3), "norm": nn.BatchNorm2d(4), "head": nn.Linear(4, 3)}
        size, side = between(2, 4), between(6, 9)
        batch = {"images": numbers(size, 1, side, side), "labels": torch.randint(3, (size,))}
        return {"model": nn.ModuleDict(layers), **batch}

    advice = (
        "The loss is right. So a write that is not counted, as through `.data`, still reaches the "
        "saved tensor, or a value has left the graph."
    )
    cut = (
        "The loss is right, but no gradient flows back through `varied`. `detach()`, `.data` and "
        "`no_grad` each cut it off. The loss uses this copy, so it must stay in the graph."
    )
    require_same_function(loss_of, right, arguments, advice, {cut: partial(right, cut=True)})
    return "No write reaches the saved tensor now, and the loss and the gradients are right."


def hunt_the_weight(parameter_name: object, guilty_line: object) -> str:
    answered = isinstance(parameter_name, str) and guilty_line is not ...
    require(answered, "Replace each `...` with your answer, in quotes.")
    parts = re.findall(r"[a-z]+|-?\d+", str(parameter_name).lower())
    require("critic" in parts, "Start the name with its network. Which network does line A call?")
    require(
        parts in (["critic", "2", "weight"], ["critic", "-1", "weight"]),
        "Name one parameter of the critic. Its shape is the one in the message, reversed.",
    )
    require(
        re.findall(r"\b[A-Z]\b", str(guilty_line).upper()) == ["G"],
        "That is the weight. Now print its `_version` before and after the line that you suspect.",
    )
    return "`optimizer.step()` is a write to the parameters, although it does not look like one."
