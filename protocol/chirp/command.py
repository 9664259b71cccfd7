"""`condor_chirp`."""

from __future__ import annotations

import argparse
import shlex
import sys
import time
from typing import Any, NoReturn, Sequence  # noqa: UP035

from .client import ChirpError, HTChirp

_TEXTS = {
    "fetch": "remote_file local_file",
    "put": "local_file remote_file",
    "remove": "remote_file",
    "get_job_attr": "job_attribute",
    "get_job_attr_delayed": "job_attribute",
    "set_job_attr": "job_attribute attribute_value",
    "set_job_attr_delayed": "job_attribute attribute_value",
    "ulog": "text",
    "read": "remote_path length",
    "write": "remote_path local_file",
    "mkdir": "remote_path",
    "rmdir": "remote_path",
    "getdir": "remote_path",
    "whoami": "",
    "whoareyou": "remote_host",
    "link": "old_path new_path",
    "readlink": "remote_path",
    "stat": "remote_path",
    "lstat": "remote_path",
    "statfs": "remote_path",
    "access": "remote_path mode_str",
    "chmod": "remote_path mode",
    "chown": "remote_path uid gid",
    "lchown": "remote_path uid gid",
    "truncate": "remote_path length",
    "utime": "remote_path actime mtime",
}
_WHOLE_NUMBERS = ("length", "uid", "gid", "actime", "mtime")
_FLAGS = {"rmdir": ("-r", "recursive"), "getdir": ("-l", "stat_dict"), "link": ("-s", "symbolic")}
# Their words are taken as they are, since a value such as -1e3 would pass for an option.
_VERBATIM = ("set_job_attr", "set_job_attr_delayed", "ulog")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TypeError(f"{message}\n{self.format_usage().rstrip()}")


def main(words: Sequence[str]) -> int:
    try:
        command, result = _run(words)
    except (ChirpError, OSError, TypeError, ValueError) as error:
        print(f"{' '.join(['condor_chirp', *words[:1]])}: {error}", file=sys.stderr)
        return 1
    if command not in ("fetch", "put", "write"):
        _show(result)
    return 0


def condor_chirp(chirp_args: str | Sequence[str], return_exit_code: bool = False) -> Any:
    """Run a command from Python. It returns the result, or else prints it and returns the exit code."""
    words = shlex.split(chirp_args) if isinstance(chirp_args, str) else chirp_args
    return main(words) if return_exit_code else _run(words)[1]


def _run(words: Sequence[str]) -> tuple[str, Any]:
    if words and words[0] in _VERBATIM:
        words = [words[0], "--", *words[1:]]
    given = vars(_parser().parse_args(words))
    command = given.pop("command")
    given["stride_length"], given["stride_skip"] = given.pop("stride", None) or (None, None)
    given = {name: value for name, value in given.items() if value is not None and name != "unused"}
    with HTChirp() as chirp:
        if given.get("local_file") == "-" and command == "fetch":
            chirp.get_stream(given["remote_file"], sys.stdout.buffer)
            return command, None
        if given.get("local_file") == "-" and command == "put":
            # HTCondor does not cut the file short first, and so can leave the end of a longer one.
            flags = given.get("flags", "wct")
            return command, chirp.put_stream(sys.stdin.buffer, given["remote_file"], flags, given.get("mode"))
        if command == "write":
            name = given.pop("local_file")
            with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
                given["data"] = file.read(given.get("length"))
        return command, getattr(chirp, command)(**given)


def _parser() -> _Parser:
    parser = _Parser(
        prog="condor_chirp", description="From inside a job, reach its ad and its owner's files."
    )
    parser.add_argument("-help", action="help", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {command: commands.add_parser(command) for command in _TEXTS}
    for command, names in _TEXTS.items():
        for name in names.split():
            kind = int if name in _WHOLE_NUMBERS else str
            parsers[command].add_argument(name, type=_octal if name == "mode" else kind)
    for command, (option, name) in _FLAGS.items():
        parsers[command].add_argument(option, dest=name, action="store_true")
    for command in ("read", "write"):
        parsers[command].add_argument("-offset", type=int)
        parsers[command].add_argument("-stride", type=int, nargs=2, metavar=("LENGTH", "SKIP"))
    parsers["write"].add_argument("length", type=int, nargs="?")
    parsers["readlink"].add_argument("unused", type=int, nargs="?", metavar="length")
    parsers["put"].add_argument("-mode", dest="flags", type=lambda letters: letters.replace("b", ""))
    parsers["put"].add_argument("-perm", dest="mode", type=_octal)
    return parser


def _octal(text: str) -> int:
    return int(text, 8)


def _show(result: Any, indent: str = "") -> None:
    if isinstance(result, bytes):
        sys.stdout.buffer.write(result + b"\n")
    elif isinstance(result, dict):
        for name, value in result.items():
            if isinstance(value, dict):
                print(name)
                _show(value, "\t")
            else:
                print(f"{indent}{name}: {time.ctime(value) if name.endswith('time') else value}")
    elif isinstance(result, list):
        print("".join(f"{name}\n" for name in result))
    elif result is not None:
        print(result)
