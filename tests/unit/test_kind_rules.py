"""The kinds' rules, fed with plain events. tests/engine checks that real programs send them."""

import pytest

from gradblame.kinds import KINDS, kind_raising
from gradblame.kinds.cut_graph.event import Cut, CutsBehindLoss, ValuesCopiedIn
from gradblame.kinds.diagnoser import Diagnoser
from gradblame.kinds.inference_tensor.rule import InferenceTensorRefused
from gradblame.kinds.missing_gradient.event import GradientMissing
from gradblame.kinds.nan_gradient.event import GradientNotFinite
from gradblame.kinds.other_errors import explanation_of
from gradblame.kinds.untrained_parameter.event import ParameterWaits
from gradblame.model.events import (
    BackwardEnded,
    GradientsCleared,
    LeafNamed,
    LeavesChanged,
    Snapshot,
    Stepped,
)
from gradblame.model.graph import Backward, Graph, Node, Saved, Tensor, Write
from gradblame.model.site import Site

LINE = [Site("a.py", line) for line in range(10)]
W, V = -1, -2
NAMED = [
    LeafNamed(W, Tensor("net.w", (2,), "float32"), True),
    LeafNamed(V, Tensor("net.v", (3,), "float32"), True, LINE[1]),
]
STALE = "one of the variables needed for gradient computation has been modified by an inplace "
STALE += "operation: [torch.FloatTensor [2]] is at version 1; expected version 0 instead."
FREED = "Trying to backward through the graph a second time"
UNUSED = "One of the differentiated Tensors appears to not have been used in the graph"


def findings(*events, text=""):
    diagnoser = Diagnoser(lambda _: text)
    for event in (*NAMED, *events):
        diagnoser(event)
    return [found.finding for found in diagnoser.findings()]


def summary(*events, text=""):
    return [(f.kind, f.cause, f.blame and f.blame.line) for f in findings(*events, text=text)]


def loop(*leaves, applied=(W,), without=(), clear=True, evidence=(), between=()):
    """Four rounds of zero_grad, backward at line 5 and a step at line 6."""
    events = [LeavesChanged("given to an optimizer", (*applied, *without), LINE[2])]
    for time in range(4):
        events += [GradientsCleared(applied, "zero_grad")] if clear else []
        events += [BackwardEnded(LINE[5], time, deposits=leaves, evidence=evidence)]
        events += between if time == 1 else []
        events += [Stepped(1, LINE[6], applied, without)]
    return events


def failed_backward(error, saved, *, writes=(), cause="in-place", later=(), previous=None):
    """`exp` at line 1 has saved a value that the backward call at line 5 cannot use."""
    h = Tensor("h", (2,), "float32")
    nodes = (
        Node(0, "AccumulateGrad", Tensor("w", (2,), "float32", storage=0)),
        Node(1, "ExpBackward0", h, (0,), (saved,), site=LINE[1], time=1, freed_by=0),
        *later,
    )
    calls = (Backward(LINE[4], 2), Backward(LINE[5], 9, stopped_at=1))
    graph = Graph(nodes, (len(nodes) - 1,), writes, calls)
    snapshot = Snapshot(graph, (W, *range(1, len(nodes))), (cause,) * len(writes))
    return BackwardEnded(LINE[5], 9, error=error, snapshot=snapshot, previous_time=previous)


def test_a_healthy_loop_has_no_finding():
    assert summary(*loop(W)) == []


def test_a_gradient_that_is_not_cleared_is_applied_twice():
    assert summary(*loop(W, clear=False)) == [("stray-gradient", "twice", 5)]


def test_a_separate_network_only_piles_up():
    events = loop(W, V, between=[ParameterWaits(V)])
    assert summary(*events) == [("stray-gradient", "piles-up", 5)]


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({}, "left-out"),
        ({"is_registered": False}, "unregistered"),
        ({"is_newer_than_optimizers": True}, "made-later"),
    ],
)
def test_a_parameter_of_a_trained_module_is_untrained_and_no_longer_stray(facts, cause):
    events = loop(W, V, between=[ParameterWaits(V, peers=(W,), **facts)])
    assert summary(*events) == [("untrained-parameter", cause, 1)]


@pytest.mark.parametrize(
    ("kind", "count"), [("stray-gradient", 1), ("untrained-parameter", 0), ("cut-graph", 1)]
)
def test_only_its_own_ignore_comment_silences_it(kind, count):
    events = loop(W, V, between=[ParameterWaits(V, peers=(W,))])
    assert len(findings(*events, text="\n" * 4 + f"# gradblame: ignore[{kind}]")) == count


def test_an_old_optimizer_is_one_finding_and_not_three():
    waits = ParameterWaits(V, is_newer_than_optimizers=True)
    events = loop(V, applied=(), without=(W,), between=[waits])
    assert summary(*events) == [("untrained-parameter", "replaced", 1)]


def test_a_cut_counts_unless_the_parameter_is_a_moving_average():
    cut = Cut("detach", "detach", LINE[3], None, frozenset({V}), 0, None)
    events = loop(W, without=(V,), evidence=(CutsBehindLoss((cut,), (), False),))
    assert summary(*events) == [("cut-graph", "detach", 3)]
    assert summary(*events, ValuesCopiedIn(V), ValuesCopiedIn(V)) == []


def test_an_unused_input_is_a_cut_only_if_the_cut_comes_after_it():
    def unused(source):
        cut = Cut("detach", "detach", LINE[3], None, frozenset(), 0, None, source=source)
        tensor = Tensor("x", (2,), "float32")
        missing = GradientMissing("unused-input", tensor, LINE[5], LINE[1], "ones", error=UNUSED)
        evidence = CutsBehindLoss((cut,), (), False, unreachable=(-7,)), missing
        return BackwardEnded(LINE[5], 1, accumulates=False, error=UNUSED, evidence=evidence)

    assert summary(unused(source=-7)) == [("cut-graph", "detach", 3)]
    assert summary(unused(source=-8)) == [("missing-gradient", "unused-input", 1)]


@pytest.mark.parametrize(
    ("cause", "storage", "advice"),
    [
        ("in-place", 1, "Make a new tensor"),
        ("in-place", 0, "Update the weights only after"),
        ("step", 0, "Update the weights only after"),
        ("inplace-flag", 1, "Pass `inplace=False`"),
    ],
)
def test_the_advice_on_a_write_fits_what_was_written(cause, storage, advice):
    tensor = Tensor("h", (2,), "float32", storage=storage)
    saved = Saved("result", "overwritten", tensor, 0, 1, write=0)
    writes = (Write("+=", storage, LINE[2], 2, 0, 1),)
    (finding,) = findings(failed_backward(STALE, saved, writes=writes, cause=cause))
    assert (finding.kind, finding.blame, finding.saved) == ("overwritten", LINE[2], LINE[1])
    assert finding.notes[-1].startswith(advice)


@pytest.mark.parametrize(
    ("line", "previous", "advice"),
    [(1, 2, "detach it between"), (3, 2, "Compute it again"), (3, None, "call backward once")],
)
def test_the_advice_on_a_freed_graph_tells_a_state_from_a_cache(line, previous, advice):
    later = (Node(2, "ExpBackward0", None, (1,), site=LINE[line], time=5),)
    event = failed_backward(FREED, Saved("result", "freed"), later=later, previous=previous)
    (finding,) = findings(event)
    assert (finding.kind, finding.blame) == ("freed-graph", LINE[4])
    assert advice in finding.notes[-1]


def test_nan_weights_without_a_line_give_way_to_a_traced_gradient():
    final = GradientNotFinite("", "NaN", ("net.w",), traced=False)
    traced = GradientNotFinite("derivative", "NaN", (), site=LINE[3], op="sqrt", backward=LINE[5])
    assert summary(final) == [("nan-gradient", "", None)]
    assert "deep=True" in findings(final)[0].notes[-1]
    assert summary(final, traced) == [("nan-gradient", "derivative", 3)]


def test_the_error_comes_before_a_silent_fault():
    refused = InferenceTensorRefused("Inference tensors cannot be saved for backward", None, None)
    kinds = [kind for kind, *_ in summary(*loop(W, clear=False), refused)]
    assert kinds == ["inference-tensor", "stray-gradient"]


def test_each_message_has_one_owner():
    for spec in KINDS:
        for message in spec.messages:
            assert kind_raising(RuntimeError(message)) is spec
            assert not explanation_of(message)
    assert kind_raising(KeyError(FREED)) is None
