"""Turns attempts into the candidates that a user sees."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import structs

from gradblame.model.fix import Candidate
from gradblame.model.judgement import Judgement
from gradblame.model.site import Source
from gradblame.repair.attempt import EditAttempt, edited_files
from gradblame.repair.proposal import joined_title
from gradblame.source import Program, diff


def candidate(
    original: Program, earlier: Sequence[EditAttempt], attempt: EditAttempt, why_untried: str
) -> Candidate:
    """Describe an attempt. `earlier` are the fixes of faults that came long before its own."""
    after, parts = attempt.program, [part for one in (*earlier, attempt) for part in one.parts]
    changes = diff(original, after)
    judgement = attempt.judgement or Judgement("unchecked", f"Not tried: {why_untried}.")
    for one in earlier:
        if one.judgement and one.verdict == "changed" and judgement.verdict == "verified":
            judgement = structs.replace(one.judgement, diagnosis=judgement.diagnosis)
    files = edited_files(original, after)
    return Candidate(
        id=attempt.id,
        title=joined_title([part.proposal.title for part in parts]),
        family=parts[0].family,
        edits=tuple(Source(file, after.text_of(file) or "") for file in files),
        diff=changes,
        judgement=structs.replace(judgement, diff=changes),
        tried=attempt.judgement is not None,
        objection=attempt.objection,
    )
