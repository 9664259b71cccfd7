"""What this machine offers, and its ClassAd."""

import platform
import shutil
import socket
from pathlib import Path

from roost.events.models import Offer
from roost.formats.classad import Stored, parse, to_stored
from roost.services.settings import Settings
from roost.services.worker import container_runtimes

_ARCHITECTURES = {"x86_64": "X86_64", "i686": "INTEL"}
_SYSTEM_NAMES = {"rhel": "RedHat", "almalinux": "AlmaLinux", "centos": "CentOS", "opensuse-leap": "openSUSE"}


def make_offer(settings: Settings, scratch: Path) -> Offer:
    disk_kb = settings.disk * 1024 if settings.disk else shutil.disk_usage(scratch).free // 1024
    amounts = {"Cpus": settings.cpus, "Memory": settings.memory, "Disk": disk_kb, "GPUs": 0}
    attributes: dict[str, Stored] = {
        "MyType": "Machine",
        "TargetType": "Job",
        "Machine": settings.machine,
        "Name": f"slot1@{settings.machine}",
        "SlotID": 1,
        "Arch": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        **_operating_system(),
        **amounts,
        **{f"Total{name}": amount for name, amount in amounts.items()},
        **{f"TotalSlot{name}": amount for name, amount in amounts.items()},
        "FileSystemDomain": socket.gethostname(),
        "UidDomain": socket.gethostname(),
        "HasFileTransfer": True,
        "HasFileTransferPluginMethods": "file,http,https",
        "HasJobDeferral": True,
        "HasSelfCheckpointTransfers": True,
        "HasJava": shutil.which("java") is not None,
        **container_runtimes.attributes(),
        **settings.attributes,
        "Start": to_stored(parse(settings.start)),
        "Requirements": to_stored(parse(settings.start)),
    }
    return Offer(cpus=settings.cpus, memory_mb=settings.memory, disk_kb=disk_kb, attributes=attributes)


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
        "OpSysName": name,
        "OpSysShortName": name,
        "OpSysLongName": release["PRETTY_NAME"],
        "OpSysAndVer": f"{name}{major}",
        "OpSysMajorVer": major,
        "OpSysVer": major * 100 + minor,
    }
