"""What the course's notebooks import."""

from gradblame.course.lesson import draw, expect_error

__all__ = ["draw", "expect_error"]
