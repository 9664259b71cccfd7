"""The options of condor_submit_dag, of Submit.from_dag and of the manager job, which share one table."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from roost.formats.dag.errors import DagError
from roost.formats.dag.words import goal, integer, natural, truth
from roost.formats.errors import FormatError, check_text, show
from roost.formats.submit import mirror
from roost.formats.submit.errors import Place, closest


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the CONFIG file. Paths are relative to the folder of the submission."""

    dag_files: list[str] = field(default_factory=list)
    max_jobs: int | None = None
    max_idle: int | None = None
    max_pre: int | None = None
    max_post: int | None = None
    max_hold: int | None = None
    priority: int | None = None
    stop_at: str | None = None  # As "75%" or "750".
    use_dag_dir: bool = False
    batch_name: str | None = None
    autorescue: bool | None = None
    rescue_from: int = 0
    rescue_file: str | None = None
    load_save: str | None = None
    force: bool = False
    always_run_post: bool | None = None
    notification: str | None = None
    suppress_notification: bool | None = None
    config: str | None = None
    import_env: bool = False
    include_env: list[str] = field(default_factory=list)
    insert_env: list[str] = field(default_factory=list)
    append: list[str] = field(default_factory=list)
    insert_sub_file: str | None = None
    outfile_dir: str | None = None
    no_submit: bool = False
    update_submit: bool = False
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_arguments(cls, argv: Sequence[str]) -> Self:
        """Reads the arguments of condor_submit_dag or of condor_dagman, without the program's name."""
        given: list[tuple[_Flag, str]] = []
        words = iter(_without_daemon_flags(argv))
        for word in words:
            if not word.startswith("-"):
                given.append((_BY_NAME["dag"], word))
                continue
            flag = _abbreviated(word)
            value = flag.implied or next(words, None)
            if value is None:
                raise DagError(f"-{flag.name} needs a value")
            given.append((flag, value))
        return cls(**_fields(given))

    @classmethod
    def from_mapping(cls, dag_file: str, options: Mapping[str, object]) -> Self:
        """Reads the arguments of Submit.from_dag, with the keys of either version of the bindings."""
        given = [(_BY_NAME["dag"], dag_file)]
        for key, value in options.items():
            flag = _BY_NAME.get(_plain(key))
            if flag is None:
                raise _unknown(key)
            if flag.implied == "false":
                value = _plain(key) == _plain(flag.name) and not _read(flag, str(value))
            values = value if isinstance(value, list | tuple) else [value]
            given += [(flag, str(one)) for one in values if one is not None]
        return cls(**_fields(given))

    @staticmethod
    def is_key(key: str) -> bool:
        """Whether `from_mapping` knows it."""
        return _plain(key) in _BY_NAME

    def manager_arguments(self) -> list[str]:
        """The manager job's arguments. From them, `from_arguments` gets back all that a run depends on."""
        words = [word for name in self.dag_files for word in ("-Dag", name)]
        defaults = Options()
        for flag in _FLAGS:
            if flag.field not in _FOR_THE_MANAGER:
                continue
            value = getattr(self, flag.field)
            if value == getattr(defaults, flag.field):
                continue
            if flag.implied:
                if truth(flag.implied) == value:
                    words.append(f"-{flag.name}")
            else:
                for one in value if isinstance(value, list) else [value]:
                    words += [f"-{flag.name}", str(int(one) if isinstance(one, bool) else one)]
        return words

    def as_seen_from(self, folder: str) -> Self:
        """If the folder is in a spool's mirror, so are the files that full paths name."""
        dag_files = [mirror.as_seen_from(folder, name) for name in self.dag_files]
        outfile_dir = self.outfile_dir and mirror.as_seen_from(folder, self.outfile_dir)
        return replace(self, dag_files=dag_files, outfile_dir=outfile_dir)

    def file(self, suffix: str) -> str:
        """The name of one of the workflow's own files, such as ".metrics" or ".dagman.out"."""
        if suffix == ".dagman.out" and self.outfile_dir:
            return os.path.join(self.outfile_dir, os.path.basename(self.dag_files[0]) + suffix)
        return self.dag_files[0] + suffix


class _Flag(NamedTuple):
    name: str
    field: str  # Empty for an option that changes nothing in Roost.
    read: Callable[[str], object] = str
    implied: str = ""  # The value of a flag that takes none.
    key: str = ""  # Its other name in from_dag.


def _goal(text: str) -> str:
    goal(text)
    return text


def _throttle(text: str) -> int | None:
    """The bindings write -1 for a throttle that is not set."""
    return None if text == "-1" else natural(text)


_UNHONOURED = "warnings"
_ELSEWHERE = "elsewhere"
_REFUSED = "refused"
_INSTEAD = {
    "DoRecovery": "A workflow goes on by itself after a crash, and from its rescue file after a failure",
    "DumpRescue": "To read a DAG without running it, use roost dag check",
}
_FLAGS = [
    _Flag("Dag", "dag_files", key="DagFiles"),
    _Flag("MaxJobs", "max_jobs", _throttle),
    _Flag("MaxIdle", "max_idle", _throttle),
    _Flag("MaxPre", "max_pre", _throttle),
    _Flag("MaxPost", "max_post", _throttle),
    _Flag("MaxHold", "max_hold", _throttle),
    _Flag("Priority", "priority", integer),
    _Flag("StopAt", "stop_at", _goal),
    _Flag("UseDagDir", "use_dag_dir", truth, "true"),
    _Flag("Batch-Name", "batch_name"),
    _Flag("AutoRescue", "autorescue", truth),
    _Flag("DoRescueFrom", "rescue_from", natural),
    _Flag("RescueFile", "rescue_file"),
    _Flag("load_save", "load_save", key="SaveFile"),
    _Flag("Force", "force", truth, "true"),
    _Flag("AlwaysRunPost", "always_run_post", truth, "true", "PostRun"),
    _Flag("DontAlwaysRunPost", "always_run_post", truth, "false"),
    _Flag("Notification", "notification"),
    _Flag("suppress_notification", "suppress_notification", truth, "true"),
    _Flag("dont_suppress_notification", "suppress_notification", truth, "false"),
    _Flag("Config", "config", key="ConfigFile"),
    _Flag("import_env", "import_env", truth, "true"),
    _Flag("include_env", "include_env", key="GetFromEnv"),
    _Flag("insert_env", "insert_env", key="AddToEnv"),
    _Flag("Append", "append", key="AppendLines"),
    _Flag("insert_sub_file", "insert_sub_file", key="AppendFile"),
    _Flag("outfile_dir", "outfile_dir"),
    _Flag("no_submit", "no_submit", truth, "true"),
    _Flag("update_submit", "update_submit", truth, "true"),
    _Flag("AllowVersionMismatch", "", implied="true"),
    _Flag("CsdVersion", ""),
    _Flag("DAGMan", "", key="DagmanPath"),
    _Flag("Debug", "", key="DebugLevel"),
    _Flag("Lockfile", ""),
    _Flag("WaitForDebug", "", implied="true"),
    _Flag("no_recurse", "", implied="true"),
    _Flag("SubmitMethod", ""),
    _Flag("Verbose", "", implied="true"),
    _Flag("AllowLogError", "", implied="true"),
    _Flag("do_recurse", "", implied="true", key="Recurse"),
    _Flag("DoRecovery", _REFUSED, implied="true"),
    _Flag("DumpRescue", _REFUSED, implied="true", key="DumpRescueDag"),
    _Flag("Remote", _ELSEWHERE, key="RemoteSchedd"),
    _Flag("schedd-address-file", _ELSEWHERE),
    _Flag("schedd-daemon-ad-file", _ELSEWHERE),
    _Flag("Valgrind", _UNHONOURED, implied="true", key="RunValgrind"),
]
_LISTS = {"dag_files", "include_env", "insert_env", "append", "warnings"}
_FOR_THE_MANAGER = {flag.field for flag in _FLAGS} - {
    *(
        "",
        "dag_files",
        "append",
        "insert_sub_file",
        "no_submit",
        "update_submit",
        _UNHONOURED,
        _ELSEWHERE,
        _REFUSED,
    )
}
_SHORT = {"a": "append", "f": "force", "r": "remote", "v": "verbose"}


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


_BY_NAME = {_plain(name): flag for flag in _FLAGS for name in (flag.name, flag.key) if name}


def _without_daemon_flags(argv: Sequence[str]) -> list[str]:
    """condor_dagman's arguments open with a daemon's own, where -f means foreground and not force."""
    words = list(argv)
    if any(word.lower() == "-dag" for word in words):
        while words[:1] in (["-p"], ["-f"], ["-l"]):
            del words[: 1 if words[0] == "-f" else 2]
    return words


def _abbreviated(word: str) -> _Flag:
    name = _SHORT.get(_plain(word), _plain(word))
    if name in _BY_NAME:
        return _BY_NAME[name]
    flags = [flag for flag in _FLAGS if name and _plain(flag.name).startswith(name)]
    if len(flags) > 1:
        raise DagError(f"{word} could be {' or '.join(f'-{flag.name}' for flag in flags)}")
    if not flags:
        raise _unknown(word)
    return flags[0]


def _unknown(word: str) -> DagError:
    meant = closest(word.lstrip("-"), [flag.name for flag in _FLAGS])
    advice = f". Did you mean {'-' * word.startswith('-')}{meant}?" if meant else ""
    return DagError(f"{word[:200]!r} is not an option for a DAG{advice}")


def _read(flag: _Flag, text: str) -> object:
    try:
        if "\n" in check_text(text, "the value") or "\r" in text:
            raise FormatError(f"{show(text)} has a line break")
        return flag.read(text)
    except FormatError as fault:
        raise DagError(Place(f"-{flag.name}").say(str(fault))) from None


def _fields(given: Iterable[tuple[_Flag, str]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for flag, text in given:
        value = _read(flag, text)
        if flag.field == _ELSEWHERE:
            raise DagError(f"-{flag.name} names another pool, and Roost uses only the one in ROOST_HOME")
        if flag.field in (_UNHONOURED, _REFUSED):
            if flag.implied and text.lower() in ("false", "0"):
                continue
            value = f"-{flag.name} is an HTCondor option that Roost does not honour"
            if flag.field == _REFUSED:
                raise DagError(f"{value}. {_INSTEAD[flag.name]}")
        if flag.field in _LISTS:
            fields.setdefault(flag.field, []).append(value)
        elif flag.field:
            fields[flag.field] = value
    if "dag_files" not in fields:
        raise DagError("no DAG file is named")
    return fields
