"""Values that left PyTorch as numbers or arrays, and where they come back."""

from __future__ import annotations

import ast

import torch

from gradblame.record.flow import Flow
from gradblame.record.stacks import Place
from gradblame.record.state import State
from gradblame.record.syntax import Span
from gradblame.record.traces import Crossing, joined

_MOST_PLACES = 64
_MOST_ANSWERS = 5000


class Escapes:
    def __init__(self, state: State) -> None:
        self._state = state
        self._latest: dict[Place, tuple[Crossing, ...]] = {}
        self._flows: dict[Place, Flow] = {}
        self._answers: dict[tuple[Place, ...], bool] = {}

    def add(self, place: Place, crossings: tuple[Crossing, ...]) -> None:
        self._latest[place] = joined(self._latest.pop(place, ()), crossings)
        if len(self._latest) > _MOST_PLACES:
            oldest = next(iter(self._latest))
            del self._latest[oldest]
            self._flows.pop(oldest, None)
        if len(self._answers) > _MOST_ANSWERS:
            self._answers.clear()

    def __bool__(self) -> bool:
        return bool(self._latest)

    def reaching(self, target: Place) -> tuple[Crossing, ...]:
        found: tuple[Crossing, ...] = ()
        for place, crossings in self._latest.items():
            if (place, target) not in self._answers:
                self._answers[place, target] = self._flow(place).reaches(target)
            if self._answers[place, target]:
                found = joined(found, crossings)
        return found

    def added_to(self, live: torch.Tensor, addition: Place) -> tuple[Crossing, ...]:
        """The escapes that make up the other side of `live + constant`."""
        found: tuple[Crossing, ...] = ()
        if live.grad_fn is None:
            return found
        maker = self._state.history.origin_of(live.grad_fn).place
        for place, crossings in self._latest.items():
            if (place, addition, maker) not in self._answers:
                side = self._other_side(addition, maker)
                self._answers[place, addition, maker] = bool(
                    side and self._flow(place).is_in(*side)
                )
            if self._answers[place, addition, maker]:
                found = joined(found, crossings)
        return found

    def _flow(self, place: Place) -> Flow:
        if place not in self._flows:
            self._flows[place] = Flow(self._state.stacks, place)
        return self._flows[place]

    def _other_side(self, addition: Place, maker: Place) -> tuple[ast.AST, ast.AST] | None:
        """The operand that the op at `maker` did not make, and its scope; None if that is unclear."""
        if not addition.frames:
            return None
        syntax, span = self._state.stacks.locate(addition.frames[0])
        match syntax.node_at(span):
            case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
                sides = [side for side in (left, right) if not self._made(side, addition, maker)]
                return (sides[0], syntax.scope_of(left)) if len(sides) == 1 else None
        return None

    def _made(self, side: ast.expr, addition: Place, maker: Place) -> bool:
        for position in maker.frames:
            syntax, span = self._state.stacks.locate(position)
            same_code = position[0] is addition.frames[0][0]
            if same_code and span[1::2] == Span.of(side)[1::2]:
                return True
            if (name := syntax.assigned_name(span)) is not None:
                return name == ast.unparse(side)
        return False
