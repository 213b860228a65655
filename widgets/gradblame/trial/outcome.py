"""Plain data: how one run of a program went."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field, structs

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import cause_of
from gradblame.model.finding import Finding
from gradblame.model.judgement import Failure, Need
from gradblame.model.variables import VariableTypes
from gradblame.source.program import CellEffect
from gradblame.source.running import skipped_note
from gradblame.text import listed
from gradblame.trial.trace import GradientTrace
from gradblame.trial.worker.isolation.withheld import EMPTY_INPUT, Withheld

StopReason = Literal[
    "time", "memory", "full device", "full disk", "cancelled", "killed", "stalled", "not started",
    "blocked", "withheld", "unwatchable", "own fault",
]  # fmt: skip
_TEMPORARY: tuple[StopReason, ...] = (
    "full device", "full disk", "cancelled", "killed", "not started",
)  # fmt: skip


class ReplayLog(Struct, frozen=True):
    """What a run of cells left out."""

    skipped: tuple[str, ...] = ()
    """Shell lines, magics and commands, each with its cell."""
    shortened: tuple[str, ...] = ()
    """The earlier cells that were not run in full."""
    errors: tuple[str, ...] = ()
    """What the earlier cells raised, as "KeyError in cell 3"."""
    superseded: tuple[str, ...] = ()
    """The earlier cells that were left out, because later cells replace their results."""
    cost: str = ""
    """The note that slow earlier cells must be run again in each trial."""
    outgrew_start: bool = False
    """Slow cells have come after those of the shared start, so a new start would save time."""
    effects: tuple[CellEffect, ...] = ()
    """What each cell did to the variables. Only the run of the unedited program notes that."""

    @property
    def notes(self) -> tuple[str, ...]:
        parts = listed(self.shortened, most=6)
        repeats = listed(self.superseded, most=6)
        notes = (
            repeats and f"The trial left out {repeats}, whose results later cells replace.",
            parts and f"The trial ran only a part of {parts}.",
            self.errors and f"The trial went on after {listed(self.errors, most=4)}.",
            self.skipped and skipped_note(self.skipped),
            self.cost,
        )
        return tuple(note for note in notes if note)


class ThreadError(Struct, frozen=True):
    """An error that ended one of the program's threads, or no `exception` if one did not end."""

    exception: str
    summary: str

    def is_like(self, other: ThreadError | None) -> bool:
        return other is not None and self.exception == other.exception


class Finished(Struct, frozen=True, tag=True):
    """The program ran to its end."""

    exited: str = ""
    """Where it called `exit()` with status 0, if it did."""


class Enough(Struct, frozen=True, tag=True):
    """The judge had seen enough of it."""


class Raised(Struct, frozen=True, tag=True):
    """An error ended the program."""

    traceback: str
    """With the user's own frames only."""
    summary: str
    """As a sentence's predicate: "raises `NameError: ...` at train.py:3"."""
    code: str
    """The text of the user's line that raised it. An edit may have changed that line's number."""
    failure: Failure
    is_autograd_error: bool = False
    is_refusal: bool = False
    """The error says that a connection failed, and came too early for a comparison."""

    def is_like(self, other: Raised | None) -> bool:
        """Whether both raise one class of error from the same code. A message may hold a time."""
        if other is None or not self.code:
            return False
        return (self.failure.exception, self.code) == (other.failure.exception, other.code)


class CutOff(Struct, frozen=True, tag=True):
    """A refused connection ended the program, late enough for a comparison."""

    place: str
    summary: str
    code: str


class Stopped(Struct, frozen=True, tag=True):
    """A limit, a cancel or a crash came first, so a lack of findings says nothing."""

    reason: StopReason
    predicate: str
    """The end of a sentence that begins "The program": "ran out of memory"."""
    needs: Need = ""
    line: str = ""
    """The user's line that was running, as "train.py:12", if known."""

    @property
    def is_temporary(self) -> bool:
        return self.reason in _TEMPORARY

    def sentences(self, subject: str) -> str:
        where = self.line and f" It was at {self.line}."
        return f"{subject} {self.predicate}.{where}"


Ending = Finished | Enough | Raised | CutOff | Stopped


class Outcome(Struct, frozen=True):
    """How one run ended, and what it showed until then."""

    ending: Ending
    diagnosis: Diagnosis | None = None
    trace: GradientTrace = field(default_factory=GradientTrace)
    withheld: tuple[Withheld, ...] = ()
    thread_error: ThreadError | None = None
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    replay: ReplayLog = ReplayLog()
    variables: VariableTypes = {}
    """Only the run of the unedited program notes them."""

    @property
    def raised(self) -> Raised | None:
        return self.ending if isinstance(self.ending, Raised) else None

    @property
    def stopped(self) -> Stopped | None:
        return self.ending if isinstance(self.ending, Stopped) else None

    @property
    def error(self) -> str:
        """The traceback of what it raised, or nothing."""
        return self.raised.traceback if self.raised else ""

    @property
    def is_autograd_error(self) -> bool:
        return bool(self.raised and self.raised.is_autograd_error)

    @property
    def failure(self) -> Failure | None:
        """Why the program did not reach its end, if it raised or was stopped."""
        if self.stopped:
            return Failure("", self.stopped.predicate)
        return self.raised.failure if self.raised else None

    @property
    def needs(self) -> Need:
        """The limit that stopped it, or else the narrowest consent for what was withheld."""
        if self.stopped:
            return self.stopped.needs
        wanted = {one.needs for one in self.withheld}
        return "network" if "network" in wanted else "effects" if "effects" in wanted else ""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.diagnosis.findings if self.diagnosis else ()

    @property
    def is_clean(self) -> bool:
        """Whether it ran to its end with no finding. Nothing else may be called healthy."""
        return isinstance(self.ending, Finished) and not (self.findings or self.doubt)

    @property
    def doubt(self) -> str:
        """Why a run that came to an end may have missed a fault, in whole sentences."""
        if self.thread_error:
            return f"A thread of the program {self.thread_error.summary}."
        if EMPTY_INPUT in self.withheld:
            return (
                "The program reads standard input, which is empty in a trial, so a fault may not "
                "have shown. `gradblame run` passes your input on."
            )
        if self.needs == "network" or (self.withheld and not self.trace.passes):
            unsure = "No fault showed, but a part of the program may not have run."
            return " ".join([unsure, *self.notes, "`gradblame run` runs all of it, once."])
        return ""

    @property
    def problem(self) -> str:
        """Why it was stopped and where, in whole sentences. Empty if it was not."""
        return self.stopped.sentences("The program") if self.stopped else ""

    def with_withheld(self, found: Iterable[Withheld]) -> Outcome:
        """Return it with a note on these things. It is stopped if a refusal has cut it short."""
        withheld, ending = tuple(dict.fromkeys(found)), self.ending
        notes = [f"The trial {_listed(withheld)}."] if withheld else []
        if isinstance(ending, CutOff):
            notes.append(f"The program then {ending.summary}. Nothing after that line was run.")
        outcome = structs.replace(self, withheld=withheld, notes=tuple(notes))
        is_explained = outcome.needs == "network"
        if isinstance(ending, CutOff):
            is_short = not is_explained
        else:
            is_short = is_explained and isinstance(ending, Raised) and ending.is_refusal
        return outcome.as_stopped() if is_short and not self.findings else outcome

    def as_stopped(self) -> Outcome:
        """Return a run that ended with an error, which is not to be blamed on the program."""
        assert isinstance(self.ending, Raised | CutOff)
        cause = self.withheld and f". The cause may be that the trial {_listed(self.withheld)}"
        stopped = Stopped("withheld", f"{self.ending.summary}{cause or ''}", self.needs)
        return Outcome(stopped, replay=self.replay)


CANCELLED = Stopped("cancelled", "was cancelled before it ended")


def out_of_time(seconds: float) -> Stopped:
    predicate = (
        f"was still running after {seconds:.3g} s, and was stopped. "
        "Look for a loop that never ends, or raise the time limit"
    )
    return Stopped("time", predicate, "time")


def own_failure(fault: Exception) -> Stopped:
    """Return the ending of a run with an error in our own code. See NOTE [Own faults]."""
    predicate = f"could not be checked, because gradblame failed. {cause_of(fault).rstrip('.')}"
    return Stopped("own fault", predicate)


def _listed(withheld: Iterable[Withheld]) -> str:
    return listed((one.what for one in withheld), most=4)
