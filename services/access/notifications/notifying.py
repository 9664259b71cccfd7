"""When a notification is sent through each channel, how often that is tried, and what is said of it."""

import itertools
import logging
from dataclasses import dataclass, field
from email.message import EmailMessage

from roost.events.errors import RefusedError
from roost.events.models import NotificationSent
from roost.services.access.agenda import Agenda, Pause, Plan, Slots
from roost.services.access.effects import Compose, Refusal, Send
from roost.services.access.notifications.notices import Notice, Notices, one_line
from roost.services.model.settings import NotifySettings

SEND_AGAIN_S = (1, 10, 60)
MAX_PROBLEM_CHARS = 20_000
# SMTP's refusals from this code on are for good.
FINAL = 500

logger = logging.getLogger(__name__)


@dataclass
class _Sending:
    """One message's way through one channel."""

    channel: str
    message: EmailMessage
    is_over: bool = False
    problem: str | None = None
    # By SMTP: the last word on each recipient that does not have it.
    refusals: dict[str, Refusal] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        refused = [f"smtp: {to} was refused: {code} {text}" for to, (code, text) in self.refusals.items()]
        return [self.problem, *refused] if self.problem else refused


class Notifier:
    """A crash between sending and recording repeats a message, which is better than dropping one."""

    def __init__(self, agenda: Agenda, notices: Notices, settings: NotifySettings) -> None:
        self._agenda, self._owed, self._begun_through = agenda, notices.owed, -1
        chosen = {"file": settings.file, "command": settings.command, "smtp": settings.smtp_host}
        # With none chosen, messages go to a file, so that none is dropped.
        names = [name for name, value in chosen.items() if value] or ["file"]
        self._channels = {name: Slots(agenda, 1) for name in names}
        self._first_tries, self._failing = Slots(agenda, 1), set[str]()

    def attend(self) -> None:
        new = itertools.takewhile(lambda one: one.cause > self._begun_through, reversed(self._owed.values()))
        for notice in reversed(list(new)):
            self._begun_through = notice.cause
            self._agenda.begin(self._notify(notice))

    def _notify(self, notice: Notice) -> Plan[None]:
        try:
            sendings = yield from self._first_tries.run(self._try_first(notice))
        except Exception as error:
            # An odd address makes `email` raise errors of any kind.
            return self._record(notice, [str(error)])
        if not all(each.is_over for each in sendings):
            # The messages behind it do not wait.
            for pause_s in SEND_AGAIN_S:
                if left := [each for each in sendings if not each.is_over]:
                    yield from Pause(pause_s)
                    yield from self._try(left)
            self._failing |= {each.channel for each in sendings if each.problem}
        return self._record(notice, [problem for each in sendings for problem in each.problems])

    def _try_first(self, notice: Notice) -> Plan[list[_Sending]]:
        message = yield from Compose(notice)
        yield from self._try(sendings := [_Sending(channel, message) for channel in self._channels])
        return sendings

    def _try(self, sendings: list[_Sending]) -> Plan[None]:
        for each in sendings:
            final = {address: why for address, why in each.refusals.items() if why.code >= FINAL}
            send = Send(each.channel, each.message, [one for one in each.refusals if one not in final])
            try:
                each.refusals = final | (yield from self._channels[each.channel].run(send))
                each.problem, each.is_over = None, all(why.code >= FINAL for why in each.refusals.values())
                self._failing.discard(each.channel)
            except Exception as error:
                each.problem = f"{each.channel}: {error}"
                # A channel that is down is not waited for four times with every message.
                each.is_over = isinstance(error, RefusedError) or each.channel in self._failing

    def _record(self, notice: Notice, problems: list[str]) -> None:
        problem = "; ".join(problems)[:MAX_PROBLEM_CHARS].encode(errors="replace").decode() or None
        if problem:
            logger.warning("cannot notify of %s: %s", notice.subject[:80], one_line(problem))
        self._agenda.record(
            NotificationSent, cluster=notice.cluster, proc=notice.proc, cause=notice.cause, problem=problem
        )
