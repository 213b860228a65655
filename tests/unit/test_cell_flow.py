"""Which cells of a kernel's history a trial needs, and which the user must rerun after an edit."""

from dataclasses import replace

import pytest

from gradblame.model.site import Source
from gradblame.source import cells_program
from gradblame.source.cell_flow import superseded_cells
from gradblame.source.diffs import patched
from gradblame.source.module_edits import cells_using
from gradblame.source.program import CellEffect, CellFailure, ReplayPlan
from gradblame.source.rerun_steps import CellGraph, KernelState

IMPORTS = "import torch\nrate = 0.1\ndef loss_of(out):\n    return out.sum()"
NET = "class Net(torch.nn.Module):\n    def forward(self, x):\n        return x"
DATA = "x = torch.randn(3)"
BUILD = "model = Net()\noptimizer = torch.optim.SGD(model.parameters(), rate)"
TRAIN = "for step in range(3):\n    loss_of(model(x)).backward()\n    optimizer.step()"
PLOT = "print(model)"


def history(*texts, failures=()):
    cells = [Source(f"cell {number}", text) for number, text in enumerate(texts, 1)]
    return cells_program(cells, ReplayPlan("", len(cells) - 1, failures))


LIVE = KernelState({"model", "optimizer"}, ["model"])
LOAD = "model.load_state_dict(torch.load('backbone.pt'))"


def updates(cell, *names):
    return CellEffect(cell, changed=frozenset(names), updated=frozenset(names))


def recorded(program, effects=()):
    return [*(CellEffect(cell.file) for cell in program.cells), *effects]


def advice(cell, old, new, effects=(), live=LIVE, texts=(IMPORTS, NET, DATA, BUILD, PLOT, TRAIN)):
    program = history(*texts)
    edit = {cell: program.text_of(cell).replace(old, new)}
    return CellGraph(program, recorded(program, effects), live, edit).advice().text


def test_an_edited_class_needs_a_new_model_and_no_other_cell():
    assert advice("cell 2", "return x", "return x * 2") == (
        "Rerun cell 2, then cell 4, then cell 6. That resets `model`: any training so far is lost."
    )


def test_a_cell_that_changes_the_model_in_place_is_rerun_with_it():
    texts = (IMPORTS, NET, DATA, BUILD, LOAD, PLOT, TRAIN)
    text = advice("cell 2", "return x", "return -x", [updates("cell 5", "model")], texts=texts)
    assert text.startswith("Rerun cell 2, then cell 4, then cell 5, then cell 7. ")


def test_without_a_record_any_cell_that_reads_the_model_may_have_changed_it():
    program = history(IMPORTS, NET, DATA, BUILD, LOAD, TRAIN)
    graph = CellGraph(program, (), replace(LIVE, spoilt={"model"}))
    assert graph.advice_without_edit().text.startswith("Rerun cell 4, then cell 5, then cell 6.")


def test_an_edited_function_leaves_the_model_alone():
    assert advice("cell 1", "sum", "mean") == "Rerun cell 1, then cell 6."


def test_an_edited_constant_reaches_what_was_built_from_it():
    assert advice("cell 1", "0.1", "0.2").startswith("Rerun cell 1, then cell 4, then cell 6.")


def test_weights_that_the_faulty_run_has_updated_are_reset_and_may_be_kept_unless_nan():
    stepped = [updates("cell 6", "model", "optimizer")]
    reset = "Rerun cell 4, then cell 6. That resets `model`: any training so far is lost."
    text = advice("cell 6", "3", "4", stepped)
    assert text.startswith(f"{reset} To keep `model`")
    assert text.endswith(", rerun cell 6.")
    assert advice("cell 6", "3", "4", stepped, replace(LIVE, spoilt={"model"})) == reset


def test_grad_mode_and_old_gradients_are_put_back_first():
    live = replace(LIVE, grad_switch="switch()", clearings={"model": "model.zero_grad()"})
    expected = "Run `switch()`, then `model.zero_grad()`, then cell 6."
    assert advice("cell 6", "3", "4", live=live) == expected


def test_a_cell_is_named_by_its_latest_number_and_one_that_is_gone_by_its_text():
    live = replace(LIVE, latest={"cell 4": Source("cell 9", BUILD), "cell 5": None})
    texts = (IMPORTS, NET, DATA, BUILD, LOAD, TRAIN)
    text = advice("cell 2", "return x", "return -x", [updates("cell 5", "model")], live, texts)
    assert text.startswith("Rerun cell 2, then cell 9, then the old text of cell 5, then cell 6.")


def test_a_restart_reruns_the_imports_and_no_plot():
    program = history("%cd out", IMPORTS, NET, DATA, BUILD, PLOT, "%gradblame", TRAIN)
    restart = CellGraph(program, recorded(program), LIVE).advice_with_restart(["nets.py"])
    assert restart.restarts
    assert [step.file[5:] for step in restart.steps] == ["1", "2", "3", "4", "5", "8"]


MODULE = """\
def double(x):
    return x * 2
class Net:
    def __init__(self):
        self.size = self.width()
    def width(self):
        return 4
    def forward(self, x):
        return double(x)
"""


@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [("x * 2", "x + x", set()), ("4", "8", {"cell 1"}), ("self.size =", "self.n =", {"cell 1"})],
)
def test_under_autoreload_only_an_edit_of_its_construction_outdates_an_object(old, new, stale):
    program = history("from nets import Net", "model = Net()", "model(1)")
    assert cells_using(program, [(MODULE, MODULE.replace(old, new))], ["nets"]) == stale


@pytest.mark.parametrize(
    ("edited", "current", "expected"),
    [
        ("a\nB\nc\n", "new\na\nb\nc\nmore", "new\na\nB\nc\nmore"),
        ("a\nB\nc\n", "a\nmine\nc\n", None),
        ("a\nb\nx\nc\n", "0\na\nb\nc\n", "0\na\nb\nx\nc\n"),
        ("a\nb\nx\nc\n", "a\nb\nmine\nc\n", None),
        ("b\nC\nd\n", "a\nb\nc\n", "b\nC\nd\n"),
    ],
)
def test_a_patch_keeps_other_changes_and_refuses_changed_lines(edited, current, expected):
    assert patched("a\nb\nc\n", edited, current) == expected


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        ((IMPORTS, NET, DATA, BUILD, TRAIN) * 2, [1, 2, 3, 4, 5]),
        ((IMPORTS, DATA, NET, BUILD, PLOT, DATA, NET, BUILD, TRAIN), [2, 5]),
        (("import os", "os.chdir('out')", "print(1)"), []),
        ((IMPORTS, NET, DATA, DATA, DATA, BUILD, TRAIN), [3, 4]),
        (("import os\ndef run(): os.sync()", *["import os\nrun()"] * 2), [2]),
        (("n = 0", "n += 1", "n += 1", "print(n)"), []),
        (("rows = []", "rows.append(1)", "rows.append(1)", "print(rows)"), []),
        (("a = 1", "b = a", "a = 1", "print(b)"), []),
        (("a = 1", "a = " + " + ".join("a" * 900), "print(a)"), []),
    ],
)
def test_a_repeated_cell_is_left_out_only_if_nothing_uses_its_first_run(texts, numbers):
    assert superseded_cells(history(*texts)) == tuple(f"cell {number}" for number in numbers)


def test_a_run_that_failed_supersedes_nothing():
    program = history("%cd out", "%cd out", "print(1)", failures=(CellFailure("cell 2", 1),))
    assert superseded_cells(program) == ()
