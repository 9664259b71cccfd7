"""The bash scripts that a link has run where Slurm is. A user's text is in them only as a quoted word.

A far job has a folder there for each try at sending it:

    FOLDER/KEY/TRY/job.sh     the batch script
                   scratch/   a copy of the run's scratch folder
                   before     what was in that at first
                   started, ended, signals, slurm.out
"""

import math
import re
from collections.abc import Iterable, Iterator
from shlex import quote
from typing import Any, NamedTuple

from roost.formats.submit import grid, launch
from roost.services.worker.files.local_plan import LocalPlan

# What comes before this line is a login's own chatter.
MARK = "roost-answer"
NAME_PREFIX = "roost-"
# The status of a fetch that finds no folder.
GONE = 66
_FORWARDED = "HUP INT QUIT ABRT USR1 USR2 ALRM TERM XCPU VTALRM PROF WINCH"
# Of the login there, and of Slurm's allocation. A job that states one of the first four has its own.
_OF_THE_LOGIN = ("PATH", "HOME", "USER", "LOGNAME")
_OF_SLURM = re.compile(r"SLURM\w*|(CUDA|ROCR|NVIDIA)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_BASH_KEEPS = re.compile(r"E?UID|PPID|SHELLOPTS|BASHOPTS|BASH_VERSINFO|_roost_\w+")
_LISTING = r"find . -mindepth 1 -printf '%i:%s:%T@:%m/%y/%P\0' | LC_ALL=C sort -z"

# The program is started in the background, since bash heeds no signal while it waits for one in the
# foreground. Bash gives the same status for signal N as for an exit with 128 + N, but names only the former.
_BATCH = """\
_roost_top=$PWD _roost_scratch=$PWD/scratch
[ -f before ] || exit 1
if [ "$1" = start ]; then
trap ': >"$_roost_top/unstarted"' EXIT
{start}
exit
fi
forward() {{ echo "$(kill -l "$1")" >>"$_roost_top/signals"; kill -s "$1" "$pid"; again=1; }} 2>/dev/null
for name in {forwarded}; do trap "forward $name" "$name"; done
date +%s.%N >started
(trap - INT QUIT; exec "$BASH" -O execfail job.sh start) &
pid=$!
while again=; wait "$pid"; status=$?; [ "$again" ]; do :; done
if [ -e unstarted ]; then status=unstarted
elif ((status > 128)) && grep -qsE "^$((status - 128))\\$| $pid [A-Z]" signals slurm.out
then status=$((128 - status))
fi
LC_ALL=C times >used
echo "$status $(date +%s.%N) $(tail -n 1 used)" >ending && sync ending; mv ending ended
"""


class Place(NamedTuple):
    """A far job's try, by the parts of its id."""

    key: str
    number: str
    folder: str


def batch_script(plan: LocalPlan, inherited: dict[str, str], first_start: bool) -> str:
    directives = [f"#SBATCH {each}\n" for each in _options(plan)]
    start = "\n".join(_start(plan, inherited, plan.spawn_order(inherited, first_start)))
    return "".join(["#!/bin/bash\n", *directives, _BATCH.format(forwarded=_FORWARDED, start=start)])


def _options(plan: LocalPlan) -> Iterator[str]:
    """The job's own come last, and so win."""
    yield f"--nodes=1 --ntasks=1 --cpus-per-task={plan.match.cpus}"
    if "RequestMemory" not in plan.text("DefaultRequests"):
        yield f"--mem={plan.match.memory_mb}M"
    if (gpus := plan.number("RequestGPUs") or 0) > 0:
        yield f"--gres=gpu:{math.ceil(gpus)}"
    if "BatchRuntime" not in plan.job and (most_s := plan.number("MaxWallTime")):
        yield grid.DIRECTIVES["BatchRuntime"](most_s)
    for name, directive in grid.DIRECTIVES.items():
        if name in plan.job:
            yield directive(plan.job.evaluate(name))


def _start(plan: LocalPlan, inherited: dict[str, str], order: dict[str, Any]) -> Iterator[str]:
    def word(text: str) -> str:
        if "\0" in text:
            raise ValueError("its arguments or environment hold a NUL")
        if text == plan.scratch_path or text.startswith(f"{plan.scratch_path}/"):
            return '"$_roost_scratch"' + quote(text.removeprefix(plan.scratch_path))
        return quote(text)

    yield f"umask {order['umask']:o}"
    yield f"cd -- {word(order['cwd'])} || exit"
    for stream in ("stdout", "stderr"):
        if (keep := order[f"{stream}_keep"]) is not None:
            yield f"[ ! -f {word(order[stream])} ] || truncate -s '<{keep}' -- {word(order[stream])}"
    stated = {*inherited, *launch.environment(plan.job)}
    variables = {
        name: value
        for name, value in order["env"].items()
        if (name in stated or name not in _OF_THE_LOGIN)
        and not (_OF_SLURM.fullmatch(name) or _BASH_KEEPS.fullmatch(name))
    }
    # Only what bash cannot export is on a command line, where a node's other users could see it.
    odd = {name for name in variables if not (name.isascii() and name.isidentifier())}
    command = ["/usr/bin/env", "--", *(f"{name}={variables[name]}" for name in sorted(odd))] if odd else []
    yield from (f"export {name}={word(value)}" for name, value in variables.items() if name not in odd)
    stdin, stdout, stderr = (word(order[name]) for name in ("stdin", "stdout", "stderr"))
    words = " ".join(map(word, [*command, *order["argv"]]))
    yield f"exec {words} <{stdin} >>{stdout} 2>>{stderr} 3>/dev/null"


def _whole(folder: str, *lines: str) -> str:
    """Bash reads all of it before it runs any, so a command can read what follows it."""
    start = [
        "set -e -o pipefail",
        "umask 077",
        "cd",
        f"mkdir -p -- {quote(folder)}",
        f"cd -- {quote(folder)}",
    ]
    return "\n".join(["{", *start, "echo", f"echo {MARK}", *lines, "exit", "}\n"])


def send(folder: str, key: str) -> str:
    """A tar file follows it. It prints the job's id."""
    options = f'--job-name={NAME_PREFIX}{key} --chdir="$PWD" --output=slurm.out --error=slurm.out'
    return _whole(
        folder,
        f"mkdir -p {key}; cd {key}",
        'cd "$(mktemp -d try.XXXXXXXX)"',
        "tar --extract --preserve-permissions --no-same-owner --warning=no-timestamp --file=-",
        f"(cd scratch; {_LISTING}) >before",
        f"number=$(sbatch --parsable --hold --no-requeue {options} job.sh)",
        'echo "${number%%;*} ${PWD##*/}"',
    )


def look(folder: str, places: Iterable[Place]) -> str:
    """Slurm is asked first, so that the files of a job which it calls ended are final."""
    show = """\
show() {
    echo "files|$1|$(cat "$2/started" 2>/dev/null)|$(cat "$2/ended" 2>/dev/null)|$(
        grep -csx 15 "$2/signals")|$(tail -qn 2 "$2/slurm.out" 2>/dev/null | tail -c 400 | tr '\\n' ' ')"
}"""
    return _whole(
        folder,
        "squeue --noheader --all --states=all --user=$(id -u) --format='queue|%i|%T|%j|%r'",
        'echo "now|$(date +%s.%N)"',
        show,
        *(f"show {each.key} {quote(f'{each.key}/{each.folder}')}" for each in places),
    )


def release(folder: str, places: Iterable[Place]) -> str:
    """The next look shows whether it worked."""
    return _whole(folder, f"scontrol release {','.join(each.number for each in places)} || :")


def scancel(folder: str, keys: Iterable[str], options: str = "") -> str:
    """By name, since a Slurm that has lost its state gives out the same numbers again."""
    return _whole(folder, *(_scancel(key, options) for key in keys))


def _scancel(key: str, options: str = "") -> str:
    return f"scancel --quiet --user=$(id -u) --name={NAME_PREFIX}{key} {options}"


def fetch(folder: str, place: Place) -> str:
    """It prints a line of what the job deleted, in base64, and then a tar file of what it made or changed."""
    return _whole(
        folder,
        f"cd {quote(f'{place.key}/{place.folder}')}/scratch || exit {GONE}",
        "chmod -R u+rX .",
        f"{_LISTING} >../after",
        "export LC_ALL=C",
        'names() { cut -z -d/ -f2- "$1" | sort -z; }',
        "comm -z -23 <(names ../before) <(names ../after) | cut -z -d/ -f2- | base64 -w0; echo",
        "comm -z -13 ../before ../after | cut -z -d/ -f3- |",
        "tar --create --null --no-recursion --files-from=- --file=-",
    )


def discard(folder: str, keys: list[str]) -> str:
    """A try whose answer was lost may have left a job on hold."""
    return _whole(
        folder, *map(_scancel, keys), f"chmod -R u+rwX {' '.join(keys)} || :", f"rm -rf {' '.join(keys)}"
    )
