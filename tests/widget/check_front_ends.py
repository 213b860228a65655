"""The DDPG lesson outside JupyterLab in Chromium. See `make test-notebook` and `test-firefox`."""

from playwright.sync_api import expect

from support.browser import launched_chromium, launched_firefox, new_page
from support.lab import Lab, Notebook7, running_lab
from support.lessons import COURSE
from support.widget import (
    DRAWN,
    GUILTY_LINE,
    broken_edges,
    editor,
    flaws,
    out_of_view,
    press,
    scroll_to,
    status,
    try_edit,
)

WRONG_FIX, RIGHT_FIX = "Use a fused optimizer", "Update the actor first"


def test_notebook(tmp_path):
    work_the_lesson(Notebook7, launched_chromium, tmp_path)


def test_firefox(tmp_path):
    work_the_lesson(Lab, launched_firefox, tmp_path)


def work_the_lesson(front_end, launched, scratch):
    with running_lab(scratch, front_end) as lab, launched() as browser, new_page(browser) as page:
        lab.open(page, lab.copy_lesson(COURSE / "03-ddpg-critic-step.ipynb"))
        lab.run_all(page)
        widget = page.locator(DRAWN).first
        scroll_to(widget)
        try:
            try_both_fixes(widget)
        finally:
            page.screenshot(path=scratch / "verdict.png")

        before, fixed = lab.cell_texts(page), editor(widget).input_value().rstrip()
        press(widget, "Use this")
        expect(status(widget)).to_contain_text("The edit is now in cell")
        after = lab.cell_texts(page)
        assert [new for old, new in zip(before, after, strict=True) if old != new] == [fixed]

        page.keyboard.press("Shift+Enter")
        expect(widget.locator(".gb-headline")).not_to_contain_text("the edit")
        expect(widget.locator(".gb-headline")).to_contain_text("healthy")


def try_both_fixes(widget):
    expect(broken_edges(widget)).to_contain_text(["saved v1 · now v2"] * 3)
    expect(widget.locator(GUILTY_LINE)).to_contain_text("critic_optimizer.step()")
    assert try_edit(widget, WRONG_FIX) == "masked"
    assert (out_of_view(widget, GUILTY_LINE, ".gb-verdict .gb-badge"), flaws(widget)) == ([], [])
    assert try_edit(widget, RIGHT_FIX) == "verified"
    assert (out_of_view(widget, "[data-change]", ".gb-verdict .gb-badge"), flaws(widget)) == (
        [],
        [],
    )
    expect(broken_edges(widget)).to_have_count(0)
