"""The time of a training step when it is watched, as a multiple of its time unwatched.

An empty TorchFunctionMode shows what merely passing through a mode costs. It stays on inside
`optimizer.step()`, which gradblame counts as one event, so on tiny models it can cost more.
"""

import contextlib
import copy
import statistics
import time
import warnings

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import gradblame

ROUNDS = 15


class EmptyMode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


WAYS = {
    "empty mode": EmptyMode,
    "light": gradblame.watch,
    "deep": lambda: gradblame.watch(deep=True),
    "anomaly mode": torch.autograd.detect_anomaly,
}


def training(*phases):
    """A step that takes each (network, loss) in turn."""
    optimizers = [torch.optim.Adam(network.parameters()) for network, _ in phases]

    def step():
        for optimizer, (_, loss) in zip(optimizers, phases, strict=True):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    return step


def actor_critic(size):
    def network(inputs, outputs):
        hidden = (nn.Linear(inputs, size), nn.ReLU(), nn.Linear(size, size), nn.ReLU())
        return nn.Sequential(*hidden, nn.Linear(size, outputs))

    actor, critic = network(22, 20), network(42, 1)
    seen, taken, goal = (torch.randn(size, width) for width in (22, 20, 1))
    return training(
        (critic, lambda: (critic(torch.cat([seen, taken], 1)) - goal).square().mean()),
        (actor, lambda: -critic(torch.cat([seen, actor(seen)], 1)).mean()),
    )


def soft_actor_critic():
    """Small steps with a distribution, NumPy, and a moving average that is kept through `.data`."""
    policy, critic = (
        nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, outputs))
        for inputs, outputs in ((5, 4), (7, 1))
    )
    target, seen = copy.deepcopy(critic), torch.randn(32, 5)

    def value_of_acting(judge):
        mean, spread = policy(seen).chunk(2, 1)
        choice = torch.distributions.Normal(mean.tanh(), spread.tanh().exp())
        action = choice.rsample()
        return judge(torch.cat([seen, action], 1)) - choice.log_prob(action).sum(1, keepdim=True)

    def critic_loss():
        taken = torch.from_numpy(policy(seen).detach().numpy()[:, :2].clip(-1, 1))
        with torch.no_grad():
            goal = 0.9 * value_of_acting(target)
        for new, old in zip(critic.parameters(), target.parameters(), strict=True):
            old.data.copy_(0.99 * old.data + 0.01 * new.data)
        return nn.functional.mse_loss(critic(torch.cat([seen, taken], 1)), goal)

    return training((critic, critic_loss), (policy, lambda: -value_of_acting(critic).mean()))


def recurrent(length):
    cell, sequence = nn.GRUCell(16, 32), torch.randn(length, 8, 16)

    def loss():
        state = None
        for item in sequence:
            state = cell(item, state)
        return state.square().mean()

    return training((cell, loss))


def transformer(layers):
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    encoder, batch = nn.TransformerEncoder(layer, layers), torch.randn(8, 64, 128)
    return training((encoder, lambda: encoder(batch).square().mean()))


def timed(step, steps, way):
    began = time.perf_counter()
    with way():
        for _ in range(steps):
            step()
    return time.perf_counter() - began


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print("| workload | unwatched |", " | ".join(WAYS), "|")
    print("|---" * (len(WAYS) + 2) + "|")
    for name, step, steps in (
        ("actor and critic, 64 wide", actor_critic(64), 60),
        ("actor and critic, 256 wide", actor_critic(256), 20),
        ("soft actor-critic, 128 wide", soft_actor_critic(), 40),
        ("GRU, 200 steps", recurrent(200), 4),
        ("transformer, 4 layers", transformer(4), 3),
    ):
        timed(step, 2, gradblame.watch)
        ways = (contextlib.nullcontext, *WAYS.values())
        rounds = [[timed(step, steps, way) for way in ways] for _ in range(ROUNDS)]
        plain = statistics.median(times[0] for times in rounds) / steps
        ratios = [statistics.median(t[i] / t[0] for t in rounds) for i in range(1, len(ways))]
        print(f"| {name} | {plain * 1000:.1f} ms |", " | ".join(f"{r:.2f}×" for r in ratios), "|")


if __name__ == "__main__":
    main()
