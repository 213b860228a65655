"""Writes hunts as a private sheet, in the format of docs/private-exercises.md."""

from __future__ import annotations

import json
from collections.abc import Sequence

from gradblame.course.hunts.generator import Hunt
from gradblame.course.hunts.kinds import TABLE, explanation
from gradblame.course.hunts.plain_run import right_run

_HEAD = """\
# Made by `gradblame hunts` from the seed {seed}.
# Keep this file and the seed private: each gives the solutions.
title = "Hunts"
intro = '''
Each program has one fault, or none. Its first lines say what it should do. Keep its data, sizes
and settings as they are.

{table}
'''
"""
_EXERCISE = """
[[exercises]]
id = "{id}"
title = "{hunt.title}"
name_the_line = true
explanation = '''{explanation}'''
starter = '''
{hunt.program}'''

[[exercises.solutions]]
program = '''
{hunt.solution}'''
"""


def sheet_text(name: str, seed: str, hunts: Sequence[Hunt]) -> str:
    """Return the TOML file. Each hunt is run first, to see that its fault shows."""
    parts = [_HEAD.format(seed=json.dumps(seed), table=TABLE)]
    for number, hunt in enumerate(hunts, 1):
        right_run(hunt)
        parts.append(
            _EXERCISE.format(id=f"{name}-{number}", hunt=hunt, explanation=explanation(hunt))
        )
    return "".join(parts)
