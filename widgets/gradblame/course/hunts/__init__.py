"""Generated hunts: correct programs with one planted fault, or none. See docs/hunts.md."""
