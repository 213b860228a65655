"""The families of edits, and which of them apply to each kind of fault."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from gradblame.model.finding import Kind
from gradblame.repair.families import (
    carried_state,
    clone_saved,
    clone_written,
    create_graph,
    detach,
    early_backward,
    empty_lists,
    enable_grad,
    index_assignment,
    inplace_flag,
    make_leaf,
    no_grad,
    one_backward,
    out_of_place,
    recompute,
    reorder,
    restore_path,
    restrict_inputs,
    retain_graph,
    single_views,
    smooth_loss,
    spell_out,
    tempting,
    uncache,
    zero_grad,
)
from gradblame.repair.fault import Fault
from gradblame.repair.proposal import Proposal

_WRITE = (inplace_flag, out_of_place, clone_written, index_assignment)
_OVERWRITE = (
    spell_out,
    inplace_flag,
    out_of_place,
    clone_saved,
    clone_written,
    index_assignment,
    carried_state,
    detach,
    reorder,
    early_backward,
    recompute,
    uncache,
    empty_lists,
    restrict_inputs,
)
_FAMILIES: dict[Kind, tuple[ModuleType, ...]] = {
    "overwritten": _OVERWRITE,
    "silent-overwrite": _OVERWRITE,
    "leaf-write": (no_grad, *_WRITE),
    "view-write": (*_WRITE, single_views),
    "freed-graph": (
        make_leaf,
        carried_state,
        detach,
        one_backward,
        recompute,
        uncache,
        empty_lists,
        retain_graph,
        create_graph,
        restrict_inputs,
    ),
    "cut-graph": (create_graph, smooth_loss, restore_path, enable_grad),
    "stray-gradient": (zero_grad, detach, restrict_inputs),
}


def proposals(fault: Fault) -> Iterator[tuple[str, Proposal]]:
    """Each with its family's name."""
    objection = out_of_place.objection_to_others(fault)
    for family in (*_FAMILIES[fault.finding.kind], tempting):
        name = family.__name__.rpartition(".")[2].replace("_", "-")
        for proposal in family.propose(fault):
            stands = objection and family is not out_of_place
            yield name, replace(proposal, objection=objection) if stands else proposal
