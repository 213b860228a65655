"""Says what a program raised, in terms of the user's own lines."""

from __future__ import annotations

import re
import traceback
from pathlib import Path
from types import FrameType

from gradblame.model.judgement import Failure
from gradblame.source.owners import OWNERS, Owner

_LONGEST = 160


def traceback_of(error: BaseException, cwd: str) -> str:
    stack = traceback.StackSummary.extract(_users_frames(error))
    for frame in stack:
        _ = frame.line  # read it while the name still finds the text
        frame.filename = _name(frame.filename, cwd)
    lines = ["Traceback (most recent call last):\n", *stack.format()] if stack else []
    own = traceback.TracebackException(type(error), error, None)
    own.__notes__ = None
    if isinstance(error, SyntaxError) and error.filename:
        own.filename = _name(error.filename, cwd)
    return _printable("".join([*lines, *own.format_exception_only()]).rstrip())


def summary_of(error: BaseException, cwd: str) -> str:
    """Return the error as a sentence's predicate: "raises `KeyError: 'lr'` at train.py:3"."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"has a syntax error at {_name(error.filename, cwd)}:{error.lineno}: {error.msg}"
    place = place_of(error, cwd)
    where = f" at {place}" if place else ""
    if isinstance(error, SystemExit):
        return _printable(f"calls `exit({error.code!r})`{where}")
    message = _first_sentence(error)
    return _printable(f"raises `{type(error).__name__}{message and ': '}{message}`{where}")


def failure_of(error: BaseException) -> Failure:
    """Return the facts of `summary_of` as data."""
    if isinstance(error, SyntaxError) and error.filename:
        return Failure(type(error).__name__, _printable(error.msg), error.lineno)
    line = next((line for _, line in reversed(_users_frames(error))), None)
    return Failure(type(error).__name__, _printable(_first_sentence(error)), line)


def code_of(error: BaseException) -> str:
    """Return the text of the user's innermost line, or nothing."""
    innermost = traceback.StackSummary.extract(_users_frames(error)[-1:])
    return _printable("".join(frame.line or "" for frame in innermost))


def causes_of(error: BaseException) -> list[BaseException]:
    """Return the error, and then those that led to it."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _first_sentence(error: BaseException) -> str:
    message = re.split(r"\n|(?<=\w)\. ", str(error).replace("`", "'"))[0]
    return message[:_LONGEST] + "…" if len(message) > _LONGEST else message


def place_of(where: BaseException | FrameType | None, cwd: str) -> str:
    """Return the user's innermost line, as "train.py:3", or nothing."""
    if isinstance(where, FrameType):
        running = (pair for pair in traceback.walk_stack(where) if _is_users(pair[0]))
        # "<string>" is the file of a dataclass's methods, whoever defined it.
        frames = [pair for pair in running if pair[0].f_code.co_filename != "<string>"]
    else:
        frames = _users_frames(where)[::-1] if where is not None else []
    return f"{_name(frames[0][0].f_code.co_filename, cwd)}:{frames[0][1]}" if frames else ""


def _is_users(frame: FrameType) -> bool:
    return OWNERS[frame.f_code.co_filename] is Owner.USER


def _users_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    return [pair for pair in traceback.walk_tb(error.__traceback__) if _is_users(pair[0])]


def _name(file: str, cwd: str) -> str:
    path = Path(file)
    return path.relative_to(cwd).as_posix() if path.is_relative_to(cwd) else path.name.strip("<>")


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()
