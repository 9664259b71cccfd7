"""What this machine offers, and its ClassAd. The cloud service expects the same of its VMs."""

import os
import platform
import shutil
from pathlib import Path

from roost.events.models import Offer
from roost.formats import version
from roost.formats.classad import ClassAd, Stored, parse, to_stored
from roost.formats.submit.paths import BUILT_IN_SCHEMES, METHODS_ATTRIBUTE
from roost.protocol.orders import LIVE_LISTS
from roost.services.model.settings import Settings
from roost.services.platform import gpus, hardware
from roost.services.platform.container_runtimes import NONE, Runtimes
from roost.services.runtime.transfer import schemes

FIRST_PORT, PORTS_EACH, PORT_RANGES = 20000, 1000, 45
_ARCHITECTURES = {"x86_64": "X86_64", "i686": "INTEL"}
_SYSTEM_NAMES = {"rhel": "RedHat", "almalinux": "AlmaLinux", "centos": "CentOS", "opensuse-leap": "openSUSE"}


def make_offer(
    settings: Settings, scratch: Path, domain: str, runtimes: Runtimes = NONE, is_this_host: bool = True
) -> Offer:
    disk_kb = settings.disk * 1024 if settings.disk else shutil.disk_usage(scratch).free // 1024
    declared = None if settings.gpus is None else [gpus.Gpu(each) for each in settings.gpus]
    devices = gpus.offered(declared, os.environ.get(gpus.ALLOTMENT) if is_this_host else None)
    ports = settings.ports or _default_ports(settings)
    amounts = {"Cpus": settings.cpus, "Memory": settings.memory, "Disk": disk_kb, "GPUs": len(devices)}
    amounts |= settings.resources
    methods = schemes.handlers(tuple(settings.transfer_plugins)) if is_this_host else BUILT_IN_SCHEMES
    attributes: dict[str, Stored] = {
        "MyType": "Machine",
        "TargetType": "Job",
        "Machine": settings.machine,
        "Name": f"slot1@{settings.machine}",
        "SlotID": 1,
        "Arch": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        **_operating_system(),
        **hardware.attributes(scratch),
        "CondorVersion": version.version(),
        "CondorPlatform": version.platform(platform.machine()),
        **amounts,
        "DetectedGPUs": ",".join(str(each["Id"]) for each in devices) or 0,
        "SlotWeight": settings.cpus,
        "MachineMaxVacateTime": int(max(settings.checkpoint_grace, settings.kill_grace)),
        **{f"Total{name}": amount for name, amount in amounts.items()},
        **{f"TotalSlot{name}": amount for name, amount in amounts.items()},
        "FileSystemDomain": f"{settings.machine}.alone" if settings.shared_files is False else domain,
        "UidDomain": domain,
        "UtsnameNodename": platform.node(),
        "HasFileTransfer": True,
        METHODS_ATTRIBUTE: ",".join(methods),
        "HasIOProxy": True,
        "HasJobDeferral": True,
        "HasSelfCheckpointTransfers": True,
        "HasJava": shutil.which("java") is not None,
        **runtimes.attributes(),
        **ClassAd(gpus.attributes(devices)).to_stored(),
        "Ports": ports[1] - ports[0] + 1,
        **settings.attributes,
        **_policy(settings),
    }
    return Offer(
        cpus=settings.cpus,
        memory_mb=settings.memory,
        disk_kb=disk_kb,
        attributes=attributes,
        gpus=devices,
        ports=ports,
        resources={name.lower(): amount for name, amount in settings.resources.items()},
    )


def with_attributes(offer: Offer, more: ClassAd) -> Offer:
    """They cannot replace what the machine's settings or the worker itself say."""
    known = {name.lower() for name in offer.attributes} | {"rank"}
    added = {name: value for name, value in more.to_stored().items() if name.lower() not in known}
    return offer.model_copy(update={"attributes": offer.attributes | added})


def _default_ports(settings: Settings) -> tuple[int, int]:
    """The workers of one host each get a range of their own."""
    names = list(settings.machines)
    return port_range(names.index(settings.machine) + 1 if settings.machine in names else 0)


def port_range(place: int) -> tuple[int, int]:
    first = FIRST_PORT + place % PORT_RANGES * PORTS_EACH
    return first, first + PORTS_EACH - 1


def _policy(settings: Settings) -> dict[str, Stored]:
    shown = {"Start": settings.start, "Requirements": settings.start, "Rank": settings.rank}
    texts = filter(None, (*shown.values(), settings.suspend, settings.continue_, settings.preempt))
    named = {name for text in texts for _, name in parse(text).references()}
    return {
        **{name: to_stored(parse(text)) for name, text in shown.items() if text},
        # Only if they are used, since the scheduler judges waiting jobs anew whenever they change.
        **{name: to_stored(parse(text)) for name, text in LIVE_LISTS.items() if name.lower() in named},
    }


def _operating_system() -> dict[str, Stored]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return {"OpSys": "LINUX"}
    name = _SYSTEM_NAMES.get(release["ID"], release["ID"].capitalize())
    major, minor, *_ = [
        int(part) for part in release.get("VERSION_ID", "").split(".") if part.isdecimal()
    ] + [0, 0]
    return {
        "OpSys": "LINUX",
        "OpSysLegacy": "LINUX",
        "OpSysName": name,
        "OpSysShortName": name,
        "OpSysLongName": release["PRETTY_NAME"],
        "OpSysAndVer": f"{name}{major}",
        "OpSysMajorVer": major,
        "OpSysVer": major * 100 + minor,
    }
