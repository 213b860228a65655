"""Reads a graph or an error's traceback afterwards, for code that ran without a watch."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType

import torch

from gradblame.hooks import private
from gradblame.hooks.frames import is_users, running_frames
from gradblame.hooks.listener import BackwardRequest
from gradblame.hooks.names import Names
from gradblame.hooks.places import Place
from gradblame.model.errors import GradblameError
from gradblame.model.events import BackwardEnded, Event, Snapshot
from gradblame.model.site import Site
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, RaisedError
from gradblame.record.graph_builder import GraphBuilder
from gradblame.record.logs import Logs
from gradblame.record.op_log import Origin
from gradblame.record.recorder import Recorder
from gradblame.record.saved import node_of, read_slots, walk


def graph_of(recorder: Recorder, tensor: object) -> Snapshot | None:
    """Return a tensor's graph as it is now, or None if it has none."""
    if not isinstance(tensor, torch.Tensor):
        raise GradblameError(f"explain() needs a tensor, and got {type(tensor).__name__}.")
    logs = recorder.logs
    with private.unobserved():
        logs.ops.catch_up(private.next_sequence())
        root = node_of(tensor)
        if root is None:
            return None
        nodes, names = walk([root]), Names(running_frames())
        builder = GraphBuilder(logs, names, nodes, recorder.leaves.key_of)
        builder.given_names[root] = names.of_tensor(tensor)
        return builder.snapshot([root], read_slots(nodes, logs))


def event_for(recorder: Recorder, error: BaseException) -> Event:
    """Return the event that a watch would have sent for this error, as far as it can be rebuilt."""
    message, logs = str(error), recorder.logs
    entries = list(entries_of(error))
    frames, place = [frame for frame, _ in entries], _place_of(entries)
    with private.unobserved():
        named = _named_target(logs, place, frames)
        raised = RaisedError(message, place, frames, named, named)
        event: Event | None = recorder.collectors.first(Collector.explain_error, raised)
        if event is not None:
            return event
        call = BackwardCall.of(_request_in(frames), Origin(place, None))
        call.error, call.frames = message, frames
        evidence, snapshot = recorder.backwards.evidence(call), recorder.backwards.snapshot(call)
        site, loss = logs.places.site(place), logs.places.receiver(place)
        return BackwardEnded(
            site, None, error=message, snapshot=snapshot, loss=loss, evidence=evidence
        )


def site_of(logs: Logs, error: BaseException) -> Site | None:
    """Return the user's line at which an error was raised."""
    return logs.places.site(_place_of(list(entries_of(error))))


def entries_of(error: BaseException) -> Iterator[tuple[FrameType, int]]:
    """Yield each frame with its offset when the error passed, outermost first."""
    entry = error.__traceback__
    while entry is not None:
        yield entry.tb_frame, entry.tb_lasti
        entry = entry.tb_next


def _place_of(entries: list[tuple[FrameType, int]]) -> Place:
    own = [(frame.f_code, offset) for frame, offset in entries if is_users(frame)]
    tops = [index for index, (code, _) in enumerate(own) if code.co_name == "<module>"]
    return Place("an in-place write", tuple(reversed(own[max(tops, default=0) :])))


def _request_in(frames: list[FrameType]) -> BackwardRequest:
    """Return the arguments of the innermost engine call, or a request with no outputs."""
    calls = [frame.f_locals for frame in frames if frame.f_code.co_name == private.ENGINE[1]]
    if not calls:
        return BackwardRequest(None, (), accumulate_grad=True)
    variables = calls[-1]
    args = variables[private.ENGINE_OUTPUTS], *variables["args"]
    return BackwardRequest.of(None, args, variables["kwargs"])


def _named_target(logs: Logs, place: Place, frames: list[FrameType]) -> list[torch.Tensor]:
    """Return the tensor that the failing statement writes to, if it is a plain variable.

    To look up anything more would mean running the user's code.
    """
    if not place.frames:
        return []
    syntax, span = logs.places.locate(place.frames[0])
    frame = next(frame for frame in reversed(frames) if frame.f_code is place.frames[0][0])
    name = syntax.written_name(span).partition("[")[0]
    value = frame.f_locals.get(name, frame.f_globals.get(name)) if name else None
    return [value] if isinstance(value, torch.Tensor) else []
