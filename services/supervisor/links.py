"""The processes of the links to other pools and to Slurm. Only the first head has any."""

from roost.protocol.home import Home
from roost.protocol.links import PREFIX, SLURM_MACHINE
from roost.services.model.settings import Settings
from roost.services.runtime import launch
from roost.services.runtime.heads import read_head
from roost.services.supervisor.child import Child


def lacking(home: Home, settings: Settings, children: list[Child]) -> list[Child]:
    """Those that the settings call for, and that are not among the children. None has been started."""
    names = launch.link_names(settings) if read_head(home).number == 1 else []
    known = {child.name for child in children}
    made = [Child([name], launch.command(name, home), home.logs) for name in names if name not in known]
    for child in made:
        if child.name == SLURM_MACHINE:
            child.retired.set()
    return made


def among(children: list[Child]) -> list[Child]:
    return [child for child in children if child.name.startswith(PREFIX)]


def keep_slurm_running(children: list[Child]) -> None:
    for child in children:
        if child.name == SLURM_MACHINE and child.retired.is_set():
            child.revive()
