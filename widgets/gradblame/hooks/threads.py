"""Tells listeners what other threads do. Each thread numbers its graph nodes from 0, so another
thread's nodes would otherwise be taken for the watched thread's."""

from __future__ import annotations

import threading
from types import FrameType
from typing import Any

from gradblame.hooks import blind_spots, faults, private
from gradblame.hooks.calls import Call
from gradblame.hooks.frames import is_users, module_of, stack
from gradblame.hooks.hub import HUBS, OTHER_THREADS, Hub
from gradblame.hooks.listener import Listener
from gradblame.source.owners import OWNERS, Owner


def report_foreign_training() -> Hub | None:
    """Report a backward call or step on a thread without listeners. Return the hub for it."""
    for listener in _listeners_elsewhere():
        listener.on_foreign_training()
    return OTHER_THREADS if OTHER_THREADS.listeners else None


def start(call: Call) -> Any:
    """Handle `Thread.start`: report the thread now, and its nodes when it ends."""
    thread = call.argument(0, "self")
    run, has_own_run = thread.run, "run" in vars(thread)

    def reporting_run(*args: Any, **kwargs: Any) -> Any:
        if has_own_run:
            thread.run = run
        else:
            del thread.run
        try:
            return run(*args, **kwargs)
        finally:
            faults.contain(_report_nodes)

    thread.run = reporting_run
    result = call.run()
    if (hub := HUBS.get(threading.get_ident())) and _is_users_call(call.caller):
        hub.note(blind_spots.THREAD)
    return result


def notify(call: Call) -> Any:
    """Handle `Condition.notify`, by which queues, events, barriers and futures pass results."""
    _report_nodes()
    return call.run()


def _listeners_elsewhere() -> list[Listener]:
    hubs = [hub for thread, hub in list(HUBS.items()) if thread != threading.get_ident()]
    return [listener for hub in hubs for listener in hub.listeners]


def _report_nodes() -> None:
    if end := private.next_sequence():
        for listener in _listeners_elsewhere():
            listener.on_foreign_nodes(end)


def _is_users_call(caller: FrameType | None) -> bool:
    """False for a library's own thread, such as a progress bar's, which needs no note."""
    for frame in stack(caller):
        if OWNERS[frame.f_code.co_filename] is not Owner.RUNTIME:
            return is_users(frame)
        if module_of(frame).startswith(("torch.", "gradblame.")):
            break
    return False
