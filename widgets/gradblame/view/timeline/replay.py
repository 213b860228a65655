"""Puts a diagram's events in order, for the slider."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import dropwhile, groupby

from msgspec import structs

from gradblame.model.finding import Finding, Label
from gradblame.model.graph import VALUES_CHANGED, VERSION_MOVED, Backward, Node, Saved, Write
from gradblame.text import listed, times
from gradblame.view.graph import words
from gradblame.view.graph.culprits import CULPRIT, OUTCOME, OUTSIDER
from gradblame.view.graph.diagram import Box, Diagram, slot_id
from gradblame.view.graph.subject import FAULTS_OPENED, Subject, same_line
from gradblame.view.timeline.moments import Moment, Phase, Timeline
from gradblame.view.timeline.value_sentences import gradient_sentence, value_sentence

_FIRST, _LAST = float("-inf"), float("inf")
_MOST_HARMLESS_WRITES = 12
_MOST_NAMES = 3
_LONGEST_CODE = 48

Timed = tuple[float, Moment]


def timeline_of(subject: Subject, diagram: Diagram) -> Timeline:
    """Return the moments of a diagram."""
    return _TimelineBuilder(subject, diagram).timeline()


class _TimelineBuilder:
    """Builds the moments of one diagram: forward, writes, the fault, and backward."""

    def __init__(self, subject: Subject, diagram: Diagram) -> None:
        self.subject, self.diagram, self.graph = subject, diagram, subject.graph
        self.spine = [box for box in diagram.boxes.values() if box.kind in ("call", "fold")]
        slots = [row.slot for box in self.spine for row in box.rows if row.slot]
        self.slots = {slot: self.graph.nodes[slot[0]].saved[slot[1]] for slot in slots}
        acts = subject.drawing.phase
        self.phase: Phase = "backward" if acts == "derivative" else acts
        self.passed: dict[str, Moment] = {}
        self.times: dict[str, float] = {}

    def timeline(self) -> Timeline:
        timed = [*self._forward(), *self._writes(), *self._earlier_backwards(), *self._unplaced()]
        if self.subject.marks and self.phase != "backward":
            timed.append((self._time_of_marks(), self._mark()))
        moments = self._with_ops_joined(sorted(timed, key=lambda pair: pair[0]))
        moments += self._backward()
        if self.subject.marks and self.phase == "backward":
            moments.insert(self._place_in_backward(moments), self._mark())
        if self.subject.finding and not any(CULPRIT in moment.active for moment in moments):
            at = 0 if self.phase == "forward" else len(moments)
            moments.insert(at, self._outside(self.subject.finding))
        if outcome := self._outcome():
            moments.append(outcome)
        watched = self.subject.watched
        note = "" if watched else "This run was not watched, so the order is read from the graph."
        return Timeline(tuple(moments), note)

    def _with_ops_joined(self, timed: list[Timed]) -> list[Moment]:
        """Return the moments. An in-place op gives its result and moves the version in one."""
        moments: list[Moment] = []
        for _, write in timed:
            op = moments[-1] if moments and write.phase == "write" and write.site else None
            is_own = op and op.phase == "forward" and op.active[0] not in write.breaks
            if op and is_own and self._is_in_place(op.active[0], write):
                moments[-1] = structs.replace(
                    write,
                    text=f"{op.text} {write.text}",
                    active=(*op.active, *write.active),
                    reads=op.reads | write.reads,
                )
            else:
                moments.append(write)
        return moments

    def _is_in_place(self, box: str, moment: Moment) -> bool:
        return any(
            write.recorded and write.site == moment.site and write.time == self.times.get(box)
            for write in self.graph.writes
        )

    def _forward(self) -> Iterator[Timed]:
        time = -1.0
        for box in self.spine:
            known = self.graph.nodes[box.nodes[0]].time
            time = time if known is None else max(time, known)
            own = {row.slot: self.slots[row.slot] for row in box.rows if row.slot}
            reads = {slot_id(slot): _when_saved(saved) for slot, saved in own.items()}
            kept = [words.name_of_saved(self.graph, saved).quoted for saved in own.values()]
            text = f"{_title(box)} runs" + (
                f" and saves {listed(kept, _MOST_NAMES)}." if kept else "."
            )
            text += value_sentence(self.graph, box)
            fed = [link.tail for link in self.diagram.links.values() if link.head == box.id]
            inputs = [tail for tail in fed if self.diagram.boxes[tail].kind in ("leaf", "value")]
            self.times[box.id] = time
            yield time, Moment("forward", text, box.site, (box.id, *inputs), reads=reads)

    def _writes(self) -> Iterator[Timed]:
        guilty = {saved.write for node in self.graph.nodes for saved in node.saved}
        writes = sorted(
            (pair for pair in enumerate(self.graph.writes) if not pair[1].refused),
            key=lambda pair: _time(pair[1]),
        )
        harmless = 0
        for _, pairs in groupby(writes, lambda pair: (pair[1].site, pair[1].op)):
            group = dict(pairs)
            guilty_writes = [write for index, write in group.items() if index in guilty]
            moment = self._write(group)
            if not guilty_writes:
                harmless += 1
                if harmless > _MOST_HARMLESS_WRITES or not moment.reads:
                    continue
            # An in-place op is a node and a write at once, and a checkpoint's node is made after
            # the writes inside it. The node that saved is shown first.
            savers = [self.times[box] for box in moment.breaks if box in self.times]
            yield max([_time((guilty_writes or list(group.values()))[-1]), *savers]) + 0.5, moment

    def _write(self, group: dict[int, Write]) -> Moment:
        latest = {write.storage: write for write in group.values()}
        reads, hit = {}, []
        for slot, saved in self.slots.items():
            write = latest.get(saved.tensor.storage) if saved.tensor else None
            if saved.write in group:
                hit.append(slot)
                reads[slot_id(slot)] = words.saved_status(saved)
            elif write and write.storage is not None and _moves(write, saved):
                reads[slot_id(slot)] = words.versions(saved.saved_version, write.version_after)
        boxes = [box.id for box in self.spine if any(s.write in group for s in self._saved(box))]
        write = next(iter(group.values()))
        often = f" {times(write.count)}" if write.count > 1 else ""
        names = [words.name_of_saved(self.graph, self.slots[slot]).quoted for slot in hit]
        text = f"`{write.op}` writes{often} in place"
        text += f" and overwrites {listed(names, _MOST_NAMES)}." if names else "."
        if write.unseen and boxes:
            text += f" No version moves ({write.unseen}), so PyTorch will not notice."
        blamed = any(slot in self.subject.shown for slot in hit)
        breaks = (*map(slot_id, hit), *boxes)
        return Moment("write", text, write.site, (CULPRIT,) if blamed else (), breaks, (), reads)

    def _earlier_backwards(self) -> Iterator[Timed]:
        for index, call in enumerate(self.graph.backwards):
            boxes = [b for b in self.spine if any(n.freed_by == index for n in self._nodes(b))]
            freed = [s for s in self.slots if self.graph.nodes[s[0]].freed_by == index]
            freed = [slot for slot in freed if self.slots[slot].state == "freed"]
            if boxes:
                text = "An earlier backward runs through these nodes and frees what they saved."
                active = (CULPRIT,) if any(slot in self.subject.shown for slot in freed) else ()
                breaks = (*map(slot_id, freed), *(box.id for box in boxes if box.broken))
                reads = {slot_id(slot): "freed" for slot in freed}
                moment = Moment("backward", text, call.site, active, breaks, (), reads)
                yield _time(call), moment

    def _unplaced(self) -> Iterator[Timed]:
        """Yield a moment for broken values that no recorded write or backward call explains."""
        unseen = {
            slot: saved
            for slot, saved in self.slots.items()
            if saved.state in self.subject.broken_states
            and saved.write is None
            and (saved.state != "freed" or self.graph.nodes[slot[0]].freed_by is None)
        }
        if unseen:
            names = [words.name_of_saved(self.graph, saved).quoted for saved in unseen.values()]
            freed = all(saved.state == "freed" for saved in unseen.values())
            text = f"At an unknown time, something {'frees' if freed else 'overwrites'} "
            breaks = (*map(slot_id, unseen), *(self.diagram.box_of[node] for node, _ in unseen))
            reads = {slot_id(slot): words.saved_status(saved) for slot, saved in unseen.items()}
            active = (CULPRIT,) if any(slot in self.subject.shown for slot in unseen) else ()
            moment = Moment(
                "write", f"{text}{listed(names, _MOST_NAMES)}.", None, active, breaks, (), reads
            )
            yield _LAST, moment

    def _time_of_marks(self) -> float:
        """Return when the guilty line acted on the marked nodes."""
        mark = self.subject.marks[0]
        made = self.graph.nodes[mark.node].time
        if self.phase == "forward":
            return _FIRST if made is None else made + 0.5
        if writes := [write for write in self.graph.writes if same_line(write.site, mark.site)]:
            return _time(writes[-1])
        return made + 0.5 if self.phase == "cut" and made is not None else _LAST

    def _place_in_backward(self, moments: list[Moment]) -> int:
        """Return where the guilty moment goes: after the marked node's derivative, or last."""
        passed = self.passed.get(self.diagram.box_of[self.subject.marks[0].node])
        if passed and self.subject.drawing.phase == "derivative":
            return moments.index(passed) + 1
        return len(moments)

    def _outside(self, finding: Finding) -> Moment:
        """Return the guilty line's moment for a fault on no node and no saved value."""
        ids = (CULPRIT, OUTSIDER)
        boxes = tuple(box for box in ids if box in self.diagram.boxes)
        return Moment(self.phase, f"{finding.title}.", finding.blame, boxes, (">".join(ids),))

    def _outcome(self) -> Moment | None:
        """Return the moment of the line that met a fault on a node: a step, backward or use."""
        finding = self.subject.finding
        if finding is None or self.subject.broken:
            return None
        met = [label for label in finding.labels if label.role == "needed"]
        if self.subject.drawing.phase == "backward":
            after_blame = dropwhile(lambda label: label.role != "blame", finding.labels)
            met = [label for label in after_blame if label.role != "blame"]
        if not met:
            return None
        site, phase = met[-1].site, self.subject.drawing.outcome_phase
        is_call = any(same_line(site, call.site) for call in self.graph.backwards)
        # A loss whose only path is cut has no graph, and so the graph has no backward call.
        in_backward = is_call or (self.phase == "cut" and bool(finding.error))
        active = (OUTCOME,) if OUTCOME in self.diagram.boxes else ()
        return Moment("backward" if in_backward else phase, self._caption(met[-1]), site, active)

    def _caption(self, label: Label) -> str:
        """Return a label of the finding, after the code that it is about."""
        code = words.clipped(words.code_at(self.subject.diagnosis, label.site), _LONGEST_CODE)
        return f"{f'`{code}`' if code else 'This line'}: {label.text}."

    def _mark(self) -> Moment:
        """Return the guilty line's moment for a fault on marked nodes."""
        marks = self.subject.marks
        affected = tuple(dict.fromkeys(self.diagram.box_of[mark.node] for mark in marks))
        links = [link.id for link in self.diagram.links.values() if link.label and not link.slot]
        labelled = {self.diagram.box_of[mark.node]: mark.label for mark in marks}
        told = list(labelled.items())[:FAULTS_OPENED]
        text = " ".join(f"{_title(self.diagram.boxes[box])}: {label}." for box, label in told)
        blame = self.subject.label("blame")
        if blame and self.subject.drawing.phase in ("forward", "derivative"):
            text = self._caption(blame)
        return Moment(self.phase, text, marks[0].site, (CULPRIT, *affected), (*affected, *links))

    def _backward(self) -> Iterator[Moment]:
        calls = self.graph.backwards
        if not calls or any(node.freed_by == len(calls) - 1 for node in self.graph.nodes):
            return
        call, reached = calls[-1], self.subject.reached
        if self.subject.ends_at_outcome:
            return
        for box in reversed(self.spine):
            if reached.isdisjoint(box.nodes):
                continue
            stops = call.stopped_at in box.nodes
            frees = not (stops or call.retains) and any(self._saved(box))
            text = f"Backward passes {_title(box)}" + (
                " and frees what it saved." if frees else "."
            )
            if stops:
                why = "" if self.subject.marks else ", cannot use what it saved,"
                text = f"Backward reaches {_title(box)}{why} and raises."
            elif any(saved.state == VALUES_CHANGED for saved in self._saved(box)):
                text = f"Backward passes {_title(box)} and uses the overwritten value. No error."
            text += gradient_sentence(self.subject, self.diagram, box)
            moment = Moment("backward", text, call.site, (box.id,), frees=(box.id,) * frees)
            self.passed[box.id] = moment
            yield moment
            if stops:
                return

    def _nodes(self, box: Box) -> Iterator[Node]:
        return (self.graph.nodes[node] for node in box.nodes)

    def _saved(self, box: Box) -> Iterator[Saved]:
        return (saved for node in self._nodes(box) for saved in node.saved)


def _time(event: Write | Backward) -> float:
    return _LAST if event.time is None else event.time


def _moves(write: Write, saved: Saved) -> bool:
    after, kept = write.version_after, saved.saved_version
    return saved.state == VERSION_MOVED and None not in (after, kept) and (after or 0) > (kept or 0)


def _when_saved(saved: Saved) -> str:
    if saved.state == "hidden":
        return words.saved_status(saved)
    return words.versions(saved.saved_version, saved.saved_version)


def _title(box: Box) -> str:
    title = box.rows[0]
    return f"`{title.name}`" + (f" {title.remark}" if box.kind == "fold" and title.remark else "")
