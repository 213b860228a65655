"""The CPU time of some scripts under deep watching, as a multiple of their time unwatched.

One has many `.item()` calls, and its ratio must not grow with its length. The others act, as in a
simulator, and never call backward. A function mode that does nothing shows the least that a look
at each operation can cost.
"""

import runpy
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch

import gradblame

ROUNDS = 5
START = """\
import numpy as np, torch
from torch import nn
policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)
log = []
"""
EXPERIMENT = """\
for _ in range(20):
    optimizer.zero_grad()
    loss = policy(torch.ones(8, 4)).square().mean()
    loss.backward()
    optimizer.step()
    log.append(loss.item())
""" + "".join(f"figure{number} = sum(log) / {number + 1}\n" for number in range(44))
ACTING = """\
state = np.zeros(4, dtype="float32")
for _ in range(5000):
    action = policy(torch.from_numpy(state)).detach().numpy()
    state = np.tanh(state + np.tile(action, 2))
"""
SAMPLING = """\
state = torch.ones(4, 4)
with torch.no_grad():
    for _ in range(2000):
        action = torch.distributions.Categorical(logits=policy(state)).sample()
"""


class EmptyMode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs) if kwargs else func(*args)


WAYS = {
    "deep": partial(gradblame.watch, deep=True),
    "anomaly mode": partial(torch.autograd.set_detect_anomaly, True),
    "empty mode": EmptyMode,
}


def seconds(path: Path, way) -> float:
    began = time.process_time()
    with way():
        runpy.run_path(str(path))
    return time.process_time() - began


def main() -> None:
    torch.set_num_threads(1)
    scripts = {f"{n} `.item()` calls in {50 * n:,} lines": EXPERIMENT * n for n in (6, 24, 96)}
    scripts["acting through NumPy"] = ACTING
    scripts["sampling under `no_grad`"] = SAMPLING
    print(f"| script | unwatched | {' | '.join(WAYS)} |\n|---|---|{'---|' * len(WAYS)}")
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, text) in enumerate(scripts.items()):
            path = Path(folder, f"script{number}.py")
            path.write_text(START + text, encoding="utf-8")
            plain, *others = (
                min(seconds(path, way) for _ in range(ROUNDS))
                for way in (nullcontext, *WAYS.values())
            )
            ratios = " | ".join(f"{other / plain:.1f}×" for other in others)
            print(f"| {name} | {plain:.2f} s | {ratios} |")


if __name__ == "__main__":
    main()
