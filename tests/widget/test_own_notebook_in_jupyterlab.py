"""Notebooks that belong to no lesson."""

# ruff: noqa: F811
import re

import pytest
from playwright.sync_api import expect

from support.browser import browser, page  # noqa: F401
from support.command import LATE_CHANGE
from support.lab import lab  # noqa: F401
from support.server import listening
from support.widget import (
    DRAWN,
    apply_text,
    broken_edges,
    editor,
    find_fixes,
    out_of_view,
    press,
    scroll_to,
    serious_violations,
    status,
    verdict,
    wait_until_idle,
)

pytestmark = pytest.mark.browser

CARTPOLE = (
    "%load_ext gradblame\nimport gymnasium\nimport torch\nfrom torch import nn",
    """\
env = gymnasium.make("CartPole-v1")
policy = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
value = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))
policy_optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)
value_optimizer = torch.optim.Adam(value.parameters(), lr=1e-2)""",
    """\
def play():
    states, actions, done = [], [], False
    state, _ = env.reset()
    while not done:
        states.append(torch.tensor(state))
        with torch.no_grad():
            actions.append(torch.distributions.Categorical(logits=policy(states[-1])).sample())
        state, _, fell, timed_out, _ = env.step(actions[-1].item())
        done = fell or timed_out
    return torch.stack(states), torch.stack(actions), torch.arange(len(states), 0.0, -1)""",
    """\
def learn(states, actions, returns):
    baseline = value(states).squeeze(1)
    value_optimizer.zero_grad()
    (baseline - returns).square().mean().backward()
    value_optimizer.step()

    probabilities = policy(states).softmax(dim=1)
    probabilities += 1e-8  # no log of zero
    chosen = probabilities.gather(1, actions[:, None]).squeeze(1)
    policy_optimizer.zero_grad()
    (-chosen.log() * (returns - baseline.detach())).mean().backward()
    policy_optimizer.step()""",
    "%%gradblame\nfor episode in range(3):\n    learn(*play())",
)

FAULTY = """\
%%gradblame
weight = torch.ones(3, requires_grad=True)
hidden{n} = weight.exp()
hidden{n} += 1
hidden{n}.sum().backward()"""
IMPORTS = "%load_ext gradblame\nimport torch"


def run_notebook(lab, page, name, *cells):
    """Runs a new notebook, and returns its widgets."""
    lab.open(page, lab.write(name, *cells))
    lab.run_all(page)
    scroll_to(page.locator(DRAWN).first)
    return page.locator(DRAWN)


def test_a_verified_fix_goes_into_an_unseeded_agents_cell(lab, page):
    widget = run_notebook(lab, page, "cartpole.ipynb", *CARTPOLE)
    assert editor(widget).input_value() == CARTPOLE[3]
    assert find_fixes(widget) == "verified"
    expect(widget.locator(".gb-headline")).to_contain_text("healthy")
    assert serious_violations(widget) == []

    press(widget, "Use this")
    expect(status(widget)).to_contain_text("The edit is now in cell 4.")
    cells = lab.cell_texts(page)
    assert [index for index, text in enumerate(CARTPOLE) if cells[index] != text] == [3]
    assert "# no log of zero" in cells[3]

    lab.run_cell(page, 3)
    lab.run_cell(page, 4)
    expect(widget.locator(".gb-headline")).not_to_contain_text("the edit")
    expect(widget.locator(".gb-headline")).to_contain_text("healthy")
    assert lab.cell_texts(page) == cells


def test_use_this_twice_then_run_the_cell_then_go_back(lab, page):
    faulty = FAULTY.format(n="")
    widget = run_notebook(lab, page, "twice.ipynb", IMPORTS, faulty, "pass")
    for line in ("hidden = 1 + hidden", "hidden = hidden + 1"):
        fixed = faulty.replace("hidden += 1", line)
        pasted = fixed.removeprefix("%%gradblame\n") if line.endswith("1") else fixed
        assert apply_text(widget, pasted)[0] == "verified"
        for _ in range(2):
            press(widget, "Use this")
            expect(status(widget)).to_contain_text("The edit is now in cell 2.")
            assert lab.cell_texts(page)[1] == fixed
            assert out_of_view(widget, ".gb-status") == []

    page.keyboard.press("Shift+Enter")
    expect(widget.locator(".gb-headline")).not_to_contain_text("the edit")
    expect(widget.locator(".gb-headline")).to_contain_text("healthy")
    press(widget, "Restore the cell")
    expect(status(widget)).to_contain_text("is back in")
    assert lab.cell_texts(page)[1] == faulty
    page.keyboard.press("Shift+Enter")
    expect(broken_edges(widget)).to_have_count(1)


def test_a_changed_cell_is_left_alone_and_the_fix_copied(lab, page):
    widget = run_notebook(lab, page, "changed.ipynb", IMPORTS, FAULTY.format(n=""))
    assert find_fixes(widget) == "verified"
    lab.set_cell(page, 1, "my newer work")
    press(widget, "Use this")
    expect(status(widget)).to_contain_text("has changed since it ran. The new text is copied")
    assert lab.cell_texts(page)[1] == "my newer work"
    assert page.evaluate("navigator.clipboard.readText()").startswith("%%gradblame\nweight =")


def test_a_trial_gets_the_consent_and_the_time_that_it_asks_for(lab, page):
    command = "import subprocess\nsubprocess.run(['touch', 'made-by-a-command'])\n"
    faulty = FAULTY.format(n="")
    widget = run_notebook(lab, page, "limits.ipynb", IMPORTS, faulty)
    fixed = faulty.replace("hidden += 1", "hidden = hidden + 1")
    assert apply_text(widget, fixed.replace("weight =", f"{command}weight ="))[0] == "unchecked"
    press(widget, "Allow commands…")
    page.keyboard.press("Space")
    press(widget, "Run again")
    assert verdict(widget)[0] == "verified"
    assert not (lab.folder / "made-by-a-command").exists()

    with listening() as server:
        uploading = fixed.replace("weight =", f"{server.upload}\nweight =")
        assert apply_text(widget, uploading)[0] == "unchecked"
        press(widget, "Allow the network…")
        assert server.received == []
        page.keyboard.press("Space")
        press(widget, "Run again")
        assert verdict(widget)[0] == "verified"
        assert server.received

    seconds = widget.get_by_label("seconds for each run")
    press(widget, "Limits")
    seconds.fill("-1")
    press(widget, "Run again")
    expect(status(widget)).to_contain_text("must be above zero")
    press(widget, "Limits")
    seconds.fill("0.001")
    assert apply_text(widget, f"{fixed}\nimport time\ntime.sleep(1)")[0] == "unchecked"
    press(widget, "Allow more time…")
    expect(seconds).to_be_focused()
    seconds.clear()
    press(widget, "Run again")
    assert verdict(widget)[0] == "verified"


def test_a_comparison_is_taken_to_the_end_from_the_verdict(lab, page):
    faulty = f"%%gradblame\n{LATE_CHANGE}"
    widget = run_notebook(lab, page, "whole.ipynb", IMPORTS, faulty)
    edit = faulty.replace("hidden += 1", "hidden = hidden + 1").replace("50", "60")
    assert apply_text(widget, edit)[0] == "unchecked"
    press(widget, "Compare to the end…")
    page.keyboard.press("Space")
    press(widget, "Run again")
    assert verdict(widget)[0] == "changed"


def test_typed_edits_survive_a_reload_and_a_restart(lab, page):
    faulty = FAULTY.format(n="")
    widget = run_notebook(lab, page, "typed.ipynb", IMPORTS, faulty)
    first, second = (faulty.replace("+= 1", new) for new in ("= hidden + 1", "+= unfinished"))
    assert apply_text(widget, first)[0] == "verified"
    editor(widget).fill(second)
    lab.command(page, "docmanager:save")

    lab.reload(page)
    expect(editor(widget)).to_have_value(second)
    expect(page.get_by_alt_text("Autograd graph:")).to_be_hidden()
    press(widget, "Undo")
    expect(editor(widget)).to_have_value(first)
    expect(widget.locator(".gb-verdict")).to_have_attribute("data-verdict", "verified")

    press(widget, "Find fixes")
    lab.restart_kernel(page)
    expect(status(widget)).to_contain_text("has stopped")
    press(widget, "Apply")
    assert verdict(widget)[0] == "verified"
    press(widget, "Use this")
    expect(status(widget)).to_contain_text("run the notebook from its first cell")
    press(widget, "Restore the cell")
    expect(status(widget)).to_contain_text("is back in")
    lab.run_cell(page, 0)
    lab.run_all(page)  # so the cell has another number than before
    expect(editor(widget)).to_have_value(faulty)
    for number, text in enumerate((first, second), 1):
        press(widget, f"Your edit {number}")
        expect(editor(widget)).to_have_value(text)
        wait_until_idle(widget)


def test_ten_widgets_keep_to_themselves_even_without_a_kernel(lab, page):
    cells = [FAULTY.format(n=n) for n in range(10)]
    widgets = run_notebook(lab, page, "ten.ipynb", IMPORTS, *cells)
    expect(widgets).to_have_count(10)
    lab.shut_down_kernel(page)

    scroll_to(widgets.nth(3))
    press(widgets.nth(3), "Replay")
    expect(widgets.nth(3).locator(".gb-caption")).to_contain_text(re.compile("^1 of"))
    for n in range(10):
        expect(widgets.nth(n).locator(".gb-headline")).to_contain_text(f"hidden{n}")
        expect(broken_edges(widgets.nth(n))).to_have_count(0 if n == 3 else 1)
    press(widgets.nth(3), "Find fixes")
    expect(status(widgets.nth(3))).to_contain_text("has stopped")
