"""Find the line behind an autograd error, and prove a fix by its gradients."""

# pytest imports this package on every run, so nothing is loaded until it is asked for.
from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from gradblame.api import Report, explain, watch
    from gradblame.model.errors import GradblameError

__all__ = ["GradblameError", "Report", "explain", "watch"]


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%load_ext gradblame`."""
    import_module("gradblame.magics").load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    import_module("gradblame.magics").unload(shell)


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'gradblame' has no attribute {name!r}")
        home = "gradblame.model.errors" if name == "GradblameError" else "gradblame.api"
        return getattr(import_module(home), name)
