"""Reads the state of the live kernel: its variables, its grad mode and its modules."""

from __future__ import annotations

import sys
from collections.abc import Collection
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import InteractiveShell

from gradblame.magics.history import KernelHistory
from gradblame.source import Program
from gradblame.source.cell_flow import read_cells
from gradblame.source.owners import is_users_file
from gradblame.source.rerun_steps import GRAD_MODE_ON, KernelState

if TYPE_CHECKING:
    from gradblame.record.namespace import Contents


class LiveKernel:
    """Answers from any thread. Grad mode belongs to the thread of the cells, so they note it."""

    def __init__(self, shell: InteractiveShell, history: KernelHistory) -> None:
        self._shell, self._history = shell, history
        self.is_grad_off = False
        self.note_grad_mode()

    def note_grad_mode(self) -> None:
        is_on = getattr(sys.modules.get("torch"), "is_grad_enabled", lambda: True)
        self.is_grad_off = not is_on()

    def value(self, name: str) -> Any:
        return self._shell.user_ns.get(name)

    def contents(self, used: Collection[str]) -> dict[str, Contents]:
        """Return what each of these variables holds, in the order in which they were made."""
        if "torch" not in sys.modules:
            return {}
        from gradblame.record.namespace import contents_of

        variables = list(self._shell.user_ns.items())
        return {name: contents_of(value) for name, value in variables if name in used}

    def models(self, contents: dict[str, Contents]) -> list[str]:
        """Return the modules and tensors that hold weights, but none that is a part of another."""
        models: list[str] = []
        for name in sorted(contents, key=lambda name: -len(contents[name].weights)):
            is_part = any(contents[name].weights <= contents[one].weights for one in models)
            if contents[name].weights and not is_part and self._is(name, "nn.Module", "Tensor"):
                models.append(name)
        return sorted(models)

    def is_optimizer(self, name: str) -> bool:
        return self._is(name, "optim.Optimizer")

    def state(self, program: Program) -> KernelState:
        cells = read_cells(program)
        contents = self.contents(set().union(*(one.binds | one.reads for one in cells)))
        models = self.models(contents)
        spoilt = {name for name, held in contents.items() if held.has_nan or held.has_graph}
        switch = GRAD_MODE_ON if self.value("torch") else f"import torch; {GRAD_MODE_ON}"
        return KernelState(
            {name for name, held in contents.items() if held.weights},
            models,
            spoilt | self._history.rebound_outside(program),
            {name: self._clearing(name) for name in models if contents[name].with_gradient},
            self._history.latest_runs(),
            switch if self.is_grad_off else "",
            *self._modules(),
        )

    def _clearing(self, name: str) -> str:
        return f"{name}.grad = None" if self._is(name, "Tensor") else f"{name}.zero_grad()"

    def _is(self, name: str, *classes: str) -> bool:
        return issubclass(
            type(self.value(name)), tuple(resolve_name(f"torch:{c}") for c in classes)
        )

    def _modules(self) -> tuple[dict[Path, str], set[str]]:
        """Return the user's modules by their files, and those that `%autoreload` reads again."""
        loaded = [(n, m) for n, m in list(sys.modules.items()) if issubclass(type(m), ModuleType)]
        files = ((name, vars(module).get("__file__")) for name, module in loaded)
        own = {
            Path(f).resolve(): name for name, f in files if isinstance(f, str) and is_users_file(f)
        }
        magics = self._shell.magics_manager.registry.get("AutoreloadMagics")
        reloader = getattr(magics, "_reloader", None)
        if reloader is None or not reloader.enabled:
            return own, set()
        followed = own.values() if reloader.check_all else reloader.modules
        return own, set(followed).difference(reloader.skip_modules)
