"""Telling the administrator: in the problem log, and through a command or a webhook."""

import asyncio
import json
import logging
import os
import subprocess
import urllib.request
from collections.abc import Callable
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Literal

from roost.services.model.settings.operations import AlertSettings
from roost.services.runtime.problems import Reporter

Kind = Literal["machine", "head", "service", "log", "disk"]

SEND_AGAIN_S = (1, 5, 30)
TIMEOUT_S = 20
MAX_WAITING = 1000

logger = logging.getLogger(__name__)

Channel = Callable[[AlertSettings, dict[str, str]], str | None]


class Alerts:
    def __init__(self, settings: Callable[[], AlertSettings], problems: Reporter, sender: str) -> None:
        self._settings = settings
        self._problems = problems
        self._sender = sender
        # One each, so that a channel that is down does not hold the other up.
        self._waiting: dict[Channel, asyncio.Queue[dict[str, str]]] = {
            channel: asyncio.Queue(MAX_WAITING) for channel in (_run_command, _post)
        }

    def tell(self, kind: Kind, name: str, is_wrong: bool, text: str) -> None:
        state: Literal["alert", "recovered"] = "alert" if is_wrong else "recovered"
        logger.info("%s: %s", state, text)
        self._problems.add(state, text)
        at = datetime.now(UTC).isoformat(timespec="seconds")
        alert = {"state": state, "kind": kind, "name": name, "text": text, "from": self._sender, "at": at}
        for waiting in self._waiting.values():
            if waiting.full():
                waiting.get_nowait()
            waiting.put_nowait(alert)

    async def deliver(self) -> None:
        await asyncio.gather(*map(self._deliver, self._waiting))

    async def _deliver(self, channel: Channel) -> None:
        problem = None
        while True:
            alert = await self._waiting[channel].get()
            # A channel that is down is not waited for again with every alert behind this one.
            for pause_s in (0,) if problem else (0, *SEND_AGAIN_S):
                await asyncio.sleep(pause_s)
                if (problem := await asyncio.to_thread(channel, self._settings(), alert)) is None:
                    break
                logger.warning("cannot send the alert %r: %s", alert["text"], problem)


def _run_command(settings: AlertSettings, alert: dict[str, str]) -> str | None:
    if not settings.command:
        return None
    try:
        done = subprocess.run(
            settings.command,
            input=json.dumps(alert).encode() + b"\n",
            env=os.environ | {"ROOST_ALERT": alert["text"]},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return f"`alerts.command` did not end within {TIMEOUT_S} s"
    except (OSError, ValueError) as error:
        return f"`alerts.command` cannot be started: {error}"
    return f"`alerts.command` ended with status {done.returncode}" if done.returncode else None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, and the alert would be lost unnoticed."""

    def redirect_request(self, *_: object) -> None:
        return None


def _post(settings: AlertSettings, alert: dict[str, str]) -> str | None:
    if not settings.webhook:
        return None
    try:
        request = urllib.request.Request(
            settings.webhook, json.dumps(alert).encode(), {"Content-Type": "application/json"}
        )
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_S).close()
    except OSError as error:
        return f"`alerts.webhook`: {error}"
    except (HTTPException, ValueError) as error:
        # Its text may hold the URL, which is a secret.
        return f"`alerts.webhook`: {type(error).__name__}"
    return None
