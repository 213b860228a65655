"""Formats a diagnosis as text: the user's lines in the order they ran, as rustc's errors do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from wcwidth import wcswidth

from gradblame.model.diagnosis import UNKNOWN_AFTER_FAULT, Diagnosis
from gradblame.model.finding import Finding, Label, Role
from gradblame.model.site import Site
from gradblame.text import count, one_line, printable
from gradblame.view.parameter_table import module_rows, parameter_summary
from gradblame.view.printed.ink import Ink, Style, blocks, paragraph, plain

MOST_FINDINGS = 20
MOST_WARNINGS = 5
MOST_MODULES = 8
MOST_CALLERS = 3
LONGEST_LINE = 160


def diagnosis_text(diagnosis: Diagnosis, ink: Ink = plain) -> str:
    """Return the whole text report."""
    return blocks(
        *(finding_text(finding, diagnosis, ink) for finding in diagnosis.findings[:MOST_FINDINGS]),
        _left_out(len(diagnosis.findings) - MOST_FINDINGS, "finding"),
        *(_warning_text(warning, diagnosis, ink) for warning in diagnosis.warnings[:MOST_WARNINGS]),
        _left_out(len(diagnosis.warnings) - MOST_WARNINGS, "warning"),
        "" if diagnosis.findings else _all_clear(diagnosis, ink),
        "\n".join(paragraph(f"note: {note}", 0) for note in diagnosis.notes),
        "\n".join(_parameter_lines(diagnosis, ink)),
    )


def finding_text(finding: Finding, diagnosis: Diagnosis, ink: Ink = plain) -> str:
    """Return one finding's title, lines and notes."""
    return _entry(ink(f"{finding.kind}:", "bad"), finding, diagnosis, ink)


def _warning_text(warning: Finding, diagnosis: Diagnosis, ink: Ink) -> str:
    return _entry(ink(f"warning: {warning.kind}:", "warn"), warning, diagnosis, ink)


def _left_out(number: int, noun: str) -> str:
    return f"... and {count(number, f'more {noun}')}, in the JSON report." if number > 0 else ""


def _entry(heading: str, finding: Finding, diagnosis: Diagnosis, ink: Ink) -> str:
    title = printable(finding.title or "(no details were stored)")
    times = f" ({count(finding.count, 'time')})" if finding.count > 1 else ""
    return blocks(
        f"{heading} {ink(title, 'strong')}{times}",
        "\n".join(_listing(finding.labels or _bare_labels(finding), diagnosis, ink)),
        "\n".join(paragraph(note) for note in finding.notes),
    )


def _all_clear(diagnosis: Diagnosis, ink: Ink) -> str:
    """Return "No findings" with how much was watched, since that may have been nothing."""
    if diagnosis.own_fault:
        return ink(f"{UNKNOWN_AFTER_FAULT}.", "warn")
    heading = "No findings so far" if diagnosis.ended_early else "No findings"
    heading += f", and {count(len(diagnosis.warnings), 'warning')}." if diagnosis.warnings else "."
    if diagnosis.backward_calls:
        calls = count(diagnosis.backward_calls, "backward call")
        seen = f"Watched {calls} and {count(diagnosis.steps, 'optimizer step')}."
    elif diagnosis.graphs:
        seen = f"The graph has {count(len(diagnosis.graphs[-1].nodes), 'node')}."
    else:
        return f"{ink(heading, 'warn')} No backward call was seen."
    return (
        f"{ink(heading, 'warn' if diagnosis.ended_early or diagnosis.warnings else 'good')} {seen}"
    )


def _parameter_lines(diagnosis: Diagnosis, ink: Ink) -> Iterator[str]:
    """Yield the summary, and a row for each module that did not learn."""
    yield parameter_summary(diagnosis)
    failed = [row for row in module_rows(diagnosis) if row.has_failed]
    rows = failed[:MOST_MODULES]
    cells = [(one_line(r.module), count(r.size, "tensor"), one_line(r.outcome)) for r in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row, texts in zip(rows, cells, strict=True):
        padded = (
            text + " " * (width - _width(text)) for text, width in zip(texts, widths, strict=True)
        )
        yield f"  {'  '.join(padded)}  {row.reason and ink(one_line(row.reason), 'aside')}".rstrip()
    if len(failed) > len(rows):
        yield "  " + _left_out(len(failed) - len(rows), "module")


def _bare_labels(finding: Finding) -> list[Label]:
    sites: list[tuple[Role, Site | None, str]] = [
        ("saved", finding.saved, "saved here"),
        ("blame", finding.blame, "the cause"),
        ("needed", finding.needed, "needed here"),
    ]
    return [Label(role, site, text) for role, site, text in sites if site]


def _listing(labels: Sequence[Label], diagnosis: Diagnosis, ink: Ink) -> Iterator[str]:
    """Yield each line once, and under it a mark for each thing that happened there."""
    width = max((_width(str(label.site)) for label in labels), default=0)
    margin = " " * (width + 4)
    for place, group in groupby(labels, key=lambda label: str(label.site)):
        marks = list(group)
        line = printable(diagnosis.line_at(marks[0].site) or "")
        start, end = _window(line, marks[0].site)
        code = _clip(line, start, end).replace("\t", " ")
        padding = " " * (width - _width(place) + 2)
        yield f"  {ink(printable(place), 'aside')}{padding}{code}".rstrip()
        for label in marks:
            offset, length = _underline(line, start, end, label.site)
            style: Style = "bad" if label.role == "blame" else "aside"
            mark = ("^" if label.role == "blame" else "-") * length
            under = margin + " " * offset
            yield under + ink(f"{mark} {printable(label.text)}".strip(), style)
            yield from (under + printable(text) for text in _context(label, labels))


def _window(line: str, site: Site) -> tuple[int, int]:
    """Return the part of the line to show: all of its code, or what lies around the site."""
    start, end = len(line) - len(line.lstrip()), len(line.rstrip())
    if end - start > LONGEST_LINE:
        start = max(start, min((site.column or 0) - LONGEST_LINE // 4, end - LONGEST_LINE))
        end = start + LONGEST_LINE
    return start, end


def _clip(line: str, start: int, end: int) -> str:
    before, after = (("..." if part.strip() else "") for part in (line[:start], line[end:]))
    return before + line[start:end] + after


def _underline(line: str, start: int, end: int, site: Site) -> tuple[int, int]:
    """Return the offset and length of a site's mark. A longer span is marked on its first line."""
    first = max(start, min(site.column or 0, end))
    is_one_line = site.end_line in (None, site.line)
    last = min(site.end_column or end, end) if is_one_line else end
    dots = len("...") if line[:start].strip() else 0
    return dots + _width(line[start:first]), _width(line[first:last])


def _context(label: Label, labels: Sequence[Label]) -> Iterator[str]:
    """Yield what ran below the line, and the callers that the other lines do not share."""
    if label.site.inside:
        yield f"in {label.site.inside}"
    stacks = [other.site.callers for other in labels if other.role != "related"]
    shared = {str(caller) for caller in label.site.callers}
    for stack in stacks if len(stacks) > 1 else [()]:
        shared &= {str(caller) for caller in stack}
    own = [str(caller) for caller in label.site.callers if str(caller) not in shared]
    if own:
        more = ", ..." if len(own) > MOST_CALLERS else ""
        yield f"called from {', from '.join(own[:MOST_CALLERS])}{more}"


def _width(text: str) -> int:
    """Return the number of terminal columns that the text takes."""
    return wcswidth(one_line(text))
