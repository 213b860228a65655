"""What a finding says, beyond its lines."""

from pathlib import Path

import pytest

from support.watched import programs, run

CASES = Path(__file__).parents[1] / "cases"


def case(name, **options):
    return run((CASES / name / "case.py").read_text(), **options)


@pytest.mark.parametrize("deep", [True, False])
def test_a_step_breaks_every_edge_that_saved_its_weights(deep):
    watched = case("forum-ddpg-critic-step", deep=deep)
    (finding,) = watched.findings
    assert [(e.tensor, e.saved_version, e.version) for e in finding.edges] == [
        ("critic.4.weight", 1, 2),
        ("critic.2.weight", 1, 2),
        ("critic.0.weight", 1, 2),
    ]
    assert [(label.role, label.site.line) for label in finding.labels] == [
        ("saved", 18),
        ("blame", 23),
        ("needed", 26),
    ]
    assert finding.saved.inside.startswith("`critic.4`, `Linear(")
    shape_note, _advice = finding.notes
    assert shape_note == 'PyTorch\'s "[128, 1]" is the transpose of this [1, 128] weight.'
    graph = watched.diagnosis.graphs[finding.graph]
    assert graph.backwards[-1].stopped_at == finding.edges[0].node
    assert {write.op for write in graph.writes} == {"Adam.step"}


def test_forty_steps_are_one_write():
    watched = case("forum-actor-critic-plus-equals")
    writes = watched.diagnosis.graphs[watched.findings[0].graph].writes
    steps = [write for write in writes if write.op == "SGD.step"]
    assert len({write.storage for write in steps}) == len(steps)
    assert {(one.count, one.version_before, one.version_after) for one in steps} == {(40, 1, 41)}


def test_a_library_module_is_named_below_the_line():
    blame = case("mlp-relu-then-dropout").findings[0].blame
    assert blame.inside == "`model.hidden.5`, `Dropout(p=0.3, inplace=True)`"
    assert [caller.line for caller in blame.callers] == [27]


def test_a_silent_fault_is_counted():
    (finding,) = case("forum-ddpg-fused-step").findings
    assert (finding.cause, finding.count, finding.error) == ("fused", 2, "")


def test_a_write_through_an_alias_names_both():
    (finding,) = case("q-values-masked-via-detach").findings
    assert finding.tensors == ("q_all",)
    assert "`scores`, which shares its memory with `q_all`" in finding.notes[0]


@pytest.mark.parametrize(
    ("retain", "kind"), [("retain_graph=True", "overwritten"), ("", "freed-graph")]
)
def test_the_tensor_that_carries_an_old_graph_is_named(retain, kind):
    watched = run(f"""
        cell, hidden = nn.GRUCell(2, 3), torch.zeros(1, 3)
        opt = torch.optim.SGD(cell.parameters(), lr=0.1)
        for _ in range(3):
            out = cell(torch.ones(1, 2), hidden)  # used
            hidden = out * 0.5  # made
            opt.zero_grad()
            out.sum().backward({retain})
            opt.step()
    """)
    (finding,) = watched.findings
    carrier = finding.carrier
    assert (finding.kind, carrier.name) == (kind, "hidden")
    assert (carrier.made.line, carrier.used.line) == (watched.line("made"), watched.line("used"))


def test_a_graph_of_this_iteration_has_no_carrier():
    assert case("freed-gan-shared-fake").findings[0].carrier is None
    assert case("freed-tuple-of-losses").findings[0].carrier is None


def test_columns_count_characters():
    watched = run(
        "größe = torch.ones(3, requires_grad=True).exp(); größe += 1; größe.sum().backward()"
    )
    blame = watched.findings[0].blame
    assert watched.text[blame.column : blame.end_column] == "größe += 1"


def test_the_raised_fault_comes_before_an_earlier_silent_one():
    watched = run("""
        w = torch.ones(3, requires_grad=True)
        y = w.exp()
        y.data.mul_(2)
        y.sum().backward()
        w += 1
    """)
    assert [finding.kind for finding in watched.findings] == ["leaf-write", "silent-overwrite"]


def test_only_the_starved_part_of_a_model_is_named():
    (finding,) = case("cut-evolving-graph-weights").findings
    assert finding.title.startswith("model.initial (and model.evolve) is being trained")


def test_a_cut_is_drawn_with_what_it_cut_off():
    watched = case("cut-codebook-loss")
    graph = watched.diagnosis.graphs[watched.findings[0].graph]
    marks = {mark.label: graph.nodes[mark.node] for mark in graph.marks}
    assert marks["cut by .detach()"].op == "SubBackward0"
    assert marks["no gradient"].output.name == "model.codebook.weight"
    assert all(index < node.id for node in graph.nodes for index in node.inputs)


def test_light_watching_says_to_look_deeper():
    (finding,) = case("cut-stage-losses", deep=False).findings
    assert (finding.kind, finding.blame) == ("cut-graph", None)
    assert "watch(deep=True)" in finding.notes[0]


@pytest.mark.parametrize(
    ("comment", "found"),
    [
        ("ignore[silent-overwrite]", 0),
        ("ignore[cut-graph, silent-overwrite]", 0),
        ("ignore[cut-graph]", 1),
    ],
)
def test_an_ignore_comment_silences_its_kind_alone(comment, found):
    watched = run(f"""
        y = torch.ones(3, requires_grad=True).exp()
        y.data.mul_(2)  # gradblame: {comment}
        y.sum().backward()
    """)
    assert len(watched.findings) == found


def test_names_are_found_without_running_the_users_code():
    watched = run("""
        class Touchy:
            def __getattr__(self, name):
                print("asked for", name)
            @property
            def __class__(self):
                print("asked for its class")
        touchy, nets = Touchy(), {"q": [nn.Linear(3, 1)]}
        loss = nets["q"][0](torch.ones(3, requires_grad=True)).sum()
        nn.init.zeros_(nets["q"][0].weight)
        loss.backward()
    """)
    assert (watched.findings[0].tensors, watched.output) == (("nets['q'][0].weight",), "")


@pytest.mark.parametrize(
    ("forward", "afterwards"),
    [
        ("state = out = cell(torch.ones(2), state)", ""),
        ("out = cell(torch.ones(2)) - state", "state = out / 2"),
    ],
    ids=["the module's last op", "updated below the backward call"],
)
def test_the_carrier_is_what_crosses_into_the_next_iteration(forward, afterwards):
    watched = run(f"""
        cell, state = nn.RNNCell(2, 3), torch.zeros(3)
        for _ in range(2):
            {forward}  # used
            out.sum().backward()
            {afterwards}
    """)
    carrier = watched.findings[0].carrier
    assert (carrier.name, carrier.used.line) == ("state", watched.line("used"))


def test_both_levels_draw_the_same_graph():
    def nodes(deep):
        watched = case("forum-ddpg-critic-step", deep=deep)
        graph = watched.diagnosis.graphs[watched.findings[0].graph]
        return [(n.op, n.call, n.module, n.inputs, n.site and n.site.line) for n in graph.nodes]

    assert nodes(deep=False) == nodes(deep=True)


QUANTISER = """\
book, encoder = nn.Parameter(torch.rand(5, 3)), nn.Linear(3, 3)
opt = torch.optim.SGD([book, *encoder.parameters()], lr=0.1)
z = encoder(torch.rand(4, 3))
codes = book[torch.cdist(z, book.detach()).argmin(1)]  # gradblame: ignore[cut-graph]
passed = z + (codes - z).detach()
commitment = F.mse_loss(passed.detach(), z)
(passed.square().mean() + commitment).backward()
opt.step()
"""


def test_every_cut_on_the_way_is_shown_and_an_estimator_is_not_the_guilty_one():
    (finding,) = run(QUANTISER).findings
    cuts = [(label.role, label.site.line) for label in finding.labels[:3]]
    assert cuts == [("related", 4), ("related", 5), ("blame", 6)]
    assert "straight-through" in finding.labels[1].text


def test_an_estimator_that_is_the_only_cut_is_to_be_kept():
    (finding,) = run(QUANTISER.replace("F.mse_loss(passed.detach(), z)", "0")).findings
    assert finding.blame.line == 5
    assert finding.notes[-1].startswith("Keep it, and give the loss a term")


@pytest.mark.parametrize(
    ("program", "cause", "names"),
    [
        (0, "unused", ("1.weight", "1.bias")),
        (1, "unused", ("branch.weight", "branch.bias")),
        (2, "frozen", ("0.weight", "0.bias")),
        (5, "twice", ("scale",)),
    ],
)
def test_a_failed_reduction_names_its_parameters(program, cause, names):
    (text,) = programs(Path(__file__).parent / "programs" / "ddp-reduction.txt")[program].values
    (finding,) = run(text).findings
    assert (finding.cause, finding.tensors) == (cause, names)


def test_a_write_in_a_closure_is_not_taken_for_the_update():
    (finding,) = run("""\
        weight = torch.ones(2, requires_grad=True)
        def closure():
            hidden = weight.exp()
            hidden *= 2
            hidden.sum().backward()
        torch.optim.SGD([weight], lr=0.1).step(closure)
    """).findings
    assert finding.cause == "in-place"
    assert finding.notes[-1].startswith("Make a new tensor")


@pytest.mark.parametrize(
    ("op", "advice", "followed"),
    [
        ("exp", "`.clone()` the earlier operation's result", "y = x.exp().clone()"),
        ("sin", "give the earlier operation a `.clone()`", "y = x.clone().sin()"),
    ],
)
def test_the_advice_to_clone_works_for_a_saved_result_and_a_saved_input(op, advice, followed):
    text = "x = 2 * torch.ones(2, requires_grad=True)\n{}\nx += 1\ny += 1\ny.sum().backward()"
    assert advice in run(text.format(f"y = x.{op}()")).findings[0].notes[-1]
    assert run(text.format(followed)).error is None
