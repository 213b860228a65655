"""Retakes the README's animation and the quick start's pictures: python docs/images/retake.py

It needs the `test` extra, and `chromium` on the PATH.
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LESSON = ROOT / "notebooks" / "03-ddpg-critic-step.ipynb"
FIRST_LESSON = ROOT / "notebooks" / "00-graphs-and-versions.ipynb"
WRONG_EDIT = "Write through .data"
EDITS = {"Use a fused optimizer": "masked", "Update the actor first": "verified"}
SCALE = 1.5
POINTER = [(0, 0), (0, 17), (4, 13), (7, 20), (10, 19), (7, 12), (12, 12)]
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import launched_chromium, new_page  # noqa: E402
from support.lab import running_lab  # noqa: E402
from support.widget import DRAWN, flaws, scroll_to, try_edit  # noqa: E402


def photograph(widget):
    if found := flaws(widget):
        sys.exit("\n".join(found))
    return Image.open(io.BytesIO(widget.screenshot())).convert("RGB")


def with_pointer(image, x, y):
    """A screenshot has no mouse pointer."""
    image = image.copy()
    corners = [((x + dx) * SCALE, (y + dy) * SCALE) for dx, dy in POINTER]
    ImageDraw.Draw(image).polygon(corners, fill="black", outline="white")
    return image


def frames_of(widget):
    """Yields each frame, and its time in milliseconds."""
    frame = widget.bounding_box()
    x, y = frame["width"] - 60, frame["height"] - 40
    for label, expected in EDITS.items():
        image = photograph(widget)
        yield with_pointer(image, x, y), 4000
        button = widget.get_by_role("button", name=label).bounding_box()
        dx = button["x"] + button["width"] - 14 - frame["x"] - x
        dy = button["y"] + button["height"] - 8 - frame["y"] - y
        for step in range(1, 11):
            yield with_pointer(image, x + dx * step / 10, y + dy * step / 10), 40
        x, y = x + dx, y + dy
        yield with_pointer(image, x, y), 500
        if (verdict := try_edit(widget, label)) != expected:
            sys.exit(f'"{label}" is {verdict}, not {expected}')
    yield with_pointer(photograph(widget), x, y), 5000


def widget_of(lab, page, lesson):
    lab.open(page, lab.copy_lesson(lesson))
    lab.run_all(page)
    scroll_to(widget := page.locator(DRAWN).first)
    return widget


def save_still(widget, name):
    photograph(widget).quantize(128, dither=Image.Dither.NONE).save(HERE / name, optimize=True)


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_lab(scratch) as lab,
        launched_chromium() as browser,
        new_page(browser, device_scale_factor=SCALE) as page,
    ):
        widget = widget_of(lab, page, FIRST_LESSON)
        widget.evaluate("(root) => root.style.height = '460px'")
        save_still(widget, "widget.png")
        if (verdict := try_edit(widget, WRONG_EDIT)) != "masked":
            sys.exit(f'"{WRONG_EDIT}" is {verdict}, not masked')
        save_still(widget, "verdict.png")
        widget = widget_of(lab, page, LESSON)
        (first, *others), times = zip(*frames_of(widget), strict=True)
    first.save(HERE / "widget.gif", save_all=True, append_images=others, duration=times, loop=0)


if __name__ == "__main__":
    main()
