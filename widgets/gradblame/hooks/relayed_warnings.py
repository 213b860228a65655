"""Makes a warning that PyTorch raises under a hook name the line that it would name unwatched."""

from __future__ import annotations

import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from gradblame.hooks.calls import Call
from gradblame.hooks.frames import stack

SHOW_WARNING = (warnings, "_showwarnmsg")
"""Where to patch. Unlike `showwarning`, `catch_warnings` leaves it in place."""
_HOOKS = f"{Path(__file__).parent}{os.sep}"
_REGISTRY = "__warningregistry__"


def show(call: Call) -> Any:
    warning = call.argument(0, "msg")
    if not warning.filename.startswith(_HOOKS):
        return call.run()
    frames = stack(call.caller)
    ours = next((f for f in frames if f.f_code.co_filename == warning.filename), None)
    caller = next((f for f in frames if not f.f_code.co_filename.startswith(_HOOKS)), None)
    if caller is not None and caller.f_code.co_name == "handle_torch_function":
        caller = caller.f_back and caller.f_back.f_back  # past the function that warns
    if ours is None or caller is None:
        return call.run()
    # Our line stands for all the user's lines, so it must not count as having warned already.
    ours.f_globals.get(_REGISTRY, {}).clear()
    scope = caller.f_globals
    warn_again = partial(
        warnings.warn_explicit,
        warning.message,
        warning.category,
        caller.f_code.co_filename,
        caller.f_lineno,
        scope.get("__name__", "<string>"),
        scope.setdefault(_REGISTRY, {}),
    )
    return call.run(warn_again)
