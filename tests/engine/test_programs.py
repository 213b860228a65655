"""Small programs, a file for each kind. Comments mark the guilty line and the saving line.

A title with `deep:` needs deep watching. One with `warning:` gets a warning, whatever its kind.
"""

import re
from pathlib import Path

import pytest

from gradblame.kinds import KINDS, spec_of
from support.watched import programs, run

FOLDER = Path(__file__).parent / "programs"
FAULTY = [
    pytest.param(
        kind, *program.values, deep, "warning:" in program.id, id=f"{kind}: {program.id} ({level})"
    )
    for kind in (spec.name for spec in KINDS)
    for program in programs(FOLDER / f"{kind}.txt")
    for level, deep in (("deep", True), ("light", False))
    if deep or not program.id.startswith("deep:")
]
# What a report may name only if the program has it: words of the report, and of the program.
FEATURES = {
    r"compile": r"compile",
    r"checkpoint|reentrant": r"checkpoint",
    r"NumPy": r"numpy|np\.",
    r"\b[Mm]ask": r"mask|where|\[",
    r"thread": r"thread",
    r"half precision|float16": r"half|float16",
}


@pytest.mark.parametrize(("kind", "text", "deep", "warns"), FAULTY)
def test_the_one_fault_is_blamed(kind, text, deep, warns):
    watched = run(text, deep)
    reported = watched.findings
    if warns or spec_of(kind).is_warning:
        assert reported == ()
        reported = watched.diagnosis.warnings
    seen = [(found.kind, found.blame and found.blame.line) for found in reported]
    assert seen == [(kind, watched.line("blame"))]
    (finding,) = reported
    if watched.line("saved"):
        assert finding.saved.line == watched.line("saved")
    assert finding.cause in {"", *spec_of(kind).causes}
    assert finding.notes, "the last note says what to do"
    said = " ".join(finding.notes + watched.diagnosis.notes)
    named = [uses for words, uses in FEATURES.items() if re.search(words, said)]
    assert [uses for uses in named if not re.search(uses, text)] == [], said
    unwatched = run(text, watch=False)
    assert (watched.error is None) == (unwatched.error is None)
    assert str(watched.error) == str(unwatched.error)


@pytest.mark.parametrize("deep", [True, False], ids=["deep", "light"])
@pytest.mark.parametrize("text", programs(FOLDER / "correct.txt"))
def test_a_correct_program_is_quiet_and_undisturbed(text, deep):
    text += "print(torch.rand(1).item())\n"
    watched = run(text, deep)
    assert watched.error is None
    assert [found.title for found in watched.findings] == []
    assert watched.output == run(text, watch=False).output


@pytest.mark.parametrize("text", programs(FOLDER / "unwarned.txt"))
def test_a_program_that_learns_gets_no_warning_either(text):
    diagnosis = run(text).diagnosis
    assert [found.title for found in (*diagnosis.findings, *diagnosis.warnings)] == []
