"""Finds frozen parameters that the program has tried to unfreeze through a plain attribute."""

from __future__ import annotations

from typing import TypeGuard
from weakref import WeakValueDictionary

from torch import nn

from gradblame.hooks import private
from gradblame.hooks.frames import running_frames
from gradblame.hooks.names import Names
from gradblame.kinds.idle_parameter.event import FlagIgnored
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs

_FLAGS = frozenset({"requires_grad", "requires_grad_", "require_grad", "required_grad"})
"""A module takes any of these, and a tensor all but the first, without an effect or an error."""


class FalseFlags:
    """No hook hears such an assignment, so each backward call looks at the frozen modules."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        self._logs, self._leaves = logs, leaves
        self._frozen: WeakValueDictionary[str, nn.Module] = WeakValueDictionary()

    def find_frozen_modules(self) -> None:
        names = Names(running_frames())
        for module in names.modules:
            if (held := _parameters_in(module)) and not any(one.requires_grad for one in held):
                self._frozen[names.of_module(module)] = module

    def look(self) -> None:
        for name, module in list(self._frozen.items()):
            if flag := _flag_of(module):
                self._report(_parameters_in(module), f"{name}.{flag}")
            for key, parameter in private.members_of(module).items():
                if _is_parameter(parameter) and (flag := _flag_of(parameter)):
                    self._report([parameter], f"{name}.{key}.{flag}")

    def _report(self, parameters: list[nn.Parameter], attribute: str) -> None:
        if not any(one.requires_grad for one in parameters):
            self._logs.emit(FlagIgnored(tuple(map(self._leaves.key_of, parameters)), attribute))
            self._leaves.name_all(always=True)


def _flag_of(owner: object) -> str:
    attributes = vars(owner)
    return next((flag for flag in _FLAGS if attributes.get(flag) is True), "")


def _parameters_in(module: nn.Module) -> list[nn.Parameter]:
    """Unlike `module.parameters()`, this runs none of the user's code."""
    members, seen = [module], {id(module)}
    for member in members:
        if issubclass(type(member), nn.Module):
            new = {
                id(one): one for one in private.members_of(member).values() if id(one) not in seen
            }
            seen.update(new)
            members += new.values()
    return [member for member in members if _is_parameter(member)]


def _is_parameter(value: object) -> TypeGuard[nn.Parameter]:
    return issubclass(type(value), nn.Parameter)
