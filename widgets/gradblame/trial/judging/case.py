"""Holds what the rules of a verdict read."""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.source import Program
from gradblame.trial.judging.coverage import Coverage
from gradblame.trial.judging.evidence import Evidence
from gradblame.trial.judging.policy import Policy
from gradblame.trial.judging.reference import Reference
from gradblame.trial.outcome import Outcome


@dataclass(frozen=True)
class Case:
    """All that was measured about one edit."""

    policy: Policy
    reference: Reference
    edit: Outcome
    after: Program
    coverage: Coverage
    evidence: Evidence
    repeats: bool = True
    """False if a second run of the unedited program differs from the first."""
    has_dropped_write: bool = False
    """The edit has the loss of a run that leaves the refused writes out."""
