"""The DDPG lesson in real JupyterLab, as a learner works it. The tests share one run of it."""

# ruff: noqa: F811
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import browser, new_page  # noqa: F401
from support.lab import lab  # noqa: F401
from support.widget import (
    DRAWN,
    GUILTY_LINE,
    apply_text,
    box,
    broken_edges,
    editor,
    find_fixes,
    flaws,
    out_of_view,
    press,
    pressed_edits,
    saved_as,
    scroll_to,
    serious_violations,
    status,
    step_to,
    try_edit,
    verdict,
    wait_until_idle,
)

pytestmark = pytest.mark.browser

LESSON = Path(__file__).parents[2] / "notebooks" / "03-ddpg-critic-step.ipynb"
WRONG_FIX, RIGHT_FIX = "Use a fused optimizer", "Update the actor first"
WINDOWS = {"1280": (1280, True), "640": (640, False)}
"""A window's width, and whether the file browser is open."""


@pytest.fixture(scope="module")
def lesson(browser, lab):
    with new_page(browser, permissions=["clipboard-read", "clipboard-write"]) as page:
        lab.open(page, lab.copy_lesson(LESSON))
        lab.run_all(page)
        yield page


@pytest.fixture
def widget(lesson, lab, request):
    """The lesson's main widget, in view and on the original code. Typed edits are discarded."""
    lab.resize(lesson, *getattr(request, "param", WINDOWS["1280"]))
    main = lesson.locator(DRAWN, has_text=RIGHT_FIX).first
    scroll_to(main)
    yield main
    main.press("Escape")
    main.press("f")
    if main.get_by_role("button", name="Discard this edit").count():
        press(main, "Discard this edit")
    main.get_by_role("button", name="Reset").click(force=True)


in_both_windows = pytest.mark.parametrize("widget", WINDOWS.values(), ids=WINDOWS, indirect=True)


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def without_step(widget):
    """An edit that breaks no edge, and is wrong."""
    return editor(widget).input_value().replace("critic_optimizer.step()", "pass")


def test_it_opens_on_the_three_broken_edges(widget):
    expect(broken_edges(widget)).to_contain_text(["saved v1 · now v2"] * 3)
    expect(widget.locator(".gb-box.gb-culprit")).to_contain_text("critic_optimizer.step()")
    expect(widget.locator(GUILTY_LINE)).to_contain_text("critic_optimizer.step()")
    expect(widget.locator(".gb-drawer")).to_be_hidden()
    assert out_of_view(widget, *(f"[data-role={role}]" for role in ("saved", "needed"))) == []


@in_both_windows
def test_graph_line_controls_and_verdict_stay_in_view(widget):
    place = widget.bounding_box()

    def check(*parts):
        assert out_of_view(widget, *parts) == []
        assert flaws(widget) == []
        assert widget.bounding_box() == place or place["width"] < 680

    result = (".gb-reason", ".gb-edits [aria-pressed=true]")
    check(GUILTY_LINE, ".gb-edits button")
    assert try_edit(widget, WRONG_FIX) == "masked"
    check(GUILTY_LINE, *result)
    assert try_edit(widget, RIGHT_FIX) == "verified"
    check("[data-change]", ".gb-verdict-foot .gb-primary", *result)

    editor(widget).fill(editor(widget).input_value().replace("\n", "\nwhile True: pass\n", 1))
    press(widget, "Apply")
    check("progress", ".gb-status", ".gb-verdict-foot button")
    press(widget, "Discard this edit")

    press(widget, "Find fixes")
    check()
    expect(widget.locator(".gb-found")).to_have_attribute("data-done", "true")
    assert verdict(widget)[0] == "verified"
    check("[data-change]", ".gb-verdict-foot .gb-primary", *result)


@pytest.mark.parametrize("widget", [(640, True)], indirect=True)
def test_nothing_overlaps_in_half_a_window_beside_the_file_browser(widget):
    assert flaws(widget) == []
    assert try_edit(widget, RIGHT_FIX) == "verified"
    assert flaws(widget) == []
    expect(widget.locator(".gb-reason")).to_be_in_viewport(ratio=1)


def test_an_action_brings_the_whole_widget_into_view(widget, lesson):
    widget.locator(".gb-canvas").hover()
    lesson.mouse.wheel(0, -100)
    expect(widget.locator(".gb-tools").last).not_to_be_in_viewport()
    try_edit(widget, WRONG_FIX)
    assert out_of_view(widget, ".gb-verdict") == []


def test_the_camera_follows_the_slider(widget):
    press(widget, "Replay")
    for _ in range(int(widget.get_by_role("slider").get_attribute("max"))):
        active = [".gb-box.is-active"] * widget.locator(".gb-box.is-active").count()
        assert out_of_view(widget, ".gb-caption", *active[:1]) == []
        press(widget, "Step on")
    expect(widget.locator(".gb-caption")).to_be_empty()


def test_values_and_gradients_appear_as_the_slider_reaches_them(widget):
    gradients = widget.locator(".gb-canvas .gb-gradient")
    now = widget.locator(".gb-label", has_text="% off")
    pending = widget.locator(".gb-gradient.is-pending")
    press(widget, "Whole graph")
    press(widget, "Replay")
    step_to(widget, "critic.4: linear")
    expect(now.last.get_by_text("% off")).to_be_hidden()
    expect(pending).to_have_count(gradients.count())
    widget.get_by_role("slider").press("End")
    waiting = []
    for _ in range(4):
        waiting.append(pending.count())
        press(widget, "Step back")
    assert waiting == sorted(waiting)
    assert waiting[0] == 0 < waiting[-1]
    widget.get_by_role("slider").press("End")
    expect(now.last.get_by_text("% off")).to_be_visible()


@in_both_windows
def test_a_full_window_and_back(widget, lesson):
    place = widget.bounding_box()
    press(widget, "Full window")
    assert widget.bounding_box() == {"x": 0, "y": 0, **lesson.viewport_size}
    assert try_edit(widget, WRONG_FIX) == "masked"
    assert out_of_view(widget, GUILTY_LINE, ".gb-verdict .gb-badge") == []
    assert flaws(widget) == []
    lesson.keyboard.press("Escape")
    assert widget.bounding_box() | {"height": 0} == place | {"height": 0}


def test_a_wrong_fix_and_a_right_one(widget):
    assert try_edit(widget, "Keep the graph") == "failing"
    assert try_edit(widget, WRONG_FIX) == "masked"
    expect(widget.locator(".gb-headline")).to_contain_text("silent-overwrite")
    expect(widget.locator("[data-change=added]")).to_contain_text("fused=True")
    press(widget, "Gradients")
    expect(widget.locator(".gb-network", has_text="actor")).to_contain_text("differs by")

    assert try_edit(widget, RIGHT_FIX) == "verified"
    expect(broken_edges(widget)).to_have_count(0)
    expect(widget.locator(".gb-tag-mended")).to_have_count(3)
    expect(widget.locator(".gb-network[data-outcome=same]")).to_have_count(2)
    press(widget, "Before")
    expect(broken_edges(widget)).to_have_count(3)
    expect(widget.locator(".gb-headline")).to_contain_text("Before the edit")


def test_the_code_is_edited_where_it_is_shown(widget, lesson, lab):
    cells, original = lab.cell_texts(lesson), editor(widget).input_value()
    widget.locator(f"{GUILTY_LINE} .gb-text").click()
    lesson.keyboard.press("End")
    lesson.keyboard.type("  # add")  # outside the widget, "dd" would delete the cell
    edited = original.replace("critic_optimizer.step()", "critic_optimizer.step()  # add")
    expect(editor(widget)).to_have_value(edited)
    expect(widget.locator("[data-change=added] .gb-comment")).to_have_text("# add")
    editor(widget).fill(edited.replace("fused=False", "fused=None"))
    expect(widget.locator("[data-change=added]")).to_have_count(2)  # and no blank line between
    assert editor(widget).evaluate("(area) => area.scrollHeight === area.clientHeight")
    lesson.keyboard.press("Control+Enter")
    assert verdict(widget)[0] == "failing"

    press(widget, "Reset")
    expect(editor(widget)).to_have_value(original)
    expect(widget.locator(".gb-verdict")).to_have_count(0)
    press(widget, "Undo")
    assert verdict(widget)[0] == "failing"
    widget.press("d")
    widget.press("d")
    assert lab.cell_texts(lesson) == cells


def test_a_verdict_leaves_with_its_text(widget):
    assert try_edit(widget, RIGHT_FIX) == "verified"
    editor(widget).fill(without_step(widget))
    expect(widget.locator(".gb-verdict-box")).to_contain_text("No verdict yet")
    expect(widget.get_by_role("button", name="Use this")).to_be_hidden()
    expect(widget.locator(".gb-headline")).to_contain_text("Before the edit")
    expect(widget.locator(".gb-tag-mended")).to_have_count(0)
    expect(pressed_edits(widget)).to_have_text([re.compile("Your edit")])


def test_a_trial_shows_its_running_line_and_leaves_no_verdict_when_cancelled(widget):
    assert try_edit(widget, RIGHT_FIX) == "verified"
    endless = editor(widget).input_value().replace("\n", "\nwhile True: pass\n", 1)
    editor(widget).fill(endless)
    press(widget, "Apply")
    expect(widget.locator(".gb-running")).to_contain_text(re.compile(r"cell \d+:2\b"))
    press(widget, "Cancel")
    expect(status(widget)).to_have_text(re.compile(r"Cancelled at cell \d+:2\."))
    expect(widget.locator(".gb-verdict")).to_have_count(0)
    expect(editor(widget)).to_have_value(endless)
    press(widget, "Discard this edit")
    assert try_edit(widget, RIGHT_FIX) == "verified"


def test_a_found_fix_replaces_the_pressed_edit_in_every_part(widget, lesson):
    assert try_edit(widget, WRONG_FIX) == "masked"
    assert find_fixes(widget) == "verified"
    assert WRONG_FIX not in pressed_edits(widget).all_inner_texts()
    press(widget, "Copy")
    expect(status(widget)).to_contain_text("copied")
    assert clipboard(lesson) == editor(widget).input_value()
    assert "fused=False" in clipboard(lesson)

    fixes = widget.locator(".gb-found li button").all()
    expect(widget.locator(".gb-found > p").first).to_contain_text(f"{len(fixes)} edits were tried")
    for fix in fixes:
        fix.click()
        assert verdict(widget)[0] == fix.get_attribute("data-verdict")
        expect(widget.locator(".gb-found [aria-pressed=true]")).to_have_count(1)


def test_undo_never_destroys_a_typed_edit(widget):
    editor(widget).fill("my own idea")
    press(widget, "Undo")
    try_edit(widget, RIGHT_FIX)  # which ends what Redo could reach
    widget.get_by_role("button", name="Your edit").last.click()
    wait_until_idle(widget)
    expect(editor(widget)).to_have_value("my own idea")


def test_a_wrong_edit_with_a_whole_graph_is_never_called_healthy(widget, browser, tmp_path):
    word, card = apply_text(widget, without_step(widget))
    assert word == "masked"
    expect(broken_edges(widget)).to_have_count(0)
    expect(widget.locator(".gb-tag-mended")).to_have_count(0)
    expect(widget.locator(".gb-headline")).not_to_contain_text("healthy")
    press(widget, "Gradients")
    critic = widget.locator(".gb-network", has_text="critic")
    expect(critic).not_to_have_attribute("data-outcome", "same")

    picture = saved_as(widget, "SVG")
    assert "The verdict on this edit: masked" in picture
    assert "healthy" not in picture
    assert re.search(r" - critic_optimizer.step\(\)<.*\d \+ pass<", picture.replace("\xa0", " "))
    (tmp_path / "saved.html").write_text(saved_as(widget, "HTML"), "utf-8")
    with new_page(browser, offline=True) as page:
        page.goto((tmp_path / "saved.html").as_uri())
        saved = page.locator(DRAWN)
        assert verdict(saved) == (word, card)
        assert "healthy" not in saved.inner_text() + page.title()
        expect(saved.locator("[data-change=removed]")).to_contain_text("critic_optimizer.step()")
        expect(broken_edges(saved)).to_have_count(0)


def test_a_nan_gradient_is_not_drawn_as_zero(widget):
    try_edit(widget, RIGHT_FIX)
    text = editor(widget).input_value()
    edit = text.replace("actor_loss.backward()", "(actor_loss * torch.nan).backward()")
    assert apply_text(widget, edit)[0] == "masked"
    press(widget, "Gradients")
    actor = widget.locator(".gb-network", has_text="actor")
    expect(actor.locator("[data-side=edit]")).to_have_text(["NaN"])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def broken(:", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError"),
        ("import os, psutil; psutil.Process(os.getpid()).kill()", "ended from outside"),
    ],
)
def test_a_bad_edit_gets_a_message_and_loses_nothing(widget, code, message):
    text = editor(widget).input_value().replace("\n", f"\n{code}\n", 1)
    word, card = apply_text(widget, text)
    assert word not in ("verified", "changed")
    assert message in card
    expect(editor(widget)).to_have_value(text)


def test_the_kernel_unfolds_and_searches(widget):
    press(widget, "Whole graph")
    press(widget, "Fit")
    widget.locator(".gb-box.gb-fold").first.click()
    expect(box(widget, "actor.0: linear")).to_have_count(1)
    press(widget, "Fold back")
    widget.get_by_role("searchbox").fill("actor.2.bias")
    widget.get_by_role("searchbox").press("Enter")
    expect(widget.locator(".is-selected")).to_contain_text("actor.2.bias")
    press(widget, "Fold back")


@pytest.mark.parametrize("theme", ["Dark", "Light"])
def test_it_follows_the_theme_and_passes_axe(widget, lesson, lab, theme):
    lab.command(lesson, "apputils:change-theme", theme=f"JupyterLab {theme}")
    expect(widget).to_have_attribute("data-theme", theme.lower())
    expect(lesson.locator("#jupyterlab-splash")).to_have_count(0)
    assert serious_violations(widget) == []
    for edit, sheet in ((WRONG_FIX, "Gradients"), (RIGHT_FIX, "Limits"), (WRONG_FIX, "Details")):
        try_edit(widget, edit)
        press(widget, sheet)
        assert serious_violations(widget) == []


def test_after_use_this_no_edit_is_offered_and_the_way_back_stays(lesson, lab, tmp_path):
    """It runs the cell again, and so comes last."""
    lab.resize(lesson, *WINDOWS["1280"])
    widget = lesson.locator(DRAWN).first
    scroll_to(widget)
    faulty = editor(widget).input_value().rstrip()
    index = lab.cell_texts(lesson).index(faulty)
    assert try_edit(widget, RIGHT_FIX) == "verified"
    press(widget, "Full window")
    press(widget, "Use this")
    expect(widget.get_by_role("button", name="Run the steps")).to_be_visible()
    lesson.keyboard.press("Escape")
    expect(widget).not_to_have_attribute("popover", "manual")
    assert (flaws(widget), out_of_view(widget, ".gb-reason", ".gb-status")) == ([], [])
    lesson.screenshot(path=tmp_path / "used.png")

    lesson.keyboard.press("Control+s")
    expect(lesson.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    assert "gradblame_fix" in (lab.folder / LESSON.name).read_text("utf-8")

    reworked = f"{lab.cell_texts(lesson)[index]}\nprint('mine')"
    lab.set_cell(lesson, index, reworked)
    lesson.evaluate("localStorage.clear()")  # as at another address
    lab.run_cell(lesson, index)
    expect(widget.locator(".gb-verdict-box")).to_contain_text("No fault is found in this cell now")
    expect(widget.locator(".gb-chips")).to_have_count(0)
    assert "\\n" not in widget.inner_text()
    lesson.screenshot(path=tmp_path / "fixed.png")
    press(widget, "Restore the cell")
    expect(status(widget)).to_contain_text("is back in")
    assert lab.cell_texts(lesson)[index] == faulty

    lesson.keyboard.press("Shift+Enter")
    expect(broken_edges(widget)).to_have_count(3)
    expect(widget.locator(".gb-headline")).to_be_in_viewport(ratio=1)
    lesson.screenshot(path=tmp_path / "restored.png")
    press(widget, "Your edit 1")
    expect(editor(widget)).to_have_value(reworked)
