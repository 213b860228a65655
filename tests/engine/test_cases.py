"""The labelled programs in tests/cases. The labels are model-labelled, and checked by running."""

import json
import re
from pathlib import Path

import pytest
import torch

from support.golden import assert_golden
from support.watched import run

CASES = sorted(path.parent for path in (Path(__file__).parents[1] / "cases").glob("*/truth.json"))
TRUTH = {case: json.loads((case / "truth.json").read_text()) for case in CASES}
# On torch 2.16 `clamp` passes no gradient at its bounds, so this program gets no NaN there.
CLAMP_SLOPE = torch.autograd.functional.jacobian(lambda x: x.clamp(-1, 1), torch.tensor(1.0))
MENDED_BY_TORCH = [] if CLAMP_SLOPE else ["nan-angle-of-aligned-normals"]
FAULTY = [c for c in CASES if TRUTH[c]["kind"] != "clean" and c.name not in MENDED_BY_TORCH]
TRACED_KINDS = ("cut-graph", "nan-gradient", "inference-tensor")
CORRECT = [script for case in CASES for script in sorted(case.glob("fixed*.py"))]
CORRECT += [case / "case.py" for case in CASES if case not in FAULTY]


@pytest.mark.parametrize("case", FAULTY, ids=lambda case: case.name)
def test_the_guilty_line_is_blamed(case):
    truth, watched = TRUTH[case], run((case / "case.py").read_text())
    first = watched.findings[0]
    assert first.kind == truth["kind"]
    assert first.blame.line in truth["blame"]
    assert not truth["saved"] or first.saved.line in truth["saved"]
    assert (truth["raises"] or "") in first.error
    blamed = {finding.blame.line for finding in watched.findings}
    assert blamed >= set(truth.get("also", []))


@pytest.mark.parametrize("case", FAULTY, ids=lambda case: case.name)
def test_the_findings_are_the_golden_ones(case):
    text = (case / "case.py").read_text()
    found = {
        level: [summary(finding) for finding in run(text, deep=level == "deep").findings]
        for level in ("deep", "light")
    }
    assert_golden("findings", case.name, found)


def summary(finding):
    def line(site):
        return site and site.line

    def plain(text):
        return re.sub(r"cell \d+", "case.py", text)

    return {
        "kind": finding.kind,
        "cause": finding.cause,
        "title": plain(finding.title),
        "blame": line(finding.blame),
        "saved": line(finding.saved),
        "needed": line(finding.needed),
        "labels": [f"{one.role} {one.site.line}: {plain(one.text)}" for one in finding.labels],
        "notes": [plain(note) for note in finding.notes],
        "tensors": finding.tensors,
        "edges": [f"{edge.tensor} as {edge.slot}" for edge in finding.edges],
        "count": finding.count,
    }


@pytest.mark.parametrize("case", FAULTY, ids=lambda case: case.name)
def test_light_watching_agrees_or_says_unknown(case):
    truth, watched = TRUTH[case], run((case / "case.py").read_text(), deep=False)
    through_numpy = not truth["raises"] and "numpy" in watched.text
    needs_tracing = truth["kind"] in TRACED_KINDS or through_numpy
    for first in watched.findings[:1]:
        assert first.kind == truth["kind"]
        assert first.blame is None if needs_tracing else first.blame.line in truth["blame"]
    assert watched.findings or (needs_tracing and not truth["raises"])


@pytest.mark.parametrize("deep", [True, False], ids=["deep", "light"])
@pytest.mark.parametrize("script", CORRECT, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_correct_program_is_quiet_and_undisturbed(script, deep):
    watched = run(script.read_text(), deep)
    assert watched.findings == ()
    assert watched.output == run(script.read_text(), watch=False).output
