"""Plain data: what a worker is to run, and how."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from gradblame.model.errors import GradblameError
from gradblame.model.judgement import Consent, Need
from gradblame.source import Program
from gradblame.trial.process import resources
from gradblame.trial.progress import Role
from gradblame.trial.trace import LaterRead

JOB_FILE = "job"


class Limits(Struct, frozen=True):
    """What one run of a program may use and do."""

    time: float | None = None
    """Seconds for each run. None: a run goes on until its fault or its end."""
    memory_mb: int = resources.memory_bytes() // 2**21
    """Half of the machine's memory, or of the container's."""
    allow_effects: bool = False
    """Allow everything: also let commands and compiled libraries write real files."""
    allow_commands: bool = False
    """Let the program run its commands. Files and the network stay protected."""
    allow_network: bool = False
    whole: bool = False
    """Compare to the program's end, however long that takes."""

    def __post_init__(self) -> None:
        if not ((self.time is None or self.time > 0) and self.memory_mb > 0):
            raise GradblameError("The time limit and the memory limit must be above zero.")

    def missing(self, consent: Consent) -> Need:
        """Return that consent, or nothing if the user has given it."""
        return "" if self.allow_effects or getattr(self, f"allow_{consent}") else consent


class Start(Struct, frozen=True):
    """The value that a tensor starts from, by which it is found in another program."""

    shape: tuple[int, ...]
    numbers: bytes
    """From `projected`, as little-endian floats of 64 bits."""


Varied = tuple[Start, ...] | Literal["scaled"]
"""The values to replace by others, or else: scale the gradient with which each backward starts."""

Holds = Literal["", "weights", "draws"]
"""Undo each update, or that and each use of the random generator. See NOTE [Held weights]."""


class RunPlan(Struct, frozen=True):
    """How a worker runs the program. It does not say for how long: the judge decides that."""

    role: Role
    fault: int | None = None
    """How many backward calls end before the last fault. None for a program with no finding."""
    lift: Literal["", "no_grad", "record", "skip"] = ""
    """Empty: PyTorch's checks stay on. Otherwise, how a write that it refuses is made: under
    `no_grad`, recorded by autograd, or not at all. See NOTE [Reference run]."""
    plain_checkpoints: bool = False
    plain_inference: bool = False
    rounds_otherwise: bool = False
    """Round each backward pass differently, to see how much that matters."""
    shares_weights: bool = False
    """Also pause after each backward call and each step. See NOTE [Same weights]."""
    holds: Holds = ""
    guilty_lines: tuple[tuple[str, int], ...] = ()
    """For a reference: note the later reads of what these lines write."""
    later_reads: tuple[LaterRead, ...] = ()
    """For an edit: those reads."""
    new_ignores: tuple[tuple[str, int], ...] = ()
    """For an edit: the lines of the `ignore` comments that it adds, which have no effect."""
    looks_for_nans: bool = False
    """For an edit: set `GradientTrace.hidden_nan`."""
    drawn_iteration: int = 0
    """For an edit: the iteration that had the fault, whose graph is the one to show."""
    varied: Varied = ()
    """See worker/sampling/variation.py."""


class Job(Struct, frozen=True):
    """All that a worker needs for one run."""

    program: Program
    plan: RunPlan
    limits: Limits
    path: tuple[str, ...]
    environment: tuple[tuple[bytes, bytes], ...]
    """As bytes, since an environment need not be valid Unicode."""
    may_share: bool = False
    """The worker may become the shared start. See NOTE [Shared start]."""
    entropy: int = 0
    """Stands in for the system's entropy. The runs behind one verdict share it."""
    earlier_entropy: int = 0
    """The same for the earlier cells, which the runs behind many verdicts may share."""
