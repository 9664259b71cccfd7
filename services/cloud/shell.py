"""The cloud service's shell: it commits what the core decides, and only then calls a provider."""

import asyncio
import contextlib
import functools
import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, get_args

from roost.events import models as ev
from roost.events.errors import RefusedError, RoostError
from roost.events.log import Entry
from roost.events.retrying import wait_while
from roost.protocol import clouds
from roost.protocol.calls import Caller, encode
from roost.services.cloud import catalogue, listings, saved_settings
from roost.services.cloud.core import Configure, Core, NextStep, Remove, StepTaken, WindDown
from roost.services.cloud.driver_results import CloudError
from roost.services.cloud.drivers import Driver, Launch, Place, driver_class, is_vm_of, scrubbed
from roost.services.cloud.provisioner import AskPrices, Create, Destroy, Look, Step, Terms
from roost.services.cloud.steering import Command, find_cloud
from roost.services.cloud.tokens import Tokens
from roost.services.model.fleet import Vm
from roost.services.model.settings.clouds import CloudSettings
from roost.services.model.world import State
from roost.services.runtime.core import Decision, Due
from roost.services.runtime.decider import Decider
from roost.services.runtime.host import Host

# Reviews may take this share of the service's time; with a longer queue, they grow further apart.
REVIEW_SHARE = 0.05
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.2, 30.0
# On `roost down`: for runs to leave, beyond `shutdown_grace`; and then for the providers.
LEAVING_MARGIN_S, DESTROYING_PATIENCE_S = 5, 60
REVOKE_AGAIN_S = 5
MAX_PRICE_HISTORY_S = 90 * 86400
MAX_SCRIPT_BYTES = 16 * 1024
CONSOLE_LINES = 200

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Cloud(Decider[State, Core]):
    """Starts VMs for the jobs that no machine can take, and destroys those that are idle or have failed."""

    name = "cloud"
    new_state = State

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        for kind in get_args(Command):
            self.answer(kind, self._command)
        self.answer(clouds.ListImages, self._images)
        self.answer(clouds.ListPrices, self._prices)
        self.threads = len(self.settings.clouds | saved_settings.read(self.home)) + 2
        self._tokens = Tokens(self.home, host.make_client)
        self._drivers: dict[str, Driver] = {}
        self._unmoved: set[str] = set()
        self._consoles_kept: set[str] = set()
        self._alarms: dict[str, asyncio.Event] = {}
        self._has_news, self._may_revoke, self._vm_ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        # Users' questions must not take the threads that VMs are destroyed on.
        self._inquirers = ThreadPoolExecutor(2)

    def new_core(self, state: State) -> Core:
        return Core(state, self.settings.scheduler, lambda: self.system.random_bytes(2).hex())

    def driver_class(self, name: str) -> type[Driver]:
        return driver_class(name)

    async def start(self) -> None:
        # A standby, too, must know a cloud that later leaves the settings.
        self._known = self.settings.clouds | saved_settings.read(self.home)
        saved_settings.write(self.home, self._known)
        await super().start()
        await asyncio.gather(*map(self._follow_new_credentials, self.settings.clouds))
        for name in dict.fromkeys([*self._known, *self.core.fleet.clouds]):
            self._take_up(name)
        await self.writer.flush()
        self.spawn(self._review())
        if self.address.authority:
            self.spawn(self._revoke())

    async def stop(self) -> None:
        # A reload restarts the service, and another head takes over from one that stops.
        if self.home.stopping_file.exists() and not self.address.other_urls:
            for kill, patience_s in (
                (False, self.settings.shutdown_grace + LEAVING_MARGIN_S),
                (True, DESTROYING_PATIENCE_S),
            ):
                self.decide(WindDown(kill))
                await wait_while(self.core.vms_to_wind_down, self._vm_ended.wait, patience_s)
            if left := self.core.vms_to_wind_down():
                logger.error("these VMs may outlive the pool: %s", ", ".join(vm.id for vm in left))
        await super().stop()

    def take_in(self, entries: list[Entry]) -> None:
        super().take_in(entries)
        self._has_news.set()

    def time_has_come(self) -> None:
        self._has_news.set()

    def decided(self, decision: Decision) -> None:
        for event in decision.events:
            self._has_news.set()
            if isinstance(event, ev.VmJoined | ev.VmEnded):
                self._may_revoke.set()
            if isinstance(event, ev.VmEnded):
                self._consoles_kept.discard(event.vm)
                self._vm_ended.set()
                self._vm_ended.clear()
            elif isinstance(event, ev.CloudBackedOff):
                logger.warning("cloud %s is backed off: %s", event.cloud, event.reason)
            elif isinstance(event, ev.StrayDestroyed):
                logger.warning("destroyed %s, a stray VM of cloud %s", event.provider_id, event.cloud)

    async def _follow_new_credentials(self, name: str) -> None:
        """A cloud whose new settings still find its VMs has not moved, and the old key may be revoked."""
        old, new, cloud = self._known[name], self.settings.clouds[name], self.core.fleet.clouds.get(name)
        if not cloud or not cloud.vms or new.place == old.place or new.driver != old.driver:
            return
        driver = self.driver_class(new.driver)(Place(name, cloud.config.tag, new, self.home, self.settings))
        with contextlib.suppress(CloudError):
            found = {each.provider_id for each in await _call(driver, driver.find)}
            if any(vm.provider_id in found for vm in cloud.vms.values()):
                self._unmoved.add(name)

    def _take_up(self, name: str) -> None:
        """A cloud that has left the settings, or moved, keeps its old ones until its VMs are gone."""
        core = self.core
        old, new, cloud = self._known.get(name), self.settings.clouds.get(name), core.fleet.clouds.get(name)
        for each in (core.provisioners, self._drivers):
            each.pop(name, None)
        has_moved = old and new and new.place != old.place and name not in self._unmoved
        if cloud and cloud.vms and old and (new is None or has_moved):
            settings = old
            self.decide(Remove(name, self._terms(old)))
        elif new:
            settings = self._known[name] = new
            saved_settings.write(self.home, self._known)
            types = catalogue.vm_types(name, new, self.address.domain, not self.keeps_users_apart)
            self.decide(Configure(name, types, self._terms(new), is_changed=new != old))
        else:
            if cloud:
                self.decide(Remove(name, None))
            if self._known.pop(name, None) and self._known:
                saved_settings.write(self.home, self._known)
            if cloud and cloud.vms:
                logger.error("cloud %s has VMs and no settings; add them, or `roost cloud forget` it", name)
            return
        place = Place(name, core.fleet.clouds[name].config.tag, settings, self.home, self.settings)
        self._drivers[name], self._alarms[name] = self.driver_class(settings.driver)(place), asyncio.Event()
        self.spawn(self._tend(name))

    def _terms(self, settings: CloudSettings) -> Terms:
        kind = self.driver_class(settings.driver)
        return Terms(settings, kind.repeats_safely, kind.settle_s)

    async def _review(self) -> None:
        while True:
            self._has_news.clear()
            # Nothing is scaled down on an old view of the queue.
            await self.reach_end_of_log()
            began = self.system.monotonic()
            self.decide(Due())
            for alarm in self._alarms.values():
                alarm.set()
            pause_s = (self.system.monotonic() - began) / REVIEW_SHARE
            if not self.core.provisioners and not self.core.fleet.vms:
                return await self._finish()
            await asyncio.sleep(min(max(SHORTEST_PAUSE_S, pause_s), LONGEST_PAUSE_S))
            await self._has_news.wait()

    async def _finish(self) -> None:
        await self.writer.flush()
        if self.address.authority:
            await self._tokens.revoke(self._is_shut_out)
        saved_settings.write(self.home, {})
        self.retire()

    async def _tend(self, name: str) -> None:
        provisioner, alarm = self.core.provisioners[name], self._alarms[name]
        while provisioner.cloud.vms or not provisioner.cloud.is_removed:
            alarm.clear()
            if not (steps := self.decide(NextStep(name)).effects):
                await _wait(alarm, provisioner.next_due(self.now()) - self.now())
                continue
            [step] = steps
            await self.writer.flush()
            await self.still_leading()
            try:
                result = await self._take(step, self._drivers[name])
            except CloudError as error:
                # Other failures are told as back-offs.
                if error.fault != "throttled" and isinstance(step, Destroy | AskPrices):
                    logger.warning("cloud %s: %s", name, error)
                result = error
            self.decide(StepTaken(name, step, result))
            if isinstance(step, AskPrices):
                self._has_news.set()
        self._take_up(name)
        self._has_news.set()

    async def _take(self, step: Step, driver: Driver) -> Any:
        match step:
            case Look():
                found = await _call(driver, driver.find)
                for each in found:
                    if each.state not in ("pending", "running"):
                        await self._keep_console(each.vm, each.provider_id, driver)
                return [each._replace(reason=scrubbed(each.reason, driver.settings)) for each in found]
            case Destroy():
                await self._keep_console(step.vm, step.provider_id, driver)
                return await _call(driver, functools.partial(driver.destroy, step.provider_id))
            case AskPrices():
                return await _call(driver, lambda: driver.prices(step.types, self.system.time()))
            case Create(vm):
                launch = await self._launch(vm, driver.settings)
                return await _call(driver, lambda: driver.create(launch))

    async def _keep_console(self, name: str, provider_id: str, driver: Driver) -> None:
        """Why a VM never joined is only on its console, which goes with it."""
        vm = self.core.fleet.vms.get(name)
        is_unwanted = vm and vm.destroying and vm.destroying.cause in ("retired", "killed")
        if not vm or vm.has_joined or is_unwanted or name in self._consoles_kept:
            return
        self._consoles_kept.add(name)
        try:
            lines = (await _call(driver, lambda: driver.console(provider_id))).splitlines()[-CONSOLE_LINES:]
        except CloudError as error:
            lines = [f"it cannot be read: {error}"]
        for line in lines:
            logger.info("console of %s: %s", name, scrubbed(line, driver.settings))

    async def _launch(self, vm: Vm, settings: CloudSettings) -> Launch:
        worker, script = catalogue.worker_settings(vm.asked.cloud, settings, vm.asked.vm_type, vm.id), ""
        if settings.driver != "local":
            try:
                token = await self._tokens.issue(vm.id, settings.boot_timeout)
            except RoostError as error:
                logger.warning("cannot make a token for %s: %s", vm.id, error)
                raise CloudError("throttled", "there is no token") from None
            script = catalogue.boot_script(settings, vm.id, worker, token)
            if len(script.encode()) > MAX_SCRIPT_BYTES:
                raise CloudError(
                    "cloud", f"`setup` and `worker` make more than {MAX_SCRIPT_BYTES} bytes of user data"
                )
        return Launch(vm.id, settings.vm_types()[vm.asked.vm_type], worker, script)

    async def _revoke(self) -> None:
        while True:
            self._may_revoke.clear()
            await self.writer.flush()
            try:
                await self._tokens.revoke(self._is_shut_out)
            except RoostError as error:
                logger.warning("cannot revoke the credentials of VMs: %s", error)
                await asyncio.sleep(REVOKE_AGAIN_S)
            else:
                await self._may_revoke.wait()

    def _is_shut_out(self, role: str, name: str) -> bool:
        fleet = self.core.fleet
        is_spent = name not in fleet.vms or (role == "token" and fleet.vms[name].has_joined)
        return is_spent and any(is_vm_of(cloud, name) for cloud in fleet.clouds)

    async def _command(self, request: Command, caller: Caller) -> bytes:
        await self.reach_end_of_log()
        return await self.command(request, caller)

    async def _images(self, request: clouds.ListImages, caller: Caller) -> bytes:
        known = self.core.fleet.clouds
        return await self._inquire(
            request.cloud, lambda d: listings.images(d, known[d.place.cloud], self.now())
        )

    async def _prices(self, request: clouds.ListPrices, caller: Caller) -> bytes:
        if not 0 <= request.last_s <= MAX_PRICE_HISTORY_S:
            raise RefusedError("spot prices are kept for 90 days")
        return await self._inquire(
            request.cloud, lambda d: listings.prices(d, self.system.time() - request.last_s)
        )

    async def _inquire(self, cloud: str | None, ask: Callable[[Driver], list[dict[str, Any]]]) -> bytes:
        names = list(self._drivers) if cloud is None else [find_cloud(self.core.fleet, cloud).name]
        rows = []
        for driver in list(filter(None, map(self._drivers.get, names))):
            try:
                rows += await _call(driver, functools.partial(ask, driver), self._inquirers)
            except CloudError as error:
                raise RefusedError(f"cloud {driver.place.cloud}: {error}") from None
        return encode(rows)


async def _call(driver: Driver, work: Callable[[], T], threads: ThreadPoolExecutor | None = None) -> T:
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, work)
    except CloudError as error:
        raise CloudError(error.fault, scrubbed(str(error), driver.settings)) from None
    # An SDK meets a strange answer with any exception at all, and the other clouds must go on.
    except Exception as error:
        raise CloudError("doubt", scrubbed(f"{type(error).__name__}: {error}", driver.settings)) from None


async def _wait(event: asyncio.Event, patience_s: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), None if patience_s == math.inf else max(0.0, patience_s))
