"""From an error in a long session to a verified fix, by following what is on the screen.

GRADBLAME_NOTEBOOKS adds a slow test that restarts the kernel.
"""

# ruff: noqa: F811
import os
import re
from textwrap import indent

import pytest
from playwright.sync_api import expect

from support.browser import browser, page  # noqa: F401
from support.lab import lab  # noqa: F401
from support.widget import DRAWN, GUILTY_LINE, find_fixes, out_of_view, press, scroll_to, status

pytestmark = pytest.mark.browser

DATA = """\
import torch
from torch import nn

inputs = torch.randn(2048, 16)
labels = (inputs[:, :4].sum(dim=1) > 0).long()"""
NET = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 2)

    def forward(self, x):
        hidden = torch.relu(self.first(x))
        return self.second(hidden)"""
FAULTY_NET = NET.replace("        return", "        hidden += x  # skip connection\n        return")
BUILD = "model = Net()\noptimizer = torch.optim.Adam(model.parameters(), lr=1e-3)"
TRAIN = """\
for epoch in range(100):
    for x, y in zip(inputs.split(64), labels.split(64)):
        torch.ones(1).expand(10**7)  # counts as much work, so that a comparison ends early
        loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("trained")"""


def output_of(page, index):
    return page.locator(".jp-CodeCell").nth(index).locator(".jp-OutputArea")


def test_a_fault_planted_in_the_class_after_training(lab, page):
    lab.open(page, lab.write("long.ipynb", DATA, NET, BUILD, TRAIN, ""))
    lab.run_all(page)
    expect(output_of(page, 3)).to_contain_text("trained")
    lab.set_cell(page, 1, FAULTY_NET)
    for index in (1, 2, 3):
        lab.run_cell(page, index)
    expect(output_of(page, 3)).to_contain_text("modified by an inplace operation")

    widget = ask(lab, page, 4)
    expect(widget.locator(GUILTY_LINE)).to_contain_text("hidden += x")
    assert find_fixes(widget) == "verified"

    press(widget, "Use this")
    expect(status(widget)).to_contain_text("Rerun cell 5, then cell 6, then cell 7.")
    assert lab.cell_texts(page)[:4] == [
        DATA,
        FAULTY_NET.replace("hidden += x", "hidden = hidden + x"),
        BUILD,
        TRAIN,
    ]
    press(widget, "Run the steps")
    expect(output_of(page, 3)).to_have_text("trained")


def ask(lab, page, index):
    """Types the one step into a cell, and returns its widget."""
    lab.set_cell(page, index, "%load_ext gradblame\n%gradblame")
    lab.run_cell(page, index)
    scroll_to(widget := output_of(page, index).locator(DRAWN))
    return widget


def shoot(page, tmp_path, name):
    page.screenshot(path=tmp_path / f"{name}.png")


SMALL = "import torch\nfrom torch import nn\ntorch.manual_seed(0)\nx = torch.randn(32, 4)"
MODEL = """\
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)"""
UPDATE = "optimizer.zero_grad()\nloss.backward()\noptimizer.step()"


def test_from_an_unwatched_nan_with_its_cell_collapsed_and_far_away(lab, page, tmp_path):
    define = "def loss_of(out):\n    return (out + 3).sqrt().mean()"
    step = indent(f"loss = loss_of(model(x))\n{UPDATE}", "    ")
    train = f"for step in range(30):\n{step}\nprint('finite:', loss.isfinite().item())"
    filler = [f"# note {n}" + "\n#" * 20 for n in range(8)]
    lab.open(page, lab.write("nan.ipynb", SMALL, define, MODEL, *filler, train, ""))
    lab.run_cell(page, 1)
    lab.command(page, "notebook:hide-cell-code")
    lab.run_all(page)
    widget = ask(lab, page, 12)
    expect(output_of(page, 11)).to_have_text("finite: False")
    expect(widget.locator(GUILTY_LINE)).to_contain_text("sqrt")
    shoot(page, tmp_path, "found")
    assert find_fixes(widget) in ("verified", "changed")

    press(widget, "Use this")
    expect(status(widget)).to_contain_text("That resets model: any training so far is lost.")
    assert out_of_view(widget, ".gb-status", ".gb-use") == []
    shoot(page, tmp_path, "steps")
    assert lab.cell_texts(page)[1] != define
    press(widget, "Run the steps")
    expect(output_of(page, 11)).to_have_text("finite: True")
    shoot(page, tmp_path, "done")


def test_from_a_cell_that_was_run_twice(lab, page, tmp_path):
    step = f"loss = model[2](feats).square().mean()\n{UPDATE}\nprint('stepped')"
    lab.open(page, lab.write("twice.ipynb", SMALL, MODEL, "feats = model[:2](x)", step, ""))
    lab.run_all(page)
    lab.run_cell(page, 3)
    expect(output_of(page, 3)).to_contain_text("a second time")
    widget = ask(lab, page, 4)
    expect(widget).to_contain_text("You ran this cell twice")
    shoot(page, tmp_path, "found")
    press(widget, "Run the steps")
    expect(output_of(page, 3)).to_have_text("stepped")

    scroll_to(widget)
    find_fixes(widget)
    press(widget, "Use this")
    expect(widget.get_by_role("button", name="Run the steps")).to_be_visible()
    shoot(page, tmp_path, "steps")
    press(widget, "Run the steps")
    for _ in range(2):
        lab.run_cell(page, 3)
        expect(output_of(page, 3)).to_have_text("stepped")


def test_an_interrupt_a_fix_in_a_file_and_a_restart(lab, page, tmp_path):
    module = lab.folder / "nets.py"
    module.write_text(f"import torch\nfrom torch import nn\n{FAULTY_NET}\n")
    train = TRAIN.replace("100", "1")
    lab.open(page, lab.write("file.ipynb", DATA, "from nets import Net", BUILD, train, ""))
    lab.run_all(page)
    widget = ask(lab, page, 4)
    original = widget.get_by_role("textbox").last
    text = original.input_value()
    original.fill(f"{text}\nimport time; time.sleep(3600)".replace("+= x", "= hidden + x"))
    press(widget, "Apply")
    expect(widget.locator(".gb-running")).to_contain_text("Running")
    lab.command(page, "notebook:interrupt-kernel")
    expect(status(widget)).to_have_text("Cancelled.")

    press(widget, "Reset")
    assert find_fixes(widget) == "verified"
    module.write_text(module.read_text() + "def added(): pass\n")
    press(widget, "Write to nets.py")
    expect(status(widget)).to_contain_text("Restart the kernel, so that it reads nets.py again.")
    shoot(page, tmp_path, "steps")
    assert re.search(r"hidden = hidden \+ x.*def added", module.read_text(), re.DOTALL)
    press(widget, "Run the steps")
    expect(output_of(page, 3)).to_have_text("trained")
    scroll_to(widget)
    shoot(page, tmp_path, "restarted")


test_an_interrupt_a_fix_in_a_file_and_a_restart.__test__ = "GRADBLAME_NOTEBOOKS" in os.environ
