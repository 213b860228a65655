"""Keeps a trial from touching anything outside itself. `protection.py` puts the parts together."""
