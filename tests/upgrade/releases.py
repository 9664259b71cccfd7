"""The first release, taken from this repository's history and installed beside today's code."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

FIRST = "47b3d4c"
ROOT = Path(__file__).parents[2]


class Release:
    def __init__(self, folder, commit=FIRST):
        code = folder / "code"
        code.mkdir()
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
        venv.create(folder / "venv", symlinks=True)
        # It borrows today's libraries.
        [packages] = folder.glob("venv/lib/*/site-packages")
        (packages / "roost.pth").write_text(f"{code}\n{sysconfig.get_path('purelib')}\n")
        self.python = str(folder / "venv/bin/python")

    def command(self, *arguments):
        return [self.python, "-P", "-m", "roost.cli", *map(str, arguments)]

    def roost(self, home, *arguments, **variables):
        environ = os.environ | {"ROOST_HOME": str(home)} | variables
        done = subprocess.run(self.command(*arguments), env=environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout
