"""Builds the static site: `make site`, or `python -m website`."""
