"""The parts of a URL that may be credentials: what comes before an @, and the query."""

import re
from collections.abc import Callable

# A password may hold a slash, as AWS's do. A port, or an IPv6 address, is no password.
_USER = re.compile(r"(?<=://)(?:[^/@:\[\s]*:(?![0-9]*(?:/|$))[^\s?]*?|[^/@\s?]+)(?=@[^@/]*(?:/|$))")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,40}://[^\s,;\"]+")
# A query with only these keys is left in sight.
_HARMLESS = {"directread", "dl", "download", "format", "pack", "raw", "recursive", "version", "versionid"}
_SURELY_SECRET = re.compile(r"sig|token|auth|key|pass|credential|secret")

HIDDEN = re.compile(r"\(hidden-([0-9]+)\)")


def replace_in_url(url: str, replacement: Callable[[str], str]) -> str:
    def replaced(part: str) -> str:
        return part if HIDDEN.fullmatch(part) else replacement(part)

    if url.lower().startswith("file://"):
        return url
    before, mark, query = url.partition("?")
    before = _USER.sub(lambda found: replaced(found[0]), before, count=1)
    return before + mark + (replaced(query) if query and not _keys(query) <= _HARMLESS else query)


def redacted(text: str) -> str:
    """For a message."""
    if "://" not in text:
        return text
    return _URL.sub(lambda url: replace_in_url(url[0], lambda _: "(hidden)"), text)


def secrets_in(text: str) -> list[str]:
    """Only what can hardly be anything else: a password, a signature, a token."""
    found: list[str] = []

    def note(part: str) -> str:
        if "$" not in part and (any(map(_SURELY_SECRET.search, _keys(part))) if "=" in part else ":" in part):
            found.append(part)
        return "-"

    if "://" in text:
        for url in _URL.findall(text):
            replace_in_url(url, note)
    return found


def _keys(query: str) -> set[str]:
    return {pair.partition("=")[0].lower() for pair in query.split("&")}
