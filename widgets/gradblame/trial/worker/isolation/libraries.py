"""Where the system cannot contain compiled code, lets only what is known to be harmless load."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from typing import Any

from gradblame.hooks.frames import is_users, module_of, stack
from gradblame.trial.worker.isolation.effects import Checks, guard

HARMLESS = frozenset(
    """aiohttp anywidget bottleneck _brotli brotli charset_normalizer click cloudpickle colorama
    contourpy cuda dateutil filelock fontTools frozenlist functorch gmpy2 google._upb
    google.protobuf gradblame IPython jiter joblib jupyter_core kiwisolver libcst llvmlite
    markupsafe matplotlib ml_dtypes mpmath msgpack msgspec multidict numba numexpr numpy optree
    orjson packaging pandas PIL platformdirs prompt_toolkit propcache psutil pydantic
    pydantic_core pygraphviz pynvml regex rich rpds scipy setuptools shapely skimage sklearn
    statsmodels sympy threadpoolctl tomli torch torchvision tornado tqdm wrapt xxhash _yaml yaml
    yarl zstandard""".split()  # noqa: SIM905
)
"""Packages whose compiled code opens no socket, and writes files only through Python or through a
function that a trial redirects. The standard library counts too."""
_WRITE_OWN_FILES = ("_dbm", "_gdbm", "scipy.io._fast_matrix_market")
_LOAD_FOR_OTHERS = (
    *("ctypes", "torch._ops", "torch._classes", "numpy.ctypeslib"),
    *(__name__, guard.__module__),
)


def is_harmless(module: str) -> bool:
    if _is_in(module, _WRITE_OWN_FILES):
        return False
    is_built_by_mypyc = module.endswith("__mypyc")  # from Python, so it calls Python's functions
    return is_built_by_mypyc or _is_in(module, HARMLESS) or _is_in(module, sys.stdlib_module_names)


def _announce_extensions() -> None:
    """Raise an audit event before an extension module is loaded, with its full name."""
    create = ExtensionFileLoader.create_module

    def create_module(loader: ExtensionFileLoader, spec: Any) -> Any:
        sys.audit("gradblame.extension", spec.name)
        return create(loader, spec)

    ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign, assignment]


def checks(stop: Callable[[str], None], leave_out: Callable[[str], None]) -> Checks:
    """Return checks that call one of the two functions with the name of an unknown library."""
    _announce_extensions()

    def load_extension(module: str) -> Exception | None:
        if is_harmless(module):
            return None
        library = module if _is_in(module, _WRITE_OWN_FILES) else module.partition(".")[0]
        if not _is_optional():
            stop(library)
        leave_out(library)
        return ImportError(f"{library} is not loaded in a trial", name=module)

    def call_through_ctypes(*names: Any) -> None:
        if len(names) == 2 and str(names[1]).startswith(("Py", "_Py")):  # Python's own C functions
            return
        caller = next(one for one in stack() if not _is_in(module_of(one), _LOAD_FOR_OTHERS))
        if is_users(caller):
            stop(Path(names[0]).name if isinstance(names[0], str) else "ctypes")
        elif not is_harmless(module_of(caller)):
            stop(module_of(caller).partition(".")[0])

    return {
        "gradblame.extension": load_extension,
        "ctypes.dlopen": call_through_ctypes,
        "ctypes.dlsym": call_through_ctypes,
    }


def _is_optional() -> bool:
    """Whether a harmless package has asked for the import, as pandas tries to import PyArrow."""
    for frame in stack():
        module = module_of(frame)
        if is_users(frame):
            return False
        if _is_in(module, HARMLESS) and not _is_in(module, ["gradblame"]):
            return True
    return False


def _is_in(module: str, packages: Container[str]) -> bool:
    parts = module.split(".")
    return any(".".join(parts[:end]) in packages for end in range(1, len(parts) + 1))
