"""Turns a feedback page into other types of file.

Canvas gives a returned file the name of the file that the student handed in, so it must be of
that type. Each form keeps the stamp as it is, so that a later run knows its own pages.
"""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Callable

import nbformat

from gradblame.course.grading.stamps import STAMP


def _html(page: str) -> bytes:
    return f"{page}\n<!-- {STAMP} -->\n".encode()


def _notebook(page: str) -> bytes:
    cells, body = [], page.partition("<main>")[2].partition("</main>")[0]
    for part in re.split("(?=<section)", body):
        # Markdown leaves HTML alone until an empty line. Jupyter looks for formulas even there.
        part = re.sub(r"[$\\`]|\n(?=\s*\n)", lambda found: f"&#{ord(found[0])};", part.strip())
        source = f'<div class="tex2jax_ignore mathjax_ignore">\n{part}\n</div>'
        cells.append(nbformat.v4.new_markdown_cell(source))
    kernel = {"name": "python3", "display_name": "Python 3"}  # or JupyterLab asks for one
    metadata = {"kernelspec": kernel, "gradblame": {"stamp": STAMP}}
    book = nbformat.v4.new_notebook(cells=cells, metadata=metadata)
    return str(nbformat.writes(book)).encode()


def _zip(page: str) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("feedback.html", page)
        archive.comment = STAMP.encode()
    return content.getvalue()


FORMS: dict[str, Callable[[str], bytes]] = {".ipynb": _notebook, ".html": _html, ".zip": _zip}
"""By the ending of the file's name, with the best first."""
