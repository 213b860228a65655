"""Faulty programs with their right fix, and what a program prints."""

import contextlib
import io
import json
import math
import os
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from unittest import mock

import torch

from gradblame.repair import find_fixes
from gradblame.repair.attempt import TIDY
from gradblame.repair.edit_queue import EditQueue
from gradblame.source import load_program
from gradblame.trial import Judge
from support.trials import PATIENT

CASES = Path(__file__).parents[1] / "cases"
PRELUDE = """\
import copy, functools, math
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y, labels = torch.randn(8, 4), torch.randn(8, 1), torch.randint(3, (8,))


def mlp(inputs=4, outputs=1):
    return nn.Sequential(nn.Linear(inputs, 6), nn.Tanh(), nn.Linear(6, outputs))


def sgd(*networks):
    return torch.optim.SGD([p for one in networks for p in one.parameters()], lr=0.2)


def show(*things):
    for thing in things:
        for p in thing.parameters() if isinstance(thing, nn.Module) else [thing]:
            print(f"{p.sum().item():.5f} {p.norm().item():.5f}")


"""
_NUMBER = re.compile(r"-?\d+\.\d+")


@dataclass
class Faulty:
    text: str
    fixed: str


def load_faults(path):
    """Each program is under `#### title`. A fix removes its `-|` lines and adds its `+|` lines."""
    parts = re.split(r"(?m)^#### (.+)\n", path.read_text())[1:]
    return {
        title: Faulty(_side(text, keep="-", drop="+"), _side(text, keep="+", drop="-"))
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    }


def _side(text, keep, drop):
    lines = (line for line in text.split("\n") if not line.startswith(f"{drop}|"))
    return PRELUDE + "\n".join(line.removeprefix(f"{keep}|") for line in lines)


@lru_cache(maxsize=16)
def printed(text):
    with contextlib.redirect_stdout(io.StringIO()) as output, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with torch.enable_grad():
            exec(compile(text, "<program>", "exec"), {"__name__": "__main__"})
    return output.getvalue()


def prints_the_same(one, other):
    """But for the order of floating-point sums."""
    first, second = printed(one), printed(other)
    assert _NUMBER.search(first), "a program that prints no number proves nothing"
    pairs = zip(_NUMBER.findall(first), _NUMBER.findall(second), strict=False)
    return _NUMBER.sub("#", first) == _NUMBER.sub("#", second) and all(
        math.isclose(float(a), float(b), rel_tol=2e-6, abs_tol=2e-5) for a, b in pairs
    )


def search(program, **options):
    """With time to spare, so that a busy machine changes nothing."""
    options = {"judge": Judge(program, PATIENT), "time_limit": 3600, **options}
    with mock.patch.multiple("gradblame.repair.search", _RUN_ON_SECONDS=600, _SLOW_SECONDS=600):
        return find_fixes(program, **options)


@contextlib.contextmanager
def rivals_only():
    """Spare the trials that cannot change what the best edit computes.

    All verified edits compute the same. `GRADBLAME_SEARCH=whole` makes every trial.
    """
    pending = EditQueue.pending

    def rivals(queue):
        best = queue.best
        return [one for one in pending(queue) if _is_a_rival(one, best)]

    is_whole = os.environ.get("GRADBLAME_SEARCH") == "whole"
    with mock.patch.object(EditQueue, "pending", pending if is_whole else rivals):
        yield


def _is_a_rival(attempt, best):
    if attempt.is_known_wrong or attempt.family == TIDY:
        return False
    if best is None or attempt.proposal.shows_write:
        return True
    return best.verdict != "verified" and (attempt.doubt <= best.doubt or attempt.proposal.keeps)


def faulty_cases():
    labels = sorted(CASES.glob("*/truth.json"))
    return [one.parent for one in labels if json.loads(one.read_text())["kind"] != "clean"]


def fix_case(case, **options):
    """How the recommended edit compares with the case's known programs, and the search."""
    fixes = search(load_program(str(case / "case.py")), **options)
    if fixes.best is None:
        return "no fix", fixes
    (edit,) = fixes.best.edits
    try:
        printed(edit.text)
    except (RuntimeError, ValueError):
        return "harmful", fixes
    alike = [one.stem for one in case.glob("*.py") if _behaves_like(edit.text, one)]
    if any(name.startswith("fixed") for name in alike):
        return "fixed", fixes
    return ("harmful" if alike else "other"), fixes


def _behaves_like(text, path):
    try:
        return prints_the_same(text, path.read_text())
    except (RuntimeError, ValueError):
        return False
