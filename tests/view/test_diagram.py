import pytest
import torch

from gradblame.session import explain_error, explain_tensor
from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.culprits import CULPRIT
from gradblame.view.graph.edit_tags import compare
from gradblame.view.graph.subject import subjects_of
from gradblame.view.render.page import pages_of
from support.diagnoses import DDPG, ONE_OF_EACH_KIND, case, diagnose

EXP = """\
import torch
weight = torch.ones(3, requires_grad=True)
hidden = weight.exp()
alias = hidden[:2]
alias += 1
loss = hidden.sum()
loss.backward()
"""


def panel_of(diagnosis):
    return pages_of((subjects_of(diagnosis), None))[0].panels[0]


@pytest.mark.parametrize(("kind", "name"), ONE_OF_EACH_KIND.items())
def test_each_kind_draws_its_guilty_line_and_a_labelled_edge(kind, name):
    subject = subjects_of(case(name))[0]
    diagram = build_diagram(subject)
    assert subject.finding.kind == kind
    assert diagram.boxes[CULPRIT].rows[1].remark == f"line {subject.finding.blame.line}"
    assert [link for link in diagram.links.values() if link.kind == "broken" and link.label]
    assert CULPRIT in diagram.focus[0]


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND.values())
def test_each_box_has_a_moment_and_the_guilty_one_is_on_its_line(name):
    diagnosis = case(name)
    view = panel_of(diagnosis).view
    moments = view.timeline.moments
    assert {box for moment in moments for box in moment.active} == set(view.whole.areas)
    guilty = next(moment for moment in moments if CULPRIT in moment.active)
    assert guilty.site.line == diagnosis.findings[0].blame.line
    assert guilty.breaks


def test_a_step_breaks_three_edges():
    diagram = build_diagram(subjects_of(case(DDPG))[0])
    broken = [link for link in diagram.links.values() if link.kind == "broken"]
    names = {diagram.boxes[link.tail].rows[0].name for link in broken}
    assert names == {"critic.0.weight", "critic.2.weight", "critic.4.weight"}
    assert {link.label for link in broken} == {"saved v1 · now v2"}
    assert diagram.boxes[CULPRIT].rows[0].name == "critic_optimizer.step()"


@pytest.mark.parametrize("name", [DDPG, "checkpoint-segment-starts-inplace"])
def test_the_moments_go_saved_written_needed(name):
    subject = subjects_of(case(name))[0]
    saver = build_diagram(subject).box_of[subject.shown[0][0]]
    moments = panel_of(case(name)).view.timeline.moments
    told = [one.phase for one in moments if {saver, CULPRIT} & set(one.active)]
    assert told == ["forward", "write", "backward"]


def test_the_inspector_tells_why_a_value_is_needed_and_who_wrote_it():
    details = panel_of(diagnose(EXP)).view.details
    [section] = next(one for key, one in details.items() if ">" in key).sections
    facts = dict(section.facts)
    assert section.why == "The gradient of `exp` is its own output."
    assert facts["shape"] == "[3], float32, cpu"
    assert facts["leaf"].startswith("no")
    assert "at line 5 (v0 → v1)" in facts["writes"]


def test_an_unwatched_graph_says_what_is_unknown():
    hidden = torch.ones(3, requires_grad=True).exp()
    loss = hidden.sum()
    hidden.detach().add_(1)
    view = panel_of(explain_tensor(loss)).view
    assert "unknown line" in view.whole.svg
    assert "saved v0 · now v1" in view.whole.svg
    assert "not watched" in view.timeline.note
    assert "unknown" in view.timeline.moments[-1].text


def test_a_healthy_graph_says_so():
    panel = panel_of(diagnose(EXP.replace("alias += 1", "")))
    assert panel.badge == "healthy"
    assert "is-broken" not in panel.view.whole.svg
    assert "saved v0 · now v0" in panel.view.whole.svg


def test_a_run_without_a_graph_has_a_page():
    panel = panel_of(diagnose("x = 1"))
    assert panel.view.whole.svg == ""
    assert "no graph" in panel.title


def tagged(subject):
    return {(subject.graph.nodes[node].op, tag) for node, tag in subject.tags.items()}


def test_an_edit_tags_what_came_went_and_was_mended():
    edited = diagnose(EXP.replace("alias += 1", "hidden = hidden.cos()"))
    before, [after] = compare(subjects_of(diagnose(EXP))[0], edited, recommended=True)
    assert tagged(after) == {("CosBackward0", "new"), ("ExpBackward0", "mended")}
    assert {tag for _, tag in tagged(before)} == {"gone"}


def test_against_an_unwatched_run_the_same_ops_are_not_called_new():
    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU(inplace=True))
    loss = model(torch.ones(2, requires_grad=True)).sum()
    edited = diagnose("""\
import torch
model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU())
loss = model(torch.ones(2, requires_grad=True)).sum()
loss.backward()
""")
    before, [after] = compare(subjects_of(explain_tensor(loss))[0], edited, recommended=True)
    assert (tagged(before), tagged(after)) == (set(), {("TanhBackward0", "mended")})


def test_after_an_edit_the_same_loss_is_shown_first():
    _, [after, *others] = compare(subjects_of(case(DDPG))[0], case(DDPG, "fixed.py"))
    assert after.graph.nodes[after.graph.roots[0]].output.name == "actor_loss"
    assert len(others) == 1


def test_a_hidden_fault_is_never_called_mended():
    edited = diagnose(EXP.replace("alias += 1", "hidden.data.add_(1)"))
    _, [after] = compare(subjects_of(diagnose(EXP))[0], edited, recommended=True)
    assert after.finding.kind == "silent-overwrite"
    assert "mended" not in after.tags.values()


def test_what_an_ordinary_backward_freed_is_not_drawn_as_broken():
    hidden = torch.ones(3, requires_grad=True).exp()
    hidden.detach().add_(0)
    loss = torch.ones(3, requires_grad=True).sin().add(hidden).square().sum()
    with pytest.raises(RuntimeError, match="inplace") as raised:
        loss.backward()
    diagram = build_diagram(subjects_of(explain_error(raised.value))[0])
    rows = [row for box in diagram.boxes.values() for row in box.rows if row.slot]
    assert {(row.remark, row.broken) for row in rows} >= {("freed", False)}
    assert [row.remark for row in rows if row.broken] == ["saved v0 · now v1"]


def test_the_value_of_a_refused_write_flows_into_the_guilty_line():
    diagram = build_diagram(subjects_of(case("leaf-encoder-states-table"))[0])
    assert [link.kind for link in diagram.links.values() if link.head == CULPRIT] == ["flow"]


def labelled(diagram, kind):
    [link] = [link for link in diagram.links.values() if link.kind == kind]
    return diagram.boxes[link.tail].rows[0].name, link.label, diagram.boxes[link.head].rows[0].name


@pytest.mark.parametrize("retain", [False, True])
def test_the_edge_that_carries_an_old_graph_is_labelled(retain):
    diagnosis = diagnose(f"""\
import torch
cell, state = torch.nn.RNNCell(1, 4), torch.zeros(1, 4)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
for _ in range(4):
    state = cell(torch.ones(1, 1), state)
    optimizer.zero_grad()
    state.sum().backward(retain_graph={retain})
    optimizer.step()
""")
    _, label, _ = labelled(build_diagram(subjects_of(diagnosis)[0]), "carrier")
    assert label == "state, from an earlier iteration"


def test_a_cut_value_is_drawn_on_into_the_loss():
    diagnosis = diagnose("""\
import torch
weight = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
penalty = torch.tensor(weight.abs().sum().item())
loss = weight.square().sum() + penalty
loss.backward()
optimizer.step()
""")
    diagram = build_diagram(subjects_of(diagnosis)[0])
    assert labelled(diagram, "constant")[1:] == ("value only", "loss = add")


def test_an_augmented_assignment_is_drawn_as_written():
    assert "hidden += …" in panel_of(diagnose(EXP.replace("alias +=", "hidden +="))).view.whole.svg


def test_an_edit_that_is_not_recommended_mends_nothing():
    edited = diagnose(EXP.replace("alias += 1", "hidden = hidden.cos()"))
    _, [after] = compare(subjects_of(diagnose(EXP))[0], edited)
    assert tagged(after) == {("CosBackward0", "new")}


def test_a_reflected_operator_has_its_plain_name():
    svg = panel_of(diagnose(EXP.replace("alias += 1", "hidden = 1 - 2 / 3**hidden"))).view.whole.svg
    assert "hidden = sub" in svg
    assert not [name for name in ("rsub", "rdiv", "rtruediv", "rpow") if name in svg]
