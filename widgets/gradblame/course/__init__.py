"""Exports what the course's notebooks import."""

from gradblame.course.hunts.practice import Practice
from gradblame.course.hunts.self_tests import course_gain
from gradblame.course.lesson import draw, expect_error, show_verdicts
from gradblame.course.progress_tables import course_progress
from gradblame.course.sheet import Sheet
from gradblame.course.tasks import check_task, show_solution
from gradblame.trial import preload

preload("gradblame.course", "gymnasium", "torchviz")

__all__ = [
    "Practice",
    "Sheet",
    "check_task",
    "course_gain",
    "course_progress",
    "draw",
    "expect_error",
    "show_solution",
    "show_verdicts",
]
