"""Debian's Slurm with one node, and an sshd, on the loopback of a network namespace. They need root."""

import contextlib
import shlex
import subprocess
import sys
from pathlib import Path

from tests.hosts.namespaces import eventually

CPUS, SSH_PORT = 16, 2222
SLURM_CONF = """\
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=16000
PartitionName=main Nodes=localhost Default=YES
PartitionName=closed Nodes=localhost State=DOWN
"""
SSHD_CONFIG = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
UsePAM no
KbdInteractiveAuthentication no
PasswordAuthentication no
SetEnv SLURM_CONF={folder}/slurm.conf HOME={folder}/login
"""
SSH_CONFIG = """\
Host cluster
    HostName 127.0.0.1
    Port {port}
IdentityFile {folder}/user_key
IdentitiesOnly yes
UserKnownHostsFile {folder}/known_hosts
StrictHostKeyChecking accept-new
KexAlgorithms curve25519-sha256
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _opening_up(folder):
    """Shell lines after which any account can run Roost, which may be installed below a private folder."""
    paths = sorted({Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[2]})
    closed = {
        path: next((up for up in reversed(path.parents) if not up.stat().st_mode & 1), None) for path in paths
    }
    kept = {path: folder / f"kept{number}" for number, path in enumerate(paths) if closed[path]}
    commands = [step for path, at in kept.items() for step in (("mkdir", at), ("mount", "--bind", path, at))]
    commands += [("mount", "-t", "tmpfs", "none", top) for top in set(closed.values()) - {None}]
    commands += [
        step for path, at in kept.items() for step in (("mkdir", "-p", path), ("mount", "--bind", at, path))
    ]
    return "".join(f"{shlex.join(map(str, command))};" for command in commands)


class Cluster:
    def __init__(self, folder):
        self.folder, self.login_home, self._daemons = folder, folder / "login", {}
        self.ssh = ["ssh", "-F", str(folder / "ssh_config")]
        files = {"slurm.conf": SLURM_CONF, "sshd_config": SSHD_CONFIG, "ssh_config": SSH_CONFIG}
        for name, text in files.items():
            (folder / name).write_text(text.format(folder=folder, cpus=CPUS, port=SSH_PORT))
        # Debian 12's cannot do without a plugin, and this one does nothing unless it is used.
        plugin = "cgroup/v1" if " 22." in output("slurmd", "-V") else "disabled"
        (folder / "cgroup.conf").write_text(f"CgroupPlugin={plugin}\n")
        for name in ("state", "spool", "login"):
            (folder / name).mkdir()
        (self.login_home / ".profile").write_text("echo Welcome to the cluster\nexport SITE=campus\n")
        output("mungekey", f"--keyfile={folder}/munge.key")
        for name in ("host_key", "user_key"):
            output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)

    def start(self, name):
        folder = self.folder
        munge_files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        command = {
            "munged": ["munged", "--foreground", f"--socket={folder}/munge.socket", *munge_files],
            "slurmctld": ["slurmctld", "-D"],
            "slurmd": [
                "unshare",
                "--mount",
                "sh",
                "-ec",
                f"{_opening_up(folder)} exec slurmd -D -N localhost",
            ],
            # It needs an empty /run/sshd, which only it sees.
            "sshd": [
                *("unshare", "--mount", "sh", "-c"),
                'mount -t tmpfs none /run && mkdir /run/sshd && exec /usr/sbin/sshd -D -e -f "$0"',
                folder / "sshd_config",
            ],
        }[name]
        with open(folder / f"{name}.out", "ab") as said:
            self._daemons[name] = subprocess.Popen(command, stdout=said, stderr=said)

    def stop(self, name):
        self._daemons[name].terminate()
        self._daemons.pop(name).wait()

    def close(self):
        for name in reversed([*self._daemons]):
            self.stop(name)

    def jobs(self, fields="%i", states="PD,R,CG,ST"):
        return output("squeue", "--noheader", f"--states={states}", f"--format={fields}").splitlines()


@contextlib.contextmanager
def cluster(folder: Path):
    """Slurm's commands find it by the variable SLURM_CONF."""
    made = Cluster(folder)
    try:
        made.start("munged")
        eventually((folder / "munge.socket").exists)
        for name in ("slurmctld", "slurmd", "sshd"):
            made.start(name)
        eventually(lambda: output("sinfo", "--noheader", "--partition=main", "--format=%t") == "idle\n")
        yield made
        for number in made.jobs():
            output("scancel", number)
        eventually(lambda: not made.jobs())
    finally:
        made.close()
