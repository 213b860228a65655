"""Formats recorded values and gradients as short texts."""

from __future__ import annotations

import math
import re

from gradblame.model.values import GradientPair, Number, Numbers
from gradblame.text import percent

LONGEST_ON_GRAPH = 32
"""Characters. A tensor whose values take more shows its norm on the graph."""
_DIGITS, _MOST_DIGITS = 3, 8


def short_text(numbers: Numbers) -> str:
    """Return "[1, 2.72]" if that fits the graph, or else "norm 3.21" or "NaN in 3 of 40"."""
    return _texts([numbers], _DIGITS)[0]


def long_text(numbers: Numbers) -> str:
    """Return the values, if they were recorded, and the norm, for the inspector."""
    if not numbers.values:
        return _summary(numbers, 5)
    values = _nested(numbers.values, numbers.shape, 5)
    return values if len(numbers.values) == 1 else f"{values}, {_summary(numbers, 5)}"


def text_pair(before: Numbers, after: Numbers) -> tuple[str, str]:
    """Return two short texts of the same form, with enough digits to tell them apart."""
    pairs = [_texts([before, after], digits) for digits in range(_DIGITS, _MOST_DIGITS + 1)]
    first, second = next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])
    return first, second


def gradient_texts(pair: GradientPair, in_full: bool = False) -> tuple[str, str]:
    """Return the gradient from the saved values, and the one from the present values.

    The second says how far off it is. Two different gradients can have the same norm, so on the
    graph that share stands in place of its norm.
    """
    if pair.from_now is None:
        return (long_text if in_full else short_text)(pair.from_saved), "an error"
    both = pair.from_saved, pair.from_now
    from_saved, from_now = map(long_text, both) if in_full else text_pair(*both)
    if pair.change and not all(map(fits_graph, both)):
        if not in_full:
            return short_text(pair.from_saved), f"{percent(pair.change)} off"
        from_now += f" ({percent(pair.change)} off, in length and direction together)"
    elif pair.change is not None:
        from_now += f" ({percent(pair.change)} off)" if pair.change else " (the same)"
    return from_saved, from_now


def fits_graph(numbers: Numbers, digits: int = _DIGITS) -> bool:
    """Return whether the graph has room for the tensor's values."""
    values = numbers.values
    return bool(values) and len(_nested(values, numbers.shape, digits)) <= LONGEST_ON_GRAPH


def _texts(tensors: list[Numbers], digits: int) -> list[str]:
    if all(fits_graph(numbers, digits) for numbers in tensors):
        return [_nested(numbers.values, numbers.shape, digits) for numbers in tensors]
    return [_summary(numbers, digits) for numbers in tensors]


def _summary(numbers: Numbers, digits: int) -> str:
    if numbers.nans or numbers.infinities:
        name, found = ("NaN", numbers.nans) if numbers.nans else ("inf", numbers.infinities)
        return f"{name} in {found:,} of {math.prod(numbers.shape):,}"
    return f"norm {_number(numbers.norm, digits)}"


def _nested(values: tuple[Number, ...], shape: tuple[int, ...], digits: int) -> str:
    if not shape:
        return _number(values[0], digits)
    size = len(values) // shape[0]
    parts = (
        _nested(values[at : at + size], shape[1:], digits) for at in range(0, len(values), size)
    )
    return f"[{', '.join(parts)}]"


def _number(number: Number, digits: int) -> str:
    value = float(number)
    if math.isnan(value):
        return "NaN"
    if isinstance(number, int) or 10**digits <= abs(value) + 0.5 < 10**6:
        return str(round(number if isinstance(number, int) else value))
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", f"{value + 0.0:.{digits}g}")
