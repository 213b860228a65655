"""The engine on a GPU, where backward runs on a thread of its own. Run this file by name."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

from gradblame.session import Session
from support.watched import programs, run

FOLDER = Path(__file__).parents[1] / "engine" / "programs"
CPU_ONLY = re.compile(r"numpy|np\.|\"cpu\"|mkldnn|torch\.Tensor\(|nested")
PROGRAMS = [
    pytest.param(path.stem, *program.values, id=f"{path.stem}: {program.id}")
    for path in sorted(FOLDER.glob("*.txt"))
    for program in programs(path)
    if path.stem != "unwatched" and not CPU_ONLY.search(*program.values)
]


@pytest.fixture(autouse=True)
def on_the_gpu():
    with torch.device("cuda"):
        yield


@pytest.mark.parametrize(("kind", "text"), PROGRAMS)
def test_the_findings_are_those_of_the_cpu(kind, text):
    watched, plain = run(text), run(text, watch=False)
    assert (watched.output, str(watched.error)) == (plain.output, str(plain.error))
    if kind == "overwritten" and plain.error is None:  # this GPU kernel moves no version
        kind = "silent-overwrite"
    if "BatchNorm" in text and kind == "silent-overwrite":  # a GPU kernel may keep its own copy
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            reference = run(text, watch=False)
        kind = "correct" if gradients(reference) == gradients(plain) else kind
    seen = [(found.kind, found.blame and found.blame.line) for found in watched.findings]
    assert seen == ([] if kind == "correct" else [(kind, watched.line("blame"))])
    for finding in watched.findings:
        assert watched.line("saved") in (None, finding.saved and finding.saved.line)


def gradients(watched):
    return [weight.grad.tolist() for weight in watched.variables["net"].parameters()]


@pytest.mark.parametrize("deep", [True, False], ids=["deep", "light"])
@pytest.mark.parametrize("fused", [True, False], ids=["fused", "foreach"])
def test_a_healthy_step_never_waits_for_the_device(deep, fused):
    actor = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(True), nn.Linear(8, 4))
    critic, target = nn.Linear(4, 1), nn.Linear(4, 1).requires_grad_(False)
    optimizers = [torch.optim.Adam(net.parameters(), fused=fused) for net in (critic, actor)]
    x = torch.randn(16, 4)
    losses = (lambda: critic(x) - target(actor(x).detach()), lambda: critic(actor(x)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.device("cpu"), Session(deep) as session:  # where Adam keeps its step count
            for optimizer, loss in [*zip(optimizers, losses, strict=True)] * 4:
                optimizer.zero_grad()
                with torch.autocast("cuda"):
                    value = loss().square().mean()
                value.backward()
                nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
                optimizer.step()
                target.weight.data.lerp_(critic.weight.data, 0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    diagnosis = session.diagnosis()
    assert (diagnosis.findings, diagnosis.notes, diagnosis.steps) == ((), (), 8)
