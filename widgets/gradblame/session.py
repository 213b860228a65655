"""Joins the recorder to the kinds' collectors and rules. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from types import TracebackType
from typing import Self, TypeVar

from msgspec.structs import replace

from gradblame.hooks import attach, faults, private
from gradblame.hooks.hub import Hub
from gradblame.kinds import KINDS, kind_raising
from gradblame.kinds.assemble import is_warning
from gradblame.kinds.base_rule import Found
from gradblame.kinds.diagnoser import Diagnoser, FindingKey, key_of
from gradblame.kinds.other_errors import explanation_of
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding
from gradblame.record import postmortem
from gradblame.record.collector import Collector
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.recorder import Recorder
from gradblame.source import restore_magics
from gradblame.source.texts import SourceTexts

SomeCollector = TypeVar("SomeCollector", bound=Collector)
AfterWork = Callable[["Session", bool], None]
"""Called after each backward call and step that returns, with whether it was a step. It may end
the program by raising `SystemExit`."""

_inert = False


def go_inert() -> None:
    """Make every later Session watch nothing. In a trial, the program's own watches must not."""
    global _inert
    _inert = True


def is_inert() -> bool:
    return _inert


def is_autograd_error(error: BaseException | None) -> bool:
    """Whether the error belongs to a kind."""
    return error is not None and kind_raising(error) is not None


class Session:
    """One watch. Sessions on one thread nest: each reports what happened while it was on."""

    def __init__(
        self,
        deep: bool = False,
        *,
        of_trial: bool = False,
        values: bool = False,
        after_work: AfterWork | None = None,
        heeds_ignore: Callable[[str, int], bool] = lambda _file, _line: True,
    ) -> None:
        """`heeds_ignore(file, line)` says whether an `ignore` comment there has its effect."""
        self._deep, self._values, self._inert = deep, values, _inert and not of_trial
        self._of_trial = of_trial
        self._recorder: Recorder | None = None
        self._texts = SourceTexts()
        self._diagnoser = Diagnoser(lambda file: self._texts.text_of(file), heeds_ignore)
        self._taken: dict[FindingKey, int] = {}
        self._after_work = after_work

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.stop(error)

    @property
    def backward_calls(self) -> int:
        return self._diagnoser.backward_calls

    def start(self) -> None:
        if self._recorder is not None or self._inert:
            return
        hub = attach.thread_hub()
        recorder = hub.find(Recorder)
        if recorder is None:
            recorder = _new_recorder(hub, self._texts)
            attach.attach(hub, recorder)
        self._recorder, self._texts = recorder, recorder.logs.places.texts
        recorder.logs.keeps_callers |= self._of_trial
        recorder.subscribe(self._diagnoser, self._deep, self._values)
        if self._after_work:
            recorder.after_work[self._diagnoser] = partial(self._after_work, self)

    def draw_iteration(self, number: int) -> None:
        """Let a started session keep each healthy graph from this iteration, not from the first."""
        if self._recorder:
            self._recorder.backwards.drawn_iteration = number

    def add_collector(self, make: Callable[[Logs, Leaves], SomeCollector]) -> SomeCollector:
        """Let a started session's recorder call a collector that belongs to no kind."""
        assert self._recorder
        collector = make(self._recorder.logs, self._recorder.leaves)
        self._recorder.collectors.add(collector)
        return collector

    def stop(self, error: BaseException | None = None) -> None:
        if self._recorder is None:
            return
        faults.contain(self._before_report, error)
        recorder, self._recorder = self._recorder, None
        recorder.unsubscribe(self._diagnoser)
        if not recorder.subscribers:
            attach.detach(recorder.hub, recorder)
            recorder.close()

    def findings(self) -> tuple[Finding, ...]:
        """Return the findings so far, without the warnings."""
        return tuple(one.finding for one in self._diagnoser.findings() if not is_warning(one))

    def news(self) -> list[Finding]:
        """Return the findings that no later step can clear, or none if no new one has come."""
        return [found.finding for found in self._diagnoser.news()]

    def diagnosis(self) -> Diagnosis:
        return _diagnosis(self._diagnoser.findings(), self._diagnoser, self._texts, self._values)

    def take(self, error: BaseException | None = None) -> Diagnosis:
        """Return what has happened since the last call of this method."""
        self._before_report(error)
        found = self._diagnoser.findings()
        counts = {key_of(item.finding): item.finding.count for item in found}
        new = (one for one in found if self._taken.get(key_of(one.finding)) != one.finding.count)
        diagnosis = _diagnosis(new, self._diagnoser, self._texts, self._values)
        self._diagnoser.forget_faults()
        self._texts.forget_files()
        standing = {key_of(item.finding) for item in self._diagnoser.findings()}
        self._taken = {key: count for key, count in counts.items() if key in standing}
        return diagnosis

    def _before_report(self, error: BaseException | None) -> None:
        """Run the last checks, and report an error that no hook saw, as `mark_dirty` raises."""
        recorder = self._recorder
        if recorder is None:
            return
        recorder.before_report(error)
        if error and is_autograd_error(error) and not recorder.logs.is_claimed(error):
            recorder.logs.claim(error)
            recorder.logs.guard(lambda: recorder.logs.emit(postmortem.event_for(recorder, error)))
        elif error and (note := _note_on(recorder, error)):
            self._diagnoser.note(note)


def explain_tensor(tensor: object) -> Diagnosis:
    """Return a diagnosis of a tensor's graph as it is now."""
    recorder = _current_recorder()
    texts = recorder.logs.places.texts
    diagnoser = Diagnoser(texts.text_of)
    snapshot = postmortem.graph_of(recorder, tensor)
    if snapshot is None:
        diagnoser.note("This tensor has no graph: it does not require grad.")
    else:
        diagnoser.read_graph(snapshot)
    return _diagnosis(diagnoser.findings(), diagnoser, texts)


def explain_error(error: BaseException) -> Diagnosis | None:
    """Return a diagnosis from the traceback alone, or None if gradblame does not know the error.

    An error that belongs to no kind gets a note, and no finding.
    """
    recorder = _current_recorder()
    texts = recorder.logs.places.texts
    diagnoser = Diagnoser(texts.text_of)
    if is_autograd_error(error):
        diagnoser(postmortem.event_for(recorder, error))
    elif note := _note_on(recorder, error):
        diagnoser.note(note)
    else:
        return None
    return _diagnosis(diagnoser.findings(), diagnoser, texts)


def _note_on(recorder: Recorder, error: BaseException) -> str:
    if not (explanation := explanation_of(str(error))):
        return ""
    site = postmortem.site_of(recorder.logs, error)
    return f"About the error{f' at {site}' if site else ''}: {explanation}"


def _new_recorder(hub: Hub, texts: SourceTexts) -> Recorder:
    private.check_nodes()
    collectors = [spec.load_collector() for spec in KINDS if spec.collector]
    return Recorder(hub, texts, collectors, is_autograd_error)


def _current_recorder() -> Recorder:
    """Return this thread's recorder, or else one that has seen nothing and so knows no lines."""
    recorder = attach.thread_hub().find(Recorder)
    is_watching = recorder is not None and recorder in recorder.hub.listeners
    return recorder if recorder and is_watching else _new_recorder(Hub(), SourceTexts())


def _diagnosis(
    found: Iterable[Found], diagnoser: Diagnoser, texts: SourceTexts, values: bool = False
) -> Diagnosis:
    diagnosis = diagnoser.diagnosis(found, lambda file: restore_magics(texts.text_of(file)))
    if not values:  # another watch on this thread may have recorded them
        diagnosis = replace(diagnosis, graphs=tuple(g.without_values() for g in diagnosis.graphs))
    return replace(diagnosis, torch_version=private.TORCH_VERSION)
