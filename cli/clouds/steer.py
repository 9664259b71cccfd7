"""`roost cloud`: an administrator's commands."""

from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output
from roost.client.pool import Client
from roost.events.errors import RoostError

Name = Annotated[str, typer.Argument(metavar="CLOUD", help="As `roost cloud status` lists it.")]
VmOrCloud = Annotated[
    str, typer.Argument(metavar="VM|CLOUD", help="A VM's id, or a cloud for all of its VMs.")
]


def enable(cloud: Name) -> None:
    """Let a cloud start VMs, and end its back-offs."""
    with Client() as client:
        client.clouds.enable(cloud)
    output.confirm(f"{cloud} is enabled.")


def disable(cloud: Name, reason: options.Reason = None) -> None:
    """Let a cloud start no VMs. Those that it has stay until they are idle."""
    with Client() as client:
        client.clouds.disable(cloud, reason=reason)
    output.confirm(f"{cloud} is disabled, and starts no VMs.")


def quota(
    cloud: Name,
    max_vms: Annotated[int | None, typer.Argument(metavar="[N]", min=0, help="The most VMs.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to `max_vms` of the settings.")] = False,
) -> None:
    """Set how many VMs a cloud may have. Any excess retires."""
    if reset == (max_vms is not None):
        raise RoostError("give a number of VMs, or --reset")
    with Client() as client:
        excess = client.clouds.set_quota(cloud, max_vms)
    output.confirm(f"The quota of {cloud} is {'that of the settings' if reset else f'{max_vms} VM(s)'}.")
    if excess:
        _tell(excess, "retire once their jobs have ended")


def retire(
    name: VmOrCloud,
    evict: Annotated[bool, typer.Option("--evict", help="Have its runs checkpoint and leave.")] = False,
    reason: options.Reason = None,
) -> None:
    """Destroy a VM once its jobs have ended. Unless its cloud is disabled, waiting jobs start another."""
    with Client() as client:
        vms = client.clouds.retire(name, evict=evict, reason=reason)
    _tell(vms, f"retire once their jobs have {'left' if evict else 'ended'}")


def kill(name: VmOrCloud, reason: options.Reason = None) -> None:
    """Destroy a VM now. Its jobs run again, on another VM unless its cloud is disabled."""
    with Client() as client:
        _tell(client.clouds.kill(name, reason=reason), "are being destroyed")


def forget(name: VmOrCloud, reason: options.Reason = None) -> None:
    """Take a VM as gone, when its provider can no longer be asked. See to it yourself that it is."""
    with Client() as client:
        _tell(client.clouds.forget(name, reason=reason), "are forgotten")


def _tell(vms: list[str], what: str) -> None:
    output.confirm(
        f"{len(vms)} VM(s) {what}: {', '.join(vms)}" if vms else "No VM is left for that to change."
    )
