"""Refuses, in Python, the connections and signals that would leave a trial.

Where there is supervision, this only refuses to look up names, so that the report can give them.
"""

from __future__ import annotations

import errno
import os
import re
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from gradblame.hooks.patching import Original, Wrapper, replace
from gradblame.trial.worker.error_text import causes_of
from gradblame.trial.worker.isolation import withheld
from gradblame.trial.worker.isolation.effects import Checks
from gradblame.trial.worker.isolation.peers import Peers, is_local, numeric, refused_connection

ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
"""Without these, Hugging Face tries again for half a minute before it takes a cached file."""

_NO_NAME = "Temporary failure in name resolution"
_FAILED = re.compile(
    rf"(?i){_NO_NAME}|connection refused|(could ?n.t|cannot|failed to|unable to) (connect|resolve)"
)
_OFFLINE_ERRORS = ("OfflineModeIsEnabled", "LocalEntryNotFoundError")


def network_checks(peers: Peers, is_supervised: bool) -> Checks:
    def look_up(host: Any, *_: Any) -> Exception | None:
        name = os.fsdecode(host or "")
        if numeric(name) or is_local(name):
            return None
        withheld.note(peers.scratch, withheld.connection_to(ascii(name)[1:-1]))
        return socket.gaierror(socket.EAI_AGAIN, _NO_NAME)

    def look_up_number(host: Any) -> Exception | None:
        is_own = is_local(host if isinstance(host, str) else host[0])
        return None if is_own else socket.gaierror(socket.EAI_AGAIN, _NO_NAME)

    def connect(_socket: Any, address: Any) -> Exception | None:
        if address is None:
            return None
        is_pair = isinstance(address, tuple)
        address = (str(address[0]), address[1]) if is_pair else os.fsdecode(address)
        if peers.owns_socket(address):
            return None
        withheld.note(peers.scratch, refused_connection(address))
        return ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))

    names: Checks = {"socket.getaddrinfo": look_up, "socket.gethostbyname": look_up}
    if is_supervised:
        return names
    _announce_other_connections()
    return {
        **names,
        **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), connect),
        **dict.fromkeys(("socket.gethostbyaddr", "socket.getnameinfo"), look_up_number),
    }


def signal_checks(peers: Peers) -> Checks:
    def kill(pid: int, signal: int) -> Exception | None:
        if (signal == 0 and os.name == "posix") or peers.owns_process(pid):
            return None
        withheld.note(peers.scratch, withheld.REFUSED_SIGNAL)
        return PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    return {"os.kill": kill, "os.killpg": kill}


def is_refusal(error: BaseException, scratch: Path) -> bool:
    """Return whether the error says that a connection failed. Each client has its own type."""
    causes = causes_of(error)
    if any(type(one).__name__ in _OFFLINE_ERRORS for one in causes):
        withheld.note(scratch, withheld.connection_to("Hugging Face"))
        return True
    return any(
        isinstance(one, ConnectionRefusedError) or _FAILED.search(str(one)) for one in causes
    )


def _announce_other_connections() -> None:
    """Raise the audit event where torch's store or asyncio on Windows connects without one."""

    def store(start: Original) -> Wrapper:
        def connect(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            given = dict(zip(("host_name", "port"), args, strict=False), **kwargs)
            if not is_local(given["host_name"]):  # its own server may still be starting
                sys.audit("socket.connect", None, (given["host_name"], given["port"]))
            return start(self, *args, **kwargs)

        return connect

    def proactor(start: Original) -> Wrapper:
        def connect(self: Any, link: Any, address: Any) -> Any:
            sys.audit("socket.connect", link, address)
            return start(self, link, address)

        return connect

    if tcp_store := getattr(torch.distributed, "TCPStore", None):
        replace(ExitStack(), tcp_store, "__init__", store)
    if sys.platform == "win32":
        from asyncio import IocpProactor

        replace(ExitStack(), IocpProactor, "connect", proactor)
