"""What the shell's work for all of a worker's runs shares."""

from pathlib import Path

from roost.services.platform import system
from roost.services.runtime import run_store
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.host import Host
from roost.services.worker.chirp.server import ChirpServer
from roost.services.worker.files import inputs, kept_files, outputs, tail
from roost.services.worker.files.group_sync import GroupSync
from roost.services.worker.files.remote import RemoteFiles
from roost.services.worker.files.scratch_space import ScratchSpace
from roost.services.worker.process import starting
from roost.services.worker.process_checkpoints import archives
from roost.services.worker.relay import Relay

DEPUTIES_WORK = (archives, inputs, kept_files, outputs, starting, system, tail)


class Tools:
    def __init__(self, host: Host, folder: Path) -> None:
        self.home, self.settings, self.address = host.home, host.settings, host.address
        self.system, self.folder, self.family = host.system, folder, host.system.family(folder)
        sees_files = host.settings.shared_files is not False
        self.deputies = deputies = Deputies(host.settings, host.address, sees_files, DEPUTIES_WORK)
        self.scratch_space = ScratchSpace(folder, host.settings.scratch, deputies, host.system)
        self.job_relay = Relay(host, folder, self.scratch_space.path)
        self.chirp = ChirpServer(host.system, self.job_relay, folder)
        self.group_sync = GroupSync(deputies, host.system)
        self.kept = kept_files.KeptFiles(folder, host.settings, self.scratch_space, deputies, host.system)
        self.run_store = run_store.Sender(lambda: host.bus.connection)
        self.remote = RemoteFiles(host, folder, deputies)
