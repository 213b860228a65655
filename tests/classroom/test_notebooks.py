"""The committed exercise notebooks are what their one source gives."""

from pathlib import Path

import nbformat
import pytest

from gradblame.course.authoring import INSTALL, write_course
from gradblame.course.catalog import all_sheets

COURSE = Path(__file__).parents[2] / "notebooks"

# Learners' notebooks refer to these names. A sheet may be added, but none of these may change.
RELEASED = {
    "1-overwritten": "softplus residuals muted-key skip-connection sliding-window planner",
    "2-leaves-and-views": (
        "descent-by-hand forget-gate start-token gated-unit distance-table unit-rows"
    ),
    "3-backward-twice": "two-heads micro-batches blend long-signal running-centre",
    "4-cut-graphs": "ragged-batch sparse-weights rounded-codes shared-helper matching-slopes",
    "5-silent-faults": "torque growing-steps sensor averaged-weights distillation",
    "6-on-your-own": "blind-spot recipe-search corridor-agent",
}


@pytest.mark.parametrize("part", ["exercises", "solutions"])
def test_notebooks_are_in_step_with_their_source(tmp_path, part):
    write_course(tmp_path)
    made, committed = (
        {path.name: nbformat.read(path, 4) for path in (root / part).glob("*.ipynb")}
        for root in (tmp_path, COURSE)
    )
    assert made == committed, "run: python -m gradblame.course.authoring notebooks"
    for notebook in made.values():
        nbformat.validate(notebook)


def test_released_names_keep_their_meaning():
    now = {sheet.name: " ".join(each.id for each in sheet.exercises) for sheet in all_sheets()}
    assert now.items() >= RELEASED.items()


def test_every_exercise_has_staged_hints_and_an_explanation_that_only_the_solutions_show():
    for sheet in all_sheets():
        exercises, solutions = (
            "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
            for path in (
                COURSE / part / f"{sheet.name}.ipynb" for part in ("exercises", "solutions")
            )
        )
        for exercise in sheet.exercises:
            assert len(exercise.hints) >= 2
            assert all(hint in exercises for hint in exercise.hints)
            assert exercise.explanation.strip() in solutions
            assert exercise.explanation.strip() not in exercises


def test_the_install_cell_is_the_lessons():
    lesson = nbformat.read(COURSE / "00-graphs-and-versions.ipynb", 4)
    assert next(cell.source for cell in lesson.cells if cell.cell_type == "code") == INSTALL
