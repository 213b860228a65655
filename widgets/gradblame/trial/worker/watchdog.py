"""A worker ends itself when its owner has gone."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

_PERIOD = 0.2
before_dying: list[Callable[[], object]] = []


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def die_with(owner: psutil.Process) -> None:
    threading.Thread(target=_wait_for_death, args=(owner,), daemon=True).start()


def _wait_for_death(owner: psutil.Process) -> NoReturn:
    while is_alive(owner):
        time.sleep(_PERIOD)
    for tidy in before_dying:
        tidy()
    die()


def die() -> NoReturn:
    """Exit handlers, `finally` blocks and threads of the program get no say."""
    with suppress(psutil.Error):
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    os._exit(0)
