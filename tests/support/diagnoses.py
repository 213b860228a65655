"""Real diagnoses for the drawing's tests, from programs run in this process."""

from functools import cache
from pathlib import Path

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding, Label
from gradblame.model.graph import Backward, Graph, Node, Saved, Tensor, Write
from gradblame.model.site import Site, Source
from support.watched import run

_TESTS = Path(__file__).parents[1]

DDPG = "forum-ddpg-critic-step"
ONE_OF_EACH_KIND = {
    "overwritten": DDPG,
    "silent-overwrite": "forum-ddpg-fused-step",
    "leaf-write": "forum-leaf-filled-by-index",
    "view-write": "view-policy-log-std",
    "freed-graph": "freed-gan-shared-fake",
    "cut-graph": "cut-codebook-loss",
    "stray-gradient": "forum-dqn-target-leak",
}
LARGE = ("resnet50", "transformer", "rnn")


@cache
def diagnose(text):
    return run(text).diagnosis


def case_text(name, file="case.py"):
    return (_TESTS / "cases" / name / file).read_text(encoding="utf-8")


def case(name, file="case.py"):
    return diagnose(case_text(name, file))


def large(name):
    return diagnose((_TESTS.parent / "benchmarks/graphs" / f"{name}.py").read_text("utf-8"))


def stepped_stack(layers):
    """A step between forward and backward, which breaks an edge in each layer."""
    return diagnose(f"""\
import torch
net = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range({layers})))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
loss = net(torch.ones(1, 2, requires_grad=True)).sum()
loss.backward(retain_graph=True)
optimizer.step()
loss.backward()
""")


AWKWARD = """</script><!--<b id="x">&amp; 'é重' \\N\\" {a|b} {{page}} \x07"""


def with_awkward_names():
    """Markup in a name, a module, a file's name, a title and the source."""
    site = Site(AWKWARD, 1)
    tensor = Tensor(AWKWARD, (3,), "float32", leaf=True, storage=0)
    saved = Saved("self", "overwritten", tensor, 0, 1, source=0, write=0)
    nodes = (
        Node(0, "AccumulateGrad", tensor),
        Node(1, "SinBackward0", None, (0,), (saved,), "sin", AWKWARD, site, 1),
    )
    graph = Graph(nodes, (1,), (Write(AWKWARD, 0, site, 2, 0, 1),), (Backward(site, 3, False, 1),))
    labels = (Label("blame", site, AWKWARD),)
    finding = Finding("overwritten", AWKWARD, site, site, labels=labels, error=AWKWARD, graph=0)
    return Diagnosis((finding,), (graph,), (Source(AWKWARD, AWKWARD),))
