"""Retakes the README's screenshot from the DDPG lesson: python docs/images/retake.py

It needs the `test` extra, and `chromium` on the PATH.
"""

import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LESSON = ROOT / "notebooks" / "03-ddpg-critic-step.ipynb"
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import launched_chromium, new_page  # noqa: E402
from support.lab import running_lab  # noqa: E402
from support.widget import DRAWN, flaws  # noqa: E402


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_lab(scratch) as lab,
        launched_chromium() as browser,
        new_page(browser, width=1240, height=1400, device_scale_factor=1.5) as page,
    ):
        shutil.copy(LESSON, lab.folder)
        lab.open(page, LESSON.name)
        lab.run_all(page)
        widget = page.locator(DRAWN).first
        widget.scroll_into_view_if_needed()
        if found := flaws(widget):
            sys.exit("\n".join(found))
        widget.screenshot(path=HERE / "widget.png")


if __name__ == "__main__":
    main()
