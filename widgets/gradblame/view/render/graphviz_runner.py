"""Runs Graphviz in a child process, since it can crash and can take minutes."""

from __future__ import annotations

import shutil
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

from gradblame.model.errors import GradblameError

TIME_LIMIT = 10.0


class LayoutError(GradblameError):
    """Graphviz gave no result."""


@lru_cache(maxsize=32)  # a report shows one graph twice: as the widget and as its picture
def run_graphviz(sources: tuple[str, ...], output_format: str, time_limit: float) -> str:
    """Return Graphviz's output for each of the DOT sources, one after another."""
    if dot := shutil.which("dot"):
        command, separator = [dot, f"-T{output_format}"], "\n"
    else:
        child = Path(__file__).with_name("graphviz_child.py")
        command, separator = [sys.executable, "-P", str(child), output_format], "\0"
    try:
        done = subprocess.run(
            command, input=separator.join(sources).encode(), capture_output=True, timeout=time_limit
        )
    except subprocess.TimeoutExpired:
        raise LayoutError(f"Graphviz took longer than {time_limit:g} s") from None
    except OSError as error:
        raise LayoutError(f"Graphviz could not be started ({error.strerror})") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LayoutError(f"Graphviz failed ({reason or f'exit {done.returncode}'})")
    return done.stdout.decode()
