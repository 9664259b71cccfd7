"""Reading the text that users write: UTF-8, with or without a byte order mark, and any kind of line end."""

import os
import re
from typing import IO

from roost.formats.errors import FormatError, check_text, show

# Far above real use: a line for each job of the largest submission, twice over.
MAX_FILE_BYTES = 256 * 2**20
MAX_FILE_LINES = 4_000_000
# A read sets aside all the memory that it is asked to fill, which costs more than reading a small file.
_USUAL_BYTES = 64 * 1024


def read_text(
    path: str | os.PathLike[str], max_bytes: int = MAX_FILE_BYTES, what: str = "", comments: str = ""
) -> str:
    """The text of a file, or of standard input for the string "-". `what` is what faults call it.

    A line that begins with the pattern `comments` may be in any encoding.
    """
    what = what or ("standard input" if path == "-" else show(os.fspath(path)))
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            return read_stream(file, what, max_bytes, comments)
    except OSError as fault:
        raise FormatError(f"cannot read {what}: {fault.strerror}") from None


def read_stream(file: IO[bytes], what: str, max_bytes: int = MAX_FILE_BYTES, comments: str = "") -> str:
    data = file.read(min(_USUAL_BYTES, max_bytes + 1))
    if len(data) == _USUAL_BYTES:
        data += file.read(max_bytes + 1 - len(data))
    if len(data) > max_bytes:
        limit = f"{max_bytes >> 20} MiB" if max_bytes >> 20 else f"{max_bytes >> 10} KiB"
        raise FormatError(f"{what} is over the limit of {limit}")
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_FILE_LINES:
        raise FormatError(f"{what} is over the limit of {MAX_FILE_LINES:,} lines")
    if comments and not data.isascii():
        comment = rb"(?<![^\r\n])(?:\xef\xbb\xbf)?[ \t]*+(?:%s)[^\r\n]*" % comments.encode()
        data = re.sub(comment, lambda line: line[0].decode(errors="replace").encode(), data)
    try:
        return check_text(unix_lines(data.decode("utf-8-sig")), what)
    except UnicodeDecodeError as fault:
        line = fault.object.count(b"\n", 0, fault.start) + 1
        raise FormatError(f"line {line} of {what} is not UTF-8 text. Save it as UTF-8") from None


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def split_lines(text: str) -> list[str]:
    # str.splitlines would also break at form feeds and Unicode separators, which are data here.
    return unix_lines(text).split("\n")
