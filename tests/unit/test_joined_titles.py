"""The title of a fix with several steps says each kind of step once."""

from gradblame.repair.proposal import joined_title


def test_steps_that_differ_only_in_code_and_line_are_said_once():
    titles = ["Detach `a` for line 3", "Detach `b` for line 4"]
    assert joined_title(titles) == "Detach `a` and `b` for lines 3 and 4"


def test_different_steps_follow_each_other():
    titles = ["Freeze `a`", "Call `opt.step()`", "Freeze `a`"]
    assert joined_title(titles) == "Freeze `a`; then call `opt.step()`"
