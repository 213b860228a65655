"""Decides which sockets and processes belong to a trial, and so may be reached from it."""

from __future__ import annotations

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from gradblame.trial.worker.isolation.withheld import Withheld, connection_to

Address = str | tuple[str, int]
"""The path of a Unix socket, or a host and a port."""

_SYSTEM_SOCKETS = (
    *(f"{run}/{name}" for run in ("/run", "/var/run") for name in ("nscd/", "nslcd/", "nvidia-")),
    "/run/systemd/userdb/",
    "/var/lib/sss/pipes/",
    "/tmp/nvidia-mps/",
    "\0cuda-",
)
"""The C library looks up user names through these, and CUDA reaches its driver."""
_DNS_PORT = 53


@dataclass
class Peers:
    """A trial's first process with all its descendants, and its scratch folder."""

    pid: int
    scratch: Path

    def owns_socket(self, address: Address) -> bool:
        if isinstance(address, str):
            if address.startswith((f"{self.scratch}{os.sep}", *_SYSTEM_SOCKETS)):
                return True
            is_missing = address.startswith("/") and not os.path.lexists(address)
            return is_missing or address in self._bound("unix")
        host, port = address
        if port == 0:  # nothing listens there: such a call only asks for the route
            return True
        return is_local(host) and any(own[1] == port for own in self._bound("inet"))

    def owns_process(self, pid: int) -> bool:
        """As for `kill`, 0 is the caller's group, -1 is every process, and -N is the group N."""
        if pid in (0, -1):
            return pid == 0
        try:
            process = psutil.Process(abs(pid))
            session = os.getsid(process.pid) if os.name == "posix" else None  # holds orphans too
            return self.pid in (process.pid, session, *(up.pid for up in process.parents()))
        except (psutil.NoSuchProcess, ProcessLookupError):
            return True

    def _bound(self, kind: Literal["unix", "inet"]) -> Iterator[Address]:
        with suppress(psutil.Error):
            first = psutil.Process(self.pid)
            for process in (first, *first.children(recursive=True)):
                with suppress(psutil.Error):
                    yield from (one.laddr for one in process.net_connections(kind) if one.laddr)


def is_local(host: str) -> bool:
    """Return whether a name or a numeric address means this computer. No name is looked up."""
    if (number := numeric(host)) is None:
        names = ("", "localhost", socket.gethostname().lower())
        return host.lower() in names or host.lower().endswith(".localhost")
    if number.is_loopback or number.is_unspecified:
        return True
    own = (one.address for addresses in psutil.net_if_addrs().values() for one in addresses)
    return number in map(numeric, own)


def numeric(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        number = ipaddress.ip_address(host.partition("%")[0])
        return getattr(number, "ipv4_mapped", None) or number
    return None


def refused_connection(address: Address) -> Withheld:
    if isinstance(address, str):
        return connection_to(f"the socket {address!a}")
    host, port = address
    if port == _DNS_PORT:
        return connection_to("a name server")
    return connection_to(f"localhost:{port}" if is_local(host) else f"{host}:{port}")
