"""The error behind every fault in a file or an expression that a user wrote."""


class FormatError(ValueError):
    """The message says where the fault is, what it is and, where that is clear, how to fix it."""
