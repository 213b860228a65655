"""Records each call of the autograd engine, and takes a snapshot of its graph where needed."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from operator import attrgetter

from gradblame.caches import BoundedDict
from gradblame.hooks import blind_spots, private
from gradblame.hooks.frames import running_frames
from gradblame.hooks.listener import BackwardRequest
from gradblame.hooks.names import Names
from gradblame.hooks.places import Place
from gradblame.hooks.tensor_map import tensors_in
from gradblame.model.events import BackwardEnded, Snapshot
from gradblame.model.graph import VERSION_MOVED, Backward
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, Collectors
from gradblame.record.graph_builder import GraphBuilder
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.op_log import NOWHERE, Origin
from gradblame.record.saved import Slots, leaves_in, read_slots, walk
from gradblame.record.saved_hooks import SavedHooks

MOST_HEALTHY_GRAPHS = 6
_MOST_LINES = 2000
_class_name = attrgetter("__class__.__name__")


class Backwards:
    """Builds a BackwardCall before the engine runs, and sends a BackwardEnded after it."""

    def __init__(
        self,
        logs: Logs,
        leaves: Leaves,
        collectors: Collectors,
        saved_hooks: SavedHooks,
        recognises: Callable[[BaseException], bool],
    ) -> None:
        self._logs, self._leaves, self._collectors = logs, leaves, collectors
        self._saved_hooks, self._recognises = saved_hooks, recognises
        self._before = collectors[Collector.before_deep_backward]
        self._inspectors = collectors[Collector.inspect_graph]
        self._after = collectors[Collector.after_backward]
        self._outermost: Origin | None = None
        self._last_run: BoundedDict[Place, int] = BoundedDict(_MOST_LINES)
        self._iterations: BoundedDict[Place, int] = BoundedDict(_MOST_LINES)
        self.drawn_iteration = 0
        """A healthy line's graph is taken at its first call, and again at this one."""
        self._with_snapshot: set[Place] = set()
        self._silent_snapshots: BoundedDict[Hashable, Snapshot] = BoundedDict(_MOST_LINES)

    def forget_snapshots(self) -> None:
        """Take each line's snapshot again, for a watch that has just joined."""
        self._with_snapshot.clear()
        self._silent_snapshots.clear()

    def before(self, request: BackwardRequest) -> BackwardCall:
        logs = self._logs
        nested = logs.phase.backward_depth > 0
        if not nested or self._outermost is None:
            for before_deep_backward in self._before if logs.phase.deep else ():
                before_deep_backward()
            name = "backward" if request.accumulate_grad else "grad"
            place = logs.places.here(name, request.caller)
            self._outermost = Origin(place, logs.ops.add(place))
            self._saved_hooks.failed = None
            logs.claim(None)
        call = BackwardCall.of(request, self._outermost)
        call.nested, call.previous_time = nested, self._last_run.get(call.origin.place)
        call.iteration = self._iterations.get(call.origin.place, 0) + (not nested)
        self._iterations[call.origin.place] = call.iteration
        if nested and not logs.ops.on_own_thread:
            logs.ops.tag(call.nodes, NOWHERE)
        if call.previous_time is None and private.COMPILED_NODE in map(_class_name, call.nodes):
            logs.note(blind_spots.COMPILED)
        if call.previous_time is None and private.MODULE_HOOK_NODE in map(_class_name, call.nodes):
            self._leaves.has_hooks = True
        call.ops = [node for node in call.running if type(node) is not private.LeafNode]
        sequences = call.sequences = list(map(private.sequence_of, call.ops))
        if request.accumulate_grad:
            call.leaves = leaves_in(call.running)
            self._leaves.find_cleared(call.leaves)
        may_be_written = bool(sequences) and min(sequences) < logs.check_below
        if may_be_written or nested or self._wants_healthy_graph(call):
            call.slots = read_slots(call.running, logs, unpack=False)
            call.slots_read_before = True
        for inspect_graph in self._inspectors:
            inspect_graph(call)
        return call

    def after(self, call: BackwardCall, result: object, error: BaseException | None) -> None:
        logs, request = self._logs, call.request
        place, time = call.origin
        assert time is not None
        call.result = result
        if error is not None:
            call.raised, call.error = True, self._claim(error)
            call.failed_checkpoint = self._saved_hooks.failed
        evidence = self.evidence(call)
        snapshot = self._snapshot_if_needed(call)
        if not (request.keep_graph or call.nested):
            logs.ops.add_freeing(place, time, self._freed(call) if error else call.sequences)
        logs.check_existing_graphs()
        filled = [] if error else call.leaves
        deposits, passed_over, unapplied = self._leaves.note_deposits(filled, time)
        if request.create_graph and error is None:
            self._tag_new_nodes(call)
        if not call.nested:
            self._last_run[place] = time
        logs.emit(
            BackwardEnded(
                site=place.site or logs.places.site(place),
                time=time,
                accumulates=request.accumulate_grad,
                nested=call.nested,
                deposits=deposits,
                error=call.error,
                snapshot=snapshot,
                previous_time=call.previous_time,
                loss=logs.places.receiver(call.origin.place) if call.error or evidence else "",
                evidence=evidence,
                passed_over=passed_over,
                is_hooked=self._leaves.has_hooks,
            )
        )
        if unapplied:
            self._collectors.tell(Collector.after_unapplied_deposit, call, unapplied)

    def evidence(self, call: BackwardCall) -> tuple[object, ...]:
        return tuple([item for after in self._after if (item := after(call)) is not None])

    def snapshot(self, call: BackwardCall) -> Snapshot:
        """Return the call's graph, with the node at which it raised if a collector knows it."""
        logs = self._logs
        if call.error:
            call.slots = self._slots_after_error(call)
        names = Names(call.frames or running_frames())
        builder = GraphBuilder(logs, names, call.nodes, self._leaves.key_of)
        if len(call.roots) == 1:
            builder.given_names[call.roots[0]] = logs.places.receiver(call.origin.place)
        stopped = call.error and self._collectors.first(Collector.locate_error, call, builder)
        backward = Backward(
            site=builder.site(call.origin.place),
            time=call.origin.time,
            retains=bool(call.request.keep_graph),
            stopped_at=builder.id_of(stopped) if stopped else None,
            is_grad=not call.request.accumulate_grad,
            iteration=call.iteration,
        )
        return builder.snapshot(call.roots, call.slots or {}, backward)

    def _claim(self, error: BaseException) -> str:
        """Return a recognised error's message, unless a nested call has reported it."""
        if not self._recognises(error):
            return ""
        is_new = not self._logs.is_claimed(error)
        self._logs.claim(error)
        return str(error) if is_new else ""

    def _wants_healthy_graph(self, call: BackwardCall) -> bool:
        if not self._logs.phase.deep or call.nested:
            return False
        if call.origin.place in self._with_snapshot:
            return call.iteration == self.drawn_iteration
        return len(self._with_snapshot) < MOST_HEALTHY_GRAPHS

    def _snapshot_if_needed(self, call: BackwardCall) -> Snapshot | None:
        is_silent = call.silent_fault is not None and not call.error
        if not (call.error or is_silent or self._wants_healthy_graph(call)):
            return None
        # A silent fault comes back at every step, and one snapshot of it is enough.
        key = call.origin.place, call.silent_fault
        if is_silent and key in self._silent_snapshots:
            return self._silent_snapshots[key]
        if self._logs.phase.deep and not call.nested:
            self._with_snapshot.add(call.origin.place)
        snapshot = self.snapshot(call)
        if is_silent:
            self._silent_snapshots[key] = snapshot
        return snapshot

    def _slots_after_error(self, call: BackwardCall) -> Slots:
        """Return the slots as the call found them, with those that PyTorch now refuses."""
        now = read_slots(call.running, self._logs)
        if call.slots is None:
            return now
        for node, saved in call.slots.items():
            stale = {slot.name: slot for slot in now.get(node, ()) if slot.state == VERSION_MOVED}
            saved[:] = [stale.get(slot.name, slot) for slot in saved]
        return call.slots

    def _freed(self, call: BackwardCall) -> list[int]:
        """Return the nodes that a failed call got through, and so freed."""
        slots = read_slots(call.running, self._logs).items()
        freed = (node for node, saved in slots if any(slot.state == "freed" for slot in saved))
        return list(map(private.sequence_of, freed))

    def _tag_new_nodes(self, call: BackwardCall) -> None:
        """Give the nodes that `create_graph=True` made the line of this call."""
        gradients = tensors_in([call.result or (), [leaf.grad for leaf in call.leaves]])
        old = set(call.nodes)
        reached = walk(gradient.grad_fn for gradient in gradients if gradient.grad_fn is not None)
        self._logs.ops.tag((node for node in reached if node not in old), call.origin)
