"""The error behind every fault in a file or an expression that a user wrote."""


class FormatError(ValueError):
    """The message says where the fault is, what it is and, where that is clear, how to fix it."""


def show(text: str) -> str:
    """A user's text, cut to fit in a message."""
    if "://" in text:
        from roost.formats.url_secrets import redacted

        text = redacted(text)
    return f"'{text}'" if len(text) <= 200 else f"'{text[:120]} ... {text[-60:]}'"


def check_text(text: str, what: str) -> str:
    """Refuse text that neither a process's arguments nor the log can carry."""
    if "\0" in text:
        raise FormatError(f"{what} holds a NUL character. Use plain UTF-8 text")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise FormatError(f"{what} holds bytes that are not UTF-8. Use plain UTF-8 text") from None
    return text
