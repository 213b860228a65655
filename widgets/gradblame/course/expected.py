"""Turns a trial's trace into a recorded run, and compares another trace with it.

Only this file knows both forms. Recording projects each tensor onto a few numbers. The projection
is linear, so the trial's own comparison and tolerances apply to it unchanged.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from msgspec.structs import replace

from gradblame.course.sheet_record import RecordedRun, RecordedSample, RecordedTensor
from gradblame.model.judgement import Comparison
from gradblame.trial.compare.results import compare
from gradblame.trial.compare.tolerance import Spread, spread_of
from gradblame.trial.job import Start
from gradblame.trial.sketches import PROJECTED_SIZE, Sample, projected
from gradblame.trial.trace import GradientTrace, Pass, TensorHistory

_SAMPLED = ("values", "applied", "updates", "read", "left")
_COPIED = ("name", "network", "kind", "shape", "eps", "partial", "stepped")


def recorded(trace: GradientTrace, twin: GradientTrace | None = None) -> RecordedRun:
    """Return a run in the form that a private sheet stores.

    A sheet holds no weights to compare from, so it counts only as far as `twin`, a run that is
    rounded differently, agrees.
    """
    spread = spread_of(trace, twin) if twin else Spread()
    return RecordedRun(
        tuple(map(_recorded_tensor, trace.histories)),
        len(trace.passes),
        trace.steps,
        trace.autocast_eps,
        trace.finished,
        spread.steady_until,
        spread.distances,
    )


def comparisons(expected: RecordedRun, found: GradientTrace) -> tuple[Comparison, ...]:
    """Compare a run with a recorded one, network by network."""
    spread = Spread(expected.steady_until, distances=expected.noise)
    results = compare(_trace(expected), _trace(recorded(found)), spread)
    return tuple(each.public() for each in results)


def without_estimates(found: Iterable[Comparison], run: RecordedRun) -> tuple[Comparison, ...]:
    """Drop each figure that comes from a projection, since grading would show another one."""
    rough = {each.network for each in run.tensors if math.prod(each.shape) > PROJECTED_SIZE}
    return tuple(
        replace(each, difference=None) if each.network in rough else each for each in found
    )


def starting_values(run: RecordedRun) -> tuple[Start, ...]:
    """Return the first value of each tensor whose gradient counts."""
    trains = _trace(run).trains
    return tuple(
        Start(tensor.shape, tensor.values[0].numbers)
        for tensor in run.tensors
        if tensor.values and (tensor.applied or tensor.read or (tensor.left and not trains))
    )


def first_numbers(trace: GradientTrace) -> tuple[float, ...]:
    """Return the first loss, and the norm of the first tensor's starting value."""
    losses = [each.loss for each in trace.passes[:1] if each.loss is not None]
    return (*losses, *(sample.norm for each in trace.histories[:1] for sample in each.values[:1]))


def _recorded_tensor(history: TensorHistory) -> RecordedTensor:
    fields = {name: getattr(history, name) for name in _COPIED}
    for name in _SAMPLED:
        fields[name] = [
            RecordedSample(each.at, projected(each.vector).astype("<f8").tobytes())
            for each in getattr(history, name)
        ]
    return RecordedTensor(**fields)


def _history(tensor: RecordedTensor) -> TensorHistory:
    fields = {name: getattr(tensor, name) for name in _COPIED}
    for name in _SAMPLED:
        fields[name] = [Sample(each.at, each.numbers, "<f8") for each in getattr(tensor, name)]
    return TensorHistory(**fields)


def _trace(run: RecordedRun) -> GradientTrace:
    return GradientTrace(
        list(map(_history, run.tensors)),
        [Pass(None, 0)] * run.backward_calls,
        run.steps,
        autocast_eps=run.autocast_eps,
        finished=run.finished,
    )
