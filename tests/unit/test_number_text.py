"""How recorded numbers are written on the graph."""

import math

import pytest

from gradblame.model.values import GradientPair, Numbers
from gradblame.view.graph.number_text import gradient_texts, long_text, short_text, text_pair


def vector(*values):
    return Numbers((len(values),), math.hypot(*map(float, values)), values)


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        (Numbers((), 2.0, (-2.0,)), "-2"),
        (vector(1.0, math.e, -0.0), "[1, 2.72, 0]"),
        (vector(999.7, 12345.6, 2.5e7), "[1000, 12346, 2.5e7]"),
        (vector(1e-7, 123456789), "[1e-7, 123456789]"),
        (vector("nan", "inf", "-inf"), "[NaN, inf, -inf]"),
        (Numbers((2, 2), 5.5, (1.0, 2.0, 3.0, 4.0)), "[[1, 2], [3, 4]]"),
        (vector(*[0.125] * 16), "norm 0.5"),
        (Numbers((40, 30), "nan", nans=3, infinities=1), "NaN in 3 of 1,200"),
        (Numbers((40,), "inf", infinities=1), "inf in 1 of 40"),
        (Numbers((0, 3), 0.0), "norm 0"),
    ],
)
def test_short_text(numbers, text):
    assert short_text(numbers) == text


def test_the_inspector_lists_values_that_do_not_fit_the_graph():
    assert long_text(vector(*[0.125] * 16)) == f"{[0.125] * 16}, norm 0.5"


def test_two_close_values_get_enough_digits_to_differ():
    assert text_pair(vector(1.0, 2.0), vector(1.0, 2.0001)) == ("[1, 2]", "[1, 2.0001]")


def test_two_values_are_written_in_the_same_form():
    assert text_pair(vector(*[0.0] * 9), vector(*[1 / 3] * 9)) == ("norm 0", "norm 1")


@pytest.mark.parametrize(
    ("from_now", "change", "text"),
    [
        (Numbers((99,), 2.0), 2.0, "200% off"),
        (Numbers((99,), 2.0), 0.0, "norm 2 (the same)"),
        (Numbers((99,), "nan", nans=99), None, "NaN in 99 of 99"),
        (None, None, "an error"),
    ],
)
def test_a_gradient_says_how_far_off_it_is(from_now, change, text):
    pair = GradientPair(0, Numbers((99,), 2.0), from_now, change)
    assert gradient_texts(pair) == ("norm 2", text)
