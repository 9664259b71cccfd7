"""When a run's outputs are landed, how often that is tried, and what is said of it."""

import contextlib
import random
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from roost.events import models as ev
from roost.protocol.commands import MAX_REASON_CHARS
from roost.services.access.agenda import Agenda, Pause, Plan, Slots
from roost.services.access.effects import DiscardOutbox, Land, Landed, NotLanded
from roost.services.model.run import Run

MAX_LANDINGS_FOR_EACH_OWNER = 16
LANDING_TRIES = 3
DISK_LOOK_S = 5.0


class Deliveries:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda, self._under_way = agenda, set[Run]()
        self._slots = defaultdict[str, Slots](lambda: Slots(agenda, MAX_LANDINGS_FOR_EACH_OWNER))

    def land(self, runs: Iterable[Run], again: bool) -> None:
        for run in runs:
            if run.outbox is not None and run.awaits_landing and run not in self._under_way:
                self._under_way.add(run)
                status = (run.exit.exit_code, run.exit.exit_signal) if run.exit else (None, None)
                land = Land(run.owner, run.match.run_id, run.outbox, *status, again)
                self._agenda.begin(self._deliver(run, land, run.is_closed))

    def _deliver(self, run: Run, land: Land, is_retry: bool) -> Plan[None]:
        outcome = yield from self._slots[run.owner].run(self._try(run, land))
        if isinstance(outcome, NotLanded):
            reason = outcome.reason[:MAX_REASON_CHARS].encode(errors="replace").decode()
            self._agenda.record(
                ev.OutputsFailed,
                **about(run),
                reason=reason,
                errno=outcome.errno or 0,
                outputs=outcome.outputs,
            )
        else:
            files, output_bytes, replaced = outcome
            if replaced:
                kept_as = replaced[0].encode(errors="replace").decode()
                self._agenda.record(ev.FilesReplaced, **about(run), files=len(replaced), kept_as=kept_as)
            self._agenda.record(ev.OutputsLanded, **about(run), files=files, output_bytes=output_bytes)
            if is_retry and land.outbox.startswith("/"):
                with contextlib.suppress(OSError):
                    yield from DiscardOutbox(run.owner, land.outbox)
        self._under_way.remove(run)

    def _try(self, run: Run, land: Land) -> Plan[Landed | NotLanded]:
        tries = 1
        while isinstance(outcome := (yield from land), NotLanded) and outcome.passing:
            if outcome.passing == "disk full":
                if run.delay is None:
                    self._agenda.record(ev.TransferDelayed, **about(run), reason=outcome.reason)
                # Uneven, so that two which each fit alone do not keep filling the disk together.
                spread = random.Random(f"{land.run_id} {self._agenda.now}").uniform(0.5, 2)
                yield from Pause(DISK_LOOK_S * spread)
            elif tries < LANDING_TRIES:
                tries, land = tries + 1, replace(land, again=True)
            else:
                break
        return outcome


def about(run: Run) -> dict[str, Any]:
    return dict(zip(("cluster", "proc", "run"), run.match.run_id, strict=True))
