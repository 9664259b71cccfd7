"""http and https URLs: GET and PUT."""

import base64
import http.client
import os
import shutil
import urllib.error
import urllib.request
from urllib.parse import quote, unquote, urlsplit

from roost.formats.submit.paths import arrival_name
from roost.services.worker.urls.order import Transfer, TransferError

TIMEOUT_S = 60
CHUNK_BYTES = 1024 * 1024


def move(transfer: Transfer, is_upload: bool) -> None:
    try:
        if is_upload:
            _put(with_path(transfer.url, quote(transfer.below)), transfer.path)
        else:
            _get(transfer.url, arrival(transfer))
    except urllib.error.HTTPError as error:
        raise TransferError(str(error), may_pass=error.code == 429 or error.code >= 500) from None
    except (urllib.error.URLError, ConnectionError, TimeoutError, http.client.IncompleteRead) as error:
        raise TransferError(str(getattr(error, "reason", error)), may_pass=True) from None


def arrival(transfer: Transfer) -> str:
    """Where a download goes. Whatever is there is deleted, so that nothing is written through a link."""
    name = arrival_name(unquote(transfer.url.partition("://")[2].partition("?")[0].partition("#")[0]), False)
    if name == "." or (transfer.url.lower().startswith("http") and not urlsplit(transfer.url).path):
        raise TransferError("the URL does not end in a file's name")
    if os.path.islink(path := os.path.join(transfer.path, name)) or os.path.isfile(path):
        os.unlink(path)
    return path


def with_path(url: str, more: str) -> str:
    before, mark, query = url.partition("?")
    return before + more + mark + query


def _get(url: str, path: str) -> None:
    with (
        urllib.request.urlopen(_request(url, "GET"), timeout=TIMEOUT_S) as response,
        open(path, "wb") as file,
    ):
        shutil.copyfileobj(response, file, CHUNK_BYTES)
        if response.length:
            raise TransferError(f"the server stopped {response.length} bytes short", may_pass=True)


def _put(url: str, path: str) -> None:
    with open(path, "rb") as file:
        request = _request(url, "PUT")
        request.data = file
        request.add_header("Content-Length", str(os.fstat(file.fileno()).st_size))
        request.add_header("Content-Type", "application/octet-stream")
        urllib.request.urlopen(request, timeout=TIMEOUT_S).close()


def _request(url: str, method: str) -> urllib.request.Request:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise TransferError(f"{parts.scheme}:// needs a transfer plug-in, such as HTCondor's curl_plugin")
    user, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), method=method)
    if user:
        name, _, password = user.partition(":")
        pair = base64.b64encode(f"{unquote(name)}:{unquote(password)}".encode()).decode()
        # A redirect may lead to another server.
        request.add_unredirected_header("Authorization", f"Basic {pair}")
    return request
