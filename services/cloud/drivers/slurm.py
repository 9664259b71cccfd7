"""VMs that are Slurm jobs. A job's name is the VM's, and its comment is the cloud's tag."""

import os
import pwd
import re
import shlex
import subprocess
import sys
from typing import Any

from roost.protocol.orders import ENDS_ATTRIBUTE
from roost.services.cloud import allocations
from roost.services.cloud.driver_results import CloudError, Found, State
from roost.services.cloud.drivers import CALL_TIMEOUT_S, Driver, Launch, is_vm_of

# In any other state a job may have a worker.
_STATES: dict[str, State] = {
    **dict.fromkeys(("PENDING", "CONFIGURING"), "pending"),
    "COMPLETING": "going",
    **dict.fromkeys(("COMPLETED", "CANCELLED", "FAILED", "NODE_FAIL", "BOOT_FAIL"), "gone"),
    **dict.fromkeys(("DEADLINE", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"), "gone"),
}
_UNANSWERED = re.compile(r"(?i)socket timed out|zero bytes were|unable to contact")
# Slurm may have given it less time than was asked for.
_PROLOGUE = """\
#!/bin/sh
PATH={programs}:$PATH
roost_end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --format=%e)
case $roost_end in '' | *[!0-9]*) roost_end=$(($(date +%s) + {limit_s})) ;; esac
export ROOST_ATTRIBUTES="{{\\"{attribute}\\": $((roost_end - {margins_s}))}}"
"""


class Slurm(Driver):
    repeats_safely = False
    settle_s = 30

    def create(self, launch: Launch) -> str:
        kind = launch.kind
        limit_s = allocations.limit_s(self.settings)
        margin_s = allocations.margin_s(self.settings)
        gpus = len(kind.gpus) if isinstance(kind.gpus, list) else kind.gpus
        folder = os.path.join(self._account().pw_dir, self.place.pool.slurm.folder.removeprefix("~/"))
        prologue = _PROLOGUE.format(
            programs=shlex.quote(os.path.dirname(sys.executable)),
            limit_s=limit_s,
            attribute=ENDS_ATTRIBUTE,
            margins_s=margin_s + min(60, margin_s),
        )
        options = [
            *("--nodes=1", "--ntasks=1", f"--cpus-per-task={kind.cpus}", f"--mem={kind.memory}M"),
            *([f"--gres=gpu:{gpus}"] if gpus else []),
            *(f"--chdir={folder}", f"--output={launch.vm}.out"),
            *self.settings.sbatch,
            *(f"--time={limit_s // 60}", f"--signal=B:TERM@{margin_s}", "--no-requeue"),
            *("--parsable", f"--job-name={launch.vm}", f"--comment={self.place.tag}"),
        ]
        self._run("mkdir", "-p", "-m", "700", "--", folder)
        # On a federation, the id is followed by ";CLUSTER".
        number = self._run("sbatch", *options, script=prologue + launch.script).strip().partition(";")[0]
        if not number.isdecimal():
            raise CloudError("doubt", "sbatch printed no job's id")
        return number

    def find(self) -> list[Found]:
        found = []
        mine = f"--user={self._account().pw_uid}"
        for line in self._run(
            "squeue", mine, "--all", "--noheader", "--states=all", "--format=%k %j %i %T %r"
        ).splitlines():
            match line.split(None, 4):
                case [self.place.tag, vm, number, state, reason] if is_vm_of(self.place.cloud, vm):
                    words = f"Slurm job {number} is {state}" + ("" if reason == "None" else f" ({reason})")
                    is_reclaimed = state in ("PREEMPTED", "TIMEOUT")
                    known = "stopped" if is_reclaimed else _STATES.get(state, "running")
                    found.append(Found(vm, number, known, words, is_reclaimed))
        return found

    def destroy(self, provider_id: str) -> None:
        self._run("scancel", "--quiet", provider_id)

    def _account(self) -> pwd.struct_passwd:
        if self.settings.user is None and os.geteuid() == 0:
            raise CloudError("cloud", "set `user` to the account as which Slurm is to run its workers")
        try:
            return pwd.getpwnam(self.settings.user) if self.settings.user else pwd.getpwuid(os.geteuid())
        except KeyError:
            raise CloudError("cloud", f"there is no account {self.settings.user or os.geteuid()}") from None

    def _run(self, *command: str, script: str = "") -> str:
        account = self._account()
        # A Slurm job gets these, and the pool's others may hold secrets.
        variables = {name: os.environ[name] for name in ("PATH", "LANG", "SLURM_CONF") if name in os.environ}
        variables |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        ids: dict[str, Any] = {}
        if account.pw_uid != os.geteuid():
            groups = os.getgrouplist(account.pw_name, account.pw_gid)
            ids = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
        try:
            done: subprocess.CompletedProcess[bytes] = subprocess.run(
                command,
                input=script.encode(),
                capture_output=True,
                env=variables,
                cwd="/",
                timeout=CALL_TIMEOUT_S,
                **ids,
            )
        except subprocess.TimeoutExpired:
            raise CloudError("doubt", f"{command[0]} took more than {CALL_TIMEOUT_S} s") from None
        except OSError as error:
            raise CloudError(
                "cloud", f"cannot run {command[0]} as {account.pw_name}: {error.strerror}"
            ) from None
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            raise CloudError("doubt" if _UNANSWERED.search(said) else "cloud", said)
        return done.stdout.decode(errors="replace")
