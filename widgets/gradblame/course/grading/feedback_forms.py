"""Turns a feedback page into other types of file.

Canvas gives a returned file the name of the file that the student handed in, so it must be of
that type. Each form keeps the stamp as it is, so that a later run knows its own pages.
"""

from __future__ import annotations

import html
import io
import re
import textwrap
import zipfile
from collections.abc import Callable

import graphviz
import nbformat

from gradblame.course.grading.stamps import STAMP
from gradblame.view.render.graphviz_runner import TIME_LIMIT, graphviz_bytes


def _html(page: str) -> bytes:
    return f"{page}\n<!-- {STAMP} -->\n".encode()


def _notebook(page: str) -> bytes:
    cells = []
    for part in re.split("(?=<section)", _body(page)):
        # Markdown leaves HTML alone until an empty line. Jupyter looks for formulas even there.
        part = re.sub(r"[$\\`]|\n(?=\s*\n)", lambda found: f"&#{ord(found[0])};", part.strip())
        source = f'<div class="tex2jax_ignore mathjax_ignore">\n{part}\n</div>'
        cells.append(nbformat.v4.new_markdown_cell(source))
    book = nbformat.v4.new_notebook(cells=cells, metadata={"gradblame": {"stamp": STAMP}})
    return str(nbformat.writes(book)).encode()


def _zip(page: str) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("feedback.html", page)
        archive.comment = STAMP.encode()
    return content.getvalue()


def _text(page: str) -> bytes:
    return "\n".join([*_lines(page), "", STAMP, ""]).encode()


def _script(page: str) -> bytes:
    return textwrap.indent(_text(page).decode(), "# ").encode()


def _pdf(page: str) -> bytes:
    wrapped = (part for line in _lines(page) for part in textwrap.wrap(line, 90) or [" "])
    label = graphviz.nohtml("".join(rf"{graphviz.escape(part)}\l" for part in wrapped))
    drawing = graphviz.Digraph(node_attr={"shape": "plain", "fontname": "sans-serif"})
    drawing.node("page", label.replace("&", "&amp;"))
    start, word, end = graphviz_bytes((drawing.source,), "pdf", TIME_LIMIT).rpartition(b"startxref")
    return start + f"% {STAMP}\n".encode() + word + end


def _body(page: str) -> str:
    return page.partition("<main>")[2].partition("</main>")[0]


def _lines(page: str) -> list[str]:
    """Return the page's text. The template escapes every "<" that does not start a tag."""
    text = re.sub("<br>|<h2>|</summary>", "\n", _body(page))
    text = re.sub("<[^>]*>", "", re.sub(r"</t[dh]>\s*", "  ", text))
    return html.unescape(re.sub(r"\n{3,}", "\n\n", text)).strip().splitlines()


FORMS: dict[str, Callable[[str], bytes]] = {
    ".ipynb": _notebook,
    ".html": _html,
    ".htm": _html,
    ".zip": _zip,
    ".json": _notebook,
    ".txt": _text,
    ".py": _script,
    ".pdf": _pdf,
}
"""By the ending of the file's name. Those that show the most come first."""
