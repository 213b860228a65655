"""Passes one watch's events to every kind's rule, and collects the findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gradblame.kinds import KINDS, spec_of
from gradblame.kinds.assemble import assemble, is_warning
from gradblame.kinds.base_rule import Found
from gradblame.kinds.ignores import is_ignored
from gradblame.kinds.naming import line_of, span_of
from gradblame.kinds.parameter_records import parameter_records
from gradblame.model import events
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding
from gradblame.model.graph import Graph
from gradblame.record.gradient_use import GradientUse

FindingKey = tuple[str, object, str]


def key_of(finding: Finding) -> FindingKey:
    """Return what makes two findings one: the kind and the guilty line.

    Warnings differ by their span and cause too, since one line can leave several parameters idle,
    each in its own way.
    """
    site = finding.blame or finding.needed
    if spec_of(finding.kind).is_warning:
        return finding.kind, span_of(site), finding.cause
    return finding.kind, line_of(site), ""


class Diagnoser:
    """Call it with each event. `text_of(file)` gives the source, for `ignore` comments."""

    def __init__(
        self,
        text_of: Callable[[str], str],
        heeds_ignore: Callable[[str, int], bool] = lambda _file, _line: True,
    ) -> None:
        self._text_of, self._heeds_ignore = text_of, heeds_ignore
        self.use = GradientUse()
        self._specs = {spec.name: spec for spec in KINDS}
        self._rules = {spec.name: spec.rule(spec, self.use, self.note) for spec in KINDS}
        self._found: dict[FindingKey, Found] = {}
        self._causes: list[Found] = []
        """Those of the latest `findings()`, with the ignored ones, which still explain a row."""
        self._last_raised: FindingKey | None = None
        self._healthy_graphs: list[Graph] = []
        self._notes: dict[str, None] = {}
        self._own_fault = ""
        self._has_news = False

    @property
    def backward_calls(self) -> int:
        return self.use.backwards

    def __call__(self, event: events.Event) -> None:
        use, rules = self.use, self._rules.values()
        if type(event) is events.GradientsCleared:
            use.empty(event)
        elif type(event) is events.Stepped:
            for rule in rules:
                rule.on_step(event)
            use.step(event)
        elif type(event) is events.BackwardEnded:
            self._backward(event)
        elif type(event) is events.LeavesChanged:
            use.change(event)
        elif type(event) is events.ValuesChecked:
            use.check(event)
        elif type(event) is events.LeafNamed:
            use.name(event)
        elif type(event) is not events.Unwatched:
            self._add(found for rule in rules for found in rule.on_event(event))
        elif event.is_own_fault:
            self._own_fault = event.note
        else:
            self.note(event.note)

    def note(self, text: str) -> None:
        self._notes[text] = None

    def read_graph(self, snapshot: events.Snapshot) -> None:
        """Look for faults in a graph that backward has not run."""
        self._add(found for rule in self._rules.values() for found in rule.on_graph(snapshot))
        if not self.findings():
            self._healthy_graphs.append(snapshot.graph)

    def forget_faults(self) -> None:
        """Drop what has been reported, so that a fault which returns is drawn from its new run."""
        self._found.clear()
        self._healthy_graphs.clear()
        self._notes.clear()

    def news(self) -> list[Found]:
        """Return the findings without the conclusions, if one has come since the last call."""
        has_news, self._has_news = self._has_news, False
        return self.findings(concludes=False) if has_news else []

    def findings(self, concludes: bool = True) -> list[Found]:
        """Return both levels so far: the latest error, then other errors, then silent faults."""
        merged = dict(self._found)
        for rule in self._rules.values() if concludes and not self._own_fault else ():
            for found in rule.conclusions():
                key = key_of(found.finding)
                merged[key] = _combined(merged[key], found) if key in merged else found
        every = [found.finding for found in merged.values() if not found.may_be_meant]
        causes = self._causes = [f for f in merged.values() if not self._is_symptom(f, every)]
        shown = [f for f in causes if not is_ignored(f.finding, self._text_of, self._heeds_ignore)]
        reported = [found.finding for found in shown if not found.may_be_meant]
        kept = (f for f in shown if not self._rules[f[0].kind].is_redundant(f.finding, reported))
        return sorted(kept, key=self._rank)

    def diagnosis(self, found: Iterable[Found], text_of: Callable[[str], str]) -> Diagnosis:
        """Return a Diagnosis of these findings. `text_of` gives the source as it is to be shown."""
        found = list(found)
        reported = [one.finding for one in (*found, *self._causes)]
        parameters = () if self._own_fault else parameter_records(self.use, reported)
        diagnosis = replace(
            assemble(found, self._healthy_graphs, parameters, text_of),
            notes=tuple(self._notes),
            backward_calls=self.backward_calls,
            steps=self.use.steps,
        )
        for rule in self._rules.values():
            diagnosis = rule.amend(diagnosis)
        return diagnosis.with_own_fault(self._own_fault)

    def _is_symptom(self, found: Found, every: list[Finding]) -> bool:
        finding = found.finding
        others = [other for other in every if other.kind != finding.kind]
        if is_warning(found) and finding.tensors:
            faults = (other for other in others if not self._specs[other.kind].is_warning)
            if {name for other in faults for name in other.tensors}.issuperset(finding.tensors):
                return True
        return any(self._rules[other.kind].explains(other, finding) for other in others)

    def _backward(self, event: events.BackwardEnded) -> None:
        if event.error or event.snapshot or event.evidence:
            found = [one for rule in self._rules.values() for one in rule.on_backward(event)]
            self._add(found)
            if event.snapshot is not None and not found and not event.error:
                self._keep(event.snapshot.graph)
        self.use.deposit(event)

    def _keep(self, graph: Graph) -> None:
        """Keep a healthy graph, in place of that of its line's first iteration."""
        call, kept = graph.backwards[-1], self._healthy_graphs
        firsts = [[(one.site, one.iteration) for one in old.backwards[-1:]] for old in kept]
        if call.iteration > 1 and [(call.site, 1)] in firsts:
            kept[firsts.index([(call.site, 1)])] = graph
        else:
            kept.append(graph)

    def _add(self, found: Iterable[Found]) -> None:
        for finding, graph, _ in found:
            key = key_of(finding)
            if known := self._found.get(key):
                first = replace(known.finding, count=known.finding.count + 1)
                self._found[key] = Found(first, known.graph)
            else:
                finding = replace(finding, after_backwards=self.use.backwards)
                self._found[key], self._has_news = Found(finding, graph), True
            if finding.error:
                self._last_raised = key

    def _rank(self, found: Found) -> tuple[bool, bool]:
        finding = found.finding
        raises = finding.error or self._specs[finding.kind].always_raises
        return key_of(finding) != self._last_raised, not raises


def _combined(first: Found, second: Found) -> Found:
    tensors = tuple(dict.fromkeys(first.finding.tensors + second.finding.tensors))
    first, second = (second, first) if first.may_be_meant > second.may_be_meant else (first, second)
    return Found(
        replace(first.finding, tensors=tensors), first.graph or second.graph, first.may_be_meant
    )
