"""The DDPG lesson in real JupyterLab, as a learner works it. The tests share one run of it."""

# ruff: noqa: F811
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import browser, new_page  # noqa: F401
from support.lab import lab  # noqa: F401
from support.widget import (
    DRAWN,
    apply_text,
    box,
    broken_edges,
    editor,
    flaws,
    press,
    serious_violations,
    verdict,
)

pytestmark = pytest.mark.browser

LESSON = Path(__file__).parents[2] / "notebooks" / "03-ddpg-critic-step.ipynb"


@pytest.fixture(scope="module")
def lesson(browser, lab):
    shutil.copy(LESSON, lab.folder)
    with new_page(browser, height=1400, permissions=["clipboard-read", "clipboard-write"]) as page:
        lab.open(page, LESSON.name)
        lab.run_all(page)
        yield page


@pytest.fixture
def widget(lesson):
    first = lesson.locator(DRAWN).first
    first.get_by_role("button", name="Reset").click(force=True)
    return first


def test_it_opens_on_the_three_broken_edges(widget):
    expect(broken_edges(widget)).to_have_text(["saved v1 · now v2"] * 3)
    expect(widget.locator(".gb-box.gb-culprit")).to_contain_text("critic_optimizer.step()")
    expect(widget.locator(".gb-source-line[data-role=blame]")).to_contain_text(
        "critic_optimizer.step()"
    )
    assert flaws(widget) == []


def test_a_wrong_fix_and_a_right_one(widget):
    press(widget, "Keep the graph")
    assert verdict(widget)[0] == "failing"
    press(widget, "Use a fused optimizer")
    assert verdict(widget)[0] == "masked"
    expect(widget.locator(".gb-headline")).to_contain_text("silent-overwrite")
    expect(widget.locator("[data-change=added]")).to_contain_text("fused=True")
    expect(widget.locator(".gb-network", has_text="actor")).to_contain_text("differs by")

    press(widget, "Update the actor first")
    assert verdict(widget)[0] == "verified"
    expect(broken_edges(widget)).to_have_count(0)
    expect(widget.locator(".gb-tag-mended")).to_have_count(3)
    expect(widget.locator(".gb-network .gb-outcome")).to_have_text(["✓ the same"] * 2)
    assert flaws(widget) == []
    press(widget, "Before")
    expect(broken_edges(widget)).to_have_count(3)


def test_a_typed_edit_with_undo_reset_and_copy(widget, lesson, lab):
    cells, area = lab.cell_texts(lesson), editor(widget)
    original = area.input_value()
    edited = original.replace("agent(fused=False)", "agent(fused=True)") + "\n# add"
    area.fill(edited.removesuffix("\n# add"))
    area.press_sequentially("\n# add")  # outside the widget, "dd" would delete the cell
    area.press("Control+Enter")
    assert verdict(widget)[0] == "masked"
    expect(widget.locator(".gb-editor .gb-keyword")).to_contain_text(["True"])

    press(widget, "Reset")
    expect(area).to_have_value(original)
    expect(widget.locator(".gb-verdict")).to_have_count(0)
    press(widget, "Undo")
    assert verdict(widget)[0] == "masked"
    press(widget, "Copy")
    expect(widget.locator(".gb-status")).to_contain_text("copied")
    assert lesson.evaluate("navigator.clipboard.readText()") == edited
    widget.press("d")
    widget.press("d")
    assert lab.cell_texts(lesson) == cells


def test_typing_outlives_an_offered_edit(widget):
    editor(widget).fill("my own idea")
    press(widget, "Update the actor first")
    press(widget, "Undo")
    expect(editor(widget)).to_have_value("my own idea")


def test_a_network_that_stopped_learning_shows_in_the_chart(widget):
    text = editor(widget).input_value()
    cut = text.replace("actor_loss.backward()", "actor_loss.detach().requires_grad_().backward()")
    assert apply_text(widget, cut)[0] == "masked"
    expect(widget.locator(".gb-network", has_text="actor")).to_contain_text("stopped learning")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def broken(:", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError"),
        ("exit()", "calls exit"),
        ("while True: pass", "never ends"),
        ("import os, psutil; psutil.Process(os.getpid()).kill()", "ended from outside"),
    ],
)
def test_a_bad_edit_gets_a_message_and_loses_nothing(widget, code, message):
    text = editor(widget).input_value().replace("\n", f"\n{code}\n", 1)
    word, card = apply_text(widget, text)
    assert word not in ("verified", "changed")
    assert message in card
    expect(editor(widget)).to_have_value(text)
    press(widget, "Update the actor first")
    assert verdict(widget)[0] == "verified"


def test_an_endless_loop_shows_progress_and_can_be_cancelled(widget):
    editor(widget).fill("while True: pass")
    press(widget, "Apply")
    expect(widget.get_by_role("progressbar")).to_be_visible()
    press(widget, "Cancel")
    expect(widget.locator(".gb-status")).to_have_text("Cancelled.", use_inner_text=True)
    expect(editor(widget)).to_have_value("while True: pass")
    press(widget, "Update the actor first")
    assert verdict(widget)[0] == "verified"


def test_the_kernel_unfolds_and_searches(widget):
    press(widget, "Fit")
    widget.locator(".gb-box.gb-fold").click()
    expect(box(widget, "actor.0: linear")).to_have_count(1)
    press(widget, "Fold back")
    widget.get_by_role("searchbox").fill("actor.2.bias")
    widget.get_by_role("searchbox").press("Enter")
    expect(widget.locator(".is-selected")).to_contain_text("actor.2.bias")
    press(widget, "Fold back")


@pytest.mark.parametrize(("form", "start"), [("HTML", "<!doctype html>"), ("SVG", "<svg")])
def test_it_saves_a_page_and_a_picture(widget, lesson, form, start):
    with lesson.expect_download() as download:
        press(widget, f"Save as {form}")
    saved = Path(download.value.path()).read_text("utf-8")
    assert saved.startswith(start)
    assert "critic_optimizer.step()" in saved


@pytest.mark.parametrize("theme", ["Dark", "Light"])
def test_it_follows_the_theme_and_passes_axe(widget, lesson, lab, theme):
    lab.command(lesson, "apputils:change-theme", theme=f"JupyterLab {theme}")
    expect(widget).to_have_attribute("data-theme", theme.lower())
    expect(lesson.locator("#jupyterlab-splash")).to_have_count(0)
    editor(widget)
    press(widget, "Use a fused optimizer")
    verdict(widget)
    assert serious_violations(widget) == []


def test_a_wrong_edit_with_a_whole_graph_is_not_called_healthy(widget):
    text = editor(widget).input_value().replace("critic_optimizer.step()", "")
    assert apply_text(widget, text)[0] == "masked"
    expect(broken_edges(widget)).to_have_count(0)
    expect(widget.locator(".gb-headline")).not_to_contain_text("healthy")
