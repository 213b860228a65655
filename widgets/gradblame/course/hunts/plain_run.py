"""Runs a program with PyTorch alone, and compares what it applies with the right gradients.

Nothing here uses gradblame's diagnosis, so it can be used to measure that diagnosis.
"""

from __future__ import annotations

import io
import warnings
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gradblame.course.hunts.generator import Hunt
from gradblame.course.hunts.kinds import KINDS
from gradblame.model.errors import GradblameError

_TOLERANCE = 1e-3


@dataclass
class _History:
    """One parameter that an optimizer updated."""

    parameter: torch.Tensor
    start: torch.Tensor
    gradients: list[torch.Tensor] = field(default_factory=list)


@dataclass
class PlainRun:
    """What one run of a program did."""

    variables: dict[str, Any] = field(default_factory=lambda: {"__name__": "__main__"})
    histories: dict[int, _History] = field(default_factory=dict)
    error: BaseException | None = None

    def name_of(self, parameter: torch.Tensor) -> str:
        for name, value in self.variables.items():
            inside = value.named_parameters(name) if isinstance(value, torch.nn.Module) else ()
            for path, each in [(name, value), *inside]:
                if each is parameter:
                    return path
        return "a parameter"

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        for each in (each for group in optimizer.param_groups for each in group["params"]):
            if each.grad is not None:
                history = self.histories.setdefault(id(each), _History(each, each.detach().clone()))
                history.gradients.append(each.grad.detach().clone())


def run(program: str, file: str = "<hunt>", quiet: bool = True) -> PlainRun:
    """Run a program in this process. The random numbers and autograd's modes are put back."""
    result = PlainRun()
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        stack.enter_context(register_optimizer_step_pre_hook(result._before_step))
        stack.enter_context(warnings.catch_warnings(action="ignore" if quiet else "default"))
        if quiet:
            stack.enter_context(redirect_stdout(io.StringIO()))
        try:
            exec(compile(program, file, "exec", dont_inherit=True), result.variables)
        except (Exception, SystemExit) as error:
            result.error = error
    return result


@lru_cache(maxsize=8)
def right_run(hunt: Hunt) -> PlainRun:
    """Return the run of the solution, once a run has shown the planted fault too."""
    right, planted = run(hunt.solution), run(hunt.program)
    kind = KINDS.get(hunt.kind)
    if kind and kind.raises:
        shows = any(words in str(planted.error) for words in kind.raises)
    else:
        shows = (
            not planted.error
            and bool(difference(planted, right)) == bool(kind)
            and _is_finite(planted) == (kind is None or kind.stays_finite)
        )
    if right.error or not _is_finite(right) or not shows:
        raise GradblameError(
            f"A hunt of the kind {hunt.kind} does not run as it should under torch "
            f"{torch.__version__}: {right.error or planted.error or 'the fault does not show'}"
        )
    return right


def difference(found: PlainRun, right: PlainRun) -> str:
    """Say where a run's gradients or updates first differ from the right ones, if they do."""
    if found.error:
        return "The program raises an error."
    unmatched, problems = list(found.histories.values()), []
    for wanted in right.histories.values():
        # Names and order may change with a fix. The value that a parameter starts from does not.
        alike = [each for each in unmatched if _is_close(each.start, wanted.start)]
        ranked = [(_first_problem(each, wanted), each) for each in alike]
        problem, match = max(ranked, key=lambda pair: pair[0][0], default=(_NEVER, None))
        unmatched = [each for each in unmatched if each is not match]
        if problem[1]:
            problems.append((problem[0], f"`{right.name_of(wanted.parameter)}` {problem[1]}."))
    if problems:
        return min(problems, key=lambda pair: pair[0])[1]
    return f"`{found.name_of(unmatched[0].parameter)}` should not be updated." if unmatched else ""


_NEVER = (0, "is never updated. It has no gradient, no optimizer, or other starting values")


def _first_problem(found: _History, wanted: _History) -> tuple[int, str]:
    """Return how many updates are right, and what is wrong then."""
    for done, (got, gradient) in enumerate(zip(found.gradients, wanted.gradients, strict=False)):
        if not _is_close(got, gradient):
            fault = "a wrong gradient" if got.isfinite().all() else "a gradient that is not finite"
            return done + 1, f"gets {fault} at its update {done + 1}"
    done = len(wanted.gradients) + 1
    if len(found.gradients) != len(wanted.gradients):
        return done, f"has {len(found.gradients)} updates, and should have {done - 1}"
    if not _is_close(found.parameter.detach(), wanted.parameter.detach()):
        return done, "gets the right gradients, but ends with other values"
    return done + 1, ""


def _is_close(found: torch.Tensor, wanted: torch.Tensor) -> bool:
    if found.shape != wanted.shape:
        return False
    return bool(torch.dist(found, wanted) <= _TOLERANCE * wanted.norm() + 1e-7)


def _is_finite(result: PlainRun) -> bool:
    return all(each.isfinite().all() for one in result.histories.values() for each in one.gradients)
