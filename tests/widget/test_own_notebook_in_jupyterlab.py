"""Notebooks that belong to no lesson."""

# ruff: noqa: F811
import pytest
from playwright.sync_api import expect

from support.browser import browser, page  # noqa: F401
from support.lab import lab  # noqa: F401
from support.widget import DRAWN, broken_edges, editor, press, serious_violations, verdict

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


def first_verified_fix(widget):
    press(widget, "Find fixes")
    expect(widget.locator(".gb-suggestions")).to_have_attribute("data-done", "true")
    return widget.locator(".gb-suggestions li[data-verdict=verified]").first


def test_a_verified_fix_goes_into_an_unseeded_agents_cell(lab, page):
    lab.open(page, lab.write("cartpole.ipynb", *CARTPOLE))
    lab.run_all(page)
    widget = page.locator(DRAWN)
    assert editor(widget).input_value() == CARTPOLE[3]
    fix = first_verified_fix(widget)
    assert serious_violations(widget) == []
    press(fix, "Show its graph")
    expect(widget.locator(".gb-headline")).to_contain_text("healthy")
    assert verdict(widget)[0] == "verified"

    press(fix, "Use this")
    expect(fix).to_contain_text("The edit is now in cell 4. Rerun cell 4, then cell 5.")
    expect(fix).to_contain_text("The live weights have already been stepped")
    cells = lab.cell_texts(page)
    assert [index for index, text in enumerate(CARTPOLE) if cells[index] != text] == [3]
    assert "# no log of zero" in cells[3]

    lab.run_cell(page, 3)
    lab.run_cell(page, 4)
    expect(widget.locator(".gb-headline")).to_contain_text("healthy")
    expect(widget.locator(".gb-suggestions li")).to_have_count(0)
    assert lab.cell_texts(page) == cells


def test_a_changed_cell_is_left_alone_and_the_fix_copied(lab, page):
    lab.open(page, lab.write("changed.ipynb", IMPORTS, FAULTY.format(n="")))
    lab.run_all(page)
    widget = page.locator(DRAWN)
    press(widget, "Find fixes")
    press(widget, "Cancel")
    expect(widget.locator(".gb-status")).to_contain_text("Cancelled")
    fix = first_verified_fix(widget)
    lab.set_cell(page, 1, "my newer work")
    press(fix, "Use this")
    expect(fix).to_contain_text("has changed since it ran. The new text is copied")
    expect(fix).not_to_contain_text("stepped")
    assert lab.cell_texts(page)[1] == "my newer work"
    assert page.evaluate("navigator.clipboard.readText()").startswith("%%gradblame\nweight =")


def test_ten_widgets_keep_to_themselves_even_without_a_kernel(lab, page):
    lab.open(page, lab.write("ten.ipynb", IMPORTS, *(FAULTY.format(n=n) for n in range(10))))
    lab.run_all(page)
    widgets = page.locator(DRAWN)
    expect(widgets).to_have_count(10)
    lab.shut_down_kernel(page)

    press(widgets.nth(3), "Replay")
    expect(widgets.nth(3).locator(".gb-caption")).to_contain_text("Step 1 of")
    for n in range(10):
        expect(widgets.nth(n).locator(".gb-headline")).to_contain_text(f"hidden{n}")
        expect(broken_edges(widgets.nth(n))).to_have_count(0 if n == 3 else 1)

    canvas = widgets.nth(3).locator(".gb-canvas")
    canvas.hover()
    top = canvas.bounding_box()["y"]
    page.mouse.wheel(0, 200)
    page.wait_for_function(
        "([canvas, top]) => canvas.getBoundingClientRect().y < top - 100",
        arg=[canvas.element_handle(), top],
    )
    press(widgets.nth(3), "Find fixes")
    expect(widgets.nth(3).locator(".gb-status")).to_contain_text("has stopped")


def test_a_change_of_theme_does_not_cut_the_source_off(lab, page):
    lab.open(page, lab.write("themes.ipynb", IMPORTS, FAULTY.format(n=0) + "\npass" * 4))
    lab.run_all(page)
    widget = page.locator(DRAWN)
    room = "(explorer) => explorer.style.getPropertyValue('--room')"
    settled = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
    widget.wait_for()
    page.evaluate(settled)
    before = widget.locator(".gb-explorer").evaluate(room)
    for theme in ("Dark", "Light"):
        lab.command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(widget).to_have_attribute("data-theme", theme.lower())
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        page.evaluate(settled)
        assert widget.locator(".gb-explorer").evaluate(room) == before
