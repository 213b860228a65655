"""What a learner sees, in a real kernel."""

import sys
from pathlib import Path

import pytest

from gradblame.course import Sheet
from gradblame.course.catalog import course_sheets
from gradblame.course.saved_notebooks import answer_cell
from gradblame.model.errors import GradblameError
from support.kernel import running_kernel

SAVED = Path(__file__).parents[1] / "stored" / "f4d354e" / "1-overwritten.ipynb"
EXERCISES = {exercise.id: exercise for sheet in course_sheets() for exercise in sheet.exercises}
SET_UP = 'from gradblame.course import Sheet\nsheet = Sheet("1-overwritten")\nsheet.progress()'
AS_AFTER_A_RESTART = 'get_ipython().magics_manager.magics["cell"].pop("exercise", None)'


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with running_kernel(sys.executable, tmp_path_factory.mktemp("learner")) as kernel:
        yield kernel


@pytest.fixture
def kernel(started):
    assert not started.run(f"{AS_AFTER_A_RESTART}\n{SET_UP}").error
    return started


def attempt(kernel, name, *edits, cell_id="answer"):
    executed = kernel.run(answer_cell(name, EXERCISES[name].edited(edits)), cell_id)
    assert not executed.error, executed.text  # or "Run all" would stop here
    return executed


def has_graph(executed):
    return any("application/vnd.jupyter.widget-view+json" in each for each in executed.displays)


def test_a_starter_shows_pytorchs_error_and_the_graph(kernel):
    executed = attempt(kernel, "softplus")
    assert "RuntimeError: one of the variables needed" in executed.text
    assert "✗ Not yet." in executed.text
    assert has_graph(executed)
    assert f"cell {kernel.run('len(In) - 2').text.strip()}:6" in executed.text


def test_a_fix_shows_its_prints_the_explanation_and_the_progress(kernel):
    text = attempt(kernel, "softplus", ("y += 1", "y = 1 + y")).text
    assert text.startswith("tensor([0.2689, 0.5000, 0.8808])\n✓ Passed.")
    assert "`exp` saves its own output" in text
    assert "1 of 6 passed" in text
    assert kernel.run("y._version").text == "0\n"
    assert kernel.run(SET_UP).text.startswith("1 of 6 passed")

    attempt(kernel, "softplus")
    assert kernel.run("sheet.progress()").text.startswith("0 of 6 passed")


@pytest.mark.parametrize(
    ("lines", "reply", "opens"),
    [
        ([], "end the line that you blame with `# guilty`", False),
        (["out = self.first(x)"], "is not to blame", False),
        (["target).square().mean()"], "Look inside what it calls", False),
        (["loss.backward()"], "meets the fault, but did not cause it", False),
        (["self.second(out)\n        out.relu_()"], "saves a tensor for backward", False),
        (["out += x", "loss.backward()"], "Mark only one line", False),
        (["out += x"], "That is the guilty line", True),
    ],
)
def test_the_graph_stays_closed_until_the_line_is_named(kernel, lines, reply, opens):
    executed = attempt(kernel, "skip-connection", *((line, f"{line}  # guilty") for line in lines))
    assert reply in executed.text
    assert has_graph(executed) == opens
    assert ("out += x" in executed.text) == opens


@pytest.mark.parametrize(
    ("name", "line"), [("distillation", "teacher(x)"), ("word-tagger", "lr=0.1)")]
)
def test_a_line_that_only_takes_part_does_not_open_the_graph(kernel, name, line):
    executed = attempt(kernel, name, (line, f"{line}  # guilty"))
    assert "takes part in the fault" in executed.text
    assert not has_graph(executed)


def test_a_mark_in_a_correct_program_is_answered(kernel):
    assert "is not guilty" not in attempt(kernel, "rounded-codes").text
    marked = attempt(kernel, "rounded-codes", ("import torch\n", "import torch  # guilty\n"))
    assert "The line that you marked is not guilty" in marked.text


def test_the_line_that_must_change_is_told_from_the_guilty_one(kernel):
    line = "output.mean(dim=0)"
    text = attempt(kernel, "running-centre", (line, f"{line}  # guilty")).text
    assert "so the fix may well go there. Mark the line that overwrites." in text


def test_anomaly_mode_works_in_an_answer(kernel):
    detect = "with torch.autograd.detect_anomaly():\n    x.exp().add_(1).sum().backward()\ny = x"
    text = attempt(kernel, "softplus", ("y = x", detect)).text
    assert "x.exp().add_(1)" in text.partition("Traceback of forward call")[2].partition("Runt")[0]


def test_a_cell_that_never_ends_does_not_hang_the_kernel(kernel):
    kernel.run("from gradblame.course.check import LIMITS; from msgspec import structs")
    kernel.run("usual = LIMITS.time; structs.force_setattr(LIMITS, 'time', usual / 5)")
    try:
        executed = attempt(kernel, "softplus", ("y += 1", "while True: pass"))
    finally:
        kernel.run("structs.force_setattr(LIMITS, 'time', usual)")
    assert "was still running after 4 s" in executed.text


def test_a_mistyped_name_lists_the_right_ones(kernel):
    executed = kernel.run("%%exercise softpluss\npass")
    assert "This sheet has: softplus, residuals" in executed.text
    assert "Traceback" not in executed.text


def test_progress_saved_with_release_0_1_is_picked_up(kernel):
    kernel.run(f"{AS_AFTER_A_RESTART}\n__vsc_ipynb_file__ = {str(SAVED)!r}")
    try:
        assert kernel.run(SET_UP).text.startswith("2 of 6 passed")
    finally:
        kernel.run("del __vsc_ipynb_file__")


def test_the_progress_counts_the_best_copy_as_the_grade_does(kernel):
    def progress(**options):
        return kernel.run("sheet.progress()", **options).text[:6]

    attempt(kernel, "softplus", ("y += 1", "y = 1 + y"), cell_id="first")
    attempt(kernel, "softplus", cell_id="copy")
    assert progress() == "1 of 6"
    assert progress(deleted=["first"]) == "0 of 6"


def test_a_check_needs_no_notebook():
    sheet = Sheet("1-overwritten")
    assert sheet.check("softplus", EXERCISES["softplus"].solved()[0]).passed
    refused = sheet.check("softplus", EXERCISES["softplus"].edited([("y +=", "y.data +=")]))
    assert (refused.passed, "`.data` hides" in refused.reason) == (False, True)
    with pytest.raises(GradblameError, match="There are: 1-overwritten"):
        Sheet("overwritten")
