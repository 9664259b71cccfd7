"""HTCondor's file transfer plug-ins, in both forms of their protocol."""

import os
import subprocess
from pathlib import Path
from urllib.parse import quote

from roost.formats.classad import ClassAd, unparse
from roost.formats.classad.files import read_ads
from roost.formats.submit.paths import scheme_of
from roost.services.worker.urls import web
from roost.services.worker.urls.order import Order, Transfer, TransferError

_QUOTING_SCHEMES = ("http", "https", "dav", "davs", "ftp")


def move_all(order: Order, home: str) -> None:
    """The plug-in reads an ad for each file, and writes one for each that it has tried."""
    pairs = [_pair(each, order.is_upload) for each in order.transfers]
    asked, answered = Path(home, "transfers"), Path(home, "results")
    asked.write_text(
        "".join(unparse(ClassAd({"LocalFileName": path, "Url": url})) + "\n" for url, path in pairs)
    )
    answered.unlink(missing_ok=True)
    words = ["-infile", str(asked), "-outfile", str(answered), *["-upload"] * order.is_upload]
    status, said = _run(order.handler.program, words)
    results = list(read_ads(answered)) if answered.exists() else []
    outcomes = [ad for ad in results if "TransferSuccess" in ad]
    urls = [url for url, _ in pairs]
    for ad in outcomes:
        if ad.evaluate("TransferSuccess") is not True:
            url, problem = str(ad.evaluate("TransferUrl")), ad.evaluate("TransferError")
            raise TransferError(
                problem if isinstance(problem, str) else said, urls.index(url) if url in urls else 0, status
            )
    if status:
        raise TransferError(said, status=status)
    # Outputs are deleted here once they count as delivered.
    if len(outcomes) < len(pairs):
        raise TransferError(f"the plug-in reported on {len(outcomes)} of {len(pairs)} file(s)", len(outcomes))


def move_one(program: str, transfer: Transfer, is_upload: bool) -> None:
    url, path = _pair(transfer, is_upload)
    status, said = _run(program, [path, url] if is_upload else [url, path])
    if status:
        raise TransferError(said, status=status)


def _pair(transfer: Transfer, is_upload: bool) -> tuple[str, str]:
    if not is_upload:
        return transfer.url, web.arrival(transfer)
    below = quote(transfer.below) if scheme_of(transfer.url) in _QUOTING_SCHEMES else transfer.below
    return web.with_path(transfer.url, below), transfer.path


def _run(program: str, words: list[str]) -> tuple[int, str]:
    done = subprocess.run([program, *words], stdin=subprocess.DEVNULL, capture_output=True)
    said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
    return done.returncode, f"{os.path.basename(program)} exited with {done.returncode}: {said}".rstrip(": ")
