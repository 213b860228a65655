"""Gives wrong answers, and right ones in other styles, to each task's check, in this process."""

import ast
import linecache
import re
import tomllib
from functools import cache
from itertools import count
from pathlib import Path

import pytest
import torch

from gradblame.course.tasks.task import all_tasks
from support.lessons import COURSE, cells, checking_lines, edited, task_in

WRONG, RIGHT = (
    tomllib.loads(Path(__file__).with_name(name).read_text("utf-8"))
    for name in ("wrong_answers.toml", "other_right_answers.toml")
)
DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
CELL_NUMBERS = count(1)

pytestmark = pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")


def each_answer(answers):
    cases = [
        pytest.param(task, answer, id=f"{task}-{number}")
        for task in answers
        for number, answer in enumerate(answers[task], 1)
    ]
    return pytest.mark.parametrize(("task", "answer"), cases)


@cache
def definitions_in(source):
    """Return a cell's imports, functions, classes and dicts, without the programs that it runs."""
    body = ast.parse(re.sub(r"^( *)%.*", r"\1pass", source, flags=re.M)).body
    kept = [each for each in body if isinstance(each, DEFINITIONS) or is_empty_dict(each)]
    return compile(ast.Module(kept, []), "<definitions>", "exec")


def is_empty_dict(statement):
    return isinstance(statement, ast.Assign) and ast.unparse(statement.value) == "{}"


class Lesson:
    """The variables of a learner who has solved every task before `task`."""

    def __init__(self, task):
        self.variables, self.checks = {}, {}
        for cell in cells(COURSE / f"{all_tasks()[task].lesson}.ipynb", "code"):
            exec(definitions_in(cell.source), self.variables)
            if name := task_in(cell):
                self.checks[name] = re.search(r"check_task\(.*", checking_lines(cell))[0]
                if name == task:
                    break
                self.run(all_tasks()[name].solution)

    def run(self, source):
        file = f"<cell {next(CELL_NUMBERS)}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), self.variables)

    def answer(self, task, edits=()):
        """Run the task's solution with these edits, and return the check's reply on one line."""
        self.run(edited(all_tasks()[task].solution, edits))
        return " ".join(repr(eval(self.checks[task], self.variables)).split())


@pytest.mark.parametrize("task", all_tasks())
def test_each_task_has_three_wrong_answers_and_two_other_right_ones(task):
    assert len(WRONG[task]) >= 3
    assert len(RIGHT[task]) >= 2


@each_answer(WRONG)
def test_a_wrong_answer_fails_with_its_own_advice(task, answer):
    reply = Lesson(task).answer(task, answer["edits"])
    assert reply.startswith("✗ Not yet.")
    assert answer["says"] in reply
    assert "builds on" not in reply


@each_answer(RIGHT)
def test_a_right_answer_passes_and_so_does_the_next_task(task, answer):
    names = [each.name for each in all_tasks().values() if each.lesson == all_tasks()[task].lesson]
    following = names[names.index(task) + 1 :][:1] if task.startswith("engine") else []
    lesson = Lesson([task, *following][-1])
    for name, edits in [(task, answer["edits"]), *((name, ()) for name in following)]:
        reply = lesson.answer(name, edits)
        assert reply.startswith("✓ Passed."), reply


def test_a_reply_shows_inputs_that_give_its_numbers():
    reply = Lesson("custom-backward").answer("custom-backward", [("grad * x.", "x.")])
    got, index, want = re.search(r"has (\S+) at `\[(\d)\]`, where (\S+) is right", reply).groups()
    x, factors = (ast.literal_eval(each) for each in re.findall(r" = (\[.*?\])", reply))
    slope = torch.tensor(x[int(index)]).sigmoid().item()
    assert (float(got), float(want)) == pytest.approx((slope, slope * factors[int(index)]), 1e-4)


def test_a_learners_print_is_shown_for_the_failing_example_only(capsys):
    lesson, probe = Lesson("own-memory"), ("    return", "    print('probe')\n    return")
    lesson.answer("own-memory", [probe])
    assert capsys.readouterr().out == ""
    lesson.answer("own-memory", [probe, ("clone()", "detach().clone()")])
    assert capsys.readouterr().out == "probe\n"


def test_a_check_leaves_the_learners_random_numbers_alone():
    lesson, before = Lesson("own-memory"), torch.get_rng_state()
    lesson.answer("own-memory")
    assert torch.equal(torch.get_rng_state(), before)


def test_a_mistake_in_the_version_counter_fails_no_earlier_task_and_is_shown_in_the_later_one():
    lesson = Lesson("engine-views")
    typo = [("self.version = tensor.counter.version", "self.version = tensor.version")]
    assert re.search(r"Raised in cell \d+, line 5", lesson.answer("engine-version-counter", typo))
    for earlier in ("engine-saved-values", "engine-backward", "engine-wrong-gradient"):
        assert lesson.answer(earlier).startswith("✓ Passed.")
    reply = lesson.answer("engine-views")
    assert "builds on task 5" in reply
    assert "line 5: self.version = tensor.version AttributeError" in reply


def test_running_task_4_again_leaves_the_later_tasks_right():
    lesson = Lesson("engine-views")
    (cell,) = [
        cell
        for cell in cells(COURSE / "10-build-autograd.ipynb", "code")
        if task_in(cell) == "engine-wrong-gradient"
    ]
    lesson.run(cell.source)
    assert lesson.answer("engine-views").startswith("✓ Passed.")


def test_task_4_of_an_earlier_release_passes_and_task_6_says_how_to_get_write_back():
    lesson = Lesson("engine-views")
    lesson.run("def write(tensor, values):\n    tensor.values[...] = values\n")
    reply = lesson.answer("engine-wrong-gradient", [("b.values[...] = 0.0", "write(b, 0.0)")])
    assert reply.startswith("✓ Passed.")
    assert "run the cell of task 5 again" in lesson.answer("engine-views")
