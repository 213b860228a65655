"""Turns live graph nodes into a plain Graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

import torch
from msgspec.structs import replace

from gradblame.hooks import private
from gradblame.hooks.names import Names
from gradblame.hooks.places import Place
from gradblame.model.events import Snapshot
from gradblame.model.finding import WriteCause
from gradblame.model.graph import (
    VALUES_CHANGED,
    VERSION_MOVED,
    Backward,
    Graph,
    Node,
    Saved,
    Tensor,
    Write,
    is_view_op,
)
from gradblame.model.site import Site
from gradblame.record.logs import Logs
from gradblame.record.memory import Memory, WriteRecord, merge_runs
from gradblame.record.op_log import Freeing
from gradblame.record.saved import Slot, Slots, TensorFacts, children_of, is_leaf, walk
from gradblame.record.values.node_numbers import numbers_of

_BROKEN = (VERSION_MOVED, VALUES_CHANGED, "freed")
_RECENT_WRITES = 4
LARGEST_OPTIONAL_GRAPH = 5000
_DISPLAY_NAMES = {
    "__setitem__": "index assignment",
    "data=": ".data = …",
    "__getitem__": "indexing",
}


def display_name(call: str) -> str:
    """Return a torch function's name as a report shows it."""
    return _DISPLAY_NAMES.get(call, call.strip("_") if call.startswith("__") else call)


def plain_tensor(name: str, tensor: torch.Tensor) -> Tensor:
    shape = private.shape_of(tensor)
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Tensor(name, shape, dtype, str(tensor.device), True, tensor.requires_grad)


class GraphBuilder:
    """Builds one snapshot of some nodes, with the user's names and lines."""

    def __init__(
        self,
        logs: Logs,
        names: Names,
        nodes: list[private.Node],
        key_of: Callable[[torch.Tensor], int],
    ) -> None:
        self._logs, self._names, self._key_of = logs, names, key_of
        self.origins = {node: logs.ops.origin_of(node) for node in nodes if not is_leaf(node)}
        """A node can be given another origin before the snapshot is taken."""
        ops = sorted(self.origins, key=private.sequence_of)
        if all(origin.time is not None for origin in self.origins.values()):
            ops.sort(key=lambda node: self.origins[node].time or 0)
        self._leaves = [node for node in reversed(nodes) if node not in self.origins]
        self._ids = {node: index for index, node in enumerate(self._leaves + ops)}
        self._storages: dict[Memory, int] = {}
        self._place_names: dict[Place, tuple[str, int]] = {}
        self._sites: dict[Place, Site | None] = {}
        self._write_ids: dict[tuple[int, Memory], int] = {}
        self.given_names: dict[private.Node, str] = {}
        self.guilty_writes: list[tuple[Memory, WriteRecord]] = []
        """Writes to include although they broke no saved value."""

    def id_of(self, node: private.Node) -> int | None:
        return self._ids.get(node)

    def in_backward_order(self, nodes: Iterable[private.Node]) -> list[private.Node]:
        """Return the nodes as the engine takes them: newest first."""
        return sorted(nodes, key=self._ids.__getitem__, reverse=True)

    def snapshot(
        self,
        roots: Iterable[private.Node],
        slots: Slots,
        call: Backward | None = None,
    ) -> Snapshot:
        outputs = {node: self._output(node) for node in self._ids}
        writes, causes = self._writes(slots)
        freed = {node for node, saved in slots.items() if any(s.state == "freed" for s in saved)}
        freeings = self._logs.ops.freeings_of({private.sequence_of(node) for node in freed})
        earlier = sorted({f.time: f for f in freeings.values()}.items())
        freed_by = {time: index for index, (time, _) in enumerate(earlier)}
        nodes = []
        for node, index in self._ids.items():
            freeing = freeings.get(private.sequence_of(node)) if node in freed else None
            saved = tuple(self._saved(node, slot, outputs) for slot in slots.get(node, ()))
            plain = self._node(node, index, outputs[node], saved)
            nodes.append(replace(plain, freed_by=freed_by[freeing.time]) if freeing else plain)
        if self._logs.keeps_values:
            numbers = numbers_of(list(self._ids), slots, in_backward=call is not None)
            nodes = [replace(nodes[at], numbers=numbers[node]) for node, at in self._ids.items()]
        backwards = [self._freeing(freeing) for _, freeing in earlier] + ([call] if call else [])
        graph = Graph(tuple(nodes), tuple(self._ids[r] for r in roots), writes, tuple(backwards))
        keys = [self._key_of(node.variable) for node in self._leaves]
        keys += [private.sequence_of(node) for node in self._ids if node in self.origins]
        return Snapshot(graph, tuple(keys), causes)

    def site(self, place: Place) -> Site | None:
        module = place.module() if place.module and place.module_below else None
        return self._logs.places.site(place, self._names.of_module(module))

    def write(self, record: WriteRecord, memory: Memory | None) -> Write:
        op = display_name(record.place.call)
        if record.place.frames and record.cause not in ("step", "fused", "numpy"):
            syntax, span = self._logs.places.locate(record.place.frames[0])
            op = syntax.operator_at(span) or op
        op += {"out": "(out=…)", "inplace-flag": "(inplace=True)"}.get(record.cause, "")
        before, after = record.version_before, record.version_after
        counted = not record.unseen
        return Write(
            op,
            self._storage_id(memory),
            self.site(record.place),
            record.time,
            before if counted else None,
            after if counted else None,
            record.count,
            record.unseen,
            recorded=record.made_nodes,
            target="" if record.cause in ("step", "fused") else self._written_name(record.place),
        )

    def tensor(self, facts: TensorFacts, made_as: str = "", write: Place | None = None) -> Tensor:
        storage = facts.memory.storage() if facts.memory else None
        name = self._names.of_member(facts.identity, storage) or made_as
        name = name or self._names.of_variable(facts.identity, storage, facts.shape)
        base = None
        if facts.base_identity is not None:
            base = self._names.of_member(facts.base_identity, storage)
            base = base or self._names.of_variable(facts.base_identity, None, ())
        if not name and write is not None:
            name = self._written_name(write)
        return Tensor(
            name or base or "",
            facts.shape,
            str(facts.dtype).removeprefix("torch."),
            str(facts.device),
            facts.identity in self._leaves_by_identity,
            facts.requires_grad,
            base,
            self._storage_id(facts.memory),
        )

    @cached_property
    def _leaves_by_identity(self) -> dict[int, private.Node]:
        return {id(node.variable): node for node in self._leaves}

    @cached_property
    def _consumers(self) -> dict[private.Node, list[private.Node]]:
        consumers: dict[private.Node, list[private.Node]] = {}
        for node in self.origins:
            for child in children_of(node):
                consumers.setdefault(child, []).append(node)
        return consumers

    def _written_name(self, place: Place) -> str:
        if not place.frames or place.module_below or place.library:
            return ""
        syntax, span = self._logs.places.locate(place.frames[0])
        return syntax.written_name(span)

    def _storage_id(self, memory: Memory | None) -> int | None:
        return None if memory is None else self._storages.setdefault(memory, len(self._storages))

    def _freeing(self, freeing: Freeing) -> Backward:
        return Backward(
            self.site(freeing.place), freeing.time, is_grad=freeing.place.call == "grad"
        )

    def _node(
        self, node: private.Node, index: int, output: Tensor | None, saved: tuple[Saved, ...]
    ) -> Node:
        op = type(node).__name__ if type(node).__name__ != "CppFunction" else node.name()
        if node not in self.origins:
            name = output.name if output else ""
            owned = self._names.of_member(id(node.variable), None)
            return Node(index, op, output, module=name.rpartition(".")[0] if owned else "")
        place, time = self.origins[node]
        # A report needs only a fault's callers. All of them make a large graph much larger.
        site = (
            self.site(place)
            if self._logs.keeps_callers or any(s.state in _BROKEN for s in saved)
            else self._site_without_callers(place)
        )
        inputs = tuple(self._ids[child] for child in children_of(node) if child in self._ids)
        module = self._names.of_module(place.module() if place.module else None)
        return Node(index, op, output, inputs, saved, display_name(place.call), module, site, time)

    def _site_without_callers(self, place: Place) -> Site | None:
        if place not in self._sites:
            site = self._logs.places.site(place)
            self._sites[place] = site and replace(site, callers=(), inside="")
        return self._sites[place]

    def _output(self, node: private.Node) -> Tensor | None:
        if node not in self.origins:
            given = self.given_names.get(node, "")
            return self.tensor(TensorFacts.of(node.variable, self._logs), given)
        if (metadata := private.output_of(node)) is None:
            return None
        shape, dtype, device = metadata
        name = self._assigned(node) or self.given_names.get(node, "")
        name = name or self._names.of_node(private.sequence_of(node))
        return Tensor(name, shape, str(dtype).removeprefix("torch."), str(device), False, True)

    def _assigned(self, node: private.Node) -> str:
        """Return the name that a statement assigned, if this node is the statement's last."""
        origin = self.origins[node]
        if origin.place not in self._place_names:
            self._place_names[origin.place] = self._name_at(origin.place)
        name, depth = self._place_names[origin.place]
        later = (self.origins[consumer] for consumer in self._consumers.get(node, ()))
        continues = (self._logs.ops.continues(origin, depth, other) for other in later)
        return "" if name and any(continues) else name

    def _name_at(self, place: Place) -> tuple[str, int]:
        for depth, position in enumerate(place.frames):
            syntax, span = self._logs.places.locate(position)
            name = syntax.assigned_name(span)
            if name == "" and place.call.endswith("_") and not place.call.endswith("__"):
                name = syntax.written_name(span)
            if name is not None:
                return name, depth
        return "", 0

    def _saved(
        self, node: private.Node, slot: Slot, outputs: dict[private.Node, Tensor | None]
    ) -> Saved:
        if slot.facts is None:
            return Saved(slot.name, slot.state)
        source = self._source(node, slot, slot.facts, outputs)
        named = source
        while named in self.origins and is_view_op(named.name()) and not _name_of(outputs[named]):
            named = children_of(named)[0]
        written_at = slot.write.place if slot.write else None
        tensor = self.tensor(slot.facts, _name_of(outputs.get(named)), written_at)
        if source in self.origins:
            tensor = replace(tensor, requires_grad=True)  # a saved result is kept without its node
        write = None
        if slot.write and slot.facts.memory:
            write = self._write_ids.get((slot.write.time, slot.facts.memory))
        source_id = None if source is None else self._ids[source]
        versions = slot.saved_version, slot.version
        return Saved(slot.name, slot.state, tensor, *versions, source_id, write, slot.hooked)

    def _source(
        self,
        node: private.Node,
        slot: Slot,
        facts: TensorFacts,
        outputs: dict[private.Node, Tensor | None],
    ) -> private.Node:
        """Return the node that made a saved value, or None for a constant."""
        if slot.name.startswith(("result", "output")):
            return node
        if facts.identity in self._leaves_by_identity and slot.state != "hidden":
            return self._leaves_by_identity[facts.identity]
        children = [child for child in dict.fromkeys(children_of(node)) if child in self._ids]
        if slot.source is not None:
            return next((c for c in children if private.sequence_of(c) == slot.source), None)
        # A write has given the tensor a new grad_fn, so only its shape can point to the old one.
        alike = [c for c in children if (made := outputs[c]) and made.shape == facts.shape]
        return alike[0] if facts.requires_grad and len(alike) == 1 else None

    def _writes(self, slots: Slots) -> tuple[tuple[Write, ...], tuple[WriteCause, ...]]:
        """Return every guilty write, and the latest few on each saved tensor and each leaf."""
        guilty: dict[Memory, set[WriteRecord]] = {}
        for slot in (slot for saved in slots.values() for slot in saved):
            if slot.facts and slot.facts.memory:
                guilty.setdefault(slot.facts.memory, set()).update(filter(None, [slot.write]))
        for memory, record in self.guilty_writes:
            guilty.setdefault(memory, set()).add(record)
        for memory in filter(None, (self._logs.memories.of(n.variable) for n in self._leaves)):
            guilty.setdefault(memory, set())
        oldest = min((origin.time or 0 for origin in self.origins.values()), default=0)
        runs = []
        for memory, blamed in guilty.items():
            records = sorted({*memory.writes, *blamed}, key=lambda record: record.time)
            records = [record for record in records if record.time >= oldest or record in blamed]
            merged = merge_runs(records, frozenset(map(id, blamed)))
            times = {record.time for record in blamed}
            recent = merged[-_RECENT_WRITES:]
            runs += [(run, memory) for run in merged if run.time in times or run in recent]
        runs.sort(key=lambda run: run[0].time)
        self._write_ids = {(run.time, memory): i for i, (run, memory) in enumerate(runs)}
        return tuple(self.write(*run) for run in runs), tuple(run.cause for run, _ in runs)


def graph_under(
    logs: Logs,
    key_of: Callable[[torch.Tensor], int],
    names: Names,
    roots: list[private.Node],
    call: Backward | None = None,
    most: int = LARGEST_OPTIONAL_GRAPH,
) -> Snapshot | None:
    """Return the graph under these nodes without its saved values, or None if it is too large."""
    nodes = walk(roots, most)
    if len(nodes) > most:
        return None
    return GraphBuilder(logs, names, nodes, key_of).snapshot(dict.fromkeys(roots), {}, call)


def _name_of(tensor: Tensor | None) -> str:
    return tensor.name if tensor else ""
