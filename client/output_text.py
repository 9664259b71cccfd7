"""A job's output as text, for a terminal or a page."""

import re

# What is left of a line that was cut is dropped, unless it is longer than this.
MAX_SCRAP_CHARS = 200

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def as_text(data: bytes, is_cut: bool) -> str:
    """Safe to print: no colours, control characters as escapes, and only the last state of a progress bar."""
    lines = _COLOUR.sub("", data.decode(errors="replace")).split("\n")
    if is_cut and len(lines[0]) > MAX_SCRAP_CHARS:
        lines[0] = f"…{lines[0]}"
    elif is_cut and any(lines[1:]):
        del lines[0]
    text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
