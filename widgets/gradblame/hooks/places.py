"""Notes where the user's code stands. A Place is cheap to make, and becomes a Site on demand."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from msgspec.structs import replace
from torch import is_grad_enabled, nn

from gradblame.caches import BoundedDict
from gradblame.hooks import blind_spots, private
from gradblame.hooks.custom_functions import function_of
from gradblame.hooks.frames import is_users, stack
from gradblame.model.site import Site
from gradblame.source.autoreloaded import span_in_file
from gradblame.source.owners import OWNERS, Owner, path_in_package
from gradblame.source.syntax import Span, Syntax
from gradblame.source.texts import SourceTexts

Position = tuple[CodeType, int]
"""A code object and an instruction's offset in it, or minus a line number for a whole line."""

_MOST_PLACES = 20_000
_MOST_CALLERS = 12
_MOST_DEAD_MODULES = 100
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
_HANDLER = "__torch_function__"
_USER, _PACKAGE = Owner.USER, Owner.PACKAGE
_MODULE_CALL, _known_owner = private.MODULE_CALL, OWNERS.get  # faster than `[]` on a subclass


class Place:
    """A call, the user's frames above it (nearest first), and the module that was running.

    Equal places are one object, so they can be compared and hashed by identity.
    """

    __slots__ = (
        "call",
        "frames",
        "in_function",
        "library",
        "module",
        "module_below",
        "receiver",
        "site",
    )

    def __init__(self, call: str, frames: tuple[Position, ...]) -> None:
        self.call = call
        self.frames = frames
        self.module: weakref.ref[nn.Module] | None = None
        self.module_below = ""
        """The module's repr, where it ran below the user's line."""
        self.library: Position | None = None
        self.in_function = False
        """Inside the forward of a custom Function."""
        self.site: Site | None = None
        self.receiver: str | None = None


UNKNOWN = Place("", ())
_spans: BoundedDict[tuple[int, int], tuple[CodeType, Span]] = BoundedDict(_MOST_PLACES)
"""Kept from one watch to the next. Each entry holds its code, so that the id is not reused."""
_positions: BoundedDict[int, tuple[CodeType, list[Any]]] = BoundedDict(8)
"""Of the latest code objects. Python can only decode them from the start, and a script is long."""


def span_of(position: Position) -> Span:
    code, offset = position
    if offset < 0:
        return span_in_file(code, Span(-offset))
    if known := _spans.get((id(code), offset)):
        return known[1]
    positions = _positions[id(code)][1] if id(code) in _positions else list(code.co_positions())
    line, *rest = positions[offset // 2]
    span = span_in_file(code, Span(line or code.co_firstlineno, *rest))
    # torch.compile fails at exit if its code is still held.
    if id(code) in _positions or not private.is_compiled(code):
        _spans[id(code), offset], _positions[id(code)] = (code, span), (code, positions)
    return span


class Places:
    """Finds the Place of the running call, and turns places into sites."""

    def __init__(self, texts: SourceTexts, note: Callable[[str], None]) -> None:
        self.texts = texts
        self._note = note
        self._places: BoundedDict[tuple[Any, ...], Place] = BoundedDict(_MOST_PLACES)
        self._latest: BoundedDict[tuple[Any, ...], tuple[Place, int]] = BoundedDict(_MOST_PLACES)
        """For calls that differ only in their module: the last, and how many modules have died."""

    def here(self, call: str, frame: FrameType | None = None) -> Place:
        """Return the place of the running call. The search starts at `frame`, if it is given."""
        frame = start = frame or sys._getframe(1)
        key: tuple[Any, ...] = (call,)
        module = library = None
        below = in_function = False
        may_be_in_function = not is_grad_enabled()
        while frame is not None:
            code = frame.f_code
            if may_be_in_function and code.co_name == "forward" and function_of(code):
                in_function = True
            if (owner := _known_owner(code.co_filename) or OWNERS[code.co_filename]) is _USER:
                key += (id(code) + frame.f_lasti,)  # code holds its instructions: a sum names one
                if code.co_name == "<module>":
                    break
            elif code is _MODULE_CALL:
                if module is None:
                    module, below = frame.f_locals["self"], len(key) == 1
            elif owner is _PACKAGE and library is None and len(key) == 1:
                library = (code, frame.f_lasti)
            frame = frame.f_back
        users = len(key) - 1
        if module is not None or library or in_function:
            key += (id(module), library and id(library[0]) + library[1], in_function)
        place = self._places.get(key)
        if place is None or (place.module is not None and place.module() is not module):
            own = itertools.islice(filter(is_users, stack(start)), users)
            found = [(one.f_code, one.f_lasti) for one in own]
            place = self._add(key, self._new(call, found, start), module, below)
            place.library, place.in_function = library, in_function
        return place

    def nearest(self, call: str, frame: FrameType | None) -> Place:
        """Return a place with only the user's nearest frame. Light watching does so for each op."""
        module, start = None, frame
        while frame is not None:
            code = frame.f_code
            if code is _MODULE_CALL:
                if module is None:
                    module = frame.f_locals["self"]
            elif OWNERS[code.co_filename] is _USER:
                break
            frame = frame.f_back
        else:
            return UNKNOWN
        below = module is not None
        if not below and code.co_name == "forward":
            caller = frame.f_back and frame.f_back.f_back  # past torch's `_call_impl`
            if caller is not None and caller.f_code is _MODULE_CALL:
                module = caller.f_locals["self"]
        key = (call, id(code), frame.f_lasti, id(module))
        place = self._places.get(key)
        if place is None or (place.module is not None and place.module() is not module):
            if code.co_name == _HANDLER or private.is_compiled(code):
                return self.here(call, start)
            place = self._add(key, Place(call, ((code, frame.f_lasti),)), module, below)
        return place

    def _new(self, call: str, found: list[Position], frame: FrameType | None) -> Place:
        """Make a place, without the frames of compiled graphs and of `__torch_function__`s."""
        found = list(itertools.dropwhile(lambda at: at[0].co_name == _HANDLER, found))
        in_graph = False
        while found and frame is not None and frame.f_code is not found[0][0]:
            in_graph |= private.enters_compiled_graph(frame.f_code)
            frame = frame.f_back
        if in_graph and private.is_compiled(found[0][0]):
            self._note(blind_spots.COMPILED)
            found = list(itertools.dropwhile(lambda at: private.is_compiled(at[0]), found))
        return Place(call, tuple(found))

    def _add(self, key: tuple[Any, ...], place: Place, module: Any, below: bool) -> Place:
        if module is not None:
            place.module = weakref.ref(module)
            place.module_below = _describe(module) if below else ""
            place = self._shared_if_short_lived(place)
        self._places[key] = place
        return place

    def _shared_if_short_lived(self, place: Place) -> Place:
        """Use one place for modules that are made at every step, as in `nn.MSELoss()(a, b)`."""
        key = place.call, place.module_below, *((id(code), at) for code, at in place.frames)
        latest, deaths = self._latest.get(key, (place, 0))
        if latest.module is None:
            return latest
        deaths += latest.module() is None
        if deaths > _MOST_DEAD_MODULES:
            kind = place.module_below.partition("(")[0]
            place.module, place.module_below = None, kind and f"{kind}(…)"
        self._latest[key] = place, deaths
        return place

    def site(self, place: Place, module_path: str = "") -> Site | None:
        if not place.frames:
            return None
        if place.site is None:
            nearest, *callers = self._sites_of(place.frames[: _MOST_CALLERS + 1])
            place.site = replace(nearest, callers=tuple(callers), inside=_inside(place, ""))
        if module_path and place.module_below:
            return replace(place.site, inside=_inside(place, module_path))
        return place.site

    def _sites_of(self, frames: tuple[Position, ...]) -> list[Site]:
        """Return a site for each frame, less the frame that Python 3.11 gives a comprehension."""
        sites: list[Site] = []
        for position in frames:
            site = self.site_at(position[0], span_of(position))
            if sites and sites[-1].function in _COMPREHENSIONS:
                site = replace(sites.pop(), function=site.function)
            sites.append(site)
        return sites

    def site_at(self, code: CodeType, span: Span) -> Site:
        syntax = self.texts.syntax(code.co_filename)
        return Site(
            self.texts.name(code.co_filename),
            span.line,
            span.end_line,
            syntax.characters(span.line, span.column),
            syntax.characters(span.end_line, span.end_column),
            "" if code.co_name == "<module>" else code.co_name,
        )

    def receiver(self, place: Place) -> str:
        """Return `loss` for the place of `loss.backward()`."""
        if place.receiver is None and place.frames:
            syntax, span = self.locate(place.frames[0])
            place.receiver = syntax.receiver_at(span)
        return place.receiver or ""

    def grad_switch_around(self, place: Place) -> Site | None:
        """Return the user's nearest `with` or decorator that turns grad off for this place."""
        for position in place.frames:
            syntax, span = self.locate(position)
            if around := syntax.grad_switch_around(span):
                return self.site_at(position[0], around)
        return None

    def locate(self, position: Position) -> tuple[Syntax, Span]:
        return self.texts.syntax(position[0].co_filename), span_of(position)


def _describe(module: nn.Module) -> str:
    """Return a short repr. Only torch's own `extra_repr` is called, never the user's code."""
    ours = type(module).__module__.startswith("torch.nn")
    try:
        settings = module.extra_repr() if ours else ""
    except AttributeError:
        settings = ""
    return f"{type(module).__name__}({settings if len(settings) <= 48 else '…'})"


def _inside(place: Place, module_path: str) -> str:
    parts = [module_path, place.module_below]
    if place.library is not None:
        file = path_in_package(place.library[0].co_filename)
        parts.append(f"{file}:{span_of(place.library).line}")
    return ", ".join(f"`{part}`" for part in parts if part)
