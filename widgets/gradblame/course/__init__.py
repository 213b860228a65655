"""What the course's notebooks import."""

from gradblame.course.lesson import draw, expect_error
from gradblame.course.sheet import Sheet

__all__ = ["Sheet", "draw", "expect_error"]
