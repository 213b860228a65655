"""Puts findings, graphs and the source that they point to into one Diagnosis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from gradblame.kinds import spec_of
from gradblame.kinds.base_rule import Found
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding
from gradblame.model.graph import Graph
from gradblame.model.parameters import ParameterRecord
from gradblame.model.site import Site, Source


def is_warning(found: Found) -> bool:
    return found.may_be_meant or spec_of(found.finding.kind).is_warning


def assemble(
    found: Iterable[Found],
    healthy: Iterable[Graph],
    parameters: tuple[ParameterRecord, ...],
    text_of: Callable[[str], str],
) -> Diagnosis:
    graphs: dict[int, Graph] = {}
    faults: list[Finding] = []
    warnings: list[Finding] = []
    for one in found:
        finding, graph = one.finding, one.graph
        if graph is not None:
            graphs.setdefault(id(graph), graph)
            finding = replace(finding, graph=list(graphs).index(id(graph)))
        (warnings if is_warning(one) else faults).append(finding)
    # A marked copy of a healthy graph stands in for it.
    drawn = {graph.backwards[-1] for graph in graphs.values() if graph.backwards}
    shown = [*graphs.values(), *(g for g in healthy if drawn.isdisjoint(g.backwards[-1:]))]
    sites = (*_sites(faults + warnings, shown), *(one.blame or one.made for one in parameters))
    files = {place.file for site in sites if site for place in (site, *site.callers)}
    sources = tuple(Source(file, text_of(file)) for file in sorted(files) if text_of(file))
    return Diagnosis(
        tuple(faults), tuple(shown), sources, warnings=tuple(warnings), parameters=parameters
    )


def _sites(findings: list[Finding], graphs: list[Graph]) -> Iterator[Site | None]:
    for finding in findings:
        yield from (label.site for label in finding.labels)
    for graph in graphs:
        yield from (part.site for part in graph.nodes)
        yield from (part.site for part in graph.writes)
        yield from (part.site for part in graph.backwards)
