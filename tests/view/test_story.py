"""The story on which a graph opens, and the labels that must keep their numbers whole."""

import pytest

from gradblame.view.graph import words
from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.culprits import CULPRIT
from gradblame.view.graph.edit_tags import compare
from gradblame.view.graph.story import LOST, story_of
from gradblame.view.graph.subject import subjects_of
from gradblame.view.render.shown_edit import ShownEdit
from gradblame.view.timeline.replay import timeline_of
from support.diagnoses import DDPG, ONE_OF_EACH_KIND, case, diagnose, stepped_stack
from support.watched import run

EXP = """\
import torch
weight = torch.tensor([0.0, 1.0], requires_grad=True)
score = weight.exp()
score += 1
score.sum().backward()
"""


def story(subject):
    return story_of(subject, build_diagram(subject))


def rows(diagram):
    return [[row.name for row in box.rows] for box in diagram.boxes.values()]


def test_it_has_what_saved_what_wrote_and_where_backward_stopped():
    told = story(subjects_of(case(DDPG))[0])
    assert rows(told) == [
        ["critic.0: linear", "saves critic.0.weight"],
        ["critic.2: linear", "saves critic.2.weight"],
        ["critic.4: linear", "saves critic.4.weight", "backward stopped here"],
        ["actor_loss = neg"],
        ["critic_optimizer.step()", "overwrites"],
    ]
    labels = [link.label for link in told.links.values()]
    assert labels == ["saved v1 · now v2"] * 3 + ["+ 1 operation"] * 2 + ["+ 2 operations"]


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND.values())
def test_each_kind_has_a_short_story_with_its_broken_edge(name):
    told = story(subjects_of(case(name))[0])
    assert len(told.boxes) <= 7
    assert any(CULPRIT in link.id for link in told.links.values() if link.kind == "broken")


def test_the_edges_that_it_leaves_out_are_counted():
    told = story(subjects_of(stepped_stack(30))[0])
    assert told.boxes[CULPRIT].rows[-1].name == "and 27 more broken edges"


def test_only_the_numbers_of_the_fault_are_in_it():
    told = story(subjects_of(run(EXP, values=True).diagnosis)[0])
    [edge] = [link for link in told.links.values() if link.table or link.gradients]
    assert "[2, 3.72] (49% off)" in edge.lines[-1]
    assert all(row.style != "number" for box in told.boxes.values() for row in box.rows)


def test_a_healthy_graph_has_none_unless_an_edit_made_it():
    fixed = diagnose(EXP.replace("score += 1", "score = weight * score.detach()"))
    assert story(subjects_of(fixed)[0]) is None
    _, [after] = compare(subjects_of(diagnose(EXP))[0], fixed, recommended=True)
    assert story(after).boxes[LOST].rows[0].name == "score = exp"


def test_an_in_place_op_gives_its_result_and_moves_the_version_in_one_moment():
    subject = subjects_of(run(EXP, values=True).diagnosis)[0]
    moment = timeline_of(subject, build_diagram(subject)).moments[1]
    assert "The result is [2, 3.72]" in moment.text
    assert "saved v0 · now v1" in moment.reads.values()


def test_a_number_is_never_shortened():
    numbers = ["-0.273", "1.18e-5", "0.912", "0.243"]
    for limit in range(8, 36):
        shown = words.clipped(f"grad [[{', '.join(numbers)}]]", limit)
        assert len(shown) <= limit
        assert set(shown.translate(str.maketrans("[],…", "    ")).split()[1:]) <= set(numbers)


@pytest.mark.parametrize(
    ("side", "lines"),
    [
        ("before", ["  1   a", "    + c", "  2   b", "  3 - c"]),
        ("after", ["  1   a", "  2 + c", "  3   b", "    - c"]),
    ],
)
def test_an_exported_edit_is_numbered_as_its_graph_is(side, lines):
    edit = ShownEdit({"f.py": "a\nb\nc"}, {"f.py": "a\nc\nb"}, None, side)
    assert edit.changed_lines() == ["f.py:", *lines]
