"""Compares a learner's function with PyTorch on generated inputs, and words the difference."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from gradblame.course.tasks.examples import EXAMPLES, describe, examples, tried
from gradblame.course.tasks.task import NotYet

Function = Callable[..., Any]
Arguments = Callable[[], Mapping[str, Any]]
"""Draws a function's arguments, in order, under the names that the learner sees."""
Mistakes = Mapping[str, Function]
"""The usual wrong answers, each under the advice for an answer that computes the same."""
_CHANGED = "Your function changes `{}`, which belongs to the code that called it."


def require(condition: object, problem: str) -> None:
    """Fail the task with `problem` unless the condition holds."""
    if not condition:
        raise NotYet(problem)


def as_tensor(value: object) -> Tensor:
    """Return the value, or fail the task if it is not a tensor."""
    if not isinstance(value, Tensor):
        got = "nothing" if value is None or value is ... else f"a `{type(value).__name__}`"
        raise NotYet(f"Your function returns {got}. It should return a tensor.")
    return value


def close(got: Tensor, want: Tensor) -> bool:
    """Whether two tensors have the same shape and, apart from rounding, the same values."""
    # A small entry may be the difference of two large ones, so the largest sets the tolerance.
    tolerance = 1e-5 + 3e-4 * want.detach().abs().max().item()
    return got.shape == want.shape and torch.allclose(got.double(), want.double(), 0, tolerance)


def require_close(got: Tensor, want: Tensor, what: str, advice: str = "") -> None:
    """Fail the task unless the tensors are close. The message quotes the largest difference."""
    shapes = f"has shape `{list(got.shape)}`. It should have shape `{list(want.shape)}`."
    require(got.shape == want.shape, f"{what} {shapes}")
    if not close(got, want):
        got, want = got.detach().double(), want.detach().double()
        worst = torch.unravel_index((got - want).abs().argmax(), got.shape)
        found = f"has {got[worst]:.5g} at `{list(map(int, worst))}`" if worst else f"is {got:.5g}"
        raise NotYet(f"{what} {found}, where {want[worst]:.5g} is right. {advice}".strip())


def require_names(got: object, want: Collection[str]) -> None:
    """Fail unless `got` holds the wanted names, each once, in any order."""
    if not isinstance(got, Iterable) or isinstance(got, str):
        raise NotYet("Return a list of names.")
    names = list(got)
    require(all(isinstance(name, str) for name in names), "Return names, not parameters.")
    require(sorted(names) == sorted(want), f"You return `{names}`. It should be `{list(want)}`.")


def require_same_function(
    answer: Function,
    right: Function,
    arguments: Arguments,
    advice: str = "",
    mistakes: Mistakes | None = None,
    ignored: Collection[str] = (),
) -> None:
    """Fail unless both give the same output and gradients, and `answer` changes no argument.

    `advice` is added where the output is right and a gradient is not. The gradients of the
    arguments in `ignored` are no part of the task.
    """
    for number in examples():
        made = arguments()
        want = _Call(right, made)
        # A plain sum is the easiest to follow. Unequal factors show a gradient in a wrong place.
        factors, loss = torch.ones_like(want.output), "output.sum()"
        if number >= EXAMPLES / 2:
            factors = torch.randint_like(factors, 2, 10)
            loss = f"(output * factors).sum(), with factors = {describe(factors)}"
        with tried(*([f"loss = {loss}"] if factors.dim() or factors != 1 else []), **made):
            got = _Call(answer, made)
            for name, value in got.arguments.items():
                require(close(value, want.arguments[name]), _CHANGED.format(name))
            require_close(got.output, want.output, "The output")
            found, wanted = got.gradients(factors), want.gradients(factors)
            for name in _differing(found, wanted, ignored):
                for problem, mistake in (mistakes or {}).items():
                    require(_differing(found, _Call(mistake, made).gradients(factors)), problem)
                require(found[name].any(), f"No gradient reaches `{name}`. {advice}".strip())
                require_close(found[name], wanted[name], f"The gradient of `{name}`", advice)


def require_same_training(
    answer: Function,
    rights: Sequence[Function],
    arguments: Arguments,
    problems: Mapping[str, str],
    mistakes: Mistakes | None = None,
    calls: int = 1,
) -> None:
    """Fail unless `answer` leaves the same weights as one of `rights`.

    `problems` has a message for each network among the arguments. The first that applies is shown.
    """

    def weights_after(train: Function) -> dict[str, Tensor]:
        own = deepcopy(made)
        for _ in range(calls):
            train(*own.values())
        return dict(_tensors_in(own))

    for _ in examples():
        made = arguments()
        with tried(**made):
            got = weights_after(answer)
            if wrong := min((_differing(got, weights_after(each)) for each in rights), key=len):
                for problem, mistake in (mistakes or {}).items():
                    require(_differing(got, weights_after(mistake)), problem)
                for network, problem in problems.items():
                    require(not any(name.startswith(f"{network}.") for name in wrong), problem)
                raise NotYet(_CHANGED.format(wrong[0]))


class _Call:
    """One call of a function, on its own copy of the arguments."""

    def __init__(self, function: Function, arguments: Mapping[str, Any]) -> None:
        own = deepcopy(arguments)
        self._leaves = {name: each for name, each in _tensors_in(own) if each.requires_grad}
        # A copy that is not a leaf: a write to an argument is then reported as such, not refused.
        passed = {
            name: one.clone() if isinstance(one, Tensor) else one for name, one in own.items()
        }
        self.output = as_tensor(function(*passed.values()))
        self.arguments = dict(_tensors_in(passed))

    def gradients(self, factors: Tensor) -> dict[str, Tensor]:
        """Return each leaf's gradient, with zeros where none arrives."""
        if self.output.requires_grad:
            (self.output * factors).sum().backward()
        return {
            name: torch.zeros_like(each) if each.grad is None else each.grad
            for name, each in self._leaves.items()
        }


def _differing(
    got: Mapping[str, Tensor], want: Mapping[str, Tensor], ignored: Collection[str] = ()
) -> list[str]:
    return [name for name in want if name not in ignored and not close(got[name], want[name])]


def _tensors_in(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, nn.Module):
            yield from value.named_parameters(name)
