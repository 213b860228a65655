"""A kind that the view has never heard of is drawn from its `Drawing` alone."""

from gradblame import kinds
from gradblame.kinds.spec import CauseSpec, Drawing, KindSpec
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding, Label
from gradblame.model.graph import NO_GRAD_FN, Backward, Graph, Mark, Node, Tensor
from gradblame.model.site import Site
from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.culprits import CULPRIT, OUTCOME
from gradblame.view.graph.subject import headline, subjects_of
from gradblame.view.render.metrics import name_of
from gradblame.view.timeline.replay import timeline_of

LINE = [Site("toy.py", line) for line in range(6)]
NODES = (
    Node(0, "AccumulateGrad", Tensor("w", (3,), "float32", leaf=True)),
    Node(1, "SqrtBackward0", Tensor("root", (3,), "float32"), (0,), site=LINE[2], time=1),
    Node(2, "SumBackward0", Tensor("loss", (), "float32"), (1,), site=LINE[3], time=2),
)


def drawn(monkeypatch, drawing, blame, node=None, needed=LINE[5], error=""):
    monkeypatch.setattr(kinds, "KINDS", [KindSpec("toy", drawing)])
    marks = () if node is None else (Mark(node, "toy", "is odd", LINE[blame]),)
    graph = Graph(NODES, (2,), backwards=(Backward(LINE[4], 3),), marks=marks)
    labels = [Label("blame", LINE[blame], "makes it odd")]
    labels += [Label("needed", needed, "uses it")] if needed else []
    finding = Finding(
        "toy", "t is odd", LINE[blame], None, needed, "", tuple(labels), (), ("t",), error=error
    )
    subject = subjects_of(Diagnosis((finding,), (graph,)))[0]
    subject.graph = graph
    diagram = build_diagram(subject)
    timeline = timeline_of(subject, diagram)
    lines = [moment.site.line for moment in timeline.moments]
    return diagram, [moment.phase for moment in timeline.moments], lines


MAKES = Drawing("makes it odd", "forward", outcome_phase="step")


def test_a_fault_in_an_op_comes_right_after_that_op(monkeypatch):
    diagram, phases, lines = drawn(monkeypatch, MAKES, blame=2, node=1)
    assert diagram.boxes[CULPRIT].rows[1].name == "makes it odd"
    assert diagram.links[f"{CULPRIT}>{diagram.box_of[1]}"].label == "is odd"
    assert phases == ["forward"] * 3 + ["backward"] * 2 + ["step"]
    assert lines == [2, 2, 3, 4, 4, 5]


def test_the_line_that_made_a_leaf_comes_before_its_use(monkeypatch):
    *_, lines = drawn(monkeypatch, MAKES, blame=1, node=0)
    assert lines == [1, 2, 3, 4, 4, 5]


def test_a_tensor_without_a_node_gets_a_box(monkeypatch):
    diagram, phases, lines = drawn(monkeypatch, Drawing("makes it", "forward"), blame=1)
    assert diagram.links[f"{CULPRIT}>outsider"].label == "makes it odd"
    assert (phases[0], lines[0], lines[-1]) == ("forward", 1, 5)


def test_a_fault_in_a_derivative_comes_when_backward_passes_that_op(monkeypatch):
    drawing = Drawing("makes it odd", "derivative", outcome_phase="step")
    _, phases, lines = drawn(monkeypatch, drawing, blame=2, node=1)
    assert phases == ["forward"] * 2 + ["backward"] * 3 + ["step"]
    assert lines == [2, 3, 4, 4, 2, 5]


def test_the_line_that_meets_the_fault_can_have_a_box(monkeypatch):
    drawing = Drawing("makes it", "forward", outcome_phase="step", has_outcome_box=True)
    diagram, phases, _ = drawn(monkeypatch, drawing, blame=2, node=1, error="refused")
    assert diagram.boxes[OUTCOME].rows[1].name == "uses it"
    into = {link.tail: link.kind for link in diagram.links.values() if link.head == OUTCOME}
    assert into == {diagram.box_of[1]: "constant", diagram.box_of[2]: "flow"}
    assert "backward" not in phases


def test_the_guilty_box_holds_all_of_a_long_text(monkeypatch):
    verb = "makes a tensor that gets no gradient, however long it waits"
    diagram, *_ = drawn(monkeypatch, Drawing(verb, "forward"), blame=2, node=1)
    assert " ".join(map(name_of, diagram.boxes[CULPRIT].rows[1:])) == verb


def test_the_guilty_box_can_quote_its_label(monkeypatch):
    diagram, *_ = drawn(monkeypatch, Drawing("acts", "forward", quotes_labels=True), 2, node=1)
    assert diagram.boxes[CULPRIT].rows[1].name == "makes it odd"


def test_a_cause_can_replace_its_kinds_drawing(monkeypatch):
    spec = KindSpec("toy", Drawing("acts"), causes={"rare": CauseSpec(drawing=MAKES)})
    monkeypatch.setattr(kinds, "KINDS", [spec])
    findings = tuple(Finding("toy", "", None, None, cause=cause) for cause in ("rare", "other"))
    assert [one.drawing for one in subjects_of(Diagnosis(findings))] == [MAKES, spec.drawing]


def test_a_tensor_without_a_grad_fn_is_not_drawn_as_an_op():
    graph = Graph((Node(0, NO_GRAD_FN, Tensor("", (2,), "float32"), call="relu"),), ())
    [box] = build_diagram(subjects_of(Diagnosis((), (graph,)))[0]).boxes.values()
    assert (box.kind, [row.name for row in box.rows]) == ("value", ["result of relu", "no grad_fn"])


def test_a_run_that_ended_early_is_clear_only_so_far():
    [subject] = subjects_of(Diagnosis((), (Graph(NODES, (2,)),), ended_early=True))
    assert headline(subject) == "No fault was found so far in the graph of loss"
