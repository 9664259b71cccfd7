"""The error behind every fault in a file or an expression that a user wrote."""


class FormatError(ValueError):
    """The message says where the fault is, what it is and, where that is clear, how to fix it."""


def show(text: str) -> str:
    """A user's text, cut to fit in a message."""
    return f"'{text}'" if len(text) <= 200 else f"'{text[:120]} ... {text[-60:]}'"
