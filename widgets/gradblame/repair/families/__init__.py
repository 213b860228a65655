"""The families of edits. A kind lists those that apply to it in its `Repairing`.

A family yields proposals for a fault, the likeliest first. It reads the recorded sites, graph and
types, and never what a variable is called. It need not be right, since every edit is tried. A
family that is one operation at one place is a row of `rows.py`. The others are code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from gradblame.repair.families.lost_paths import (
    asked_gradient,
    enable_grad,
    restore_path,
)
from gradblame.repair.families.non_finite import safe_input, stable_form
from gradblame.repair.families.old_graphs import (
    carried_state,
    make_leaf,
    recompute,
    uncache,
)
from gradblame.repair.families.untrained import optimizer, register
from gradblame.repair.families.updates import (
    in_place_update,
    no_grad,
    one_backward,
    reorder,
    zero_grad,
)
from gradblame.repair.fault import Fault
from gradblame.repair.proposal import Proposal
from gradblame.repair.rows import ROWS, TEMPTING

FAMILIES: dict[str, Sequence[Callable[[Fault], Iterator[Proposal]]]] = {
    **ROWS,
    "no-grad": [no_grad.propose],
    "recompute": [recompute.propose],
    "uncache": [uncache.propose],
    "carried-state": [carried_state.propose],
    "make-leaf": [make_leaf.propose],
    "reorder": [reorder.propose],
    "one-backward": [one_backward.propose],
    "zero-grad": [zero_grad.propose],
    "in-place-update": [in_place_update.propose],
    "restore-path": [restore_path.propose],
    "enable-grad": [enable_grad.propose],
    "grad-inputs": [asked_gradient.propose],
    "stable-form": [stable_form.propose],
    "safe-input": [safe_input.propose],
    "register": [register.propose],
    "hand-over": [optimizer.hand_over],
    "add-step": [optimizer.add_step],
}


def proposals(fault: Fault) -> Iterator[tuple[str, Proposal]]:
    """Yield every edit for a fault, with its family's name."""
    for name in fault.spec.repairing.families:
        yield from ((name, one) for propose in FAMILIES[name] for one in propose(fault))
    for name in fault.spec.repairing.wrong_edits:
        yield from (("tempting", one) for one in TEMPTING[name](fault))
