"""Works through each lesson in a real kernel, as a learner who runs each starter and solution.

The learner also puts a right fix into every faulty cell, as the widget's "Use this" does.
"""

import re
import sys
from dataclasses import dataclass, field
from functools import cache

import pytest

from gradblame.course import check_task, show_solution
from gradblame.course.tasks.task import all_tasks
from gradblame.model.errors import GradblameError
from support.kernel import running_kernel
from support.lessons import (
    LESSONS,
    TASK_LESSONS,
    cells,
    checking_lines,
    edited,
    edits_named_by,
    offered_edits,
    stored_verdicts,
    task_in,
)


@dataclass
class WorkedLesson:
    """What the cells of one lesson showed."""

    starters: dict[str, str] = field(default_factory=dict)
    solutions: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)


def answer_task(kernel, cell, worked):
    name = task_in(cell)
    worked.starters[name] = kernel.run(cell.source).text
    worked.solutions[name] = kernel.run(all_tasks()[name].solution + checking_lines(cell)).text


def with_a_right_fix(path, cell):
    if not (name := edits_named_by(cell)):
        return cell.source
    verdicts = stored_verdicts(path)[name]
    label = next(label for label in verdicts if verdicts[label] in ("verified", "changed"))
    return edited(cell.source, offered_edits(path)[name][label].items())


@pytest.fixture(scope="module")
def work_through(tmp_path_factory):
    """Work through a lesson once, however many tests ask for it."""

    @cache
    def run(path):
        worked = WorkedLesson()
        with running_kernel(sys.executable, tmp_path_factory.mktemp("lesson")) as kernel:
            for cell in cells(path, "code"):
                if task_in(cell):
                    answer_task(kernel, cell, worked)
                    continue
                executed = kernel.run(with_a_right_fix(path, cell))
                worked.texts.append(executed.text)
                if executed.error:
                    worked.errors.append(executed.text)
        return worked

    return run


@pytest.fixture(params=TASK_LESSONS, ids=lambda path: path.stem)
def worked(request, work_through):
    return work_through(request.param)


def test_each_starter_fails(worked):
    assert len(worked.starters) >= 2
    for name, reply in worked.starters.items():
        assert "✗ Not yet." in reply, name


def test_each_solution_passes(worked):
    assert len(worked.solutions) >= 2
    for name, reply in worked.solutions.items():
        assert reply.startswith("✓ Passed."), f"{name}: {reply}"


def test_the_rest_of_the_lesson_runs_after_a_fix_is_used(worked):
    assert worked.errors == []


def test_the_hunt_ends_with_gradblame_naming_the_first_write(work_through):
    (report,) = [text for text in work_through(LESSONS[5]).texts if "overwritten:" in text]
    assert re.search(r"batch\[:, :, 0\] = 0\n +\^", report)


def test_the_finished_engine_agrees_with_pytorch(work_through):
    rows = work_through(LESSONS[10]).texts[-1].splitlines()[1:]
    assert [row.split()[-1] for row in rows] == ["same"] * 5
    assert [row.split()[1] == "error" for row in rows] == [False, False, True, True, False]


def test_a_misspelled_task_gets_a_suggestion():
    with pytest.raises(GradblameError, match='Did you mean "own-memory"'):
        show_solution("own_memory")


def test_a_check_says_how_many_answers_it_takes():
    with pytest.raises(GradblameError, match="3 answers"):
        check_task("read-the-message", [4, 3])
