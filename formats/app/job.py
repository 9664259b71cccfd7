"""The job that an app's instances are, made by the submit language so that it is a job like any other."""

import os
import re
import shutil
from dataclasses import replace

from roost.formats.app.keys import ANY_PORT, Keys
from roost.formats.classad import Stored
from roost.formats.errors import FormatError
from roost.formats.submit import Context, Description, sizes
from roost.formats.submit.paths import HIDDEN_PREFIX
from roost.formats.submit.quoting import join_words, literal

# The rest would let a job's own policy, or its end, work against the app's.
SUBMIT_COMMANDS = """
    accounting_group accounting_group_user concurrency_limits container_image container_target_dir
    docker_image docker_network_type docker_override_entrypoint docker_pull_policy gpus_minimum_capability
    gpus_minimum_memory job_max_vacate_time kill_sig nice_user priority rank require_gpus transfer_container
    urgent
""".split()  # noqa: SIM905
# Or a replacement would wait behind all of its owner's jobs, and they would take the room made for it.
PRIORITY = 1000
_OWN_REQUESTS = ("cpus", "memory", "disk", "gpus", "ports")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")


class KeyFaultError(FormatError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def port_names(keys: Keys) -> list[str]:
    """In the order in which a run is given its ports: those asked for by number come first."""
    return sorted(keys.ports, key=lambda name: keys.ports[name] == ANY_PORT)


def own_variables(keys: Keys) -> dict[str, str]:
    """The variables that Roost sets, as macros that the worker fills in."""
    known = {
        "ROOST_APP": "RoostApp",
        "ROOST_APP_VERSION": "RoostAppVersion",
        "ROOST_APP_INSTANCE": "RoostAppInstance",
    }
    known |= {name: name for name in _port_attributes(keys)}
    return {name: f"$$({attribute})" for name, attribute in known.items()}


def _port_attributes(keys: Keys) -> dict[str, Stored]:
    return {
        f"PORT_{name.upper()}": {"expr": f'split(TARGET.AssignedPorts, ",")[{index}]'}
        for index, name in enumerate(port_names(keys))
    }


def logs_folder(keys: Keys, folder: str) -> str | None:
    name = f"{keys.name}.logs" if keys.logs is True else keys.logs
    return os.path.abspath(os.path.join(folder, os.path.expanduser(name))) if name else None


def attributes(keys: Keys, folder: str, context: Context) -> tuple[dict[str, Stored], list[str]]:
    """With the warnings. Raises `KeyFaultError`."""
    if not os.path.isdir(folder):
        raise KeyFaultError("directory", f"{folder} is not a folder")
    argv = ["/bin/sh", "-c", keys.command] if isinstance(keys.command, str) else keys.command
    program, sends_program = _program(keys, argv[0], folder, context)
    # Where only the machine can find the program, `env` does.
    program, arguments = (program, argv[1:]) if program else ("/usr/bin/env", argv)
    lines: dict[str, dict[str, object]] = {
        "command": {
            "executable": literal(program),
            "transfer_executable": sends_program,
            "batch_name": keys.name,
            "priority": PRIORITY,
        },
        "files": _transfer(keys, folder),
        **{key: {f"request_{key}": value} for key, value in _requests(keys).items() if value},
        "requirements": {"requirements": literal(" ".join(keys.requirements.splitlines()))}
        if keys.requirements
        else {},
        "ports": _ports(keys),
        **{f"submit.{name}": {_allowed(name): value} for name, value in keys.submit.items()},
    }
    found, warnings = _expand(lines, replace(context, cwd=folder))
    own = own_variables(keys)
    # A shell expands variables itself.
    filled = own if isinstance(keys.command, list) else {}
    variables = [_word(f"{name}={value}", own) for name, value in keys.environment.items()]
    found.pop("Args", None)
    found["Arguments"] = " ".join(_word(each, filled) for each in arguments)
    found["Environment"] = " ".join([*variables, *(f"{name}={macro}" for name, macro in own.items())])
    return found | _port_attributes(keys), warnings


def _expand(lines: dict[str, dict[str, object]], context: Context) -> tuple[dict[str, Stored], list[str]]:
    """A fault is laid at the first key without which there is none."""
    commands: dict[str, object] = {}
    try:
        whole = {name: value for each in lines.values() for name, value in each.items()}
        submission = Description.from_mapping(whole).expand(context)
    except FormatError:
        for key, more in lines.items():
            try:
                Description.from_mapping(commands := commands | more).expand(context)
            except FormatError as fault:
                raise KeyFaultError(key, str(fault).removeprefix("<description>: ")) from None
        raise
    if any(name.startswith(HIDDEN_PREFIX) for name in submission.groups[0].inherited):
        raise KeyFaultError("submit", "an app's description is public, so its URLs cannot hold credentials")
    # A file that has grown makes no new version.
    job = {name: value for name, value in submission.groups[0].shared.items() if name not in sizes.ATTRIBUTES}
    return job, [each.removeprefix("<description>: ") for each in submission.warnings]


def _program(keys: Keys, name: str, folder: str, context: Context) -> tuple[str | None, bool]:
    """Its path, unless only the machine can tell, and whether it is the app's own file."""
    has_image = any(each.lower() in ("container_image", "docker_image") for each in keys.submit)
    runs_elsewhere = has_image or keys.files is not None
    if "/" in name:
        path = os.path.join(folder, os.path.expanduser(name))
        if not (runs_elsewhere and os.path.isabs(name)) and not os.path.isfile(path):
            raise KeyFaultError("command", f"there is no file {os.path.normpath(path)}")
        return path, not os.path.isabs(name)
    if runs_elsewhere:
        return None, False
    if found := shutil.which(name, path=keys.environment.get("PATH", context.environ.get("PATH"))):
        return os.path.abspath(found), False
    advice = f"; write ./{name} for the file beside it" if os.path.isfile(os.path.join(folder, name)) else ""
    raise KeyFaultError("command", f"there is no program {name[:80]!r} on PATH{advice}")


def _transfer(keys: Keys, folder: str) -> dict[str, object]:
    if keys.files is None:
        return {"should_transfer_files": "NO"}
    for name in keys.files:
        if "," in name or not name.strip() or not name.isprintable():
            raise KeyFaultError(
                "files", f"{name[:80]!r} cannot be sent: a name has no comma, and is not blank"
            )
        if "://" not in name and not os.path.exists(path := os.path.join(folder, name)):
            raise KeyFaultError("files", f"there is no file {path}")
    return {
        "should_transfer_files": "YES",
        "transfer_input_files": literal(",".join(keys.files)),
        "transfer_output_files": '""',
        "stream_output": True,
        "stream_error": True,
    }


def _requests(keys: Keys) -> dict[str, object]:
    sizes = {"memory": keys.memory and f"{keys.memory}MB", "disk": keys.disk and f"{keys.disk}MB"}
    return {"cpus": keys.cpus, "gpus": keys.gpus, **sizes}


def _ports(keys: Keys) -> dict[str, object]:
    fixed = [str(port) for port in keys.ports.values() if port != ANY_PORT]
    asked = {"host_ports": ",".join(fixed), "request_ports": len(keys.ports) - len(fixed)}
    return {command: value for command, value in asked.items() if value}


def _allowed(name: str) -> str:
    resource = re.fullmatch(r"request_(\w+)", name.lower(), re.ASCII)
    if resource and resource[1] in _OWN_REQUESTS:
        raise KeyFaultError(f"submit.{name}", f"write `{resource[1]}`, above the first [table]")
    if not resource and name.lower() not in SUBMIT_COMMANDS:
        raise KeyFaultError(f"submit.{name}", f"an app takes only request_NAME, {', '.join(SUBMIT_COMMANDS)}")
    return name


def _word(text: str, macros: dict[str, str]) -> str:
    """One word of `Arguments` or `Environment`, in which the variables named in `macros` are filled in."""
    pieces, end = [], 0
    for found in _VARIABLE.finditer(text):
        if macro := macros.get(found[1] or found[2]):
            pieces += [_quoted(text[end : found.start()]), macro]
            end = found.end()
    return "".join([*pieces, _quoted(text[end:])]) or "''"


def _quoted(text: str) -> str:
    # Or a `$$(` of the user's would start a macro.
    return join_words([text]).replace("$$", "$$(DOLLARDOLLAR)") if text else ""
