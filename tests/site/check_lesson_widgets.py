"""Each lesson's widgets as they open and after a fix, from a laptop to a phone.

The recordings are those of the built site. GRADBLAME_SCREENSHOTS tries every offered edit, and
leaves pictures in pytest's temporary folder: see `--basetemp`.
"""

# ruff: noqa: F811
import json
import os

import pytest
from playwright.sync_api import expect

from support.browser import browser, page  # noqa: F401
from support.lessons import LESSONS, cells
from support.recordings import page_of, shows_a_widget
from support.site import lesson_page, recordings_on
from support.widget import DRAWN, GUILTY_LINE, flaws, out_of_view, press, unreadable

pytestmark = pytest.mark.browser

WINDOWS = {"jupyterlab": (1280, 880), "site": (1280, 740), "half": (640, 560), "phone": (360, 330)}
"""The width of a window, and that of the column in it."""
WITH_WIDGETS = [one for one in LESSONS if any(map(shows_a_widget, cells(one, "code")))]
IS_LONG = "GRADBLAME_SCREENSHOTS" in os.environ


def edits_to_try(saved):
    """The first right edit, or all of them, with their numbers."""
    edits = list(enumerate(saved["edits"]))
    right = [pair for pair in edits if pair[1]["card"]["verdict"] in ("verified", "changed")]
    return edits if IS_LONG else right[:1]


@pytest.mark.parametrize("lesson", WITH_WIDGETS, ids=lambda path: path.stem)
def test_every_text_can_be_read_before_and_after_a_fix(page, lesson, tmp_path):
    recordings = recordings_on(lesson_page(lesson))
    assert len(recordings) == sum(map(shows_a_widget, cells(lesson, "code")))
    (tmp_path / "lesson.html").write_text(page_of(recordings), "utf-8")
    page.goto((tmp_path / "lesson.html").as_uri())
    expect(page.locator(DRAWN)).to_have_count(len(recordings))
    widgets = list(zip(page.locator(DRAWN).all(), map(json.loads, recordings), strict=True))

    def look(widget, name, *parts):
        widget.evaluate("(root) => root.scrollIntoView()")
        if IS_LONG:
            widget.screenshot(path=tmp_path / f"{name}.png")
            widget.evaluate("(root) => root.scrollIntoView()")
        unseen = [] if name.startswith("phone") else out_of_view(widget, *parts)
        assert flaws(widget) + unseen == [], name

    for window, (width, column) in WINDOWS.items():
        page.set_viewport_size({"width": width, "height": 720})
        page.evaluate("(width) => { document.body.style.maxWidth = `${width}px` }", column)
        for number, (widget, saved) in enumerate(widgets, 1):
            is_faulty = saved["pages"][0]["panels"][0]["has_finding"]
            look(widget, f"{window}-{number}", *[GUILTY_LINE] * is_faulty)
            for index, edit in edits_to_try(saved):
                widget.locator(".gb-chips button").nth(index).dispatch_event("click")
                name = f"{window}-{number}-{index}-{edit['card']['verdict']}"
                look(widget, name, ".gb-verdict .gb-reason")
                if window == "jupyterlab" and edit["graphs"]:
                    assert_whole_graph_is_readable(widget)
            if saved["edits"]:
                press(widget, "Reset")
            if window == "jupyterlab" and is_faulty:
                assert_whole_graph_is_readable(widget)


def assert_whole_graph_is_readable(widget):
    toggle = widget.get_by_role("button", name="Whole graph")
    if toggle.count():
        toggle.dispatch_event("click")
        assert unreadable(widget) == []
        toggle.dispatch_event("click")
