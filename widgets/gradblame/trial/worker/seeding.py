"""Makes a program repeat, even if it seeds nothing."""

from __future__ import annotations

import multiprocessing
import os
import random
from multiprocessing.util import register_after_fork
from typing import Any

import numpy as np
import torch

from gradblame.hooks import repeatable

_SEED = 0
_SOURCES = [random.Random() for _ in range(4)]
"""Each source has a stream of its own, so that drawing from one does not move another."""
_seed_random = random.Random.seed


def seed_everything(entropy: int) -> None:
    random.seed(_SEED)
    np.random.seed(_SEED)
    torch.manual_seed(_SEED)
    repeatable.fix_kernels()
    fix_entropy(entropy)
    _replace_system_entropy()


def fix_entropy(entropy: int) -> None:
    for number, source in enumerate(_SOURCES, 1):
        _seed_random(source, entropy + number)


def _replace_system_entropy() -> None:
    """`default_rng()`, `Random()`, `uuid4` and Gymnasium ask for it."""
    urandom, system, seeds, torch_seeds = _SOURCES

    def seed_random(generator: random.Random, a: Any = None, version: int = 2) -> None:
        _seed_random(generator, seeds.getrandbits(64) if a is None else a, version)

    for source in _SOURCES:
        register_after_fork(source, _part_from_parent)
    os.urandom = urandom.randbytes
    vars(random)["_urandom"] = system.randbytes  # behind `secrets`, and so behind NumPy
    random.Random.seed = seed_random  # type: ignore[method-assign, assignment]
    random.seed = vars(random)["_inst"].seed
    repeatable.take_seeds_from(lambda: torch_seeds.getrandbits(63))


def _part_from_parent(source: random.Random) -> None:
    """Give each child of `multiprocessing`, such as a DataLoader's worker, values of its own."""
    _seed_random(source, f"{source.getrandbits(64)} {multiprocessing.current_process()._identity}")
