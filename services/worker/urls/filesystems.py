"""URLs that fsspec serves. With none of the owner's credentials, a back end is told to look for no others."""

import importlib
import os
import re
from typing import Any
from urllib.parse import unquote, urlsplit

from roost.formats.submit.paths import arrival_name
from roost.formats.submit.urls import KEY_FILES
from roost.services.worker.urls.order import Transfer, TransferError

# What the back ends import only once they are at work.
LATE_IMPORTS = ("concurrent.futures.thread", "importlib.readers", "mimetypes", "netrc")
_AMAZON = re.compile(r"(.+)\.s3[.-](?:([a-z0-9-]+)\.)?amazonaws\.com")


def load(schemes: set[str]) -> None:
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    for scheme in schemes:
        importlib.import_module("fsspec").get_filesystem_class(scheme)


def move(transfer: Transfer, is_upload: bool) -> None:
    system, path = _open(transfer.url)
    if is_upload:
        system.put_file(transfer.path, path + transfer.below)
        return
    top = os.path.join(transfer.path, arrival_name(path, False))
    try:
        is_folder = system.info(path)["type"] == "directory"
    except FileNotFoundError:
        raise TransferError("there is no such file", status=2) from None
    if not is_folder:
        _get(system, path, top)
        return
    for found in system.find(path):
        name = found.removeprefix(path.rstrip("/") + "/")
        if name.startswith("/") or ".." in name.split("/"):
            raise TransferError(f"it holds {name!r}, which cannot be a file's name")
        # Some programs mark a folder with an empty object.
        if name and not name.endswith("/"):
            _get(system, found, os.path.join(top, name))


def _get(system: Any, path: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.lexists(target):
        os.unlink(target)
    system.get_file(path, target)


def _open(url: str) -> tuple[Any, str]:
    """The class is chosen by the scheme alone, so a chain such as `s3://a::file://b` leads nowhere else."""
    fsspec = importlib.import_module("fsspec")
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme == "s3":
        options, path = s3_options(rest, dict(os.environ))
        os.environ.update(AWS_EC2_METADATA_DISABLED="true", BOTO_CONFIG=os.devnull)
    elif scheme in ("ftp", "sftp"):
        parts = urlsplit(url)
        user = {"username": parts.username, "password": parts.password}
        options = {"host": parts.hostname, **{name: unquote(text) for name, text in user.items() if text}}
        if parts.port:
            options["port"] = parts.port
        path = unquote(parts.path)
    elif scheme in ("gs", "gcs"):
        options, path = {"token": os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or "anon"}, rest
    else:
        keys = ("ACCOUNT_KEY", "CONNECTION_STRING", "SAS_TOKEN", "CLIENT_SECRET")
        options, path = {"anon": not any(f"AZURE_STORAGE_{key}" in os.environ for key in keys)}, rest
    return fsspec.filesystem(scheme, **options), path


def s3_options(rest: str, variables: dict[str, str]) -> tuple[dict[str, Any], str]:
    """For what follows `s3://`. Returns s3fs's options, and the bucket with the key."""
    options: dict[str, Any] = {"use_listings_cache": False}
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    key, secret = (variables.get(name) for name in KEY_FILES.values())
    is_htcondors = key is not None
    if user := re.match(r"([^/@:]+):([^@]+)@", rest):
        key, secret, rest = unquote(user[1]), unquote(user[2]), rest[user.end() :]
    host, _, below = rest.partition("/")
    if amazon := _AMAZON.fullmatch(host):
        rest, region = f"{amazon[1]}/{below}", amazon[2] or region
    elif is_htcondors and "." in host:
        options["endpoint_url"], rest = f"https://{host}", below
    if key:
        options |= {"key": key, "secret": secret}
    named = (
        "AWS_ACCESS_KEY_ID",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    )
    options["anon"] = not (key or any(map(variables.get, named)))
    options["client_kwargs"] = {"region_name": region} if region else {}
    return options, rest
