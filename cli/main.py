"""The `roost` command. It loads only the module of the command that is named, so that it starts quickly."""

import functools
import gc
import importlib
import inspect
import io
import keyword
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from roost.cli.repeated_options import Command
from roost.cli.terminal import output
from roost.events.errors import RoostError
from roost.formats.errors import FormatError

# For each heading of the help, its modules and their commands.
GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "Pool": {"pool.processes": ("up", "down", "restart", "services", "serve", "env", "version")},
    "Keep it well": {
        "pool.operations": (
            "doctor",
            "problems",
            "trace",
            "reload",
            "metrics",
            "backup",
            "restore",
            "repair",
            "report",
        )
    },
    "Run jobs": {
        "jobs.submit": ("submit",),
        "jobs.run": ("run",),
        "jobs.wait": ("wait",),
        "jobs.results": ("results", "rerun"),
        "jobs.fetch": ("fetch",),
        "jobs.spool": ("spool",),
    },
    "Look": {
        "jobs.views": ("q", "history"),
        "pool.status": ("status",),
        "pool.top": ("top",),
        "jobs.why": ("why",),
        "jobs.goodput": ("goodput",),
        "pool.usage": ("usage",),
        "jobs.advise": ("advise",),
        "jobs.tail": ("tail",),
        "jobs.shell": ("shell",),
        "pool.web": ("web",),
    },
    "Steer jobs": {
        "jobs.steer": (
            "hold",
            "release",
            "rm",
            "vacate",
            "suspend",
            "continue",
            "signal",
            "edit",
            "prio",
            "swap",
            "checkpoint",
        )
    },
    "Share the pool": {
        "pool.users": ("users",),
        "pool.machine": ("machine",),
        "clouds.steer": ("cloud",),
        "pool.credentials": ("token", "worker", "login", "logout", "credentials", "revoke"),
    },
    "Workflows": {"workflows.steer": ("dag",)},
    "Python": {"jobs.executors": ("executor",)},
    "Apps": {"apps.steer": ("app",)},
    "The log": {
        "history.log": ("log", "export", "rebuild"),
        "history.archive": ("archive", "prune", "forget"),
        "history.replay": ("replay",),
        "history.sql": ("sql",),
    },
}
# For each command that has commands of its own, its help, and the modules whose public functions they are.
FAMILIES = {
    "dag": ("Run, steer and look at workflows, from DAGMan's files.", "workflows.steer", "workflows.views"),
    "app": ("Keep instances of a command running, from a TOML file.", "apps.steer", "apps.views"),
    "executor": ("Look at the calls of Python's executors, and drop their results.", "jobs.executors"),
    "spool": ("List and drop the files that you sent to a pool that does not see them.", "jobs.spool"),
    "users": ("List the accounts that share the pool, and change their shares.", "pool.users"),
    "cloud": ("Look at the clouds and their VMs, and steer them.", "clouds.views", "clouds.steer"),
    "machine": ("Drain, stop, quarantine and reserve machines.", "pool.machine"),
}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Imports make no garbage. Once frozen, what they made is never searched for any, not even at exit.
        gc.disable()
        run = _prepare(sys.argv[1:])
        gc.freeze()
        gc.enable()
        run()
    except typer.Exit as stop:
        sys.exit(stop.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _prepare(arguments: list[str]) -> Callable[[], None]:
    match arguments:
        # To parse anything typer loads pydantic, which would be a third of the cost of these.
        case ["q" | "history" | "status" as name, *rest] if rest in ([], ["--json"]):
            command = _command("pool.status" if name == "status" else "jobs.views", name)
            return functools.partial(command, as_json=bool(rest))
    return functools.partial(build_app(arguments), prog_name="roost")


def build_app(arguments: Sequence[str]) -> typer.Typer:
    """An app with the command that `arguments` begin with or, for help and suggestions, with all."""
    commands = [
        (name, module, heading)
        for heading, modules in GROUPS.items()
        for module, names in modules.items()
        for name in names
    ]
    if is_completing := "_ROOST_COMPLETE" in os.environ:
        # Bash passes the line in the first variable, other shells in the second.
        arguments = (os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")).split()[1:]
        arguments = arguments if len(arguments) > 1 or os.environ.get("COMP_CWORD", "1") != "1" else []
    named = [each for each in commands if each[0] in arguments[:1]]
    app = typer.Typer(
        add_completion=is_completing or not named,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_roost)
    for name, module, heading in named or commands:
        if name in FAMILIES:
            app.add_typer(_family_app(name), name=name, rich_help_panel=heading)
            continue
        # All that follows the program's name in `roost run` is the program's.
        settings = {"allow_interspersed_args": name != "run"}
        register = app.command(name, cls=Command, rich_help_panel=heading, context_settings=settings)
        register(_command(module, name))
    return app


def _family_app(family: str) -> typer.Typer:
    about, *modules = FAMILIES[family]
    app = typer.Typer(no_args_is_help=family != "users", help=about)
    if family == "users":
        app.callback(invoke_without_command=True)(_list_users_by_default)
    for module in modules:
        found = importlib.import_module(f"roost.cli.{module}")
        for function, value in vars(found).items():
            if inspect.isfunction(value) and value.__module__ == found.__name__ and function[0] != "_":
                name = function.removesuffix("_").replace("_", "-")
                app.command(name, cls=Command)(_command(module, name))
    return app


def _list_users_by_default(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON array of objects.")] = False,
) -> None:
    if context.invoked_subcommand is None:
        _command("pool.users", "list")(as_json=as_json)


def _show_version(asked: bool) -> None:
    if asked:
        from roost.cli.pool.processes import version

        version()
        raise typer.Exit


def _roost(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show Roost's version.")
    ] = False,
) -> None:
    """Run many jobs, from HTCondor's files, and keep every step as an event.

    Begin with `roost up`, then `roost run -- echo hi`. `ROOST_HOME` names the pool's folder.
    """


def _command(module: str, name: str) -> Callable[..., None]:
    """The command's function, made to report a user's mistakes with no traceback."""
    function_name = f"{name}_" if keyword.iskeyword(name) or name == "list" else name.replace("-", "_")
    command = getattr(importlib.import_module(f"roost.cli.{module}"), function_name)

    @functools.wraps(command)
    def run(**options: object) -> None:
        try:
            command(**options)
        except BrokenPipeError:
            output.drop_unwritten()
            raise typer.Exit(128 + signal.SIGPIPE) from None
        except (RoostError, FormatError) as error:
            output.fail(str(error))
        except OSError as error:
            output.drop_unwritten()
            output.fail(str(error))

    return run
