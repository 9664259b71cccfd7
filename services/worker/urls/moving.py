"""A worker's side of it: which process moves what, with whose credentials, and what is said of a failure."""

import asyncio
import json
import os
import re
import sys
import threading
from collections import defaultdict
from urllib.parse import unquote

from roost.formats import holds, url_secrets
from roost.formats.submit import launch, urls
from roost.formats.submit.paths import HIDDEN_PREFIX, scheme_of
from roost.services.platform.processes import DEFAULT_PATH
from roost.services.runtime.transfer import schemes
from roost.services.worker.files import inputs, outputs
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.plan import JOB_AD, MACHINE_AD, RunError, UploadError
from roost.services.worker.process import hooks, programs
from roost.services.worker.runs.run import Run
from roost.services.worker.tools import Tools
from roost.services.worker.urls.order import Order, Transfer

PROCESS = "roost.services.worker.urls.process"
# A transfer ends with its run, however long it takes.
NO_TIMEOUT_S = 365 * 86400.0
LEASE_LOOK_S = 1.0
MIN_SECRET_CHARS = 4
# How this machine reaches the network.
_OF_THE_MACHINE = ("http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR")


class UrlFiles:
    def __init__(self, tools: Tools, run: Run, plan: LocalPlan, inherited: dict[str, str]) -> None:
        self._tools, self._run, self._plan, self._inherited = tools, run, plan, inherited

    async def download(self) -> int:
        """The other inputs are in place, so credentials may be among them. Returns the size of all."""
        plan = self._plan
        await self._move([Transfer(url, plan.scratch.path) for url in inputs.urls_of(plan)], is_upload=False)
        return await self._tools.deputies.call(plan.owner, inputs.finish, plan, threading.Event())

    async def upload(self, status: int) -> None:
        """Only within the lease, after which another run of the job may be writing to the same URLs."""
        plan = self._plan
        try:
            found = await self._tools.deputies.call(
                plan.owner, outputs.uploads, plan, status, threading.Event()
            )
        except OSError as error:
            raise RunError(
                f"Cannot collect the job's outputs: {error}", holds.TRANSFER_OUTPUT_ERROR
            ) from None
        while found:
            while not self._has_lease():
                await asyncio.sleep(LEASE_LOOK_S)
            moving = asyncio.create_task(self._move([Transfer(*each) for each in found], is_upload=True))
            try:
                while self._has_lease() and not moving.done():
                    await asyncio.wait([moving], timeout=LEASE_LOOK_S)
            finally:
                moving.cancel()
                await asyncio.wait([moving])
            if not moving.cancelled():
                moving.result()
                return

    def _has_lease(self) -> bool:
        return self._tools.system.monotonic() < self._run.worker.lease.ends

    async def _move(self, transfers: list[Transfer], is_upload: bool) -> None:
        handlers = schemes.handlers(tuple(self._tools.settings.transfer_plugins))
        by_handler = defaultdict(list)
        for transfer in transfers:
            if (scheme := scheme_of(transfer.url)) not in handlers:
                raise self._failure(transfer, is_upload, f"this machine has nothing for {scheme}:// URLs")
            by_handler[handlers[scheme]].append(transfer)
        for handler, own in by_handler.items():
            await self._run_process(handler, own, is_upload)

    async def _run_process(
        self, handler: schemes.Handler, transfers: list[Transfer], is_upload: bool
    ) -> None:
        tools, plan = self._tools, self._plan
        revealed = [each._replace(url=self._revealed(each, is_upload)) for each in transfers]
        account = await tools.deputies.account_of(plan.owner)
        ids, variables = account.ids if account else None, self._variables(handler)
        order = json.dumps(Order(handler, is_upload, revealed, ids, plan.scratch.path, variables))
        # The job's own variables must not reach a Python that is still root.
        own = {
            name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_LIBRARY_"))
        }
        command, tag = [sys.executable, "-P", "-m", PROCESS], hooks.tag_for(self._run)
        try:
            said = await programs.run(
                tools.system, command, tag, NO_TIMEOUT_S, "/", own, order, inherits=False
            )
        except programs.ProgramError as error:
            raise self._failure(transfers[0], is_upload, f"the transfer {error}", error.status) from None
        if failure := re.search(rb'^\[[0-9]+, -?[0-9]+, ".*"\]$', said, re.MULTILINE):
            index, status, problem = json.loads(failure[0])
            raise self._failure(transfers[min(index, len(transfers) - 1)], is_upload, problem, status)

    def _revealed(self, transfer: Transfer, is_upload: bool) -> str:
        try:
            url = urls.revealed(transfer.url, self._inherited)
        except KeyError:
            raise self._failure(
                transfer, is_upload, "its credentials are lost. Submit the job again"
            ) from None
        return launch.substitute("a URL", url, self._plan.job, self._plan.slot)

    def _variables(self, handler: schemes.Handler) -> dict[str, str]:
        plan = self._plan
        # Another program could show the job a proxy's password.
        found = {
            name: value
            for name in _OF_THE_MACHINE
            if (value := os.environ.get(name)) and (handler.kind == "http" or "@" not in value)
        }
        keys = urls.KEY_FILES.values() if handler.kind == "fsspec" else ()
        found |= {"PATH": DEFAULT_PATH, **plan.settings.environment}
        found |= urls.for_program(self._inherited)
        found |= {name: self._inherited[name] for name in keys if name in self._inherited}
        found |= launch.environment(plan.job)
        if region := plan.text("AWSRegion"):
            found["AWS_REGION"] = region
        if proxy := plan.text("X509UserProxy"):
            found["X509_USER_PROXY"] = plan.scratch / os.path.basename(proxy)
        return found | {
            "_CONDOR_JOB_AD": plan.scratch / JOB_AD,
            "_CONDOR_MACHINE_AD": plan.scratch / MACHINE_AD,
        }

    def _failure(self, transfer: Transfer, is_upload: bool, problem: str, status: int | None = 0) -> RunError:
        """A server or a plug-in may quote any part of a credential, and the reason goes in the log."""
        given = self._inherited.items()
        secrets = [
            value for name, value in given if name.startswith(HIDDEN_PREFIX) or urls.is_secret_variable(name)
        ]
        pieces = {
            form for each in secrets for piece in urls.pieces_of(each) for form in (piece, unquote(piece))
        }
        problem = url_secrets.redacted(problem)
        for piece in sorted(pieces, key=len, reverse=True):
            problem = problem.replace(piece, "(hidden)") if len(piece) >= MIN_SECRET_CHARS else problem
        url = url_secrets.redacted(transfer.url) + transfer.below
        if is_upload:
            reason = f"Cannot upload the output to {url}: {problem.rstrip('.')}"
            return UploadError(reason, holds.TRANSFER_OUTPUT_ERROR, status)
        return RunError(f"Cannot transfer the input {url}: {problem}", holds.TRANSFER_INPUT_ERROR, status)
