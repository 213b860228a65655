"""Makes the program of a git revision from the working tree's, without checking anything out."""

from __future__ import annotations

import io
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from gradblame.model.errors import GradblameError
from gradblame.model.site import Source
from gradblame.source.notebook import parse_notebook
from gradblame.source.owners import is_users_file
from gradblame.source.program import Program
from gradblame.source.script import parse_script
from gradblame.text import listed

_LARGEST_FILE_MB = 20
"""Every run is sent the old files, so a larger one is left as it is on disk."""
_ABSENT, _LINK, _SUBMODULE = b"000000", b"120000", b"160000"  # git's file modes
_LFS_POINTER = b"version https://git-lfs"


class ProgramPair(NamedTuple):
    """A program before and after an edit, with notes on how the two are run."""

    before: Program
    after: Program
    notes: tuple[str, ...] = ()


class _Link(NamedTuple):
    """A path that is a symbolic link now, or was one. `target` is None if it was none."""

    target: str | None


def against_revision(program: Program, revision: str) -> ProgramPair:
    """Return the program as it was at that revision, and as it is now.

    If the revision lacks the script, as it does one that was written to show the fault, both
    programs use it and the other new files.
    """
    script = program.path_of(program.target) if program.kind != "module" else None
    root = _root_of([script.parent, Path(program.cwd)] if script else [Path(program.cwd)])
    commit = _commit_of(root, revision)
    changes = list(_old_contents(root, commit))
    links = {path: was.target for path, was in changes if isinstance(was, _Link)}
    old = {path: was for path, was in changes if not isinstance(was, _Link)}
    if not changes:
        raise GradblameError(f"The working tree does not differ from {revision}.")
    new = [path for path, data in old.items() if data is None]
    if script and not _exists_in(root, commit, script):
        old = {
            path: data
            for path, data in old.items()
            if data is not None or _hides_old_module(path, old)
        }
        links = {path: was for path, was in links.items() if was is not None or path in old}
    if unserved := [path for path, data in old.items() if data and not _can_serve(data)]:
        old = {path: data for path, data in old.items() if path not in unserved}
    named = tuple((_name_of(path, program), target) for path, target in links.items())
    before = structs.replace(_with_contents(program, old, revision), links=named)
    new_modules = [_name_of(path, program) for path in new if path in old and path.suffix == ".py"]
    edits = [Source(name, text) for name in new_modules if (text := program.text_of(name))]
    names = listed((_name_of(path, program) for path in unserved), most=4)
    note = f"Both programs ran with the working tree's {names}: git LFS or too large to replace."
    after = structs.replace(program, edits=tuple(edits))
    return ProgramPair(before, after, (note,) if unserved else ())


def links_to_code(program: Program) -> list[str]:
    """Return the changed links that lead to Python code, whose edited lines cannot be found."""

    def is_code(link: Path, old: str | None) -> bool:
        paths = (link, link.resolve(), link.parent / (old or link.name))
        return any(path.suffix in (".py", ".ipynb") or any(path.glob("*.py")) for path in paths)

    return [name for name, old in program.links if is_code(Path(program.cwd, name), old)]


def _with_contents(program: Program, old: dict[Path, bytes | None], revision: str) -> Program:
    cells, edits, others = program.cells, [], []
    for path, data in old.items():
        name = _name_of(path, program)
        is_main = program.kind != "module" and path == program.path_of(program.target)
        if data is not None and is_main and program.kind == "cells":
            cells = parse_notebook(data, f"{revision}:{name}").cells
        elif data is not None and (is_main or path.suffix == ".py"):
            edits.append(Source(name, parse_script(Path(f"{revision}:{name}"), data).text))
        others.append((name, data))  # a Python file too: a program may read its configuration
    return structs.replace(program, cells=cells, edits=tuple(edits), other_files=tuple(others))


def _old_contents(root: Path, commit: str) -> Iterator[tuple[Path, bytes | _Link | None]]:
    """Yield each file that differs with its bytes at the commit, or None if it is new."""
    options = ("--raw", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
    fields = _git(root, "diff", *options, commit, "--").split(b"\0")
    blobs: dict[Path, bytes] = {}
    were_links: set[Path] = set()
    for entry, name in zip(fields[::2], fields[1::2], strict=False):
        mode, new_mode, blob, *_ = entry.removeprefix(b":").split()
        path = root / os.fsdecode(name)
        if mode == _LINK and (path.is_symlink() or new_mode != _LINK):  # Windows may have a file
            were_links.add(path)
        elif path.is_symlink():
            yield path, _Link(None)
        if mode == _SUBMODULE and (path / ".git").exists():
            yield from _old_contents(path, blob.decode())
        elif mode == _ABSENT and not path.is_symlink():
            yield path, None
        elif mode not in (_ABSENT, _SUBMODULE):
            blobs[path] = blob
    stored = io.BytesIO(_git(root, "cat-file", "--batch", stdin=b"\n".join(blobs.values())))
    for path in blobs:
        if not (size := stored.readline().split()[-1]).isdigit():
            raise GradblameError(f"This clone lacks the old version of {path}. Fetch it first.")
        data = stored.read(int(size) + 1)[:-1]
        yield path, _Link(os.fsdecode(data)) if path in were_links else data
    untracked = _git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py")
    for path in (root / os.fsdecode(name) for name in untracked.split(b"\0") if name):
        if path not in blobs and is_users_file(path):
            yield path, _Link(None) if path.is_symlink() else None


def _hides_old_module(path: Path, old: dict[Path, bytes | None]) -> bool:
    """Whether an import would take this new package in place of an old module of its name."""
    module = path.parent.with_name(f"{path.parent.name}.py")
    return path.name == "__init__.py" and old.get(module) is not None


def _can_serve(data: bytes) -> bool:
    return len(data) <= _LARGEST_FILE_MB * 2**20 and not data.startswith(_LFS_POINTER)


def _name_of(path: Path, program: Program) -> str:
    folder = Path(program.cwd).resolve()
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _root_of(folders: list[Path]) -> Path:
    for folder in folders:
        if found := _git(folder, "rev-parse", "--show-toplevel", check=False):
            return Path(os.fsdecode(found.rstrip(b"\r\n"))).resolve()
    return Path(os.fsdecode(_git(folders[0], "rev-parse", "--show-toplevel")))  # raises, with why


def _commit_of(root: Path, revision: str) -> str:
    words = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if not (commit := _git(root, *words, check=False).decode().strip()):
        raise GradblameError(
            f"{root} has no revision {revision!r}. Name one first: "
            "gradblame judge --against HEAD SCRIPT [ARGS...]"
        )
    return commit


def _exists_in(root: Path, commit: str, path: Path) -> bool:
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else ""
    return bool(name and _git(root, "--literal-pathspecs", "ls-tree", commit, "--", name))


def _git(folder: Path, *words: str, stdin: bytes = b"", check: bool = True) -> bytes:
    try:
        done = subprocess.run(["git", *words], cwd=folder, input=stdin, capture_output=True)
    except OSError as error:
        raise GradblameError(f"--against needs git, which cannot be run: {error}") from None
    if done.returncode and check:
        why = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise GradblameError(f"git cannot read {folder}: {why}")
    return b"" if done.returncode else done.stdout
