"""Small programs to judge, and short ways to edit them."""

import re
from textwrap import dedent
from unittest import mock

from gradblame.model.site import Source
from gradblame.source import cells_program
from gradblame.trial import Judge, Limits
from gradblame.trial.judging import stop_rule

IMPORTS = "import numpy as np, torch; from torch import nn; import torch.nn.functional as F"
PATIENT = Limits(time=600)

# `hidden += 1` overwrites what tanh saved.
TRAINING = """\
body, head = nn.Linear(3, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
for step in range(12):
    x = torch.randn(8, 3)
    hidden = body(x).tanh()
    hidden += 1
    loss = F.mse_loss(head(hidden), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
FIX = {"hidden += 1": "hidden = hidden + 1"}

# A decorator or a context manager, for a test that is not about the length of a comparison.
short_comparisons = mock.patch.multiple(
    stop_rule,
    USUAL=stop_rule.GLANCE._replace(calls=20),
    PATIENT=stop_rule.PATIENT._replace(calls=400),
)


def program(text):
    """Two cells: the imports, then `text` as "cell 2"."""
    return cells_program([Source("cell 1", IMPORTS), Source("cell 2", dedent(text))])


def edited(text, changes):
    text = dedent(text)
    for old, new in changes.items():
        assert old in text, f"the edit does not apply: {old!r}"
        text = text.replace(old, new)
    return text


def judged(text, changes, limits=PATIENT):
    return Judge(program(text), limits).judge(program(edited(text, changes)))


def verdict_of(text, changes):
    """The verdict and its reason, so that a failed assertion shows both."""
    judgement = judged(text, changes)
    return f"{judgement.verdict}: {judgement.reason}"


def check(text, *expectations):
    """Each expectation is an edit, and a pattern for the start of "verdict: reason"."""
    judge = Judge(program(text), PATIENT)
    for changes, pattern in expectations:
        judgement = judge.judge(program(edited(text, changes)))
        said = f"{judgement.verdict}: {judgement.reason}"
        assert re.match(pattern, said), f"{changes}\n{said}"
