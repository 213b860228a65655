"""Keeps a tensor as a few numbers that preserve its norm and its distance from another."""

from __future__ import annotations

import hashlib
import math
from functools import cached_property, lru_cache

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Vector = NDArray[np.floating]

_EXACT_UP_TO, _COARSE_UP_TO = 16_384, 256
_FINE_COLUMNS, _COARSE_COLUMNS = 1021, 61  # primes, so that no layer's width lines up with them
PROJECTED_SIZE = 16
"""A difference escapes `projected` only if it is orthogonal to this many random directions."""


class Sample(Struct, frozen=True, array_like=True, dict=True):
    """A tensor's numbers, or a sketch of them that keeps norms and differences."""

    at: int
    """How many backward calls had ended."""
    data: bytes
    dtype: str

    @property
    def vector(self) -> Vector:
        return np.frombuffer(self.data, self.dtype).astype(np.float64)

    @cached_property
    def norm(self) -> float:
        vector = self.vector
        return math.sqrt(np.einsum("i,i", vector, vector))  # this wakes no BLAS thread

    def minus(self, other: Sample) -> Sample:
        """Return the difference, which is infinite if the two tensors differ in size."""
        mine, theirs = self.vector, other.vector
        for smaller in (coarse, projected):
            if mine.size != theirs.size:
                mine, theirs = smaller(mine), smaller(theirs)
        with np.errstate(all="ignore"):
            difference = mine - theirs if mine.size == theirs.size else np.array([np.inf])
        return Sample(self.at, difference.tobytes(), "f8")

    def distance(self, other: Sample) -> float:
        return 0.0 if self.data == other.data and self.norm < np.inf else self.minus(other).norm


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
        return _directions(numbers.size) @ numbers if numbers.size > PROJECTED_SIZE else numbers


@lru_cache(maxsize=_COARSE_UP_TO)
def _directions(size: int) -> Vector:
    """Return a projection that keeps norms on average. A hash is the same in every NumPy."""
    noise = np.frombuffer(hashlib.shake_128(b"gradblame").digest(PROJECTED_SIZE * size), np.int8)
    matrix = noise.reshape(PROJECTED_SIZE, size) + 0.5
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
