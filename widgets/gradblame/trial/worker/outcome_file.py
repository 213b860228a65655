"""Hands a trial's outcome to its caller, from the worker or from a child of the program."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from gradblame.trial.job import OUTCOME_FILE, Outcome


def write_outcome(folder: Path, outcome: Outcome) -> None:
    """Keep the first outcome: a parent may end well after its child has stopped the run."""
    with suppress(OSError):  # the caller finds out if the disk is full
        if not (folder / OUTCOME_FILE).exists():
            draft = folder / f"{OUTCOME_FILE}.{os.getpid()}"
            draft.write_bytes(msgpack.encode(outcome))
            draft.replace(folder / OUTCOME_FILE)
