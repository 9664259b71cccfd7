"""The paths and URLs that a job names. No file is looked at here."""

import re

URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
# Names the spool that has a job's files, if the pool does not see its submitter's.
SPOOL_ID_ATTRIBUTE = "RoostSpool"
# False for a machine that sees the users' folders, but not the head's spools.
SEES_SPOOLS_ATTRIBUTE = "SeesSpools"
# The schemes of a job's URLs, but for file://. Every machine has the built-in ones.
SCHEMES_ATTRIBUTE, BUILT_IN_SCHEMES = "WantTransferPluginMethods", ("file", "http", "https")
# Lists the schemes that a machine has.
METHODS_ATTRIBUTE = "HasFileTransferPluginMethods"
# True for a job whose credentials were taken out of its attributes, and how their variables' names begin.
SECRETS_ATTRIBUTE, HIDDEN_PREFIX = "HasHiddenCredentials", "ROOST_HIDDEN_"


def absolute(folder: str, path: str) -> str:
    """Unlike os.path.normpath, this leaves "..", whose meaning depends on symbolic links."""
    if not path.startswith("/"):
        path = f"{folder}/{path}"
    if "/." in path or "//" in path or path.endswith("/"):
        return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))
    return path


def is_url(name: str) -> bool:
    return URL.match(name) is not None


def scheme_of(url: str) -> str:
    """In HTCondor, `token+https://` is an https URL that uses the credential `token`."""
    return url.partition("://")[0].rpartition("+")[2].lower()


def is_remote_url(name: str) -> bool:
    return is_url(name) and scheme_of(name) != "file"


def local_path(name: str) -> str:
    return name.removeprefix("file://")


def arrival_name(path: str, keeps_paths: bool) -> str:
    """Where a listed path arrives, in or out. For a folder with a trailing slash, only its contents do."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if keeps_paths and not path.startswith("/") and ".." not in parts:
        return "/".join(parts) or "."
    return "." if path.endswith("/") or parts[-1:] in ([], [".."]) else parts[-1]
