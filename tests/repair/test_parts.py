"""Each part of an edit can be taken back alone, also after later steps have moved its text."""

from gradblame.model.site import Source
from gradblame.repair.attempt import edited
from gradblame.repair.cst.code import Code
from gradblame.repair.cst.patches import Patch, patched
from gradblame.repair.parts import parts_after
from gradblame.repair.proposal import Proposal, together
from gradblame.source import cells_program


def without_each_part(text, *steps):
    """A step maps old text to new text, with one part for each entry."""
    program, parts = cells_program([Source("cell 1", text)]), []
    for step in steps:
        code = Code(program, ["cell 1"], {})
        proposal = together(
            [
                Proposal(new, [Patch("cell 1", text.index(old), text.index(old) + len(old), new)])
                for old, new in step.items()
            ]
        )
        parts = parts_after(parts, "family", proposal, code)
        program = edited(program, code, proposal)
        text = program.text_of("cell 1")
    return [patched(text, part.undo) if part.undo else None for part in parts]


def test_a_part_is_taken_back_wherever_other_parts_have_moved_it():
    assert without_each_part("a + b + c", {"c": "CCC", "b": "BB"}, {"a": "AAAA"}) == [
        "AAAA + BB + c",
        "AAAA + b + CCC",
        "a + BB + CCC",
    ]


def test_a_part_that_a_later_step_has_rewritten_stays():
    assert without_each_part("a + b", {"a": "f(x)"}, {"x": "y"}) == [None, "f(x) + b"]
