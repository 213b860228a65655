"""Checks the tasks of lesson 2."""

from __future__ import annotations

import torch
from torch import nn

from gradblame.course.tasks.comparing import Function, require, require_close, require_same_function
from gradblame.course.tasks.examples import between, examples, leaf, numbers, tried


def set_a_parameter(set_first_bias: Function) -> str:
    for _ in examples():
        layer, value = nn.Linear(3, between(2, 5)), numbers().item()
        bias, version = layer.bias, layer.bias._version
        want = torch.cat([torch.tensor([value]), bias.detach()[1:]])
        with tried(value=value):
            set_first_bias(layer, value)
            require(
                layer.bias is bias,
                "You replaced the parameter. An optimizer that was made earlier holds the old one.",
            )
            require_close(bias, want, "The bias")
        require(bias.requires_grad, "The bias no longer requires grad, so it is never trained.")
        require(
            bias._version > version,
            "The value is right, but the version did not change, so PyTorch could not warn you if "
            "a node had saved this tensor. Write without `.data`.",
        )
    return "The value is a constant, so the write needs no gradient. `no_grad` is right here."


def pad_with_zeros(pad: Function) -> str:
    require_same_function(
        pad,
        lambda vectors, length: torch.cat([vectors, torch.zeros(length - len(vectors), 3)]),
        lambda: {"vectors": leaf(between(1, 4), 3), "length": between(4, 7)},
        "The write must be recorded, because the gradient has to flow back through it.",
    )
    return (
        "The written values need their gradient, so the tensor that receives them is a plain one."
    )
