"""Open a private sheet as a learner's kernel does."""

import nbformat


def sheet_in(path):
    """Run a notebook's set-up cell, and return its `Sheet`."""
    variables = {}
    exec(next(c.source for c in nbformat.read(path, 4).cells if c.id == "set-up"), variables)
    return variables["sheet"]
