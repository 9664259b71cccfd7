"""What is done with a run's files once its processes are gone: they are sent or kept, and put on disk."""

import asyncio
import contextlib
import logging
from typing import Any

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats import holds
from roost.services.runtime.objects import ObjectError, StoreFullError
from roost.services.worker.files.carrying import Carrier, Sent
from roost.services.worker.live_run import LiveRun
from roost.services.worker.plan import RunError

REMOVAL_LOOK_S = 1.0
# While runs wait in line for the slot, nothing waits for this one's report, so many can share a sync.
LINE_LINGER_S = 0.03

Ending = tuple[type[ev.FinalReport], dict[str, Any]]

logger = logging.getLogger(__name__)


class _CutShortError(Exception):
    pass


class Sender:
    def __init__(self, run: LiveRun, carrier: Carrier) -> None:
        self._run, self._carrier = run, carrier

    async def conclude(self, kind: type[ev.FinalReport], fields: dict[str, Any]) -> Ending:
        """The run's final report, which differs from the one given if its outputs cannot be sent."""
        run, moment, sent = self._run, fields["moment"], None
        if run.plan.transfers and kind is ev.RunExited:
            try:
                sent = await self._send_outputs(fields["exit_code"] or -(fields["exit_signal"] or 0))
            except _CutShortError:
                assert run.story.stopping
                kind, fields = ev.RunEvicted, {"reason": run.story.stopping.reason}
            except Exception as error:
                kind, fields = _failure("Cannot collect the job's outputs", error)
            sent = sent or await self._send_what_can_be([True])
        elif run.plan.transfers:
            # A lost run's job may be running elsewhere by now.
            sent = await self._send_what_can_be([] if kind is ev.RunLost else [False, True])
        is_all_in_store = sent is not None and run.plan.is_remote and not sent.left_behind.files
        if not is_all_in_store:
            is_in_line = not run.plan.transfers and run.host.pass_slot_on_early(run)
            try:
                await self._carrier.put_on_disk(LINE_LINGER_S if is_in_line else 0)
            except OSError as error:
                if kind is ev.RunExited:
                    kind, fields = _failure("Cannot put the job's outputs on disk", error)
        # A restarted worker comes here again.
        if sent and sent.left_behind.files and not run.story.count(ev.FilesKept):
            self._report_kept(sent, moment)
        return kind, fields | {"moment": moment, "outbox": sent.outbox if sent else None}

    async def keep_all(self) -> bool:
        sent = await self._send_what_can_be([])
        if sent and sent.left_behind.files:
            self._report_kept(sent, None)
            return True
        return False

    async def _send_outputs(self, status: int) -> Sent:
        """The job's work is done, so only a removal cuts this short, or any stop while the store is full."""
        story = self._run.story
        sending = asyncio.ensure_future(
            self._carrier.send_outputs(status, False, lambda: bool(story.stopping and story.stopping.removed))
        )
        try:
            while not sending.done():
                await asyncio.wait([sending], timeout=REMOVAL_LOOK_S)
                if story.stopping and story.stopping.removed and not sending.done():
                    raise _CutShortError
            return sending.result()
        except StoreFullError:
            raise _CutShortError from None
        finally:
            sending.cancel()

    async def _send_what_can_be(self, tries: list[bool]) -> Sent | None:
        """Each try says whether it is of the streams alone. If all fail, everything is kept."""
        for streams_only in tries:
            with contextlib.suppress(RunError, ObjectError, RefusedError, RuntimeError):
                return await self._carrier.send_outputs(None, streams_only, lambda: True)
        try:
            return await self._carrier.keep_all()
        except (OSError, ValueError, RuntimeError) as error:
            logger.warning("cannot keep the files of run %s: %s", self._run.match.run_id, error)
            return None

    def _report_kept(self, sent: Sent, moment: float | None) -> None:
        kept_s = float(self._run.host.settings.keep_files)
        self._run.report(ev.FilesKept, moment, kept_s=kept_s, **sent.left_behind._asdict())


def _failure(what: str, error: Exception) -> Ending:
    if isinstance(error, RunError):
        return ev.RunFailed, {"reason": str(error), "code": error.code, "subcode": error.subcode}
    if not isinstance(error, OSError | ObjectError | RefusedError):
        logger.error("%s", what, exc_info=error)
    number = getattr(error, "errno", None) or 0
    return ev.RunFailed, {
        "reason": f"{what}: {error}",
        "code": holds.TRANSFER_OUTPUT_ERROR,
        "subcode": number,
    }
