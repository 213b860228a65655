"""Has Linux ask the caller's process before a trial connects to a socket or signals a process.

NOTE [Supervision]
A worker installs a seccomp filter, which its children and compiled code cannot escape, and hands
the filter's descriptor to a thread in the caller. That thread lets a call go on if its target is
the trial's own, and else fails it with an ordinary error. A network namespace would be simpler, but
containers and Ubuntu refuse one, and it would not tell us what was refused.
"""

from __future__ import annotations

import errno
import os
import platform
import re
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from gradblame.trial.worker.isolation import linux
from gradblame.trial.worker.isolation.peers import Address, Peers, refused_connection
from gradblame.trial.worker.isolation.withheld import REFUSED_SIGNAL, Withheld, connection_to

_CALLS = ("kill", "connect", "sendto", "sendmsg", "sendmmsg", "seccomp")
_MACHINES = {
    "x86_64": (0xC000003E, (62, 42, 44, 46, 307, 317)),
    "aarch64": (0xC00000B7, (129, 203, 206, 211, 269, 277)),
}
"""The kernel's code for each kind of processor, and its numbers for `_CALLS`."""
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06  # BPF's instructions
_NUMBER, _MACHINE, _THIRD_ARGUMENT, _SIXTH_ARGUMENT = 0, 4, 32, 56  # in `struct seccomp_data`
_ALLOW, _ASK = 0x7FFF0000, 0x7FC00000
_FULL_SPEED, _NEW_LISTENER, _NO_INTERRUPTS = 4, 8, 32
_RECEIVE, _ANSWER, _CONTINUE = 0xC0502100, 0xC0182101, 1
_HAND_OVER = 0x804
"""MSG_CONFIRM and MSG_DONTROUTE. They mark the one `sendmsg` that comes before anybody listens."""
_MESSAGE_BYTES = 64  # of `struct mmsghdr`
_SOCKET_FILE = "calls"


def _numbers() -> dict[str, int]:
    """Return nothing on a system that cannot supervise: it takes Linux 5.8."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return {}
    release = [int(part) for part in re.findall(r"\d+", platform.release())]
    numbers = dict(zip(_CALLS, _MACHINES[platform.machine()][1], strict=True))
    return numbers if release >= [5, 8] else {}


def submit(scratch: Path, allow_network: bool) -> bool:
    """Put this process under the `Supervisor` of its folder. False if the system refuses that."""
    if not (numbers := _numbers()):
        return False
    steps = _filter(numbers, ["kill"] if allow_network else list(_CALLS[:-1]))
    with socket.socket(socket.AF_UNIX) as link:
        if link.connect_ex(str(scratch / _SOCKET_FILE)) or not link.recv(1):
            return False
        for newer in (_NO_INTERRUPTS, 0):  # from Linux 5.19 on
            try:
                flags = _NEW_LISTENER | _FULL_SPEED | newer
                calls = linux.add_filter(numbers["seccomp"], steps, flags)
            except OSError:
                continue
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", calls)
            link.sendmsg([b"."], [rights], _HAND_OVER)
            os.close(calls)
            return True
    return False


def _filter(numbers: dict[str, int], names: list[str]) -> list[tuple[int, int, int, int]]:
    """Return a program that asks about these calls. A step says how far to jump if true or not."""
    allow, ask = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _ASK)
    exempt = {"sendto": (_SIXTH_ARGUMENT, 0), "sendmsg": (_THIRD_ARGUMENT, _HAND_OVER)}
    steps = [(_LOAD, 0, 0, _MACHINE), (_IF_EQUAL, 1, 0, _MACHINES[platform.machine()][0]), allow]
    steps.append((_LOAD, 0, 0, _NUMBER))
    for name in names:
        body = [ask]
        if name in exempt:
            argument, value = exempt[name]
            body = [(_LOAD, 0, 0, argument), (_IF_EQUAL, 0, 1, value), allow, ask]
        steps += [(_IF_EQUAL, 0, len(body), numbers[name]), *body]
    return [*steps, allow]


class Supervisor:
    """Answers for the worker that submits during the block, until its last process has ended."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._door: socket.socket | None = None
        self._names = {number: name for name, number in _numbers().items()}
        self._refused: dict[Withheld, float] = {}

    def __enter__(self) -> Self:
        if self._names:
            self._door = socket.socket(socket.AF_UNIX)
            with suppress(OSError):  # the worker then checks its own calls
                self._door.bind(str(self._scratch / _SOCKET_FILE))
                self._door.listen()
                name = "gradblame supervisor"
                threading.Thread(None, self._serve, name, [self._door], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._door:
            with self._door, suppress(OSError):
                self._door.shutdown(socket.SHUT_RDWR)  # this ends an `accept` that still waits

    def refused_since(self, moment: float) -> list[Withheld]:
        return [one for one, when in self._refused.copy().items() if when >= moment]

    @property
    def last_refusal(self) -> float:
        return max(self._refused.copy().values(), default=0.0)

    def _serve(self, door: socket.socket) -> None:
        try:
            with door.accept()[0] as link:
                pid = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
                os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))  # some systems forbid this
                link.send(b".")
                (calls,) = socket.recv_fds(link, 1, 1)[1]
        except (OSError, ValueError):
            return
        try:
            os.set_inheritable(calls, False)
            waiting = select.poll()
            waiting.register(calls, select.POLLIN)
            while not waiting.poll()[0][1] & select.POLLHUP:
                with suppress(OSError):  # the process that asked has been killed
                    self._answer(calls, Peers(pid, self._scratch))
        finally:
            os.close(calls)

    def _answer(self, calls: int, peers: Peers) -> None:
        import fcntl  # Windows has none

        request = bytearray(80)
        fcntl.ioctl(calls, _RECEIVE, request)
        key, thread, number, *arguments = struct.unpack("QI4xi12x6Q", request)
        name = self._names[number]
        try:
            refused = self._check(name, thread, arguments, peers)
        except Exception:  # what cannot be checked is refused
            refused = REFUSED_SIGNAL if name == "kill" else connection_to("an unknown address")
        if refused:
            self._refused[refused] = time.monotonic()
        code = errno.EPERM if name == "kill" else errno.ECONNREFUSED
        answer = (-code, 0) if refused else (0, _CONTINUE)
        fcntl.ioctl(calls, _ANSWER, bytearray(struct.pack("QqiI", key, 0, *answer)))

    def _check(self, name: str, thread: int, arguments: list[int], peers: Peers) -> Withheld | None:
        if name == "kill":
            pid, signal = struct.unpack("i4xi4x", struct.pack("2Q", *arguments[:2]))
            return REFUSED_SIGNAL if signal and not peers.owns_process(pid) else None
        for address in _addresses(name, thread, arguments):
            if not peers.owns_socket(address):
                return refused_connection(address)
            if self._refused:  # a client may have tried before its own server was listening
                self._refused.pop(refused_connection(address), None)
        return None


def _addresses(name: str, thread: int, arguments: list[int]) -> Iterator[Address]:
    """Read from a thread's memory where its call is going. Netlink, to the kernel, is left out."""
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:

        def read(start: int, size: int) -> bytes:
            return os.pread(memory.fileno(), min(size % 2**32, 128), start) if start else b""

        if name in ("connect", "sendto"):
            found = [read(*arguments[1:3] if name == "connect" else arguments[4:6])]
        else:
            count = 1 if name == "sendmsg" else arguments[2] % 2**32
            headers = (read(arguments[1] + n * _MESSAGE_BYTES, 12) for n in range(count))
            found = [read(*struct.unpack("QI", header)) for header in headers]
    for data in found:
        family, port = int.from_bytes(data[:2], "little"), int.from_bytes(data[2:4], "big")
        if family == socket.AF_UNIX:
            yield os.fsdecode(data[2:3] + data[3:].partition(b"\0")[0])
        elif family in (socket.AF_INET, socket.AF_INET6):
            number = data[4:8] if family == socket.AF_INET else data[8:24]
            yield socket.inet_ntop(family, number), port
        elif family not in (socket.AF_UNSPEC, socket.AF_NETLINK):
            raise ValueError(family)
