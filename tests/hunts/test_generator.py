"""Every planted fault, run with plain PyTorch. `GRADBLAME_HUNTS=20` tries 20 variants of each."""

import hashlib
import os
import re
import sys
import traceback
from dataclasses import replace
from itertools import islice

import pytest

from gradblame.course.hunts.generator import NO_FAULT, hunt, hunts, plant, templates
from gradblame.course.hunts.kinds import KINDS
from gradblame.course.hunts.plain_run import difference, right_run, run
from gradblame.model.errors import GradblameError
from support.hunts import planted
from support.lessons import COURSE

VARIANTS = int(os.environ.get("GRADBLAME_HUNTS", "1"))
PLACES = [
    pytest.param(template, kind, fault, id=f"{template.title}: {kind} {number}")
    for template in templates()
    for number, (kind, fault) in enumerate([(NO_FAULT, None), *template.all_faults()])
]


def lines_run(program):
    seen = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename == "<hunt>":
            seen.add(frame.f_lineno)
            return trace
        return None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return run(program), seen
    finally:
        sys.settrace(before)


@pytest.mark.parametrize(("template", "kind", "fault"), PLACES)
def test_each_fault_shows_and_its_guilty_lines_run(template, kind, fault):
    for variant in range(VARIANTS):
        made = plant(template, kind, fault, f"{variant} {fault}")
        right = right_run(made)  # raises unless the run has the signs of this kind
        found, seen = lines_run(made.program)
        assert bool(difference(found, right)) == bool(made.guilty) == (kind != NO_FAULT)
        assert set(made.guilty) <= seen
        if kind in ("leaf-write", "view-write"):
            assert made.guilty == (traceback.extract_tb(found.error.__traceback__)[-1].lineno,)
        assert 80 <= made.program.count("\n") <= 200
        assert not re.search(r"#|\{\{|\0", made.program)
        docstrings = [re.findall('""".*?"""', p, re.S) for p in (made.program, made.solution)]
        assert docstrings[0] == docstrings[1]


def test_a_seed_gives_the_same_hunts_everywhere():
    # Saved notebooks name their hunts by seed. Do not change this digest in a patch release.
    drawn = [(h.program, h.solution, h.kind, h.guilty) for h in islice(hunts("2027"), 600)]
    assert hashlib.sha256(repr(drawn).encode()).hexdigest()[:16] == "5430d626f4122dc6"


def test_seeds_give_different_problems_of_every_kind():
    drawn = [hunt(str(seed)) for seed in range(500)]
    assert len({each.program for each in drawn}) == 500
    assert {each.kind for each in drawn} == {*KINDS, NO_FAULT}
    assert len({(each.title, each.guilty) for each in drawn}) > 200


def test_a_sheet_repeats_no_fault():
    faults = [(each.title, each.fault) for each in islice(hunts("1"), 30) if each.fault]
    assert len(set(faults)) == len(faults) > 20


def test_each_kind_leads_to_a_lesson():
    assert all((COURSE / f"{kind.lesson}.ipynb").is_file() for kind in KINDS.values())


@pytest.mark.parametrize("kind", ["overwritten", "cut-graph", "nan-gradient"])
def test_a_fault_that_does_not_show_is_refused(kind):
    made = planted("residual", kind)
    with pytest.raises(GradblameError, match="does not run as it should"):
        right_run(replace(made, program=made.solution))


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("EPSILON = 1e-12", "EPSILON = 1e-8", ""),
        ("loss.backward()", "(loss / 2).backward(retain_graph=True); (loss / 2).backward()", ""),
        ("loss.backward()", "(1.01 * loss).backward()", "wrong gradient at its update 1"),
        ("loss.backward()", "pass", "is never updated"),
        ("loss.backward()", "loss.backward(); 1 / 0", "raises an error"),
        ("loss.backward()", "loss.backward()\n    if step == 2: break", "has 2 updates"),
        ("EPSILON = 1e-12", "EPSILON = 0", "not finite"),
        ("momentum=0.9", "momentum=0", "wrong gradient at its update 3"),
    ],
)
def test_only_the_right_gradients_pass(old, new, says):
    made = planted("residual", NO_FAULT)
    assert old in made.program
    found = difference(run(made.program.replace(old, new)), right_run(made))
    assert says in found
    assert bool(found) == bool(says)
