"""From a cloud's settings to what its VMs are told, and what they are expected to offer."""

import inspect
import json
import math
import shlex
from pathlib import Path
from typing import Any

from roost.events import models as ev
from roost.protocol.orders import VM_ATTRIBUTE
from roost.services.cloud import allocations, spot_notice
from roost.services.model.settings import Settings
from roost.services.model.settings.clouds import CloudSettings, TypeSettings
from roost.services.platform import container_runtimes, hardware
from roost.services.runtime.offer import make_offer

# Stands for scratch space that is not known until a VM has joined.
UNKNOWN_DISK_MB = 2**30
LEAVE_AFTER_S = 600
EC2_METADATA_URL = "http://169.254.169.254"
# EC2 gives notice of two minutes, in which a run must also upload its checkpoint.
SPOT_GRACE_S, SPOT_LINGER_S = 90, 180
STOP_MARGIN_S = 120
_OF_THIS_HOST = (
    "UtsnameNodename",
    "HasJava",
    "OpSysName",
    "OpSysShortName",
    "OpSysLongName",
    "OpSysAndVer",
    "OpSysMajorVer",
    "OpSysVer",
)

# At a shutdown, cloud-init's unit signals only its main process. So the script moves to a unit of its own,
# which is stopped before the network is.
_SCRIPT = """\
#!/bin/sh
case $(cat /proc/self/cgroup) in */cloud-final.service* | */cloud-init*.service*)
    [ -f "$0" ] && systemd-run --no-block --unit=roost-vm -p 'After=network-online.target remote-fs.target' \\
        -p KillMode=mixed -p TimeoutStopSec={stop_s} -p Delegate=yes -p TasksMax=infinity \\
        -p LimitNOFILE=65536 -p StandardOutput=journal+console /bin/sh "$0" && exit
esac
roost_folder= roost_worker= roost_watcher=
evict() {{
[ -z "$roost_worker" ] || {{ kill "$roost_worker"; wait "$roost_worker"; }} || true
roost_worker=
}}
finish() {{
set +e
[ -z "$roost_watcher" ] || kill "$roost_watcher" 2>/dev/null
rm -rf "$roost_folder"
{shutdown}
}}
trap finish EXIT
trap 'evict; exit 143' TERM INT
set -e
{setup}
roost_folder=$(mktemp -d "${{TMPDIR:-/var/tmp}}/roost-vm.XXXXXX")
printf %s {token} >"$roost_folder/token"
printf %s {settings} >"$roost_folder/roost.toml"
{watch}
for attempt in 1 2 3; do
    ROOST_HOME=$roost_folder roost worker --join "$roost_folder/token" --name {vm} &
    roost_worker=$!
    wait "$roost_worker" && break
    roost_worker=
    sleep "$attempt"
done
"""
# It then waits to be taken, since EC2 would not say that it had reclaimed a VM that shut itself down.
_WATCH_FOR_NOTICE = """\
trap 'evict; sleep {linger_s} & roost_watcher=$!; wait $!; exit' USR1
python3 -c {program} {url} $$ &
roost_watcher=$!"""


def worker_settings(cloud: str, settings: CloudSettings, type_name: str, vm: str) -> dict[str, Any]:
    kind = settings.vm_types()[type_name]
    attributes = kind.attributes | {
        "Cloud": cloud,
        "CloudNames": ",".join([cloud, *settings.aliases]),
        "CloudVmType": type_name,
        "CloudSpot": bool(kind.spot),
        VM_ATTRIBUTE: vm,
    }
    own = {"cpus": kind.cpus, "memory": kind.memory, "gpus": kind.gpus or 0, "attributes": attributes}
    defaults: dict[str, Any] = {"leave_after": LEAVE_AFTER_S}
    if settings.driver != "local":
        defaults["shared_files"] = False
    if kind.spot:
        defaults["shutdown_grace"] = SPOT_GRACE_S
    given = allocations.worker_settings(settings) if settings.driver == "slurm" else settings.worker
    return defaults | given | own | ({"disk": kind.disk} if kind.disk else {})


def vm_types(cloud: str, settings: CloudSettings, domain: str, with_docker: bool) -> list[ev.VmType]:
    return [
        ev.VmType(
            name=name,
            offer=_expected_offer(cloud, settings, name, kind, domain, with_docker),
            image=kind.image,
            price=float(kind.price or 0),
            spot=bool(kind.spot),
            max_price=kind.max_price,
        )
        for name, kind in settings.vm_types().items()
    ]


def boot_script(settings: CloudSettings, vm: str, worker: dict[str, Any], token: str) -> str:
    """cloud-init runs it once, as root. Whatever ends the worker, or keeps it from starting, ends the VM."""
    default = "" if settings.driver in ("command", "slurm") else "poweroff"
    watch = ""
    if worker.get("attributes", {}).get("CloudSpot"):
        watch = _WATCH_FOR_NOTICE.format(
            linger_s=SPOT_LINGER_S,
            program=shlex.quote(inspect.getsource(spot_notice)),
            url=shlex.quote(settings.metadata_url or EC2_METADATA_URL),
        )
    return _SCRIPT.format(
        stop_s=math.ceil(Settings.model_validate(worker).shutdown_grace) + STOP_MARGIN_S,
        watch=watch,
        shutdown=default if settings.shutdown is None else settings.shutdown,
        setup=settings.setup,
        token=shlex.quote(token),
        settings=shlex.quote("".join(f"{_pair(key, value)}\n" for key, value in worker.items())),
        vm=vm,
    )


def _expected_offer(
    cloud: str, settings: CloudSettings, name: str, kind: TypeSettings, domain: str, with_docker: bool
) -> ev.Offer:
    """Of a VM elsewhere, only the architecture is taken to be this host's."""
    vm = f"{cloud}-new"
    worker = {"disk": UNKNOWN_DISK_MB, "machine": vm} | worker_settings(cloud, settings, name, vm)
    is_this_host = settings.driver == "local"
    offered = Settings.model_validate(worker)
    installed = container_runtimes.installed(offered.container_runtimes, with_docker) if is_this_host else []
    offer = make_offer(
        offered, Path("/"), domain, container_runtimes.Runtimes.first_of(installed), is_this_host
    )
    if is_this_host:
        return offer
    unknown = {*_OF_THIS_HOST, *hardware.attributes(Path("/"))}
    known = {
        key: value for key, value in offer.attributes.items() if key not in unknown or key in kind.attributes
    }
    return offer.model_copy(update={"attributes": known})


def _pair(key: str, value: object) -> str:
    return f"{_toml(key)} = {_toml(value)}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pair(key, each) for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
