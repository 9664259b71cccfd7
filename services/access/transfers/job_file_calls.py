"""Answering a job's requests about files, each once."""

import asyncio
import base64
import errno

from roost.events.errors import RefusedError
from roost.formats.submit.spooling import OUTPUTS_ATTRIBUTE
from roost.protocol import calls
from roost.protocol.job_requests import FileAnswer, UseFile
from roost.services.access.transfers import job_files
from roost.services.model.pool import Pool
from roost.services.model.run import Run
from roost.services.runtime.deputies import Deputies

MAX_REMEMBERED = 10_000


class JobFileCalls:
    def __init__(self, pool: Pool, deputies: Deputies) -> None:
        self._pool, self._deputies = pool, deputies
        # The last changes, since an answer may be lost, and an append must not be made twice.
        self._changes: dict[tuple[object, str], asyncio.Future[bytes]] = {}

    async def answer(self, request: UseFile, run: Run) -> bytes:
        job = self._pool.clusters[run.match.cluster].ad(run.match.proc)
        if job.evaluate("WantIOProxy") not in (True, 1) and not run.match.hosts:
            raise RefusedError("the job lacks want_io_proxy = true")
        # A spooled job's own folder is a copy, which is deleted with whatever was put there.
        folder = job.evaluate("SUBMIT_Iwd" if OUTPUTS_ATTRIBUTE in job else "Iwd")
        umask = job.evaluate("JobUmask")
        given = request, run.owner, str(folder), umask if isinstance(umask, int) else 0o022
        if request.operation in job_files.READING:
            return await self._use(*given)
        if (key := (request.run_id, request.token)) not in self._changes:
            if len(self._changes) >= MAX_REMEMBERED:
                del self._changes[next(iter(self._changes))]
            self._changes[key] = asyncio.ensure_future(self._use(*given))
        return await asyncio.shield(self._changes[key])

    async def _use(self, request: UseFile, owner: str, folder: str, umask: int) -> bytes:
        asked = request.operation, request.words, request.numbers, base64.b64decode(request.base64)
        try:
            data = await self._deputies.call(owner, job_files.use, folder, umask, *asked)
        except OSError as error:
            return calls.encode(FileAnswer(errno=error.errno or errno.EIO))
        except (ValueError, OverflowError):
            return calls.encode(FileAnswer(errno=errno.EINVAL))
        return calls.encode(FileAnswer(base64.b64encode(data).decode()))
