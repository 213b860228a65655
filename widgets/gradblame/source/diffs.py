"""Returns the difference between two programs as a diff or a patch, and saves it."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from gradblame.model.errors import GradblameError
from gradblame.source.notebook import read_notebook
from gradblame.source.program import Program
from gradblame.source.script import read_script
from gradblame.storage.files import check_writable, write_file

Opcode = tuple[Literal["replace", "delete", "insert", "equal"], int, int, int, int]


def diff(before: Program, after: Program) -> str:
    """Return a unified diff to read: by cell for a notebook, and with "\\n" line ends."""
    return "".join(
        _unified(file, _ended(old), _ended(new)) for file, old, new in _texts(before, after)
    )


def patch(before: Program, after: Program) -> bytes:
    """Return a unified diff of the files' own bytes, for `git apply` in the working folder."""
    result = ""
    for path, data in changed_files(before, after).items():
        # Latin-1 maps bytes to characters one to one, whatever the file's real encoding is.
        name = os.fsencode(_name_for_git(path, Path(before.cwd))).decode("latin-1")
        result += _unified(name, path.read_bytes().decode("latin-1"), data.decode("latin-1"))
    return result.encode("latin-1")


def changed_files(before: Program, after: Program) -> dict[Path, bytes]:
    """Return the new contents of each file that the edit changes."""
    texts = {file: new for file, _, new in _texts(before, after)}
    cells = {cell.file: texts.pop(cell.file) for cell in after.cells if cell.file in texts}
    files = {after.path_of(file): text for file, text in texts.items()}
    contents = {path: read_script(path).with_text(text) for path, text in files.items()}
    if cells and not before.target:
        raise GradblameError("These cells belong to a running kernel, not to a file.")
    if cells:
        path = before.path_of(before.target)
        contents[path] = read_notebook(path).with_texts(cells)
    return contents


def save(
    before: Program, after: Program, output: str | os.PathLike[str] | None = None
) -> dict[Path, Path]:
    """Write the changed files in place, or copies at `output`. Returns where each one went."""
    contents = changed_files(before, after)
    places = {path: path for path in contents}
    if output is not None:
        places = _places_of_copies(list(contents), Path(output))
    for place in places.values():
        check_writable(place)
    for path, place in places.items():
        write_file(place, contents[path])
    return places


def _places_of_copies(paths: list[Path], output: Path) -> dict[Path, Path]:
    if not output.is_dir():
        if len(paths) > 1:
            names = ", ".join(path.name for path in paths)
            raise GradblameError(f"The fix changes {names}, so the output must be a folder.")
        return dict.fromkeys(paths, output)
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    places = {path: output / path.relative_to(root) for path in paths}
    for place in places.values():
        place.parent.mkdir(parents=True, exist_ok=True)
    return places


def _texts(before: Program, after: Program) -> Iterator[tuple[str, str, str]]:
    """Yield each cell or file that differs, with its old and its new text."""
    names = {source.file: source.file for source in (*before.cells, *after.cells)}
    for edit in (*before.edits, *after.edits):
        if all(before.path_of(edit.file) != before.path_of(name) for name in names):
            names[edit.file] = edit.file
    if before.kind == after.kind == "script" and not before.is_script(after.target):
        names[before.target] = after.target
    for old_name, new_name in names.items():
        old, new = before.text_of(old_name) or "", after.text_of(new_name) or ""
        if old != new:
            yield old_name, old, new


def _ended(text: str) -> str:
    return text.removesuffix("\n") + "\n" if text else ""


def line_changes(old: list[str], new: list[str]) -> list[Opcode]:
    """Return `difflib`'s opcodes, with the lines that both texts start and end with matched first.

    `difflib` alone starts from the longest match, which in repeated code can be another copy.
    """
    pairs = list(zip(old, new, strict=False))
    head = next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs))
    most = len(pairs) - head
    tail = next((i for i in range(most) if old[-1 - i] != new[-1 - i]), most)
    old_end, new_end = len(old) - tail, len(new) - tail
    middle = difflib.SequenceMatcher(None, old[head:old_end], new[head:new_end], autojunk=False)
    opcodes: list[Opcode] = [
        ("equal", 0, head, 0, head),
        *(
            (tag, i + head, j + head, k + head, m + head)
            for tag, i, j, k, m in middle.get_opcodes()
        ),
        ("equal", old_end, len(old), new_end, len(new)),
    ]
    return [(tag, i, j, k, m) for tag, i, j, k, m in opcodes if i < j or k < m]


def patched(base: str, edited: str, current: str) -> str | None:
    """Return `current` with the changes from `base` to `edited`. None if it lacks their lines."""
    old, new, now = (_ended(text).split("\n") for text in (base, edited, current))
    kept = [(i, j, k - i) for tag, i, j, k, _ in line_changes(old, now) if tag == "equal"]
    for tag, i, j, k, m in reversed(line_changes(old, new)):
        if tag != "equal":
            first, end = (i, j) if i < j else (max(i - 1, 0), j + 1)  # both sides of an insertion
            shift = next((by for a, b, by in kept if a <= first and end <= b), None)
            if shift is None:
                return None
            now[i + shift : j + shift] = new[k:m]
    return "\n".join(now if current.endswith("\n") else now[:-1])


class _Hunks(difflib.SequenceMatcher[str]):
    """Groups the result of `line_changes` into hunks with three lines of context."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._changes = line_changes(old, new)

    def get_opcodes(self) -> list[Opcode]:
        return self._changes


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _unified(name: str, old: str, new: str) -> str:
    name += "\t" if " " in name else ""  # how a diff shows where such a name ends
    old_lines, new_lines = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    lines = []
    for hunk in _Hunks(old_lines, new_lines).get_grouped_opcodes():
        first, last = hunk[0], hunk[-1]
        lines.append(f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@\n")
        for tag, i, j, k, m in hunk:
            lines += [(" " if tag == "equal" else "-") + line for line in old_lines[i:j]]
            lines += [f"+{line}" for line in new_lines[k:m] if tag != "equal"]
    header = f"--- a/{name}\n+++ b/{name}\n" if lines else ""
    return header + "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )


def _name_for_git(path: Path, cwd: Path) -> str:
    """Return the path from the nearest folder that holds `cwd` too. Git refuses `..`."""
    cwd = cwd.resolve()
    root = next((folder for folder in (cwd, *cwd.parents) if path.is_relative_to(folder)), None)
    return path.relative_to(root or path.anchor).as_posix()
