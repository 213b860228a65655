"""Each lesson's widgets in a laptop's window, before and after a fix.

The window's screenshots stay in pytest's temporary folder, to be looked at: see `--basetemp`.
"""

# ruff: noqa: F811
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import browser, page  # noqa: F401
from support.lab import lab, widget_cells  # noqa: F401
from support.widget import (
    DRAWN,
    GUILTY_LINE,
    find_fixes,
    flaws,
    out_of_view,
    scroll_to,
    verdict,
)

pytestmark = pytest.mark.browser

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("[0-9]*.ipynb"))


def fix(widget):
    """Tries the offered edits from the last, until one is right. With none, it finds one."""
    offered = widget.locator(".gb-chips button").all()
    for edit in reversed(offered):
        edit.click()
        if verdict(widget)[0] in ("verified", "changed"):
            break
    if not offered:
        find_fixes(widget)


@pytest.mark.parametrize(
    "lesson",
    list(filter(widget_cells, LESSONS)),
    ids=lambda path: path.stem,
)
def test_fault_and_fix_are_in_view_with_no_box_sliced(lab, page, lesson, tmp_path):
    lab.open(page, lab.copy_lesson(lesson))
    lab.run_all(page)
    expect(page.locator(DRAWN)).to_have_count(len(widget_cells(lesson)))

    def look(widget, name, *parts):
        for width in (640, 1280):
            lab.resize(page, width, file_browser=width == 1280)
            scroll_to(widget)
            page.screenshot(path=tmp_path / f"{lesson.name[:2]}-{name}-{width}.png")
            assert flaws(widget) + out_of_view(widget, *parts) == [], (name, width)

    for number, widget in enumerate(page.locator(DRAWN).all(), 1):
        is_faulty = widget.locator(GUILTY_LINE).count() > 0
        look(widget, f"{number}-before", *[GUILTY_LINE] * is_faulty)
        is_editable = widget.locator(f"[data-editable] {GUILTY_LINE}").count() > 0
        if is_editable and widget.locator(".gb-find").count():
            fix(widget)
            look(widget, f"{number}-after", ".gb-verdict .gb-badge", ".gb-use")
    lab.shut_down_kernel(page)
