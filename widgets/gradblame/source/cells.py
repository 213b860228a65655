"""Turns a cell into Python and back, and leaves every line and column where it was.

IPython translates the magics and shell lines. Each translated line keeps the user's own text in
a comment, from which `restore_magics` takes it again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

_ORIGINAL = "  # IPython: "
_TIMED = "  # was timed"
_WRAPPERS = re.compile(r"(?:\s*%%(?:gradblame|time|capture|prun)(?!\S).*\n?)*")
"""Cell magics whose body is Python. It stays in the cell, where it can be blamed and edited."""
_TIMED_STATEMENT = re.compile(r"([ \t]*)%time (?! *(?:for|while|with|if)\b)(.*\w.*(?<!\\))$")


def split_magics(cell: str) -> tuple[str, str]:
    """Return the lines of the cell magics that wrap a cell's Python, and the rest."""
    end = found.end() if (found := _WRAPPERS.match(cell)) else 0
    return cell[:end], cell[end:]


def python_of(cell: str) -> str:
    """Return the cell as Python of the same lines, in which a magic is a call of IPython."""
    lines = cell.split("\n")
    start = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if not re.match(r"\s*%%\w+(\s|$)", lines[start]):
        return "\n".join(_translate_lines(lines))
    name, _, options = lines[start].strip()[2:].partition(" ")
    body = lines[start + 1 :]
    if split_magics(lines[start])[0]:
        call = f"get_ipython().run_cell_magic({name!r}, {options!r}, 'pass')"
        rest = _translated(call if name == "capture" else "", [lines[start]])  # binds its name
        rest += python_of("\n".join(body)).split("\n") if body else []
    else:
        text = "\n".join(body).removesuffix("\n") + "\n"
        call = f"get_ipython().run_cell_magic({name!r}, {options!r}, {text!r})"
        rest = _translated(call, lines[start:])
    return "\n".join([*lines[:start], *rest])


def restore_magics(python: str) -> str:
    """Undo `python_of`, also after the Python between the magics has been edited."""
    python = re.sub(rf"(?m)^([ \t]*)None; (.*){_TIMED}$", r"\1%time \2", python)
    python = re.sub(rf"(?m)^(?!{_ORIGINAL})([ \t]*)\S.*?{_ORIGINAL}", r"\1", python)
    return re.sub(rf"(?m)^{_ORIGINAL}", "", python)


def _translate_lines(lines: list[str]) -> list[str]:
    if not any(sign in line for line in lines for sign in "%!?"):
        return lines
    from IPython.core.inputtransformer2 import TransformerManager  # only a cell needs IPython

    manager: Any = TransformerManager()
    lines = list(lines)
    for _ in range(len(lines)):
        try:
            changed, new = manager.do_one_token_transform([line + "\n" for line in lines])
        except SyntaxError:  # compiling the cell will report it
            break
        if not changed:
            break
        first = next(index for index, line in enumerate(new) if line != lines[index] + "\n")
        end = first + 1 + len(lines) - len(new)  # a magic may be continued with a backslash
        if timed := _TIMED_STATEMENT.match(lines[first]):
            lines[first] = f"{timed[1]}None; {timed[2]}{_TIMED}"  # as wide, so the columns hold
        else:
            original = [lines[first].lstrip(), *lines[first + 1 : end]]
            lines[first:end] = _translated(new[first].rstrip("\n"), original)
    return lines


def _translated(python: str, original: Iterable[str]) -> list[str]:
    """Return one line of Python, and as many lines as the original, which is kept in comments."""
    first, *rest = original
    python = python.replace(_ORIGINAL, _ORIGINAL.replace("#", r"\x23"))  # inside a string
    return [python + _ORIGINAL + first, *(_ORIGINAL + line for line in rest)]
