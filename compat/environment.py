"""What `roost env` prints, and the files in the pool's folder that its lines point to.

The commands are never console scripts, so installing Roost cannot replace a real HTCondor's.
"""

import importlib.util
import os
import shlex
import sys
from pathlib import Path

from roost.compat.commands import COMMANDS
from roost.events.errors import RoostError
from roost.protocol.home import Home

# Ignore the current folder, PYTHON* variables and site packages: safe anywhere, and quicker to start.
_PYTHON_OPTIONS = "-ISXutf8"
_LONGEST_SHEBANG = 127


def shell_lines(home: Home) -> list[str]:
    """Write the `condor_*` launchers, and return the lines that make a POSIX shell use them."""
    launchers, packages = home.path / "bin", home.path / "python"
    modules = Path(__file__).resolve().with_name("modules")
    for folder in (launchers, modules):
        if os.pathsep in str(folder):
            raise RoostError(f"{folder} cannot be put on a search path, as its name has a '{os.pathsep}'")
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # They are all that the commands and the modules import, and being pure Python suit any interpreter.
        # Only the commands that give a shell need nats, as they make several calls at once.
        for name in ("roost", "nats"):
            _link(packages / name, _package_folder(name))
        for name in COMMANDS:
            _write_program(launchers / name, _launcher(name, packages))
    except OSError as error:
        raise RoostError(f"cannot write the condor_* commands in {home.path}: {error.strerror}") from None
    return [
        f"export ROOST_HOME={shlex.quote(str(home.path))}",
        f'export PATH={shlex.quote(str(launchers))}"${{PATH:+:$PATH}}"',
        f'export PYTHONPATH={shlex.quote(str(modules))}"${{PYTHONPATH:+:$PYTHONPATH}}"',
    ]


def _launcher(name: str, packages: Path) -> str:
    code = (
        # Ctrl-C then ends it quietly, even while it loads. Where it is ignored, that stays so.
        # `_signal` is `signal` without its slow enums.
        "import _signal as s; s.getsignal(s.SIGINT) == s.SIG_IGN or s.signal(s.SIGINT, s.SIG_DFL); "
        f"import sys; sys.path.append({str(packages)!a}); "
        f"from roost.compat.commands.main import main; main({name!r}, {str(packages.parent)!a})"
    )
    # A shell in between would change the environment that `getenv` passes on, so it is the second choice.
    shebang = f"#!{sys.executable} {_PYTHON_OPTIONS}"
    if len(os.fsencode(shebang)) <= _LONGEST_SHEBANG and len(shebang.split()) == 2:
        return f"{shebang}\n{code}\n"
    return f'#!/bin/sh\nexec {shlex.join([sys.executable, _PYTHON_OPTIONS, "-c", code])} "$@"\n'


def _package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent.resolve()


def _link(path: Path, target: Path) -> None:
    temporary = _beside(path)
    temporary.symlink_to(target)
    temporary.replace(path)


def _write_program(path: Path, text: str) -> None:
    temporary = _beside(path)
    temporary.write_bytes(os.fsencode(text))
    temporary.chmod(0o755)
    temporary.replace(path)


def _beside(path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")
