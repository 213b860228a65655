"""A learner solves an exercise in JupyterLab, and comes back to it after a restart."""
# ruff: noqa: F811

import pytest
from playwright.sync_api import expect

from gradblame.cli import main
from gradblame.course import course_progress
from support.browser import browser, page  # noqa: F401
from support.lab import lab  # noqa: F401

pytestmark = pytest.mark.browser
NOTEBOOK = "exercises/1-overwritten.ipynb"


def type_at_end_of(page, cell, line, text, erase=0):
    cell.locator(".cm-line", has_text=line).click()
    page.keyboard.press("End")
    for _ in range(erase):
        page.keyboard.press("Backspace")
    page.keyboard.type(text)
    page.keyboard.press("Control+Enter")


def test_an_exercise_is_solved_and_stays_solved(lab, page):
    main(["lab", str(lab.folder), "--no-open"])
    lab.open(page, NOTEBOOK)
    lab.run_all(page)
    set_up = page.locator(".jp-CodeCell", has_text="sheet = Sheet(")
    cell = page.locator(".jp-CodeCell", has_text="%%exercise skip-connection")
    expect(set_up).to_contain_text("1 of 6 passed")
    expect(cell).to_contain_text("Not yet.")
    expect(cell.locator(".gb")).to_have_count(0)

    hint = page.locator("details", has_text="Which is it here?")
    expect(hint.locator("p")).to_be_hidden()
    hint.locator("summary").click()
    expect(hint.locator("p")).to_be_visible()

    type_at_end_of(page, cell, "out += x", "  # guilty")
    expect(cell).to_contain_text("That is the guilty line.")
    expect(cell.locator(".gb[data-drawn]")).to_be_visible()

    type_at_end_of(page, cell, "out += x", "= out + x", erase=len("+= x  # guilty"))
    expect(cell).to_contain_text("Passed.")
    expect(set_up).to_contain_text("2 of 6 passed")

    last = len(lab.cell_texts(page)) - 2
    lab.set_cell(page, last, 'sheet.reset("skip-connection")')
    lab.run_cell(page, last)
    expect(cell).to_have_count(3)  # the answer, the cell that was just run, and the fresh copy
    copies = [text for text in lab.cell_texts(page) if text.startswith("%%exercise skip-")]
    assert ["out += x" in text for text in copies] == [False, True]
    lab.run_cell(page, last + 1)
    expect(cell.last).to_contain_text("Not yet.")
    expect(set_up).to_contain_text("2 of 6 passed")

    lab.command(page, "docmanager:save")
    lab.shut_down_kernel(page)
    lab.open(page, NOTEBOOK)
    lab.set_cell(page, 2, lab.cell_texts(page)[2] + "\nprint('after the', 'restart')")
    lab.run_cell(page, 2)
    expect(set_up).to_contain_text("after the restart")
    expect(set_up).to_contain_text("2 of 6 passed")

    assert "| 2 of 6 |" in course_progress(lab.folder)._repr_markdown_()
    assert main(["grade", "--only", "skip-connection", str(lab.folder / NOTEBOOK)]) == 0
