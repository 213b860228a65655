"""A finding in, candidate edits out: each one tried in a trial, and ranked."""

from gradblame.repair.search import apply, find_fixes

__all__ = ["apply", "find_fixes"]
