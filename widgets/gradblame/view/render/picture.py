"""Draws still pictures, for where widgets do not run."""

from __future__ import annotations

import re
import textwrap
from base64 import b64encode
from html import escape

from gradblame.model.diagnosis import Diagnosis
from gradblame.text import count, one_line
from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.subject import Subject, headline, subjects_of
from gradblame.view.render import assets, graphviz_runner, metrics, svg
from gradblame.view.render.layout import lay_out
from gradblame.view.render.legend import SWATCH, legend_of
from gradblame.view.render.metrics import MARGIN
from gradblame.view.render.page import Request
from gradblame.view.render.shown_edit import ShownEdit, heading_of

_NARROWEST = 560


def picture_html(diagnosis: Diagnosis) -> str:
    """Return an `<img>`, the one form that GitHub, nbconvert and an untrusted notebook all show."""
    subject = subjects_of(diagnosis)[0]
    data = b64encode(picture_svg((subject, (), ())).encode()).decode()
    alternative = escape(one_line(f"Autograd graph: {headline(subject)}"))
    return f'<img alt="{alternative}" src="data:image/svg+xml;base64,{data}">'


def picture_svg(request: Request, edit: ShownEdit | None = None) -> str:
    """Return the graph under its title and any edit and verdict, and above a legend."""
    diagram = build_diagram(*request)
    [layout] = lay_out([diagram])
    width = max(layout.width, _NARROWEST)
    caption, top = _caption(request[0], edit, layout.note, width)
    legend, bottom = _legend(legend_of(diagram), width, top + layout.height)
    size = f'width="{width:.0f}" height="{bottom:.0f}"'
    style = escape(assets.read("colours.css") + assets.read("graph.css"), quote=False)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="gb" {size} '
        f'viewBox="0 0 {width:.0f} {bottom:.0f}">'
        f"<style>{style}</style>"
        f'<rect {size} fill="#fff"/>{caption}'
        f'<g transform="translate({(width - layout.width) / 2:.1f} {top})">'
        f"{svg.diagram_svg(diagram, layout)}</g>{legend}</svg>"
    )


def dot_to_svg(source: str) -> str:
    """Return the SVG of any DOT source, such as torchviz's. Graphviz need not be installed."""
    # An empty first line in a label, as torchviz writes them, can crash Graphviz.
    source = re.sub(r'(\blabel=")(?=\n|\\n)', r"\1 ", source)
    drawn = graphviz_runner.run_graphviz((source,), "svg", 3 * graphviz_runner.TIME_LIMIT)
    return drawn[drawn.index("<svg") :]


def _caption(subject: Subject, edit: ShownEdit | None, note: str, width: float) -> tuple[str, int]:
    finding = subject.finding
    badge, title = heading_of(subject, edit.verdict_of_graph if edit else None)
    heading = title if badge == "healthy" else f"{badge}: {title}"
    lines = [(heading, "gb-heading")] if edit is None else _edit_lines(edit, heading)
    for label in finding.labels if finding else ():
        lines.append((f"{label.site.file}, line {label.site.line}: {label.text}", "gb-prose"))
    if (others := len(subject.diagnosis.findings) - 1) > 0:
        lines.append((f"Not drawn here: {count(others, 'more finding')}.", "gb-prose"))
    elements, y = [], 8
    for content, style in [*lines, (note, "gb-prose")]:
        plain = content if style == "gb-code" else content.replace("`", "")
        for line in textwrap.wrap(plain, int((width - 2 * MARGIN) / 7.6)):
            y += 18
            elements.append(svg.text(line, MARGIN, y, style))
    return "".join(elements), y + 8


def _edit_lines(edit: ShownEdit, heading: str) -> list[tuple[str, str]]:
    card = edit.card
    verdict = f"The verdict on this edit: {card.verdict}" if card else "This edit was not run"
    return [
        (verdict, "gb-heading"),
        (f"{card.reason} {card.objection}" if card else "", "gb-prose"),
        *((line, "gb-code") for line in edit.changed_lines()),
        (f"{'After' if edit.side == 'after' else 'Before'} the edit, {heading}", "gb-heading"),
    ]


def _legend(entries: list[tuple[str, str]], width: float, y: float) -> tuple[str, float]:
    elements, x = [], float(MARGIN)
    for swatch, meaning in entries:
        room = SWATCH[0] + metrics.prose_width(meaning) + 20
        if x + room > width:
            x, y = MARGIN, y + 22
        label = svg.text(meaning, SWATCH[0] + 4, 13, "gb-prose")
        elements.append(f'<g transform="translate({x:.0f} {y:.0f})">{swatch}{label}</g>')
        x += room
    return "".join(elements), y + SWATCH[1] + MARGIN
