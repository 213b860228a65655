"""Ways to work the widget in a browser, and to check how it looks."""

from importlib.resources import files

from playwright.sync_api import expect

DRAWN = ".gb[data-drawn]"

_FLAWS = """(root) => {
  const flaws = [];
  const all = (selector, within = root) => [...within.querySelectorAll(selector)];
  const area = (element) => element.getBoundingClientRect();
  const inside = (a, b) =>
    a.left > b.left - 1 && a.right < b.right + 1 && a.top > b.top - 1 && a.bottom < b.bottom + 1;
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  const apart = (elements) => elements.forEach((one, index) => elements.slice(index + 1).forEach(
    (other) => meet(area(one), area(other)) &&
      flaws.push(`${one.parentNode.textContent} overlaps ${other.parentNode.textContent}`)));

  const shapes = all(".gb-box > .gb-shape, .gb-label > rect");
  apart(shapes);
  apart(all(".gb-stop-text"));
  for (const row of all(".gb-row")) apart(all("text", row));
  for (const shape of shapes) {
    for (const text of all(":scope > text, .gb-row text", shape.parentNode)) {
      if (!inside(area(text), area(shape))) flaws.push(`${text.textContent} leaves its box`);
    }
  }
  const frame = area(root.querySelector(".gb-canvas"));
  for (const selector of [".gb-box.gb-culprit", ".gb-label"]) {
    const parts = all(selector);
    if (parts.length && !parts.some((part) => inside(area(part), frame))) {
      flaws.push(`${selector} is out of sight`);
    }
  }
  const scale = root.querySelector(".gb-canvas svg > g")?.getCTM().a ?? 1;
  if (scale < 0.8) flaws.push(`drawn at ${scale.toFixed(2)} of its size`);
  for (const part of all("button, input, p, .gb-stop-text")) {
    const { left, right, width } = area(part);
    if (width && (left < area(root).left || right > area(root).right)) {
      flaws.push(`${part.textContent} sticks out`);
    }
  }
  return flaws;
}"""


def flaws(widget):
    """What overlaps, is cut off, is out of sight or is too small to read."""
    return widget.evaluate(_FLAWS)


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


def box(widget, text):
    return widget.locator(".gb-box", has_text=text)


def broken_edges(widget):
    return widget.locator(".gb-link.is-broken")


def editor(widget):
    if not widget.locator("textarea").is_visible():
        press(widget, "Edit the code")
    return widget.locator("textarea")


def verdict(widget):
    """Waits for the trial in flight, and gives its verdict and the text of its card."""
    expect(widget.locator(".gb-workbench")).to_have_attribute("data-busy", "false")
    card = widget.locator(".gb-verdict")
    assert card.count(), widget.locator(".gb-status").inner_text()
    return card.get_attribute("data-verdict"), card.inner_text()


def apply_text(widget, text):
    editor(widget).fill(text)
    press(widget, "Apply")
    return verdict(widget)
