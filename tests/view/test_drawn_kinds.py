"""The boxes and moments of the kinds whose fault is a tensor and not a saved value."""

from pathlib import Path

import pytest

from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.culprits import CULPRIT, OUTCOME
from gradblame.view.graph.subject import subjects_of
from gradblame.view.timeline.replay import timeline_of
from support.diagnoses import case, case_text
from support.watched import programs, run


def drawn(diagnosis):
    subject = subjects_of(diagnosis)[0]
    diagram = build_diagram(subject)
    return diagram, timeline_of(subject, diagram)


def text_of(box):
    return " ".join(row.name for row in box.rows[1:])


@pytest.mark.parametrize(
    ("name", "guilty", "met"),
    [
        ("nan-behind-where", "forward", "step"),
        ("nan-root-of-silence", "backward", "step"),
        ("missing-grad-after-to", "forward", "step"),
        ("missing-pooler-inner-loop", "forward", "backward"),
        ("untrained-blocks-in-list", "forward", "step"),
        ("inference-backbone-features", "forward", "forward"),
        ("cut-codebook-loss", "cut", "step"),
    ],
)
def test_when_the_guilty_line_acts_and_when_the_fault_is_met(name, guilty, met):
    moments = drawn(case(name))[1].moments
    assert [one.phase for one in moments if CULPRIT in one.active] == [guilty]
    assert moments[-1].phase == met


def test_a_nan_gradient_starts_at_the_guilty_op_and_names_its_input():
    diagram, _ = drawn(run(case_text("nan-root-of-silence"), values=True).diagnosis)
    assert text_of(diagram.boxes[CULPRIT]).startswith("sqrt of 0 in 3 of 12 elements")
    [root] = [link.head for link in diagram.links.values() if link.tail == CULPRIT]
    looks = {
        (link.tail == root, one.look)
        for link in diagram.links.values()
        if root in (link.tail, link.head)
        for one in link.gradients
    }
    assert looks == {(True, "finite"), (False, "nan")}


def test_the_op_that_turns_an_infinity_into_nan_says_so():
    diagram, _ = drawn(case("nan-empty-history-attention"))
    named = [box.rows[0].name for box in diagram.boxes.values() if "into NaN" in text_of(box)]
    assert named == ["weights = softmax"]


def test_an_inference_tensor_and_the_weights_lead_to_the_line_that_raised():
    diagram, _ = drawn(case("inference-backbone-features"))
    tails = [diagram.boxes[link.tail] for link in diagram.links.values() if link.head == OUTCOME]
    assert sorted(box.kind for box in tails) == ["leaf", "value"]


def test_a_marked_parameter_opens_with_the_op_that_uses_it():
    diagram, _ = drawn(case("untrained-blocks-in-list"))
    assert [diagram.boxes[box].rows[0].name for box in diagram.focus[1]] == [
        "model.blocks[0]: conv2d"
    ]


@pytest.mark.parametrize(
    "text",
    [
        program
        for kind in ("lost-gradient", "idle-parameter", "kept-graph")
        for program in programs(Path(__file__).parents[1] / "engine" / "programs" / f"{kind}.txt")
    ],
)
def test_the_guilty_line_has_a_box_and_a_moment(text):
    watched = run(text)
    diagram, timeline = drawn(watched.diagnosis)
    assert diagram.boxes[CULPRIT].site.line == watched.line("blame")
    assert any(CULPRIT in moment.active for moment in timeline.moments)
