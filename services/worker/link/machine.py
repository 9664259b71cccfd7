"""The machine that a link is to its own pool: it offers what the far end has."""

import contextlib
from collections.abc import Callable

from roost.events.models import Link, Offer
from roost.formats.classad import ClassAd, Stored, parse, to_stored
from roost.formats.submit.paths import METHODS_ATTRIBUTE, SEES_SPOOLS_ATTRIBUTE
from roost.protocol.home import write_private
from roost.protocol.links import PREFIX, SLURM
from roost.protocol.orders import Start
from roost.services.model.settings import Settings
from roost.services.runtime.transfer import schemes
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.link.far_end import Survey
from roost.services.worker.link.work import for_staging
from roost.services.worker.machine.local import LocalMachine
from roost.services.worker.runs.run import Run
from roost.services.worker.tools import Tools

# So much for each cpu that only cpus ever limit what a link takes. The far end judges the rest.
MEMORY_MB_PER_CPU, DISK_KB_PER_CPU = 2**22, 2**34
# For each job that has just started there, so many more are kept on their way, as short jobs need.
AHEAD_PER_START = 2


class LinkMachine(LocalMachine):
    def __init__(self, tools: Tools, offered: Settings) -> None:
        name = offered.machine.removeprefix(PREFIX)
        self._most_cpus = offered.slurm.cpus if name == SLURM else offered.flock[name].cpus
        self._start = "true" if name == SLURM else offered.flock[name].start
        # Runs may be alive there, so the scheduler must know for how long, even with the far end away.
        self._file, self.survey = tools.folder / "link.json", Survey(Link(name=name), 0, 0)
        with contextlib.suppress(OSError, ValueError):
            self.survey = Survey(Link.model_validate_json(self._file.read_bytes()), 0, 0)
        self.problem: str | None = f"it has yet to reach {name}"
        self._cpus = 0
        super().__init__(tools, offered)

    def plan(self, order: Start) -> LocalPlan:
        scratch = self._tools.scratch_space.scratch_of(str(order.job.get("Owner", "")), order.match.run_id)
        return LocalPlan(for_staging(order), self._ad_for_jobs, scratch.path, self._tools.settings)

    async def feed_attributes(self, on_news: Callable[[], None]) -> None:
        pass

    async def try_runtimes(self, on_news: Callable[[], None]) -> None:
        pass

    def sense(self, runs: list[Run]) -> None:
        pass

    def look_at_disk(self) -> str | None:
        return self._lack_of_disk() or self.problem

    def take(self, survey: Survey) -> None:
        if survey.link != self.survey.link:
            write_private(self._file, survey.link.model_dump_json().encode())
        self.survey, self.problem = survey, None
        self._cpus = self._cpus or survey.free_cpus + survey.queued_cpus
        self._make_offer()

    def fit_offer(self, running_cpus: int, starts_of_late: int) -> bool:
        """Returns whether it has changed. That is an event, so its cpus double, and are slow to fall."""
        queued = max(self.survey.queued_cpus, AHEAD_PER_START * starts_of_late)
        wanted = running_cpus + self.survey.free_cpus + queued
        if wanted <= self._cpus < 4 * wanted:
            return False
        earlier, self._cpus = self.offer.cpus, wanted and 1 << (wanted - 1).bit_length()
        if has_changed := min(self._cpus, self._most_cpus) != earlier:
            self._make_offer()
        return has_changed

    def _make_offer(self) -> None:
        link, machine, cpus = self.survey.link, self._settings.machine, min(self._cpus, self._most_cpus)
        amounts = {"Cpus": cpus, "Memory": cpus * MEMORY_MB_PER_CPU, "Disk": cpus * DISK_KB_PER_CPU}
        attributes: dict[str, Stored] = {
            **_in_common(link),
            "MyType": "Machine",
            "TargetType": "Job",
            "Machine": machine,
            "Name": f"slot1@{machine}",
            **amounts,
            **{f"Total{name}": amount for name, amount in amounts.items()},
            "TotalGPUs": 0,
            SEES_SPOOLS_ATTRIBUTE: True,
            METHODS_ATTRIBUTE: ",".join(schemes.handlers(tuple(self._settings.transfer_plugins))),
            "FileSystemDomain": self._tools.address.domain,
            "LinkedPool": link.name,
            "Requirements": to_stored(parse(self._start)),
        }
        self._plain_offer = Offer(
            cpus=cpus, memory_mb=amounts["Memory"], disk_kb=amounts["Disk"], attributes=attributes, link=link
        )
        self.offer, self.ad = self._plain_offer, ClassAd.from_stored(attributes)
        self._update_ad_for_jobs()


def _in_common(link: Link) -> dict[str, Stored]:
    """What a job's `$$()` can count on, whichever machine it gets there."""
    ads = [each.attributes for each in link.machines.values()]
    return {
        name: value
        for ad in ads[:1]
        for name, value in ad.items()
        if all(each.get(name) == value for each in ads)
    }
