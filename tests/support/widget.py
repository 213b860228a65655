"""Ways to work the widget in a browser, and to check how it looks."""

from importlib.resources import files

from playwright.sync_api import expect

DRAWN = ".gb[data-drawn]"

_FLAWS = """async (root) => {
  for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
  const flaws = [];
  const shown = (one) => one.checkVisibility({ opacityProperty: true });
  const all = (selector, within = root) => [...within.querySelectorAll(selector)].filter(shown);
  const area = (element) => element.getBoundingClientRect();
  const inside = (a, b) =>
    a.left > b.left - 1 && a.right < b.right + 1 && a.top > b.top - 1 && a.bottom < b.bottom + 1;
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  const name = (one) => (one.textContent || one.parentNode.textContent).slice(0, 60);
  const apart = (elements) => elements.forEach((one, index) => elements.slice(index + 1).forEach(
    (other) => meet(area(one), area(other)) && flaws.push(`${name(one)} overlaps ${name(other)}`)));

  const shapes = all(".gb-box > .gb-shape, .gb-label > rect");
  apart(shapes);
  apart(all(".gb-header, .gb-graph > *:not(button), .gb-side > *"));
  apart(all(":is(.gb-header, .gb-tools, .gb-steps, .gb-actions) :is(button, input, select, p)"));
  for (const row of all(".gb-row")) apart(all("text", row));
  for (const shape of shapes) {
    for (const text of all(":scope > text, .gb-row text", shape.parentNode)) {
      if (!inside(area(text), area(shape))) flaws.push(`${text.textContent} leaves its box`);
    }
  }
  const pane = area(root.querySelector(".gb-canvas"));
  for (const part of all("[data-shows=story] :is(.gb-box, .gb-label, .gb-gradient)")) {
    if (!inside(area(part), pane)) flaws.push(`${name(part)} is cut by the pane`);
  }
  const faults = ".gb-box:is(.gb-culprit, .is-broken), .is-broken > .gb-label";
  const wanted = root.querySelector(faults) ? faults : ".gb-box";
  if (root.querySelector(wanted) && !all(wanted).some((part) => inside(area(part), pane))) {
    flaws.push(`${wanted} is out of sight`);
  }
  const list = root.querySelector(".gb-edits:not(:has(.gb-found, .gb-own))");
  for (const part of [list, ...all(".gb-title-text, .gb-verdict-body")]) {
    if (part?.scrollHeight > part?.clientHeight + 2) flaws.push(`${name(part)} is cut short`);
  }
  for (const part of all("button, input, select, p")) {
    const { left, right } = area(part);
    if (left < area(root).left || right > area(root).right) flaws.push(`${name(part)} sticks out`);
  }
  return flaws;
}"""

_UNREADABLE = """(root) => [...root.querySelectorAll("*")].flatMap((one) => {
  const isText = (node) => node.nodeType === Node.TEXT_NODE && node.data.trim();
  if (!one.checkVisibility() || ![...one.childNodes].some(isText)) return [];
  const size = parseFloat(getComputedStyle(one).fontSize) * (one.getCTM?.().a ?? 1);
  if (size < 11) return `${one.textContent} is ${size.toFixed(1)} px`;
  const isCut = one.matches("svg text:not(.gb-code)") && /[\\d.]…|…[\\d.]/.test(one.textContent);
  return isCut ? `${one.textContent} has a cut number` : [];
})"""

_OUT_OF_VIEW = """async (root, selectors) => {
  for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
  const share = (part) => new Promise((done) => {
    const observer = new IntersectionObserver(([{ intersectionRatio }]) => {
      observer.disconnect();
      done(intersectionRatio);
    });
    observer.observe(part);
  });
  const missed = [];
  for (const selector of selectors) {
    const parts = [...root.querySelectorAll(selector)];
    const shares = await Promise.all(parts.map(share));
    if (!shares.some((one) => one > 0.97)) missed.push(selector);
  }
  return missed;
}"""
_ALWAYS_IN_VIEW = (".gb-headline", ".gb-workbench")
_BESIDE_THE_CODE = (".gb-canvas", "[type=range]")
GUILTY_LINE = ".gb-source-line[data-role=blame]"


def flaws(widget):
    """What overlaps, is sliced, is out of sight or is too small to read."""
    return widget.evaluate(_FLAWS) + unreadable(widget)


def unreadable(widget):
    """Text under 11 px, and labels that are shortened at a number."""
    return widget.evaluate(_UNREADABLE)


def out_of_view(widget, *selectors):
    """Of these parts and the main ones, those that the window or a pane cuts off."""
    graph = _BESIDE_THE_CODE * (widget.bounding_box()["width"] >= 680)
    return widget.evaluate(_OUT_OF_VIEW, [*_ALWAYS_IN_VIEW, *graph, *selectors])


def scroll_to(widget):
    """Scrolls the notebook until the widget is in the middle of it, or a narrow one at its top."""
    widget.scroll_into_view_if_needed()
    widget.evaluate(
        """async (root) => {
          for (let frame = 0; frame < 10; frame++) {
            root.scrollIntoView({ block: root.clientWidth < 678 ? "start" : "center" });
            await new Promise(requestAnimationFrame);
          }
        }"""
    )


def serious_violations(widget):
    widget.page.evaluate((files("axe_playwright_python") / "axe.min.js").read_text("utf-8"))
    violations = widget.evaluate("async (root) => (await axe.run(root)).violations")
    return [
        (violation["id"], [node["html"][:200] for node in violation["nodes"]])
        for violation in violations
        if violation["impact"] in ("serious", "critical")
    ]


def press(widget, name):
    widget.get_by_role("button", name=name, exact=True).click()


def step_to(widget, text):
    """Steps on until the slider's caption has this text."""
    for _ in range(int(widget.get_by_role("slider").get_attribute("max"))):
        if text in widget.locator(".gb-caption").text_content():
            return
        press(widget, "Step on")
    raise AssertionError(f"No moment says {text!r}")


def box(widget, text):
    return widget.locator(".gb-box", has_text=text)


def broken_edges(widget):
    return widget.locator(".gb-link.is-broken")


def editor(widget):
    return widget.locator("textarea").first


def status(widget):
    return widget.locator(".gb-status")


def pressed_edits(widget):
    return widget.locator(".gb-edits [aria-pressed=true] > span:last-child")


def wait_until_idle(widget):
    expect(widget).to_have_attribute("data-busy", "false")


def verdict(widget):
    """Waits for the trial in flight, and gives its verdict and the text of its card."""
    wait_until_idle(widget)
    card = widget.locator(".gb-verdict")
    assert card.count(), status(widget).inner_text()
    return card.get_attribute("data-verdict"), card.text_content()


def try_edit(widget, label):
    press(widget, label)
    return verdict(widget)[0]


def apply_text(widget, text):
    editor(widget).fill(text)
    press(widget, "Apply")
    return verdict(widget)


def find_fixes(widget):
    press(widget, "Find fixes")
    expect(widget.locator(".gb-found")).to_have_attribute("data-done", "true")
    return verdict(widget)[0]


def saved_as(widget, form):
    """Returns the text of the file that the Export menu gives."""
    press(widget, "Export")
    with widget.page.expect_download() as download:
        press(widget, f"Save as {form}")
    return download.value.path().read_text("utf-8")
