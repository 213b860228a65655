"""Each hook passes on arguments that it does not know, and keeps our errors from the program.

The hooks are found by looking, so a new one is tested too, or fails until a program reaches it.
"""

import contextlib
import importlib
import inspect
import pkgutil
import re
import threading
import warnings
from collections import Counter
from functools import cache, partial
from pathlib import Path

import pytest
import torch
import torch.utils.checkpoint
from torch import nn

import gradblame
from gradblame import hooks
from gradblame.api.guarded_session import GuardedSession
from gradblame.hooks import attach, faults, install, patching, private, private_reference
from gradblame.hooks.listener import ENGINE_ARGUMENTS, Listener, OpListener
from gradblame.hooks.relayed_warnings import SHOW_WARNING
from gradblame.kinds.base_rule import Rule
from gradblame.record.collector import Collector
from gradblame.view.graph.subject import subjects_of
from gradblame.view.printed.findings import diagnosis_text
from gradblame.view.render.shown_edit import heading_of
from support.planted import MOMENTS, name_of, overrides, plant, profile_with
from support.watched import PRELUDE, programs

PACKAGE = str(Path(gradblame.__file__).parent)
MODULES = [
    importlib.import_module(found.name)
    for found in pkgutil.iter_modules(hooks.__path__, "gradblame.hooks.")
]
FILE = Path(__file__).parent / "programs" / "every-hook.txt"
PROGRAMS = {one.id: one.values[0] for one in programs(FILE)}
DEEP = {"deep": True}
LEVELS = {"light": {}, "deep": DEEP, "values": {**DEEP, "values": True}, "trial": DEEP}
NEW = object()
ELSEWHERE = r"^trial/|\.on_graph$"
"""Only a trial or `explain` calls these. The files test_own_faults.py test them."""

# These catch our errors, or make the program's own call. All that they call is tested.
CATCHERS = {
    "hooks/calls.py:Call.run",
    "hooks/calls.py:Call.through",
    "hooks/calls.py:intercept.<locals>.wrap.<locals>.wrapper",
    "hooks/faults.py:contain",
    "hooks/install.py:_after_step",
    "hooks/install.py:_before_step",
    "hooks/install.py:_hearing_flags.<locals>.__setattr__",
    "hooks/mode.py:Mode.__torch_function__",
    "hooks/patching.py:replace.<locals>.inherited",
    "hooks/threads.py:start.<locals>.reporting_run",
    "hooks/wrapping.py:patch.<locals>.wrap.<locals>.wrapper",
    "hooks/wrapping.py:patch_for_speed.<locals>.wrap.<locals>.wrapper",
    "record/logs.py:Logs.guard",
    "record/saved_hooks.py:SavedHooks.wrap.<locals>.recording_pack",
    "record/saved_hooks.py:SavedHooks.wrap.<locals>.reporting_unpack",
}
# These only look up, or drop, an entry of a table.
LOOK_UPS = {
    "hooks/hub.py:current",
    "hooks/install.py:_training_hub",
    "hooks/private_old.py:with_own_reference.<locals>.mended",
    "hooks/tensor_map.py:_forget_and_tell",
    "record/steps.py:Steps._key_of.<locals>.<lambda>",
    "record/values/node_notes.py:CopyBudget._release",
}


class Interceptor(Listener):
    """Brings in the patches that only a trial has."""

    intercepts = True


@pytest.fixture(scope="module", autouse=True)
def process_group():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    for text in PROGRAMS.values():  # the first use of an optimizer patches torch
        run(text)
    yield
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def patched(process_group):
    """Each (owner, attribute) that a watch or a trial's listener replaces."""
    found = []
    with pytest.MonkeyPatch.context() as spy:
        for module in MODULES:
            if getattr(module, "replace", None) is patching.replace and module is not patching:
                spy.setattr(module, "replace", lambda _, *place: found.append(place[:2]))
        with install.common_patches(), install.interceptor_patches():
            return found


def run(text, before=lambda: None, end_with=lambda error: None):
    """Return what the program shows, and the next random number, bit for bit."""
    shown = []

    def show(*values):
        with private.unobserved():
            shown.extend(v.detach().numpy().tobytes() if torch.is_tensor(v) else v for v in values)

    code, variables = compile(text, "<cell 1>", "exec"), {"show": show, "end_with": end_with}
    exec(PRELUDE, variables)
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        before()
        try:
            exec(code, variables)
        finally:
            profile_with(None)
    show(torch.get_rng_state())
    return shown


def watch(text, level, before=lambda: None, before_report=lambda: None):
    session, errors = GuardedSession(), [None]
    session.start(**LEVELS[level])
    try:
        with attach.listening(Interceptor()) if level == "trial" else contextlib.nullcontext():
            shown = run(text, before, errors.append)
    finally:
        before_report()
        diagnosis = session.finish(errors[-1])
        profile_with(None)
    return shown, diagnosis


def wrap_each(undo, places, around):
    """Wrap only the program's calls. Other threads, such as xdist's, use the same functions."""
    threads = [threading.current_thread()]

    def wrap(place, real):
        def method(*args, **kwargs):
            if threading.get_ident() not in [thread.ident for thread in threads]:
                return real(*args, **kwargs)
            if place == (threading.Thread, "start"):
                threads.append(args[0])
            return around(place, real, *args, **kwargs)

        return method

    for place in places:
        patching.replace(undo, *place, partial(wrap, place))


@pytest.mark.parametrize("level", ["light", "deep"])
@pytest.mark.parametrize("by_position", [False, True], ids=["keyword", "positional"])
def test_each_patch_passes_on_an_argument_that_a_later_release_adds(patched, by_position, level):
    """The new argument is added above each patch, and taken off again below it."""
    sent, received = Counter(), Counter()

    def add(place, patch, *args, **kwargs):
        sent[place] += 1
        if by_position and place == private.ENGINE:
            args += tuple(kwargs.pop(name) for name in ENGINE_ARGUMENTS[len(args) :])
        return patch(*args, NEW, **kwargs) if by_position else patch(*args, **kwargs, new=NEW)

    def take_off(place, real, *args, **kwargs):
        assert (args[-1] if by_position else kwargs.pop("new")) is NEW
        received[place] += 1
        args = args[:-1] if by_position else args
        return NEW if args and args[0] is probe else real(*args, **kwargs)

    probe = nn.Identity()
    expected = [(run(text), watch(text, level)[1].findings) for text in PROGRAMS.values()]
    for text, (shown, findings) in zip(PROGRAMS.values(), expected, strict=True):
        with contextlib.ExitStack() as undo:
            wrap_each(undo, patched, take_off)
            session = GuardedSession()
            session.start(**LEVELS[level])
            undo.callback(session.finish, None)
            undo.enter_context(attach.listening(Interceptor()))
            wrap_each(undo, patched, add)
            errors = [None]
            assert run(text, end_with=errors.append) == shown
            if text is list(PROGRAMS.values())[-1]:  # such as the other optimizers
                for owner, name in set(patched) - set(sent):
                    assert getattr(owner, name)(probe) is NEW
            diagnosis = session.take(errors[-1])
        assert diagnosis.own_fault == ""
        assert [one.kind for one in diagnosis.findings] == [one.kind for one in findings]
    assert set(sent - received) <= {SHOW_WARNING}  # it warns again, from the user's line
    assert not received - sent
    assert set(received) == set(patched)


def test_the_patches_of_a_reference_run_take_new_arguments(monkeypatch):
    def checkpoint(function, *args, new=None, **kwargs): ...

    schedulers, heard = torch.optim.lr_scheduler, []
    for owner in vars(schedulers).values():
        if isinstance(owner, type) and "step" in vars(owner):
            monkeypatch.setattr(owner, "step", lambda _, *args, **kwargs: (args, kwargs))
    for name in ("__enter__", "__exit__"):
        monkeypatch.setattr(torch.inference_mode, name, getattr(torch.inference_mode, name))
    monkeypatch.setattr(torch.utils.checkpoint, "checkpoint", checkpoint)
    private_reference.report_scheduler_steps(lambda _: heard.append("step"))
    private_reference.make_checkpoints_plain(lambda: heard.append("checkpoint"))
    private_reference.make_inference_plain()

    assert schedulers.LRScheduler.step(None, NEW, new=NEW) == ((NEW,), {"new": NEW})
    assert torch.utils.checkpoint.checkpoint(dict, new=NEW, own=1) == {"own": 1}
    assert heard == ["step", "checkpoint"]
    mode = torch.inference_mode()
    mode.__enter__(NEW, new=NEW)
    enabled_inside = torch.is_grad_enabled()
    mode.__exit__(None, None, None, NEW, new=NEW)
    assert (enabled_inside, torch.is_grad_enabled()) == (False, True)


@cache
def callbacks():
    """The handlers of the patches, and what listeners, collectors and rules are told."""
    handlers = {
        name_of(function.__code__)
        for module in MODULES
        for _, function in inspect.getmembers(module, inspect.isfunction)
        if function.__annotations__.get("call") == "Call"
    }
    told = overrides(Listener, OpListener, Collector, Rule)
    return handlers | {name for name in told if not re.search(ELSEWHERE, name)}


@pytest.fixture(scope="module")
def reached(process_group):
    """For each function of ours that the outside calls, or that is a hook, a run that calls it."""
    runs = {}

    def note(title, level, stage, frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            name, caller = name_of(frame.f_code), frame.f_back.f_code
            is_entry = name_of(caller) in CATCHERS or not caller.co_filename.startswith(PACKAGE)
            is_hook = stage == "before" and (is_entry or name.startswith("hooks/"))
            if is_hook or name in callbacks():
                runs.setdefault(name, (title, level, stage))

    for level in LEVELS:
        for title, text in PROGRAMS.items():
            watch(text, level)  # so that what is cached after its first call is left out
            noting = {
                stage: partial(profile_with, partial(note, title, level, stage))
                for stage in ("before", "before_report")
            }
            assert watch(text, level, **noting)[1].own_fault == ""
    return {name: key for name, key in runs.items() if name not in CATCHERS | LOOK_UPS}


def test_the_programs_reach_every_callback(reached):
    assert not (missed := callbacks() - set(reached)), sorted(missed)


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("title", PROGRAMS)
def test_an_error_of_ours_changes_nothing_in_the_program_and_is_reported(
    patched, reached, title, moment
):
    calls, running = Counter(), set()

    def count(place, real, *args, **kwargs):
        """A function mode makes a call start again from the top, which is still one call."""
        key = place, threading.get_ident()
        if key in running:
            return real(*args, **kwargs)
        calls[place] += 1
        running.add(key)
        try:
            return real(*args, **kwargs)
        finally:
            running.remove(key)

    text, wrong = PROGRAMS[title], {}
    targets = {name: where for name, (program, *where) in reached.items() if program == title}
    with contextlib.ExitStack() as undo:
        wrap_each(undo, set(patched), count)
        expected, expected_calls = run(text), calls.copy()
        for name, (level, stage) in targets.items():
            try:
                calls.clear()
                shown, diagnosis = watch(text, level, **{stage: partial(plant, name, moment)})
                assert (shown, calls) == (expected, expected_calls)
                assert "ZeroDivisionError: planted" in diagnosis.own_fault
                assert diagnosis.own_fault in diagnosis.notes
                assert "No findings" not in diagnosis_text(diagnosis)
                assert "healthy" not in [heading_of(one)[0] for one in subjects_of(diagnosis)]
                assert (private.modes(), faults.handlers) == ([], [])
            except Exception as error:
                wrong[name] = repr(error)[:200]
    assert targets
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
