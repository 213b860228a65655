"""Writes the report's record of each parameter, with the finding that explains its failure."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from gradblame.kinds import spec_of
from gradblame.model.finding import Finding
from gradblame.model.parameters import ParameterRecord
from gradblame.model.site import Site
from gradblame.record.gradient_use import ENOUGH_STEPS, GradientUse


def parameter_records(
    uses: GradientUse, reported: Sequence[Finding]
) -> tuple[ParameterRecord, ...]:
    """Return the records in the order in which the parameters were first seen."""
    explanations = {
        (name, link): finding
        for finding in reversed(reported)
        for link in spec_of(finding.kind).explains_links
        for name in finding.tensors
    }
    raised = next((finding for finding in reported if finding.error), None)
    outdated = {one.saved: one for one in reported if one.saved and one.has_cause("replaced")}
    makers = {(use.name, use.made) for use in uses.values()}
    records: dict[object, ParameterRecord] = {}
    for key, use in sorted(uses.items(), reverse=True):
        if not use.is_meant_to_learn:
            continue
        failed, stopped = use.failed_link, uses.stopped_link(use)
        if raised and failed == "non-zero" and use.updates < ENOUGH_STEPS:
            failed = ""  # a first gradient is often zero, as from an RNN's first state
        was_stopped = failed == "gradient" and use.in_failed_call and uses.steps > 0
        finding = explanations.get((use.name, failed or stopped), raised if was_stopped else None)
        last_step, stopped_by = uses.stop_of(use, stopped)
        blame = finding.blame if finding else stopped_by
        if finding and finding.tensors and (finding.tensors[0], blame) in makers:
            blame = use.made  # in a group, each has its own
        if failed == "loss" and not finding and use.optimizer in outdated:
            finding, blame = outdated[use.optimizer], use.optimizer
        # A program that copies its network at each step gets one record for all the copies.
        is_copy = failed == "updater" and use.tensor and not use.in_optimizer
        records[(use.name, use.made) if is_copy else key] = ParameterRecord(
            use.tensor.name if use.tensor else "",
            failed,
            use.has_moved,
            use.deposits,
            use.updates,
            _without_callers(use.made),
            finding.kind if finding else "",
            _without_callers(blame),
            stopped,
            last_step,
        )
    return tuple(records.values())


def _without_callers(site: Site | None) -> Site | None:
    return site and replace(site, callers=(), inside="")
