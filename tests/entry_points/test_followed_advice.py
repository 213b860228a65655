"""In a messy notebook, the steps after Use this give the gradients that were judged.

GRADBLAME_NOTEBOOK_SEED draws other notebooks, and GRADBLAME_NOTEBOOKS sets how many.
"""

import ast
import json
import os
import random
from pathlib import Path

import pytest

from support.live_notebook import LiveNotebook

SEED = os.environ.get("GRADBLAME_NOTEBOOK_SEED", "0")
COUNT = int(os.environ.get("GRADBLAME_NOTEBOOKS", "3"))
CASES = Path(__file__).parents[1] / "cases"
GOLDEN = CASES.with_name("golden") / "fixes"
FAULTY = [
    label.parent.name
    for label in sorted(CASES.glob("*/truth.json"))
    if json.loads(label.read_text()).get("verdicts")
    if json.loads((GOLDEN / f"{label.parent.name}.json").read_text())["best"]
]

# The norm of each gradient in the edit's trial.
JUDGED = """
from gradblame.trial import Judge
from gradblame.trial.judging.replay_search import replayed_like
judge = bench._cell.judge_with(limits)
edited = replayed_like(bench._program.with_texts({edit!r}), judge.before, judge.control())
histories = Judge(edited, limits, entropy=judge.entropy).sampled().trace.histories
norms = [one.norm for h in histories for one in h.applied or h.left or h.read]
"""
# Notes the norm of each gradient in the kernel, after each backward call and before each step.
LISTEN = """
import sys, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
def listen(norms=sys.__dict__.setdefault("live_norms", []), backward=torch.autograd.backward):
    leaves = {}
    def note(*_):
        with torch.no_grad():
            norms.extend(one.grad.double().norm().item() for one in leaves if one.grad is not None)
    def noting(tensors, *args, **options):
        roots = [tensors] if isinstance(tensors, torch.Tensor) else tensors
        waiting, seen = [one.grad_fn for one in roots], {None}
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += [one for one, _ in node.next_functions]
                leaves.update({node.variable: None} if hasattr(node, "variable") else {})
        backward(tensors, *args, **options)
        note()
    def noting_result(*args, **options):
        result = grad(*args, **options)
        norms.extend(one.double().norm().item() for one in result if one is not None)
        return result
    grad, hook = torch.autograd.grad, register_optimizer_step_pre_hook(note)
    vars(torch.autograd).update(backward=noting, grad=noting_result)
    norms.clear()
    sys.stop_listening = lambda: (
        hook.remove(), vars(torch.autograd).update(backward=backward, grad=grad))
listen()
"""


def cells_of(case, draw):
    """Splits a case between its statements. The steps put no random numbers back, so each seeds."""
    text = (CASES / case / "case.py").read_text()
    lines, body = text.splitlines(), ast.parse(text).body
    ends = [one.end_lineno for one in body[:-1] if draw.random() < 0.5] + [len(lines)]
    parts = ("\n".join(lines[a:b]).strip() for a, b in zip([0, *ends], ends, strict=False))
    return [f"import torch; torch.manual_seed({n})\n{part}" for n, part in enumerate(parts)]


def run_messily(notebook, draw):
    """Runs a cell too early, a first part twice, and the cells down to the first error.

    Then it runs the last few of those again, and returns the index of the last.
    """
    cells = range(len(notebook.texts))
    notebook.run(draw.choice(cells))
    for stop in (draw.choice(cells), len(cells)):
        for index in cells[:stop]:
            if notebook.run(index).error:
                break
    notebook.run(*cells[draw.randint(0, index) : index + 1])
    return index


@pytest.mark.parametrize("case", random.Random(SEED).sample(FAULTY, min(COUNT, len(FAULTY))))
def test_the_live_gradients_are_those_that_were_judged(kernel, case):
    draw = random.Random(f"{SEED} {case}")
    notebook = LiveNotebook(kernel, *cells_of(case, draw))
    if draw.random() < 0.5:
        notebook.add("%load_ext gradblame")
        notebook.texts.pop()
    failed = run_messily(notebook, draw)
    report = notebook.add("%load_ext gradblame\n%gradblame").text
    fix = notebook.best_fix()
    if not fix and "merge the cells" in str(notebook.ask("bench._search.notes")):
        notebook.texts[failed] = "\n".join(notebook.texts[failed:-1])
        report = notebook.run(failed, len(notebook.texts) - 1).text
        fix = notebook.best_fix()
    assert fix, report
    judged = notebook.ask("norms", JUDGED.format(edit=fix["edit"]))
    advice = notebook.use(fix)

    kernel.run(f"exec({LISTEN!r}, {{}})", history=False)
    try:
        notebook.follow(advice)
    finally:
        kernel.run("__import__('sys').stop_listening()", history=False)
    live = notebook.ask("__import__('sys').live_norms")
    missed = [norm for norm in judged if pytest.approx(norm, rel=1e-4, abs=1e-7) not in live]
    assert judged
    assert missed == [], advice["text"]
