"""Finds a generated hunt for a test."""

from itertools import count

from gradblame.course.hunts.generator import hunt


def seed_of(title, kind, text=""):
    """Return the first seed of that program and kind, whose fault replaces this text."""
    for seed in map(str, count()):
        made = hunt(seed)
        if title in made.title and made.kind == kind and (not text or text in made.fault.old):
            return seed
    raise AssertionError


def planted(title, kind, text=""):
    return hunt(seed_of(title, kind, text))


def answered(program, kind="?", line=None):
    """Return the body of a hunt's cell, with that kind named and that line marked."""
    lines = program.split("\n")
    if line:
        lines[line - 1] += "  # guilty"
    return "\n".join([*lines, f"# kind: {kind}"])
