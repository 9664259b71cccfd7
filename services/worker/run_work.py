"""The work that the core asks for on behalf of one run: files, hooks, checks and timers."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, TypeVar, TypeVarTuple, cast

from roost.events import models as ev
from roost.formats import holds
from roost.protocol.diagnosis import KeptTails, UsageSample
from roost.protocol.sessions import ATTACHED_ATTRIBUTE, MAIN
from roost.services.platform.cgroups import Cgroup
from roost.services.runtime import run_store, tracing
from roost.services.runtime.objects import ObjectError
from roost.services.worker.containers import stores
from roost.services.worker.containers.container import Bounds
from roost.services.worker.containers.engine import HELPERS_MB
from roost.services.worker.files import inputs, outputs, tail
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.files.run_files import RunFiles
from roost.services.worker.files.scratch import Scratch
from roost.services.worker.plan import RunError, UploadError
from roost.services.worker.process import health_checks, hooks, sampler, starting
from roost.services.worker.process_checkpoints import work as images
from roost.services.worker.runs.phases import Work
from roost.services.worker.runs.run import Ending, Keeping, Run, Sent
from roost.services.worker.sessions import orders
from roost.services.worker.tools import Tools
from roost.services.worker.urls.moving import UrlFiles

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

UPLOAD_IS_LEFT = "A release tries the upload again, and does not run the program"

logger = logging.getLogger(__name__)


class RunWork:
    """It reads its run, and never changes it."""

    def __init__(self, tools: Tools, run: Run) -> None:
        self._tools, self._run = tools, run
        self.tasks: dict[Work, asyncio.Task[None]] = {}
        self._cancelled: list[asyncio.Task[None]] = []
        self._own_address = ""
        self._has_handed_scratch_on = False
        self._is_reaped = False

    def cancel(self, work: Work) -> None:
        if task := self.tasks.pop(work, None):
            task.cancel()
            self._cancelled.append(task)

    @property
    def plan(self) -> LocalPlan:
        return cast(LocalPlan, self._run.plan)

    @cached_property
    def _files(self) -> RunFiles:
        return RunFiles(self._tools, self.plan)

    async def stage(self) -> int | None:
        """Returns the size of the inputs, or None if the job need not run."""
        plan, space = self.plan, self._tools.scratch_space
        if "SkipIfDataflow" in self._run.order.job and await self._tools.remote.is_up_to_date(plan):
            return None
        await self._stored_environment()
        await space.admit(plan.owner, plan.scratch)
        if plan.image:
            await self._open_store()
        plan.copies_executable = await self._briefly(starting.make_scratch, plan, space.take_spare())
        if plan.has_chirp_config and (config := await self._tools.chirp.config(self._run)):
            await self._briefly(starting.write_chirp_config, plan, config)
        input_bytes = await self._files.bring_inputs() if plan.needs_staging else 0
        if plan.transfers and inputs.urls_of(plan):
            input_bytes = await (await self._url_files()).download()
        await hooks.call(self._tools, self._run, "before_run")
        return input_bytes

    async def spawn_order(self) -> dict[str, Any]:
        run = self._run
        bounds, self._is_reaped = Bounds(run.tag, run.memory_limit_mb), False
        order = await self._briefly(
            starting.spawn_order, self.plan, await self._inherited(), run.attempt == 1, bounds
        )
        if ATTACHED_ATTRIBUTE in run.order.job:
            order["session"] = orders.session(run.id, MAIN, run.owner, orders.terminal_size(run.order))
        if self.plan.saves_process:
            order = images.under_init(
                self.plan, order, self._tools.scratch_space.short_path(self.plan.scratch)
            )
        return await self._with_account_and_cgroup(order)

    async def restore(self) -> None:
        if (checkpoint := self._run.match.checkpoint) and checkpoint.process:
            await images.restore(self._tools, self.plan, self._files)
        else:
            await self._files.restore_checkpoint()

    async def explain(self, step: str, number: int) -> None:
        if step in ("init", "namespaces", "restore"):
            await images.explain(self._tools, self.plan, step, number)
        await self._briefly(starting.explain, self.plan, step, number)

    async def entry_order(
        self, command: list[str], more: dict[str, str], has_terminal: bool
    ) -> dict[str, Any]:
        """For a command that enters the run, with `more` variables than the job's."""
        given = self.plan, await self._inherited(), command, more, has_terminal
        order = await self._tools.deputies.call(self._run.owner, LocalPlan.entry_order, *given)
        return await self._with_account_and_cgroup(order)

    async def _with_account_and_cgroup(self, order: dict[str, Any]) -> dict[str, Any]:
        run, tools = self._run, self._tools
        if account := await tools.deputies.account_of(run.owner):
            order["account"] = account.ids
            if account.is_spare:
                order["passwd"] = tools.scratch_space.passwd_for(account)
            order["leaves_namespace"] = bool(self.plan.image) and not self.plan.uses_engine
        if run.cgroup_parent:
            room_mb = HELPERS_MB if self.plan.uses_engine else 0
            try:
                (cgroup := Cgroup(run.cgroup_parent, run.tag)).make(run.memory_limit_mb + room_mb)
                order["cgroup"] = cgroup.doors
            except OSError as error:
                logger.warning("run %s is sampled, for want of a cgroup: %s", run.id, error)
        return order

    async def reap(self) -> bool:
        """Returns whether the kernel killed it at its memory limit."""
        run = self._run
        was_killed = sampler.killed_at_limit(run)
        if self.plan.uses_engine:
            was_stopped = was_killed or (run.stopping and run.stopping.asked_at <= run.exit["time"])
            given = self.plan, run.attempt, None if was_stopped else run.exit["status"]
            was_killed |= await self._tools.deputies.call(run.owner, starting.judge_engines_exit, *given)
            self._is_reaped = True
        return was_killed

    async def keep_tails(self) -> None:
        run, tools = self._run, self._tools
        if streams := await tools.deputies.call(run.owner, tail.ends, self.plan):
            tools.run_store.put(run_store.TAILS, run.id, KeptTails(run.id, run.owner, streams))

    async def recall_series(self) -> list[UsageSample]:
        stored = await self._tools.run_store.read(run_store.SAMPLES, self._run.id)
        return [UsageSample(**each) for each in stored or ()]

    async def send_outputs(self, status: int) -> Sent | None:
        if outputs.urls_of(self.plan):
            await self._upload(status)
        return await self._files.send_outputs(
            status, lambda: bool(self._run.stopping and self._run.stopping.removed)
        )

    async def _upload(self, status: int) -> None:
        """If that fails, the results are stored in the pool, so that the program need not run again."""
        run = self._run
        try:
            await (await self._url_files()).upload(status)
        except UploadError as error:
            saved = None
            if run.match.hosts:
                fate = "A release runs the parallel job again"
            elif run.earlier_exit_status is not None:
                fate = UPLOAD_IS_LEFT
            else:
                number = run.record.count(ev.CheckpointSaved, ev.CheckpointFailed) + 1
                outcome = await self._files.save_checkpoint(number, status)
                saved = None if isinstance(outcome, str) else outcome
                fate = UPLOAD_IS_LEFT if saved else f"A release runs the job again, as the pool {outcome}"
            failure = UploadError(f"{error}. {fate}", error.code, error.subcode)
            failure.checkpoint = saved
            raise failure from None

    async def put_on_disk(self, linger_s: float) -> None:
        """It lingers if runs are queued, and the next may then have its scratch folder."""
        run = self._run
        # A hook, or work that was cancelled, may still use the folder.
        if (
            linger_s
            and len(self.tasks) == 1
            and not (self._cancelled or run.owes_after_run or self.plan.transfers)
        ):
            self._has_handed_scratch_on = self._tools.scratch_space.keep_as_spare(self.plan.scratch)
        await self._files.put_on_disk(linger_s)

    async def relay(self) -> None:
        if self._files.relay:
            await self._files.relay.follow(lambda: self._run.is_executing)

    async def measure_scratch(self) -> int | None:
        with contextlib.suppress(OSError):
            return await self._tools.deputies.call(self.plan.owner, Scratch.occupied_kb, self.plan.scratch)
        return None

    async def check_health(self, check: ev.HealthCheck) -> tuple[str, str | None]:
        self._own_address = host = self._own_address or await asyncio.to_thread(
            health_checks.own_address, self._tools
        )
        return host, await health_checks.problem(
            self._tools, self.plan, check, host, hooks.tag_for(self._run)
        )

    async def call_after_run(self, ending: Ending) -> None:
        told = {name: ending.fields.get(name) for name in ("exit_code", "exit_signal", "reason")}
        told["outcome"] = ending.kind.__name__.removeprefix("Run").lower()
        variables = {f"ROOST_{name.upper()}": str(value) for name, value in told.items() if value is not None}
        # A hook that was cut short must be gone before the next.
        if self._cancelled:
            await asyncio.wait(self._cancelled)
        try:
            await hooks.call(self._tools, self._run, "after_run", **variables)
        except Exception as error:
            # As for a job whose ad cannot be worked out, which came to no hook before its run either.
            logger.warning("no after_run hook for run %s: %r", self._run.id, error)

    async def abandon(self, was_executing: bool, owes_after_run: bool, has_unsent: bool) -> Sent | None:
        if was_executing:
            await self._tools.system.kill_all({self._run.tag})
        if owes_after_run:
            await self.call_after_run(Ending(ev.RunLost, {}))
        return await self._files.salvage(()) if has_unsent and self.plan.transfers else None

    async def clean_up(self, keeping: Keeping | None, are_runs_queued: bool) -> None:
        run, tools, space = self._run, self._tools, self._tools.scratch_space
        scratch = space.scratch_of(run.owner, run.id)
        tracing.note(*run.id[:2], "closes run %d, and deletes %s", run.match.run, scratch.path)
        await self._remove_container()
        if run.cgroup_parent:
            Cgroup(run.cgroup_parent, run.tag).remove()
        tools.deputies.release_tag(run.tag)
        if keeping == "left behind":
            await tools.kept.prune(run.id)
        elif keeping is None:
            tools.kept.forget(run.id)
            if not self._has_handed_scratch_on:
                await space.delete(run.owner, scratch)
        if not are_runs_queued:
            await space.delete_spares()

    async def _open_store(self) -> None:
        if account := await self._tools.deputies.account_of(self._run.owner):
            stores.make(self._tools.scratch_space.path, account)

    async def _remove_container(self) -> None:
        """That of a run which was lost or failed, and so was not reaped."""
        run = self._run
        if (
            run.record.count(ev.RunStarted)
            and self.plan.image.startswith("docker://")
            and not self._is_reaped
        ):
            with contextlib.suppress(OSError):
                await self._open_store()
                await self._tools.deputies.call(run.owner, starting.remove_container, self.plan)

    async def _url_files(self) -> UrlFiles:
        return UrlFiles(self._tools, self._run, self.plan, await self._stored_environment())

    async def _inherited(self) -> dict[str, str]:
        return await self._stored_environment() | self._tools.job_relay.variables(self._run)

    async def _stored_environment(self) -> dict[str, str]:
        try:
            return await self._tools.remote.objects.environment(self._run.order.environment)
        except ObjectError as error:
            raise RunError(
                f"Cannot fetch the inherited environment: {error}", holds.TRANSFER_INPUT_ERROR
            ) from None

    async def _briefly(self, function: Callable[[*Arguments], T], *args: *Arguments) -> T:
        """As the job's owner. Without deputies it is done on the spot, as a thread would cost more."""
        deputies = self._tools.deputies
        return (
            await deputies.call(self._run.owner, function, *args)
            if deputies.are_processes
            else function(*args)
        )


# Each takes the `RunWork`, and then the arguments of the core's `Do`.
WORK: dict[Work, Callable[..., Awaitable[Any]]] = {
    "staging": RunWork.stage,
    "restoring": RunWork.restore,
    "starting": lambda self: self.spawn_order(),
    "explaining": RunWork.explain,
    "reaping": RunWork.reap,
    "finding_state": lambda self: self._files.has_state(),
    "checkpointing": lambda self, number: self._files.save_checkpoint(number),
    "image": lambda self, number: images.save(self._tools, self.plan, self._files, number, False),
    "last_image": lambda self, number: images.save(self._tools, self.plan, self._files, number, True),
    "keeping_tails": RunWork.keep_tails,
    "sending": RunWork.send_outputs,
    "salvaging": lambda self, tries: self._files.salvage(tries),
    "syncing": RunWork.put_on_disk,
    "after_run": RunWork.call_after_run,
    "abandoned": RunWork.abandon,
    "closed": RunWork.clean_up,
    "health_check": RunWork.check_health,
    "eviction_hook": lambda self, why: hooks.call(
        self._tools, self._run, "before_eviction", ROOST_REASON=why
    ),
    "relay": RunWork.relay,
    "scratch_walk": RunWork.measure_scratch,
    "stream_look": lambda self: self._tools.deputies.call(self._run.owner, tail.streams_size, self.plan),
    "series_recall": RunWork.recall_series,
    **dict.fromkeys(
        ("deferred", "kill_timer", "removal_timer", "health_timer"), lambda _, delay_s: asyncio.sleep(delay_s)
    ),
}
