import inspect
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from gradblame.model.site import Site
from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.fold_boxes import NOT_ALL_JOINED
from gradblame.view.graph.subject import Subject, subjects_of
from gradblame.view.render import assets
from gradblame.view.render.export import to_html
from gradblame.view.render.page import pages_of, to_json
from support.diagnoses import DDPG, LARGE, case, diagnose, large


def subject_of(diagnosis):
    return subjects_of(diagnosis)[0]


def folds(diagram):
    return [box for box in diagram.boxes.values() if box.kind == "fold"]


def titles(boxes):
    return [f"{box.rows[0].name} {box.rows[0].remark}".strip() for box in boxes]


def test_the_faulty_module_is_open_and_the_other_folded():
    diagram = build_diagram(subject_of(case(DDPG)))
    assert titles(folds(diagram)) == ["actor"]
    assert "critic.4: linear AddmmBackward0" in titles(diagram.boxes.values())


def test_repeated_steps_fold_around_the_faulty_one():
    counts = [box.rows[0].remark for box in folds(build_diagram(subject_of(large("rnn"))))]
    assert counts == ["× 1,199", "× 800"]


def test_like_layers_fold_together():
    diagram = build_diagram(subject_of(large("transformer")))
    assert "model.layers.0 … 6 × 7" in titles(folds(diagram))


@pytest.mark.parametrize("name", LARGE)
def test_a_large_graph_is_small_on_the_page(name):
    diagnosis = large(name)
    [page] = pages_of((subjects_of(diagnosis), None))
    assert len(page.panels[0].view.whole.areas) < 45
    assert page.panels[0].view.note == ""
    assert len((to_json(page) + assets.script() + assets.stylesheet()).encode()) < 1_000_000
    assert len(to_html(diagnosis).encode()) < 1_000_000


@pytest.mark.parametrize("name", ["resnet50", "transformer"])
def test_every_node_can_be_unfolded_and_no_edge_is_lost(name):
    subject, opened = subject_of(large(name)), []
    while closed := folds(diagram := build_diagram(subject, opened)):
        assert set(diagram.box_of) == {node.id for node in subject.graph.nodes}
        assert not {box.id for box in closed} & set(opened)
        opened += [box.id for box in closed]
    for node in subject.graph.nodes:
        for source in node.inputs:
            tail, head = diagram.box_of[source], diagram.box_of[node.id]
            assert tail == head or f"{tail}>{head}" in diagram.links


def test_a_revealed_node_leaves_its_fold():
    subject = subject_of(large("rnn"))
    diagram = build_diagram(subject, reveal=[1000])
    assert diagram.boxes[diagram.box_of[1000]].kind == "call"
    assert len(diagram.boxes) < 30


def test_a_thousand_broken_edges_open_one_step():
    diagnosis = diagnose("""\
import torch
weight = torch.ones(3, requires_grad=True)
state = torch.ones(3, requires_grad=True)
for _ in range(1000):
    state = (state * weight).tanh()
with torch.no_grad():
    weight += 1
state.sum().backward()
""")
    diagram = build_diagram(subject_of(diagnosis))
    [fold] = folds(diagram)
    assert [fold.rows[0].remark, fold.rows[-1].name] == ["× 999", "999 broken edges inside"]


def test_a_long_graph_without_any_pattern_still_folds():
    lines = ["import torch", "x = torch.ones(2, requires_grad=True)"]
    diagnosis = diagnose("\n".join([*lines, *["x = x.sin()"] * 400, "x.sum().backward()"]))
    assert 1 < len(build_diagram(subject_of(diagnosis)).boxes) < 30


def test_nothing_recurses_over_the_graph():
    subjects = subjects_of(large("rnn"))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack()) + 60)
    try:
        [page] = pages_of((subjects, None))
    finally:
        sys.setrecursionlimit(limit)
    assert page.panels[0].view.whole.svg


def test_a_fold_never_joins_branches_that_a_loop_interleaves():
    diagnosis = diagnose("""\
import torch
left, right = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
for _ in range(20):
    left = left.sin()
    right = right.cos()
(left @ right).backward()
""")
    subject = subject_of(diagnosis)
    diagram = build_diagram(subject)
    assert titles(folds(diagram)) == ["sin × 20", "cos × 20"]
    assert titles(folds(build_diagram(subject, [folds(diagram)[1].id]))) == ["sin × 19", "cos × 19"]


def warns(box):
    return NOT_ALL_JOINED in [row.name for row in box.rows]


def test_a_fold_of_many_branches_says_that_they_are_not_joined():
    ops = ["sin", "cos", "tanh", "exp", "abs", "neg", "relu", "sigmoid"]
    lines = ["import torch", "x = [torch.ones(2, requires_grad=True).mul(2) for _ in range(8)]"]
    lines += ["for _ in range(20):", *(f"    x[{n}] = x[{n}].{op}()" for n, op in enumerate(ops))]
    lines += ["torch.dot(x[0], x[1]).add(torch.stack(x[2:]).sum()).backward()"]
    subject = subject_of(diagnose("\n".join(lines)))
    diagram = build_diagram(subject, reveal=[8, 9])
    assert [warns(box) for box in folds(diagram) if box.rows[0].remark == "× 20"] == [True]


@pytest.mark.parametrize(("mixing", "expected"), [("left + right", True), ("both", False)])
def test_a_connected_fold_warns_only_if_it_suggests_a_false_path(mixing, expected):
    first = "both = left = right = left * right" if mixing == "both" else "left = left.sin()"
    diagnosis = diagnose(f"""\
import torch
left = torch.ones(2, requires_grad=True).exp()
right = torch.ones(2, requires_grad=True).tanh()
for _ in range(20):
    {first}
    right = ({mixing}).cos()
(left.sum() + right.mean()).backward()
""")
    assert [warns(box) for box in folds(build_diagram(subject_of(diagnosis)))] == [expected]


def test_a_fold_names_the_file_of_its_lines_if_the_guilty_line_is_in_another():
    subject = subject_of(large("rnn"))
    assert folds(build_diagram(subject))[0].rows[1].remark.startswith("line")
    moved = replace(subject.finding, blame=Site("other.py", 1))
    remark = (
        folds(build_diagram(Subject(subject.diagnosis, subject.graph, moved)))[0].rows[1].remark
    )
    assert remark.startswith(f"{Path(subject.finding.blame.file).name}, line")
