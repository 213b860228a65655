"""Decides how much of a kernel's history a trial must replay. See NOTE [Replaying a kernel]."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec import structs

from gradblame.kinds import spec_of
from gradblame.model.finding import Finding
from gradblame.model.site import Site
from gradblame.source import Program
from gradblame.trial.outcome import Outcome

_FEW_BACKWARD_CALLS = 3
"""For the second try. The first makes none, so that an edit cannot change the starting weights."""


def longer_replay(
    program: Program, control: Outcome, expected: Sequence[Finding]
) -> Program | None:
    """Return the program to try next, or None if this control run is the one to go by."""
    plan = program.replay
    if plan is None or control.stopped:
        return None
    if meets_fault(program, control, expected):
        first = _first_cell_that_saves(program, control.findings)
        if first >= plan.earlier:
            return None
        plan = structs.replace(plan, earlier=first)  # the reference must see that value saved
    elif control.replay.shortened and plan.backward_calls == 0:
        plan = structs.replace(plan, backward_calls=_FEW_BACKWARD_CALLS)
    elif plan.superseded:
        plan = structs.replace(plan, superseded=())
    elif control.replay.shortened and plan.backward_calls is not None:
        plan = structs.replace(plan, backward_calls=None)
    else:
        return None
    return structs.replace(program, replay=plan)


def meets_fault(program: Program, control: Outcome, expected: Sequence[Finding]) -> bool:
    """Return whether the run met a live finding again, at the same lines or at a better one."""
    if not expected:
        return bool(control.findings) or not control.error
    return any(
        found.kind == live.kind
        and (_is_same_line(program, live.blame, found.blame) or _is_better(program, live, found))
        and _is_same_line(program, _backward_of(live, found), found.needed)
        for live in expected
        for found in control.findings
    )


def replayed_like(program: Program, before: Program, control: Outcome) -> Program:
    """Return an edited program with the short cuts that the control has checked."""
    if before.replay is None or program.replay is None:
        return program
    plan = structs.replace(before.replay, known_errors=control.replay.errors)
    return structs.replace(program, replay=plan)


def _backward_of(live: Finding, found: Finding) -> Site | None:
    """A traceback may end inside a custom `backward`, below the call that a watch names."""
    callers = live.needed.callers if live.needed else ()
    return next((one for one in callers if str(one) == str(found.needed)), live.needed)


def _is_better(program: Program, live: Finding, found: Finding) -> bool:
    """Whether the replay has seen the fault begin before the live watch did."""
    is_earlier = any(
        found.blame and cell.file == found.blame.top.file for cell in program.cells[:-1]
    )
    return is_earlier or live.has_cause("input")


def _is_same_line(program: Program, live: Site | None, found: Site | None) -> bool:
    if live is None or found is None or live.file.startswith("<"):  # as the body of `%%time` is
        return True
    text = next((cell.text for cell in program.cells if cell.file == live.file), "")
    blank = text.count("\n", 0, len(text) - len(text.lstrip()))  # IPython alone does not count them
    alike = [
        cell.file for cell in program.cells if cell.text == text
    ]  # IPython has one name for all
    return any(
        PurePosixPath(site.file).name in (PurePosixPath(live.file).name, *alike)  # after a `chdir`
        and site.line in (live.line, live.line + blank)
        for site in (found, *found.callers)  # `%autoreload` can hide a decorated function's frame
    )


def _first_cell_that_saves(program: Program, findings: Sequence[Finding]) -> int:
    """Return the index of the first cell that was running when a faulty value was saved."""
    findings = [one for one in findings if not spec_of(one.kind).judging.adds_update]
    sites = [site for one in findings for site in (one.saved, *(edge.saved for edge in one.edges))]
    running = {
        top.file for site in sites if site and not (top := (site, *site.callers)[-1]).function
    }
    names = [cell.file for cell in program.cells]
    return min((names.index(name) for name in running if name in names), default=len(names))
