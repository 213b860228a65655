"""torchviz is the oracle: on a healthy graph our nodes and edges are `make_dot`'s."""

import re
import subprocess
import sys
from collections import Counter

import pytest
import torch
from torch import nn
from torchviz import make_dot

from gradblame.session import explain_tensor


def filled_by_index():
    table, weight = torch.zeros(3), torch.ones(3, requires_grad=True)
    for index in range(3):
        table[index] = weight[index] * weight.sum()
    return table


def second_order():
    x = torch.ones(3, requires_grad=True)
    return torch.autograd.grad(x.tanh().prod(), x, create_graph=True)[0]


GRAPHS = {
    "mlp": lambda: nn.Sequential(nn.Linear(3, 4), nn.ReLU(True), nn.Linear(4, 1))(torch.ones(2, 3)),
    "conv": lambda: nn.Sequential(nn.Conv1d(1, 2, 2), nn.BatchNorm1d(2))(torch.randn(2, 1, 4)),
    "gru": lambda: nn.GRU(2, 3)(torch.ones(4, 1, 2))[0],
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8)(torch.ones(3, 1, 4)),
    "copy slices": filled_by_index,
    "second order": second_order,
}


def shapes(ops, inputs):
    """Each node as its op and its inputs' shapes, so that no numbering is compared."""
    known = {}

    def shape(node):
        if node not in known:
            known[node] = hash((ops[node], *sorted(map(shape, inputs[node]))))
        return known[node]

    return Counter(map(shape, ops))


@pytest.mark.parametrize("build", GRAPHS.values(), ids=GRAPHS)
def test_nodes_and_edges_agree_with_make_dot(build):
    loss = build().sum()
    source = make_dot(loss).source
    ops = dict(re.findall(r"(?m)^\t(\d+) \[label=\"?([A-Za-z]\w*)\"?\]", source))
    edges = re.findall(r"(?m)^\t(\d+) -> (\d+)", source)
    inputs = {node: [a for a, b in edges if b == node and a in ops] for node in ops}

    (graph,) = explain_tensor(loss).graphs
    ours = {node.id: node.op for node in graph.nodes}, {n.id: n.inputs for n in graph.nodes}
    assert len(graph.nodes) > 4
    assert shapes(*ours) == shapes(ops, inputs)


def test_a_long_chain_needs_no_recursion():
    value = torch.ones(1, requires_grad=True)
    for _ in range(5000):
        value = value + 1
    assert len(explain_tensor(value).graphs[0].nodes) == 5001


@pytest.mark.parametrize(
    ("link", "end"),
    [
        ("value + 1", "del value"),
        ("value * w + value.tanh()", "del value"),
        ("Same.apply(value)", "del value"),
        ("value + 1", "pass  # it is freed at exit"),
    ],
)
def test_a_very_long_chain_is_freed_without_a_crash(link, end):
    program = f"""
import gc, weakref, torch, gradblame
class Same(torch.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: x.clone())
gc.disable()
w = torch.ones(1, requires_grad=True)
with gradblame.watch():
    value = torch.ones(1, requires_grad=True)
    first = weakref.finalize(value, print, "freed")
    for _ in range(100_000):
        value = {link}
    value.backward()
{end}
print("alive" if first.alive else "gone")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    printed = "freed\ngone\n" if end == "del value" else "alive\nfreed\n"
    assert (done.returncode, done.stdout, done.stderr) == (0, printed, "")
