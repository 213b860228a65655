"""Changes the paths that torch opens from C++, without Python's `open`."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Literal

import torch

from gradblame.hooks.patching import Original, Wrapper, replace

Use = Literal["read", "write", "update", "map"]
"""`map` is `update` if the mapping is shared, and else `read`."""

_FUNCTIONS: tuple[tuple[str, str, int, str, Use], ...] = (
    ("torch", "save", 1, "f", "write"),  # torch 2.6 takes `io.FileIO` for a name with accents
    ("torch.serialization", "save", 1, "f", "write"),
    ("torch._C:PyTorchFileWriter", "__init__", 1, "file_name", "write"),
    ("torch._C:ScriptFunction", "save", 1, "filename", "write"),
    ("torch._C:ScriptModule", "save", 1, "filename", "write"),
    ("torch._C:ScriptModule", "_save_for_mobile", 1, "filename", "write"),
    ("torch._C:Graph", "_export_onnx", 10, "onnx_file_path", "write"),
    ("torch._C", "_save_jit_module", 1, "", "write"),
    ("torch._C", "_save_mobile_module", 1, "", "write"),
    ("torch._C", "_save_parameters", 1, "", "write"),
    ("torch._C", "_backport_for_mobile", 1, "", "write"),
    ("torch._C", "_backport_for_mobile_from_buffer", 1, "", "write"),
    ("torch._C:_autograd._ProfilerResult", "save", 1, "", "write"),
    ("torch._C:_profiler", "_add_execution_trace_observer", 0, "output_file_name", "write"),
    ("torch.profiler.profiler", "_add_execution_trace_observer", 0, "", "write"),
    ("torch._C:_lazy", "_dump_ir_cache", 0, "", "write"),
    ("torch._C:_CUDAGraph", "debug_dump", 1, "debug_path", "write"),
    ("torch._C:_acceleratorGraph", "debug_dump", 1, "path", "write"),
    ("torch._C:_distributed_c10d.FileStore", "__init__", 1, "file_name", "update"),
    ("torch", "from_file", 0, "filename", "map"),
    ("torch:UntypedStorage", "from_file", 0, "filename", "map"),
    ("torch._C:PyTorchFileReader", "__init__", 1, "", "read"),
    ("torch._C", "import_ir_module", 1, "", "read"),
    ("torch._C", "_backport_for_mobile", 0, "", "read"),
    ("torch._C", "_get_file_format", 0, "", "read"),
    ("torch._C", "_load_for_lite_interpreter", 0, "", "read"),
    ("torch._C", "_load_jit_module_from_file", 0, "", "read"),
    ("torch._C", "_load_mobile_module_from_file", 0, "", "read"),
)
"""The owner, the name, the position and the keyword of the path, and what is done with the file."""


def redirect_paths(place: Callable[[Any, Use], Any]) -> None:
    """Make torch open `place(path, use)` instead of `path`, for the rest of this process."""
    for owner, name, position, keyword, use in _FUNCTIONS:
        with suppress(AttributeError, ImportError):  # not every release has all of them
            real = getattr(holder := pkgutil.resolve_name(owner), name)
            wrap = partial(_redirecting, real, place, position, keyword, use)
            replace(ExitStack(), holder, name, wrap)
    write_image = _redirecting(_write_image, place, 0, "", "write", _write_image)
    vars(torch.ops.image)["write_file"] = write_image


def _write_image(*args: Any) -> Any:
    """Call torchvision's op, which exists only once torchvision has been imported."""
    return type(torch.ops.image)("image").write_file(*args)


def _redirecting(
    real: Original,
    place: Callable[[Any, Use], Any],
    position: int,
    keyword: str,
    use: Use,
    _own: Original,
) -> Wrapper:
    """Calls `real` and not `_own`, which would bind an inherited static method."""

    def redirected(*args: Any, **kwargs: Any) -> Any:
        is_private_map = use == "map" and not (kwargs.get("shared") or any(args[1:2]))
        how: Use = "read" if is_private_map else "update" if use == "map" else use
        if keyword in kwargs:
            kwargs[keyword] = place(kwargs[keyword], how)
        return real(*(place(a, how) if i == position else a for i, a in enumerate(args)), **kwargs)

    return redirected
