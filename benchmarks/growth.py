"""Memory over a long watched run, and time and memory against the size of one faulty graph.

Each figure comes from a process of its own. Memory is the growth of its resident set.
"""

import contextlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import psutil
import torch
from overhead import actor_critic

import gradblame

STEPS = 20_000


def megabytes():
    return psutil.Process().memory_info().rss / 2**20


def long_run(deep):
    torch.set_num_threads(1)
    step = actor_critic(64)
    with gradblame.watch(deep=deep):
        for _ in range(20):
            step()
        before = megabytes()
        for _ in range(STEPS):
            step()
        return megabytes() - before


def chain(nodes):
    value = first = torch.ones(4, requires_grad=True).exp()
    for _ in range(nodes):
        value = value.sin()
    first += 1
    value.sum().backward()


def large_graph(nodes):
    """The seconds and megabytes that building, failing and diagnosing take."""
    for size in (10, nodes):  # the first run loads the code
        before, began = megabytes(), time.perf_counter()
        with contextlib.suppress(RuntimeError), gradblame.watch(deep=True) as watched:
            chain(size)
        assert watched.report.findings[0].blame.function == "chain"
    return time.perf_counter() - began, megabytes() - before


def apart(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


if __name__ == "__main__":
    for level in ("light", "deep"):
        print(f"{STEPS:,} steps, {level}: {apart(long_run, level == 'deep'):+.1f} MB")
    for count in (10_000, 30_000, 100_000):
        print("{:,} nodes: {:.1f} s, {:+.0f} MB".format(count, *apart(large_graph, count)))
