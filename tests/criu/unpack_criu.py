"""Unpacks Debian 13's CRIU into a folder, with the libraries that it needs. Its `bin/criu` runs on Debian 12.

Debian 12's own CRIU is too old for today's kernels. Nothing is installed, and no root is needed.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from roost.services.supervisor.broker.find_broker import _apt_options, newer_sources

WRAPPER = """#!/bin/sh
root=${{0%/*}}/..
exec "$root/{loader}" --library-path "$root/{loader.parent}" "$root/usr/sbin/criu" "$@"
"""


def main(folder):
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    known = subprocess.getoutput(f"apt-get indextargets --no-release-info --format '{fields}'")
    sources = newer_sources(known)
    with tempfile.TemporaryDirectory() as work:
        os.chmod(work, 0o755)
        Path(work, "status").touch()
        # As if nothing were installed, so that the C library comes too.
        apt = ["apt-get", *_apt_options(Path(work), sources), f"-oDir::State::status={work}/status"]
        subprocess.run([*apt, "update"])
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", "criu"], check=True)
        for package in Path(work).glob("cache/archives/*.deb"):
            subprocess.run(["dpkg", "-x", package, folder], check=True)
    loader = next(folder.glob("usr/lib/*-linux-*/ld-linux*")).relative_to(folder)
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin/criu").write_text(WRAPPER.format(loader=loader))
    (folder / "bin/criu").chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
