"""Plain data: the plan for one run, and the gradients, updates and buffers that it sampled."""

from __future__ import annotations

import hashlib
import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from msgspec import Struct, field, structs
from numpy.typing import NDArray

from gradblame.trial.line_sets import LineLog, Statement

Vector = NDArray[np.floating]
Role = Literal["control", "reference", "edit"]
Hidden = Literal["", "loss", "gradient"]

WAIT = 60.0
"""Seconds past the fault for which a run waits for an edited line, if no time limit is set."""
RUN_ON = 5.0
"""A program that ends within this many seconds of its first backward call runs to its end."""

UNNAMED = "<tensor of shape "
"""How the name starts of a tensor to which no variable leads."""

_EXACT_UP_TO, _COARSE_UP_TO = 16_384, 256
_FINE_COLUMNS, _COARSE_COLUMNS = 1021, 61  # primes, so that no layer's width lines up with them
_PROJECTED_SIZE = 16
"""A difference escapes `projected` only if it is orthogonal to this many random directions."""


class LaterRead(Struct, frozen=True):
    """An op that reads a tensor after the guilty line has written to it."""

    code: str
    """The text of its line, by which it is found again in an edit."""
    at: int
    number: int
    """It is the nth op of that line since the last backward call."""
    old: tuple[float, float]
    """A checksum of the tensor before the write."""
    name: str = ""
    place: tuple[str, int] = ("", 0)
    """Only an edit's run sets these two, where it finds the old value."""


class LeadIn(Struct, frozen=True):
    """The part of a run that is not sampled. See NOTE [Lead-in]."""

    notes: tuple[str, ...]
    """What the control could not see. An edit's watch must not miss more."""
    passes: tuple[Pass, ...] = ()
    """The control's first backward calls. The lead-in lasts from the start until their end."""
    ops: tuple[int, int] = (0, 0)
    """Without `passes`: after how many torch calls it begins, and after how many it ends."""
    is_watched: bool = False
    """With `passes`: only the sampling is left out."""

    @property
    def unwatched_calls(self) -> int:
        return 0 if self.is_watched else len(self.passes)


class Start(Struct, frozen=True):
    """The value that a tensor starts from, by which it is found in another program."""

    shape: tuple[int, ...]
    numbers: bytes
    """From `projected`, as little-endian floats of 64 bits."""


Varied = tuple[Start, ...] | Literal["scaled"]
"""The values to replace by others, or else: scale the gradient with which each backward starts."""


class RunPlan(Struct, frozen=True):
    """How a worker runs the program, and for how long."""

    role: Role
    fault: int | None = None
    """How many backward calls end before the last fault. None for a program with no finding."""
    lift: Literal["", "no_grad", "record", "copy", "skip"] = ""
    """Empty: PyTorch's checks stay on. Otherwise, how a write that it refuses is made: under
    `no_grad`, recorded by autograd, out of place, or not at all. See NOTE [Reference run]."""
    plain_checkpoints: bool = False
    plain_inference: bool = False
    twin: Literal["", "exact", "rounded"] = ""
    """A second reference. `rounded` rounds each backward pass differently, to see if it matters."""
    calls: int | None = None
    """The backward calls of another run, with which this one must catch up."""
    updates: dict[str, int] | None = None
    """With `calls`: how often each tensor must be updated. None: run to the end."""
    awaited: tuple[Statement, ...] = ()
    """Go on until these have run, and for a round of steps after that."""
    may_skip_lines: bool = True
    """Whether the log of lines may have gaps, for speed. See `LineLog.has_gaps`."""
    run_on: float = 0.0
    """Go on until this many seconds after the first backward call, in case the program ends."""
    limit: float | None = None
    """The user's time limit, of which each stage of the run gets a share."""
    longest_pause: float | None = None
    """Stop the run if it makes no backward call for this many seconds."""
    guilty_lines: tuple[tuple[str, int], ...] = ()
    """For a reference: note the later reads of what these lines write."""
    later_reads: tuple[LaterRead, ...] = ()
    """For an edit: those reads."""
    looks_for_nans: bool = False
    """For an edit: set `GradientTrace.hidden_nan`."""
    lead_in: LeadIn | None = None
    varied: Varied = ()
    """See worker/sampling/variation.py."""


class Sample(Struct, frozen=True, array_like=True):
    """A tensor's numbers, or a sketch of them that keeps norms and differences."""

    at: int
    """How many backward calls had ended."""
    data: bytes
    dtype: str

    @property
    def vector(self) -> Vector:
        return np.frombuffer(self.data, self.dtype).astype(np.float64)

    @property
    def norm(self) -> float:
        with np.errstate(all="ignore"):
            return float(np.linalg.norm(self.vector))

    def minus(self, other: Sample) -> Sample:
        """Return the difference, which is infinite if the two tensors differ in size."""
        mine, theirs = self.vector, other.vector
        if mine.size != theirs.size:
            mine, theirs = coarse(mine), coarse(theirs)
        with np.errstate(all="ignore"):
            difference = mine - theirs if mine.size == theirs.size else np.array([np.inf])
        return Sample(self.at, difference.tobytes(), "f8")

    def distance(self, other: Sample) -> float:
        return 0.0 if self.data == other.data and self.norm < np.inf else self.minus(other).norm


class TensorHistory(Struct):
    """One parameter, other leaf or buffer, through a run."""

    name: str
    network: str
    kind: Literal["parameter", "leaf", "buffer"]
    shape: tuple[int, ...]
    eps: float
    values: list[Sample] = []
    """Its value when first seen. For a buffer, each value that it took."""
    applied: list[Sample] = []
    """Its gradient at each optimizer step or update by hand."""
    updates: list[Sample] = []
    read: list[Sample] = []
    """Gradients that the program looked at."""
    partial: list[int] = []
    """The `at` of each gradient in `read` to which backward went on to add."""
    left: list[Sample] = []
    """Gradients that it neither applied nor looked at."""
    stepped: bool = False
    """An optimizer has stepped it."""
    refused: bool = False
    """PyTorch refused a write to it."""
    earlier_steps: int | None = 0
    """Its optimizer's steps in a lead-in. None if it may have been updated by hand there."""


class Pass(Struct, frozen=True, array_like=True):
    """One backward call: the sum of its roots, and a checksum of the random generators."""

    loss: float | None
    random_state: int
    """0 in a control and in a lead-in."""
    steps: int = 0
    scheduler_steps: int = 0
    """Of all optimizers, and of all learning-rate schedulers, before this call."""
    is_empty: bool = False
    """It is a call of `autograd.grad` in which no input got a gradient."""


class RefusedWrite(Struct, frozen=True):
    """A write that PyTorch refused, and that the reference made all the same."""

    at: int
    target: int | None
    """Index in `GradientTrace.histories`, if the target is a leaf."""
    drops_gradient: bool
    """Making it under `no_grad` drops a gradient, unless the target turns out to be trained."""
    sources: tuple[int, ...] = ()
    """The tensors in an optimizer from which the written value was computed."""
    value_has_gradient: bool = False
    """False for `x /= 4`, where `no_grad` drops only the write's own derivative."""
    has_slope: bool = False
    """It has a derivative of its own. For a parameter, only its first write is measured."""


class GradientTrace(Struct, frozen=True):
    """Everything that was sampled in one run."""

    histories: tuple[TensorHistory, ...] = ()
    """In the order of creation."""
    passes: tuple[Pass, ...] = ()
    steps: int = 0
    refused_writes: tuple[RefusedWrite, ...] = ()
    checkpointed: bool = False
    """A checkpoint was run as a plain call."""
    autocast_eps: float = 0.0
    """The epsilon of the coarsest dtype that autocast computed in."""
    finished: bool = True
    """False if the run was stopped, or raised."""
    lines: LineLog = field(default_factory=LineLog)
    rounds: tuple[int, ...] = ()
    """When each round of steps after the fault began. See worker/sampling/stop_rule.py."""
    usual_calls: int | None = None
    """How many backward calls are compared if the program is long and no edited line is late."""
    later_reads: tuple[LaterRead, ...] = ()
    hidden_nan: Hidden = ""
    """What was not finite at some point, whether or not it reached an optimizer."""
    state_after_lead_in: int = 0
    """A checksum of what a lead-in with backward calls has computed."""

    @property
    def trains(self) -> bool:
        return self.steps > 0 or any(history.applied for history in self.histories)

    def until(self, calls: int) -> GradientTrace:
        """Return the trace of a run that was stopped after that many backward calls."""
        if calls >= len(self.passes):
            return self
        histories = tuple(_history_until(history, calls) for history in self.histories)
        return structs.replace(
            self,
            histories=histories,
            passes=self.passes[:calls],
            refused_writes=tuple(write for write in self.refused_writes if write.at <= calls),
            finished=False,
            rounds=tuple(start for start in self.rounds if start <= calls),
            later_reads=tuple(read for read in self.later_reads if read.at <= calls),
        )


def _history_until(history: TensorHistory, calls: int) -> TensorHistory:
    kept = {
        name: [sample for sample in getattr(history, name) if sample.at <= calls]
        for name in ("values", "applied", "updates", "read", "left")
    }
    return structs.replace(history, **kept)


def update_counts(histories: Iterable[TensorHistory], before: float = math.inf) -> dict[str, int]:
    """Return how often each tensor was updated before that many backward calls had ended."""
    return {
        history.name: bisect_left(history.updates, before, key=lambda update: update.at)
        for history in histories
        if history.updates
    }


def round_after(rounds: Sequence[int], time: int) -> int | None:
    """Return the end of the first whole round after `time`, or None if there is none yet."""
    later = bisect_left(rounds, time) + 1
    return rounds[later] if later < len(rounds) else None


def fine(numbers: Vector) -> Vector:
    """Return the numbers themselves, or for a large tensor a sketch of about 4,000."""
    return numbers if numbers.size <= _EXACT_UP_TO else _fold(numbers, _FINE_COLUMNS)


def coarse(numbers: Vector) -> Vector:
    """Return a sketch of about 250 numbers. A fine sketch made coarse is comparable with it."""
    return numbers if numbers.size <= _COARSE_UP_TO else _fold(numbers, _COARSE_COLUMNS)


def projected(numbers: Vector) -> Vector:
    """Return a sketch of at most 16 numbers. Private sheets store it, so it must not change."""
    numbers = coarse(numbers)
    with np.errstate(all="ignore"):
        return _directions(numbers.size) @ numbers if numbers.size > _PROJECTED_SIZE else numbers


@lru_cache(maxsize=_COARSE_UP_TO)
def _directions(size: int) -> Vector:
    """Return a projection that keeps norms on average. A hash is the same in every NumPy."""
    noise = np.frombuffer(hashlib.shake_128(b"gradblame").digest(_PROJECTED_SIZE * size), np.int8)
    matrix = noise.reshape(_PROJECTED_SIZE, size) + 0.5
    unit_columns: Vector = matrix / np.linalg.norm(matrix, axis=0)
    return unit_columns


def _fold(numbers: Vector, columns: int) -> Vector:
    """Return a fixed random projection, to which every element contributes."""
    rows = -(-numbers.size // columns)
    padded = np.zeros(rows * columns)
    padded[: numbers.size] = numbers
    with np.errstate(all="ignore"):  # `@` would wake BLAS threads, which compete with torch's
        folded: Vector = np.einsum("kr,rc->kc", _projection(rows), padded.reshape(rows, columns))
    return folded.ravel()


@lru_cache(maxsize=256)
def _projection(rows: int) -> Vector:
    weights = np.random.default_rng(0).standard_normal((4, rows))
    unit_columns: Vector = weights / np.linalg.norm(weights, axis=0)
    return unit_columns
