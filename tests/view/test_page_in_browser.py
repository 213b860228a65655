"""The exported page, from file://. It is the widget's own code, with no kernel behind it."""

# ruff: noqa: F811
import pytest
from playwright.sync_api import expect

from gradblame.view.render.export import to_html
from support.browser import browser, page  # noqa: F401
from support.diagnoses import (
    AWKWARD,
    DDPG,
    LARGE,
    ONE_OF_EACH_KIND,
    case,
    diagnose,
    large,
    stepped_stack,
    with_awkward_names,
)
from support.watched import run
from support.widget import DRAWN, box, broken_edges, flaws, press, serious_violations, step_to

pytestmark = pytest.mark.browser

TWO_FAULTS = """\
import torch
weight = torch.ones(3, requires_grad=True)
first, second = weight.exp(), weight.tanh()
loss = first.sum() + second.sum()
first += 1
second *= 2
loss.backward()
"""

IDLE = """\
import torch
embed = torch.nn.Linear(2, 2)
mix = torch.nn.Linear(2, 2)
spare = torch.nn.Linear(2, 2)
head = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(torch.nn.ModuleList([embed, mix, spare, head]).parameters(), lr=0.1)
for _ in range(4):
    optimizer.zero_grad()
    codes = embed(torch.ones(2)).sign()
    hidden = mix(codes)
    dropped = spare(hidden)
    head(hidden).sum().backward()
    optimizer.step()
"""


@pytest.fixture
def show(page, tmp_path):
    """Opens a diagnosis. Any script error, and any request for another file, fails the test."""
    path, trouble = tmp_path / "report.html", []
    local = (path.as_uri(), "blob:", "data:")
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(local) or trouble.append(request.url))

    def opened(diagnosis, whole=False):
        path.write_text(to_html(diagnosis), encoding="utf-8")
        page.goto(path.as_uri())
        page.wait_for_selector(DRAWN)
        if whole:
            press(page, "Whole graph")
        return page.locator(DRAWN)

    yield opened
    assert trouble == []


def marked_line(widget):
    return widget.locator(".gb-source-line[aria-current]")


def placement(widget):
    return widget.locator(".gb-canvas svg > g").evaluate(
        "(world) => { const { a, e, f } = world.getCTM(); return { scale: a, x: e, y: f }; }"
    )


def resize(page, width):
    page.set_viewport_size({"width": width, "height": 720})
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


@pytest.mark.parametrize("name", [*ONE_OF_EACH_KIND.values(), "freed-rotary-angle-table", *LARGE])
def test_it_opens_on_the_fault_with_nothing_overlapping(show, page, name):
    widget = show(large(name) if name in LARGE else case(name))
    expect(widget.locator(".gb-source-line[data-role=blame]")).to_be_in_viewport()
    for width in (1280, 1000, 640):
        resize(page, width)
        assert flaws(widget) == [], width


def test_text_stays_in_its_box_in_a_font_wider_than_arial(show):
    widget = show(case(DDPG))
    widget.evaluate("(root) => root.style.setProperty('--gb-sans', 'DejaVu Sans')")
    assert flaws(widget) == []


def test_the_source_marks_the_three_lines(show):
    lines = show(case(DDPG)).locator(".gb-source-line[data-role]")
    marked = lines.evaluate_all("(all) => all.map((one) => [one.dataset.role, one.dataset.line])")
    assert marked == [["saved", "18"], ["blame", "23"], ["needed", "26"]]


def test_scrubbing_breaks_the_edges_at_the_write(show, page):
    widget = show(case(DDPG))
    labels = widget.locator(".gb-label")
    press(widget, "Replay")
    expect(broken_edges(widget)).to_have_count(0)
    expect(box(widget, "critic.4: linear")).to_contain_class("is-future")

    step_to(widget, "critic.4: linear")
    expect(labels).to_have_text(["saved v1 · now v1"] * 3)
    expect(marked_line(widget)).to_have_attribute("data-line", "18")

    step_to(widget, "overwrites")
    expect(broken_edges(widget)).to_have_count(3)
    expect(labels).to_have_text(["saved v1 · now v2"] * 3)
    expect(marked_line(widget)).to_have_attribute("data-line", "23")
    page.keyboard.press(",")
    expect(broken_edges(widget)).to_have_count(0)

    widget.get_by_role("slider").press("End")
    widget.get_by_role("slider").press("ArrowLeft")
    expect(widget.locator(".gb-caption")).to_contain_text("raises")
    expect(marked_line(widget)).to_have_attribute("data-line", "26")
    expect(box(widget, "critic.5: tanh")).to_contain_text("freed")
    expect(box(widget, "critic.3: relu")).not_to_contain_text("freed")


def test_a_box_marks_its_line_and_a_line_its_boxes(show):
    widget = show(case(DDPG), whole=True)
    press(widget, "Fit")
    box(widget, "critic.3: relu").click()
    expect(marked_line(widget)).to_have_attribute("data-line", "18")
    expect(widget.locator(".gb-inspector")).to_contain_text("only where its own output is positive")
    widget.locator(".gb-source-line[data-line='23']").click()
    expect(widget.locator(".is-selected")).to_contain_text("critic_optimizer.step()")


def test_an_edge_tells_of_its_tensor(show):
    widget = show(case(DDPG))
    widget.get_by_role("button", name="to critic.4: linear: saved v1").locator("rect").click()
    for fact in ("[128, 1], float32", "view of", "critic.4.weight", "line 23 (v1 → v2)"):
        expect(widget.locator(".gb-inspector")).to_contain_text(fact)


def test_a_fold_opens_on_a_click_and_closes_again(show):
    widget = show(large("rnn"), whole=True)
    press(widget, "Fit")
    box(widget, "× 1,199").click()
    expect(box(widget, "× 1,198")).to_have_count(1)
    press(widget, "Fold back")
    expect(box(widget, "× 1,199")).to_be_in_viewport()


def test_search_finds_what_is_folded_away(show):
    widget = show(case(DDPG))
    widget.press("/")
    search = widget.get_by_role("searchbox")
    expect(search).to_be_focused()
    search.fill("no such name")
    expect(widget.locator(".gb-hits")).to_contain_text("Nothing")
    search.fill("actor.2.weight")
    search.press("Enter")
    expect(widget.locator(".gb-leaf.is-selected")).to_contain_text("actor.2.weight")
    expect(widget.locator(".gb-leaf.is-selected")).to_be_in_viewport()


def test_the_keyboard_reaches_boxes_edges_and_folds(show, page):
    widget = show(case(DDPG), whole=True)
    widget.locator(".gb-canvas").press("ArrowDown")
    expect(box(widget, "critic.4: linear")).to_be_focused()
    page.keyboard.press("ArrowUp")
    expect(widget.get_by_role("button", name="broken edge from critic.4.weight")).to_be_focused()
    for _ in range(30):
        page.keyboard.press("ArrowUp")
    expect(widget.locator(".gb-box.gb-fold")).to_be_focused()
    page.keyboard.press("Enter")
    expect(box(widget, "actor.0: linear")).to_have_count(1)
    page.keyboard.press("Backspace")
    expect(box(widget, "actor.0: linear")).to_have_count(0)
    widget.locator(".gb-source").press("ArrowDown")
    expect(marked_line(widget)).to_have_attribute("data-line", "18")


def test_it_pans_and_zooms_but_the_wheel_scrolls_the_page(show, page):
    page.set_viewport_size({"width": 1100, "height": 400})
    widget = show(case(DDPG), whole=True)
    start = placement(widget)
    page.mouse.move(300, 300)
    page.mouse.down()
    page.mouse.move(340, 330, steps=3)
    page.mouse.up()
    dragged = placement(widget)
    assert (dragged["x"] - start["x"], dragged["y"] - start["y"]) == pytest.approx((40, 30), abs=1)
    expect(widget.locator(".is-selected")).to_have_count(0)

    page.mouse.wheel(0, 100)
    page.wait_for_function("() => scrollY > 0")
    assert placement(widget) == dragged
    press(widget, "Zoom in")
    assert placement(widget)["scale"] == pytest.approx(1.25 * start["scale"])


def test_two_fingers_zoom(show, page):
    widget = show(case(DDPG))
    start, devtools = placement(widget), page.context.new_cdp_session(page)
    for kind, spread in (("touchStart", 50), ("touchMove", 75), ("touchMove", 100)):
        fingers = [{"x": 300 + side * spread, "y": 300, "id": side + 1} for side in (-1, 1)]
        devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert placement(widget)["scale"] == pytest.approx(2 * start["scale"])


def test_a_list_moves_between_findings(show):
    widget = show(diagnose(TWO_FAULTS))
    for code, line in (("first += 1", 5), ("second *= 2", 6)):
        option = widget.get_by_role("option", name=f"overwritten, line {line}")
        widget.get_by_role("combobox", name="Finding").select_option(option.text_content())
        expect(widget.locator(".gb-box.gb-culprit")).to_contain_text(code)
        expect(widget.locator(".gb-source-line[data-role=blame]")).to_contain_text(code)


@pytest.mark.parametrize(("theme", "ground"), [("light", "255, 255, 255"), ("dark", "27, 30, 35")])
def test_both_themes_pass_axe(show, page, theme, ground):
    page.emulate_media(color_scheme=theme)
    widget = show(diagnose(TWO_FAULTS))
    expect(widget).to_have_css("background-color", f"rgb({ground})")
    assert serious_violations(widget) == []
    widget = show(case(DDPG))
    box(widget, "critic.4: linear").click()
    assert serious_violations(widget) == []
    press(widget, "Whole graph")
    widget.get_by_role("searchbox").fill("critic")
    assert serious_violations(widget) == []


def test_a_row_of_the_parameters_goes_to_its_line_and_its_graph(show):
    widget = show(diagnose(IDLE))
    expect(widget.locator(".gb-headline .gb-badge")).to_contain_text("warning")
    press(widget, "Parameters")
    expect(widget.locator(".gb-parameters caption")).to_have_text("Parameters: 4 of 8 learned.")
    for text, code in (("has no path to a loss", "spare(hidden)"), ("always zero", ".sign()")):
        widget.locator(".gb-parameters tr", has_text=text).get_by_text(text).click()
        expect(marked_line(widget)).to_contain_text(code)
        expect(widget.locator(".gb-box.gb-culprit")).to_contain_text(code)
        assert flaws(widget) == []
    widget.get_by_role("button", name="head", exact=True).press("Enter")
    expect(marked_line(widget)).to_contain_text("head = torch.nn.Linear")
    expect(widget.locator(".gb-box.is-selected")).to_contain_text("head")
    assert serious_violations(widget) == []


def test_names_stay_text(show):
    widget = show(with_awkward_names(), whole=True)
    widget.locator(".gb-box.gb-leaf").click()
    press(widget, "Replay")
    for part in (".gb-headline", ".gb-file", ".gb-text", ".gb-inspector", ".gb-caption"):
        expect(widget.locator(part)).to_contain_text(AWKWARD[:-2])
    assert widget.page.locator("#x").count() == 0
    assert flaws(widget) == []


def test_the_story_gives_way_to_the_whole_graph_and_comes_back(show):
    widget = show(case(DDPG))
    relu = box(widget, "critic.3: relu")
    expect(relu).to_have_count(0)
    widget.get_by_role("button", name="to critic.4: linear: + 1 operation").locator("rect").click()
    expect(relu).to_be_in_viewport()
    press(widget, "Replay")
    press(widget, "Fault")
    expect(relu).to_have_count(0)
    expect(broken_edges(widget)).to_have_count(3)
    expect(widget.locator(".is-future")).to_have_count(0)
    press(widget, "Replay")
    expect(relu).to_have_count(1)
    widget.get_by_role("slider").press("End")
    expect(relu).to_have_count(0)


def test_the_guilty_line_lists_every_broken_edge(show):
    widget = show(stepped_stack(30))
    widget.locator(".gb-box.gb-culprit").click()
    expect(widget.locator(".gb-inspector dt", has_text="saved v1 · now v2")).to_have_count(30)


NUMBERS = """\
weight = torch.tensor([0.0, 1.0], requires_grad=True)
zero, nan, none = (torch.zeros(2, requires_grad=True) for _ in range(3))
score = weight.exp()
score += 1
loss = (score + zero.relu() + nan.sqrt() + none).sum()
loss.backward(inputs=[weight, zero, nan])
"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_numbers_appear_as_the_slider_reaches_them(show, page, scheme):
    page.emulate_media(color_scheme=scheme)
    widget = show(run(NUMBERS, values=True).diagnosis, whole=True)
    assert (flaws(widget), serious_violations(widget)) == ([], [])
    fills = {
        widget.locator(f".gb-canvas .gb-grad-{look} rect").first.evaluate(
            "(shape) => getComputedStyle(shape).fill"
        )
        for look in ("finite", "zero", "none", "nan")
    }
    assert len(fills) == 4
    slider, seen = widget.locator("[type=range]"), []
    for moment in range(int(slider.get_attribute("max")) + 1):
        slider.fill(str(moment))
        shown = widget.locator(".gb-canvas [data-when]:not(.is-pending)")
        seen.append(set(shown.all_text_contents()))
    assert seen[0] == set()
    assert seen == sorted(seen, key=len)
    order = ["[2, 3.72]", "grad [1, 1]", "grad [inf, inf]", "grad 0", "[2, 3.72] (49% off)"]
    first = [next(at for at, texts in enumerate(seen) if text in texts) for text in order]
    assert first == sorted(set(first))
