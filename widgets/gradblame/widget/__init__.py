"""The Jupyter widget, and the kernel's answers to what is clicked in it."""

from gradblame.widget.widget import DiagnosisWidget

__all__ = ["DiagnosisWidget"]
