"""The built site in Chromium, opened from its files with the network off."""

# ruff: noqa: F811
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import browser, new_page  # noqa: F401
from support.site import SITE
from support.widget import DRAWN, broken_edges, serious_violations
from website.examples import Example

ROOT = Path(__file__).parents[2]
LESSON = "notebooks/03-ddpg-critic-step.html"


@contextmanager
def opened(browser, name, **options):
    with new_page(browser, offline=True, **options) as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith("http") and problems.append(sent.url))
        page.goto((SITE / name).as_uri())
        expect(page.locator(DRAWN)).to_have_count(page.locator(".recorded").count())
        yield page
        assert problems == []


def test_a_wrong_and_a_right_edit_show_their_verdicts(browser):
    with opened(browser, LESSON) as page:
        widget = page.locator(DRAWN)
        expect(widget).to_contain_text("recorded with torch")
        expect(broken_edges(widget).first).to_be_attached()
        widget.get_by_role("button", name="Use a fused optimizer").click()
        expect(widget.locator(".gb-verdict")).to_contain_text("masked")
        widget.get_by_role("button", name="Update the actor first").click()
        expect(widget.locator(".gb-verdict")).to_contain_text("verified")
        expect(broken_edges(widget)).to_have_count(0)


@pytest.mark.filterwarnings("ignore::UserWarning")  # anomaly mode, in one example
def test_each_pasted_message_leads_to_its_page(browser):
    sources = [*ROOT.glob("docs/kinds/*.md"), *ROOT.glob("docs/messages/*.md")]
    examples = {path: Example.on(path.read_text(encoding="utf-8")) for path in sources}
    examples = {path: one for path, one in examples.items() if "distributed" not in one.code}
    messages = {path: message for path, one in examples.items() if (message := one.error())}
    assert len(messages) >= 12
    with opened(browser, "index.html") as page:
        box, found = page.get_by_label("Paste PyTorch's error message"), page.locator(".paste a")
        box.fill("KeyError: 'label'")
        expect(found).to_have_attribute("href", "errors.html")
        for path, message in messages.items():
            box.fill(f"Traceback (most recent call last):\n{textwrap.fill(message, 40)}")
            address = path.relative_to(ROOT).with_suffix(".html").as_posix()
            expect(found).to_have_attribute("href", address)
        box.fill("can’t call numpy")  # noqa: RUF001
        box.press("Enter")
        expect(page.locator("h1")).to_contain_text("Can't call numpy() on Tensor")


def test_search_finds_a_message(browser):
    with opened(browser, "index.html") as page:
        page.locator(".sidebar-search").fill("graph a second time")
        page.keyboard.press("Enter")
        expect(page.locator("ul.search a[href*='freed-graph.html']").first).to_be_visible()


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 390)])
@pytest.mark.parametrize(
    "name",
    [
        "index.html",
        "notebooks/00-graphs-and-versions.html",
        "notebooks/index.html",
        "docs/messages/cannot-resize-variables-that-require-grad.html",
        "docs/reports.html",
    ],
)
def test_a_page_fits_the_screen_and_passes_axe(browser, name, theme, width):
    with opened(browser, name, width=width, color_scheme=theme) as page:
        page.evaluate("document.querySelectorAll('article details').forEach((d) => d.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert serious_violations(page.locator("html")) == []
