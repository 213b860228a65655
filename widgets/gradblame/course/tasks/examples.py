"""Generates the inputs on which a check tries an answer, and shows the ones on which it fails."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TypeVar

import torch
from torch import Tensor, nn

EXAMPLES = 20
_MOST_SHOWN = 8
_T = TypeVar("_T")


def examples() -> Iterator[int]:
    """Seed each example in turn. The seeds are fixed, so an answer always gets the same reply."""
    for seed in range(EXAMPLES):
        torch.default_generator.manual_seed(seed)
        yield seed


def between(low: int, high: int) -> int:
    """Draw a whole number. Both limits can be drawn."""
    return int(torch.randint(low, high + 1, ()))


def one_of(choices: Sequence[_T]) -> _T:
    return choices[between(0, len(choices) - 1)]


def shuffled(items: Sequence[_T]) -> list[_T]:
    return [items[i] for i in torch.randperm(len(items))]


def numbers(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Draw normal values with two decimals, so that a learner can type them in."""
    return torch.randn(shape, dtype=dtype).round(decimals=2)


def leaf(*shape: int) -> Tensor:
    return numbers(*shape).requires_grad_()


@contextmanager
def tried(*lines: str, **inputs: object) -> Iterator[None]:
    """Add the inputs, and then the lines, to a failure in the block. `check_task` shows them.

    What the block prints is shown only if it fails, or a learner's `print` would fill the screen.
    """
    shown = [f"{name} = {text}" for name, value in inputs.items() if (text := describe(value))]
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            yield
    except Exception as error:
        print(printed.getvalue(), end="")
        if shown or lines:
            error.add_note("Tried with:\n" + textwrap.indent("\n".join([*shown, *lines]), "  "))
        raise


def describe(value: object) -> str:
    """Return a small value itself and a large one's size. A network or an optimizer gives ""."""
    if isinstance(value, Tensor):
        if value.numel() > _MOST_SHOWN or value.dim() > 2:
            return f"a tensor of shape {list(value.shape)}"
        return describe(value.tolist())
    if isinstance(value, int | float):
        return f"{value:.6g}"
    if isinstance(value, list | nn.ModuleList):
        if all(isinstance(each, int | float | list) for each in value):
            return f"[{', '.join(map(describe, value))}]"
        return f"a list of {len(value)}"
    return ""
