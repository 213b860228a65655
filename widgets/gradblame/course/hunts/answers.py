"""Reads the kind and the line that a learner names in a hunt's cell."""

from __future__ import annotations

import re
from difflib import SequenceMatcher

from gradblame.course.catalog import no_such
from gradblame.course.hunts.generator import NO_FAULT, Hunt
from gradblame.course.hunts.kinds import NAMES
from gradblame.course.saved_notebooks import marked_lines
from gradblame.model.errors import GradblameError

MAGIC = "hunt"
_KIND = re.compile(r"#\s*kind\s*:(.*)", re.IGNORECASE)


def hunt_cell(name: str, hunt: Hunt) -> str:
    return f"%%{MAGIC} {name}\n{hunt.program}\n# kind: ?"


def named_kind(answer: str) -> str:
    """Return the kind on the last `# kind:` line that names one."""
    texts = ["-".join(re.findall(r"[a-z]+", text.lower())) for text in _KIND.findall(answer)]
    name = next(filter(None, reversed(texts)), "").replace("no-fault", NO_FAULT)
    if name and name not in NAMES:
        raise no_such("kind", name, NAMES)
    return name


def named_lines(answer: str, hunt: Hunt) -> set[int] | None:
    """Return the lines of the hunt's own program that the marked line stands for, if one is marked.

    By now the learner may have added probes, and changed or moved that line.
    """
    marked = marked_lines(answer)
    if len(marked) > 1:
        raise GradblameError("Mark only one line with `# guilty`.")
    if not marked:
        return None
    given, now, index = _code(hunt.program), _code(answer), marked[0] - 1
    if now[index].lower().startswith("guilty"):
        raise GradblameError("Put `# guilty` at the end of the guilty line, not on its own line.")
    if given.count(now[index]) == 1:
        return {given.index(now[index]) + 1}
    blocks = SequenceMatcher(None, given, now, autojunk=False).get_opcodes()
    tag, start, end, new_start, _ = next(each for each in blocks if each[3] <= index < each[4])
    if tag == "equal":
        return {start + index - new_start + 1}
    return set(range(start + 1, end + 1))


def right_lines(hunt: Hunt) -> set[int]:
    """Return the guilty lines, and those that the fix must change, which are right answers too."""
    correct = set(_code(hunt.solution))
    changed = (n for n, line in enumerate(_code(hunt.program), 1) if line not in correct)
    return {*hunt.guilty, *changed}


def is_answer_to(answer: str, hunt: Hunt) -> bool:
    given = set(_code(hunt.program))
    return len(given.intersection(_code(answer))) > len(given) / 2


def _code(program: str) -> list[str]:
    """Return the lines without their comments. One that is commented out counts as code."""
    return [line.lstrip("# \t").partition("#")[0].strip() for line in program.split("\n")]
