"""The supervisor's own process: `python -m roost.services.supervisor.process HOME BROKER VERSION`.

It forks the services' first processes before it does anything else. They then share the libraries that it has
loaded, which saves each about 13 MB and most of its start. One that is restarted is a new program.
"""

import asyncio
import functools
import sys

from roost.protocol.home import Home
from roost.services.platform import allocator, cgroups
from roost.services.runtime import launch, log_files
from roost.services.runtime.heads import read_head
from roost.services.supervisor import links
from roost.services.supervisor.child import Child


def main(home: Home, broker_path: str, broker_version: str) -> None:
    settings = launch.settings_in_use(home)
    if any(each.limits == "auto" for each in (settings, *settings.machines.values())):
        cgroups.step_aside()
    launch.import_common()
    children = []
    for names in launch.processes(settings, is_shared=bool(read_head(home).authority)):
        children.append(child := Child(names, launch.command(" ".join(names), home), home.logs))
        if child.name == launch.CLOUD and not settings.clouds and not home.clouds_file.exists():
            child.retired.set()
        else:
            child.fork(functools.partial(launch.serve_when_told, names, home))
    children += links.lacking(home, settings, children)
    # Archiving handles whole segments, on whichever thread is free.
    allocator.return_large_buffers()

    from roost.services.supervisor.broker.find_broker import Broker
    from roost.services.supervisor.supervision import supervise

    log_files.to_stderr()
    asyncio.run(supervise(home, Broker(broker_path, tuple(map(int, broker_version.split(".")))), children))


if __name__ == "__main__":
    main(Home(sys.argv[1]), *sys.argv[2:])
