"""Finds the parameters and the line behind DDP's error. It does nothing until that is raised."""

from __future__ import annotations

import gc
import re
from types import FrameType

from msgspec.structs import replace
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from gradblame.hooks import private
from gradblame.hooks.frames import locals_of
from gradblame.hooks.places import UNKNOWN, Place
from gradblame.kinds.ddp_reduction import NEVER, TWICE, ReductionRefused, Way
from gradblame.model.errors import message_of
from gradblame.model.site import Site
from gradblame.record import postmortem
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, RaisedError
from gradblame.record.saved import children_of, is_leaf

_INDICES = re.compile(r"(?:indices which did not receive grad for rank \d+:|at index)((?: \d+)+)")
_REENTRANT = "CheckpointFunctionBackward"


class DdpReductionCollector(Collector):
    """PyTorch's message gives the parameters by their indices in the reducer."""

    def explain_error(self, error: RaisedError) -> ReductionRefused | None:
        if NEVER not in error.message:
            return None
        ddp = next(filter(None, map(_wrapper_in, reversed(error.frames))), None)
        return self._unfinished(ddp, error.message, self._logs.places.site(error.place))

    def after_error(self, error: BaseException) -> None:
        """Ask DDP again if a library, such as Lightning, has replaced the text of its error."""
        frames = [frame for frame, _ in postmortem.entries_of(error)]
        if not frames or not isinstance(error, RuntimeError) or NEVER in str(error):
            return
        if (ddp := _wrapper_in(frames[-1])) and NEVER in (
            text := private.unfinished_reduction(ddp)
        ):
            event = self._unfinished(ddp, text, postmortem.site_of(self._logs, error))
            self._logs.emit(replace(event, error=message_of(error)))

    def after_backward(self, call: BackwardCall) -> ReductionRefused | None:
        if TWICE not in call.error:
            return None
        leaves = {id(node.variable): node for node in call.nodes if is_leaf(node)}
        # No frame holds the wrapper during backward.
        wrappers = (
            one for one in gc.get_objects() if issubclass(type(one), DistributedDataParallel)
        )
        named = {
            name: leaves[id(parameter)]
            for ddp in wrappers
            for name, parameter in _named_in(call.error, ddp).items()
            if id(parameter) in leaves
        }
        running = private.running_node() if call.nested else None
        if running is not None:
            users, around = [running], [running]
        else:
            twice = set(named.values())
            users = [node for node in call.nodes if not twice.isdisjoint(children_of(node))]
            around = call.nodes
        # Without `find_unused_parameters`, only a nested backward call gives a second gradient.
        checkpoints = [node for node in around if node.name() == _REENTRANT]
        origins = map(self._logs.ops.origin_of, checkpoints or users)
        place = max(origins, key=lambda origin: origin.time or 0, default=(UNKNOWN,))[0]
        way: Way = "checkpoint" if checkpoints else "outside"
        sites = map(self._logs.places.site, (place, call.origin.place))
        return ReductionRefused(way, call.error, tuple(named), next(sites), next(sites))

    def _unfinished(
        self, ddp: DistributedDataParallel | None, message: str, raised_at: Site | None
    ) -> ReductionRefused:
        if ddp is None:
            return ReductionRefused("unused", message, (), None, raised_at)
        named = _named_in(message, ddp)
        way, place = self._why_unused(ddp, named)
        blame, searches = self._logs.places.site(place), ddp.find_unused_parameters
        module = place.module() if place.module and way == "dropped" else None
        own = set(map(id, module.parameters() if module is not None else ()))
        names = sorted(
            named, key=lambda name: id(named[name]) not in own
        )  # the guilty line's first
        return ReductionRefused(way, message, tuple(names), blame, raised_at, searches)

    def _why_unused(
        self, ddp: DistributedDataParallel, named: dict[str, nn.Parameter]
    ) -> tuple[Way, Place]:
        makers = [self._logs.maker_of(one).place for one in named.values()] or [UNKNOWN]
        waited_for = private.reduced_parameters(ddp)
        if not any(one.requires_grad for one in named.values()) and waited_for > len(_trained(ddp)):
            return "frozen", makers[0]
        missing = set(map(id, named.values()))
        for place in self._logs.ops.latest_pass():
            module = place.module() if place.module else None
            own = set(map(id, module.parameters())) if module is not None else None
            if own and own <= missing:
                return "dropped", place
        return "unused", makers[0]


def _wrapper_in(frame: FrameType) -> DistributedDataParallel | None:
    running = dict(locals_of(frame)).get("self")
    return running if isinstance(running, DistributedDataParallel) else None


def _trained(ddp: DistributedDataParallel) -> list[tuple[str, nn.Parameter]]:
    return [(name, one) for name, one in _reducible(ddp) if one.requires_grad]


def _reducible(ddp: DistributedDataParallel) -> list[tuple[str, nn.Parameter]]:
    return [
        pair for pair in ddp.module.named_parameters() if pair[0] not in ddp.parameters_to_ignore
    ]


def _named_in(message: str, ddp: DistributedDataParallel) -> dict[str, nn.Parameter]:
    """Return the parameters that the message counts, unless freezing has hidden their order."""
    count, found = private.reduced_parameters(ddp), _INDICES.search(message)
    known = next((one for one in (_trained(ddp), _reducible(ddp)) if len(one) == count), [])
    indices = map(int, found[1].split()) if found else ()
    return dict(known[index] for index in indices if index < len(known))
