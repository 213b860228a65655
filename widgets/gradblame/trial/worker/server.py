"""Imports torch once, and then forks a worker for each request, or else turns into one."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import structs

from gradblame.kinds import KINDS
from gradblame.source import Program
from gradblame.trial.job import JOB_FILE, Job
from gradblame.trial.messages import WorkerLink
from gradblame.trial.process.launcher import Reply, Request, go_inert
from gradblame.trial.process.process_trees import exit_with_children
from gradblame.trial.worker.forks import Forks
from gradblame.trial.worker.isolation import linux, redirect
from gradblame.trial.worker.isolation.effects import ENVIRONMENT
from gradblame.trial.worker.isolation.protection import Protection

# The first optimizer, backward call, watch or cell imports these, which each trial would repeat.
_IMPORTED_AHEAD = (
    "torch._dynamo",
    "torch.fx.experimental.symbolic_shapes",
    "torch.profiler",
    "torch.profiler._cupti_monitor",
    "torch._subclasses.schema_check_mode",
    "gradblame.source.shell",
    "importlib.readers",
    "multiprocessing.forkserver",
    "IPython.core.application",
    "IPython.core.completerlib",
    "IPython.core.magics",
    "IPython.core.oinspect",
    *(spec.collector.partition(":")[0] for spec in KINDS if spec.collector),
)


def serve(forks: bool, replies: int, modules: list[str]) -> None:
    """Import `modules`, then answer the requests on standard input through the pipe `replies`."""
    os.environ.update(ENVIRONMENT)
    go_inert()
    redirect.install()
    linux.allows_namespaces()  # cached, so that no worker has to ask
    importlib.import_module("gradblame.trial.worker.execution")  # torch, after the patches
    _import([*_IMPORTED_AHEAD, *modules])
    _reply(replies, Reply("", os.getpid()))
    if forks:
        _fork_workers(replies)
    elif line := sys.stdin.buffer.readline():
        folder = msgspec.json.decode(line, type=Request).folder
        _reply(replies, Reply(folder, os.getpid()))
        _work(Path(folder), replies)


def _fork_workers(replies: int) -> None:
    forks = Forks()
    with os.fdopen(0, "rb", buffering=0, closefd=False) as pipe:
        while line := forks.reap_until_readable(pipe).readline():
            request = msgspec.json.decode(line, type=Request)
            _import(request.modules)
            pid = forks.start(partial(_work, Path(request.folder), replies))
            _reply(replies, Reply(request.folder, pid))
    exit_with_children()


def _work(folder: Path, replies: int) -> NoReturn:
    """Turn this process into the worker on the job in `folder`."""
    from gradblame.trial.worker.execution import run_job
    from gradblame.trial.worker.replay.sharing import Sharing

    gc.enable()
    os.close(replies)
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    link = WorkerLink(folder)  # before the isolation, which may use a connection of its own
    job = msgspec.msgpack.decode((folder / JOB_FILE).read_bytes(), type=Job)
    os.environ.clear()  # the caller's may have changed since the server started
    os.environ.update({os.fsdecode(key): os.fsdecode(value) for key, value in job.environment})
    os.environ.update(ENVIRONMENT)
    sys.path[:] = dict.fromkeys([*job.path, *sys.path])
    sys.dont_write_bytecode = True
    protection, program = Protection(folder, job), job.program
    begins_in = Path(program.replay.folder) if program.replay else program.path_of(program.target)
    try:
        protection.start([begins_in.parent if begins_in.is_file() else begins_in], job.may_share)
        _replace_links(program)
        if program.is_exercise:
            job = _in_empty_folder(job, folder / "home")
    except Exception as fault:
        protection.fail(fault)
    run_job(folder, job, link, Sharing(job, protection, run_job))


def _in_empty_folder(job: Job, home: Path) -> Job:
    home.mkdir()
    os.environ["HOME"] = os.environ["USERPROFILE"] = str(home)
    return structs.replace(job, program=structs.replace(job.program, cwd=str(home)))


def _replace_links(program: Program) -> None:
    """Only a trial may do this, since it changes the trial's view of the user's folder."""
    for name, target in program.links:
        link = Path(program.cwd, name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        if target is not None:
            link.symlink_to(target)


def _reply(pipe: int, reply: Reply) -> None:
    os.write(pipe, msgspec.json.encode(reply) + b"\n")


def _import(modules: list[str]) -> None:
    for module in modules:
        with suppress(Exception):  # the program will meet the same error, and report it
            importlib.import_module(module)
    gc.freeze()  # or a worker's garbage collector would touch, and so copy, every page
