"""Checks the tasks of lesson 7."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from gradblame.course.tasks.comparing import Function, require_same_training
from gradblame.course.tasks.examples import between, numbers


def many_heads(update: Function) -> str:
    def right(trunk: Any, heads: Any, optimizer: Any, x: Tensor, targets: Tensor) -> None:
        optimizer.zero_grad()
        for head, target in zip(heads, targets, strict=True):
            mse_loss(head(trunk(x).tanh()), target).backward()
        optimizer.step()

    def arguments() -> dict[str, Any]:
        trunk, count, size = nn.Linear(4, 6), between(1, 4), between(3, 8)
        heads = nn.ModuleList(nn.Linear(6, 1) for _ in range(count))
        optimizer = torch.optim.SGD([*trunk.parameters(), *heads.parameters()], lr=0.1)
        batch = {"x": numbers(size, 4), "targets": numbers(count, size, 1)}
        return {"trunk": trunk, "heads": heads, "optimizer": optimizer, **batch}

    problems = {
        "heads": "The heads' weights are wrong. Clear the gradients, and step once, on the sum of "
        "the losses.",
        "trunk": "The trunk's weights are wrong. It should learn from every head's loss.",
    }
    stale = "One call is right, but a second call applies the gradients of the first one again."
    require_same_training(update, [right], arguments, problems)
    require_same_training(update, [right], arguments, dict.fromkeys(problems, stale), calls=2)
    return "All the losses should train the trunk, so their gradients are added before one step."


def truncate_the_history(train: Function) -> str:
    mistakes = {
        "You cut the graph at every time step, so the network cannot learn to remember. "
        "Cut it once for each piece.": partial(_train, cut_inside=True),
        "Each piece starts from zeros, so the network forgets the earlier pieces. "
        "Keep the values of `hidden`, and drop only its graph.": partial(_train, forget=True),
    }
    problem = "The weights are wrong. Change only what passes from one piece to the next."
    require_same_training(train, [_train], _recurrent, {"rnn": problem}, mistakes)
    return "The gradient flows back to the start of each piece. The values flow on to the next one."


def _recurrent() -> dict[str, Any]:
    rnn = nn.RNNCell(1, 4)
    optimizer = torch.optim.SGD(rnn.parameters(), lr=0.3)
    pieces = numbers(between(2, 4), between(3, 6), 1, 1)
    return {"rnn": rnn, "optimizer": optimizer, "pieces": pieces}


def _train(*arguments: Any, cut_inside: bool = False, forget: bool = False) -> None:
    """Train as the task asks, or with one of the two usual mistakes."""
    rnn, optimizer, pieces = arguments
    hidden = torch.zeros(1, 4)
    for piece in pieces:
        hidden = torch.zeros(1, 4) if forget else hidden.detach()
        for value in piece[:-1]:
            hidden = rnn(value, hidden.detach() if cut_inside else hidden)
        optimizer.zero_grad()
        mse_loss(hidden[:, :1], piece[-1]).backward()
        optimizer.step()
