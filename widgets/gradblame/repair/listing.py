"""Turns attempts into the candidates that a user sees."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import structs

from gradblame.model.fix import Candidate
from gradblame.model.judgement import Judgement
from gradblame.model.site import Source
from gradblame.repair.attempt import EditAttempt, edited_files
from gradblame.source import Program, diff
from gradblame.text import listed

_PARTICULARS = re.compile(r"(`[^`]*`|(?<=line )\d+)")


def candidate(
    original: Program, earlier: Sequence[EditAttempt], attempt: EditAttempt, why_untried: str
) -> Candidate:
    """Describe an attempt. `earlier` are the fixes of faults that came long before its own."""
    after, steps = attempt.program, [s for one in (*earlier, attempt) for s in one.steps]
    changes = diff(original, after)
    judgement = attempt.judgement or Judgement("unchecked", f"Not tried: {why_untried}.")
    for one in earlier:
        if one.judgement and one.verdict == "changed" and judgement.verdict == "verified":
            judgement = structs.replace(one.judgement, diagnosis=judgement.diagnosis)
    files = edited_files(original, after)
    return Candidate(
        id=attempt.id,
        title=joined_title([step.proposal.title for step in steps]),
        family=steps[0].family,
        edits=tuple(Source(file, after.text_of(file) or "") for file in files),
        diff=changes,
        judgement=structs.replace(judgement, diff=changes),
        tried=attempt.judgement is not None,
        objection=attempt.objection,
    )


def joined_title(titles: Sequence[str]) -> str:
    """Join the steps' titles. Those that differ only in their code or line are said once.

    So a title must read well with several of each: it has no verb whose subject they are.
    """
    alike: dict[tuple[str, ...], list[list[str]]] = {}
    for title in titles:
        parts = _PARTICULARS.split(title)
        alike.setdefault(tuple(parts[::2]), []).append(parts)
    first, *rest = (
        "".join(listed(column, most=3) for column in zip(*group, strict=True))
        for group in alike.values()
    )
    text = "; then ".join([first, *(title[0].lower() + title[1:] for title in rest)])
    return re.sub(r"\bline(?= \d+(, | and )\d)", "lines", text)
