"""Get a worker for each trial: a fork of one server, or else a spare that was started ahead."""

from __future__ import annotations

import atexit
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import msgspec
import psutil

_WORKER = Path(__file__).resolve().parent / "worker" / "__main__.py"
# Slow to import, and known to start no thread and touch no device when they are.
_PRELOADED = {
    "gymnasium": "gymnasium",
    "matplotlib": "matplotlib.pyplot",
    "torchviz": "torchviz",
    "gradblame.course": "gradblame.course",
}


class LaunchError(Exception):
    """No worker could be had."""


class _Server:
    def __init__(self, forks: bool) -> None:
        self.forks, self.owner = forks, os.getpid()
        self.used = False
        self.answers: dict[str, SimpleQueue[int]] = {}
        self.last_words = ""
        mode = "fork" if forks else "spare"
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(_WORKER), str(self.owner), mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd=_WORKER.parent,  # the caller's folder may be deleted while the server lives
            env={"PYTHONHASHSEED": "0", **os.environ},
            start_new_session=True,  # Ctrl-C is the caller's to handle
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.listener = threading.Thread(target=self._listen, name="gradblame trials", daemon=True)
        self.listener.start()

    def is_usable(self) -> bool:
        mine = self.owner == os.getpid() and self.forks == _can_fork()
        return mine and self.process.poll() is None and (self.forks or not self.used)

    def ask(self, folder: Path, modules: list[str]) -> SimpleQueue[int]:
        assert self.process.stdin
        self.used = True
        answer = self.answers[folder.name] = SimpleQueue()
        with suppress(OSError, ValueError):  # it has died, which the caller will notice
            self.process.stdin.write(msgspec.json.encode([str(folder), modules]) + b"\n")
        return answer

    def _listen(self) -> None:
        assert self.process.stdin
        assert self.process.stdout
        with self.process.stdin, self.process.stdout:
            for raw in self.process.stdout:
                line = raw.decode(errors="replace").strip()
                if started := re.search(r"started (\S+) as (\d+)$", line):
                    self.answers.pop(started[1]).put(int(started[2]))
                elif line:
                    self.last_words = line
            self.process.wait()


_lock = threading.Lock()
_server: _Server | None = None
_inert = False


def go_inert() -> None:
    """In a trial, the program's own calls to gradblame start no trials."""
    global _inert
    _inert = True


def warm_up() -> None:
    """Start importing torch in the background, so that the first verdict comes sooner."""
    with _lock, suppress(OSError, LaunchError):
        _current()


def launch(folder: Path, source: str, cancelled: threading.Event) -> psutil.Process | None:
    """The worker on the job in `folder`. None if it is over already, or was cancelled first."""
    with _lock:
        try:
            server = _current()
            answer = server.ask(folder, [name for key, name in _PRELOADED.items() if key in source])
            _current()  # without fork, this starts the next spare
        except OSError as error:
            raise LaunchError(str(error)) from error
    while not cancelled.is_set():
        alive = server.listener.is_alive()
        try:
            return psutil.Process(answer.get(timeout=0.05))
        except psutil.NoSuchProcess:
            return None
        except Empty:
            if not alive:
                raise LaunchError(server.last_words or "its process was killed") from None
    return None


@atexit.register
def shut_down() -> None:
    """End the server now. It would also notice by itself that its owner has gone."""
    global _server
    server, _server = _server, None
    if server and server.owner == os.getpid() and server.process.poll() is None:
        with suppress(psutil.Error):
            kill_tree(psutil.Process(server.process.pid))


def kill_tree(process: psutil.Process) -> None:
    family = [process]
    with suppress(psutil.Error):
        family += process.children(recursive=True)
    for member in family:
        with suppress(psutil.Error):
            member.kill()


def _current() -> _Server:
    global _server
    if _inert:
        raise LaunchError("this is a trial already")
    if _server is None or not _server.is_usable():
        if _server and (_server.forks or not _server.used):  # a used spare is now a worker
            shut_down()
        _server = _Server(_can_fork())
    return _server


def _can_fork() -> bool:
    """macOS has fork, but its system libraries do not survive one."""
    has_fork = hasattr(os, "fork") and sys.platform != "darwin"
    return has_fork and not os.environ.get("GRADBLAME_NO_FORK")
