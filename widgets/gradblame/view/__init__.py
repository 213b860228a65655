"""Data in; text, DOT, SVG and HTML out."""
