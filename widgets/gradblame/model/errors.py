"""The one exception that gradblame raises on purpose."""


class GradblameError(Exception):
    """Something that the user can put right. The message says what, and needs no traceback."""
