"""Watches Python's audit events, for the commands and writes that a trial may have to refuse."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from gradblame.trial.worker.isolation.overlay import WRITE_FLAGS

Checks = Mapping[str, Callable[..., Exception | None]]
"""For each audit event, a function of its arguments. The program gets the error that it returns."""

ENVIRONMENT = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
    "MPLBACKEND": "Agg",
    "SDL_VIDEODRIVER": "dummy",
    "GIT_OPTIONAL_LOCKS": "0",  # or `git status` would rewrite the index
    "PYTHONBREAKPOINT": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # the usual check leaves CUDA unusable in a fork
    "TORCHDYNAMO_DISABLE": "1",  # it would start a compiler, and compile anew in every trial
}
"""Turns off experiment trackers, windows and compilers in a trial."""

_COMMANDS = {
    "os.system": 0,
    "os.startfile": 0,
    "os.exec": 1,
    "os.posix_spawn": 1,
    "subprocess.Popen": 1,
    "os.spawn": 2,
}
"""Audit events, with the position of the command among their arguments."""
_WRITES = {"os.remove": 1, "os.rmdir": 1, "os.mkdir": 1, "os.truncate": 1, "os.rename": 2}
"""Audit events, with how many of their arguments are paths."""


def guard(all_checks: Iterable[Checks], on_fault: Callable[[Exception], NoReturn]) -> None:
    """Run the checks for the rest of this process. An error inside one is our own."""
    by_event = defaultdict(list)
    writing_report: set[int] = set()  # a thread that reports a fault must not meet it again
    for checks in all_checks:
        for event, check in checks.items():
            by_event[event].append(check)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event not in by_event or threading.get_ident() in writing_report:
            return
        for check in by_event[event]:
            try:
                refusal = check(*args)
            except Exception as fault:
                writing_report.add(threading.get_ident())
                on_fault(fault)
            if refusal:
                raise refusal

    sys.addaudithook(audit)


def command_checks(check: Callable[[list[str]], None]) -> Checks:
    def run(position: int, *args: Any) -> None:
        check(words_of(args[position]))

    return {event: partial(run, position) for event, position in _COMMANDS.items()}


def write_checks(check: Callable[[Path], None]) -> Checks:
    def write(event: str, *args: Any) -> None:
        if event != "open" or args[2] & WRITE_FLAGS:
            for path in args[: _WRITES.get(event, 1)]:
                if not isinstance(path, int):
                    path = Path(os.fsdecode(path))
                    if not (event == "os.mkdir" and os.path.exists(path)):  # noqa: PTH110
                        check(path)

    def bind(_socket: Any, address: Any) -> None:
        if isinstance(address, str | bytes) and os.fsdecode(address)[:1] not in ("", "\0"):
            check(Path(os.fsdecode(address)))  # a Unix socket is a file

    return {"socket.bind": bind, **{event: partial(write, event) for event in (*_WRITES, "open")}}


def words_of(command: Any) -> list[str]:
    is_line = isinstance(command, str | bytes | os.PathLike)
    return [os.fsdecode(word) for word in ([command] if is_line else command)]
