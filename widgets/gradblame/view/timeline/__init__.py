"""Orders a graph's events for the slider."""
