"""The job that an executor's worker is.

It needs only an interpreter. The runner and cloudpickle travel in its inherited environment, which is kept
out of the log.
"""

import base64
import functools
import io
import json
import os
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import cloudpickle

from roost.client import python_values, submitting
from roost.events.errors import RefusedError
from roost.formats.classad import parse_long
from roost.formats.submit import quote_arguments
from roost.formats.submit.commands import SPELLINGS
from roost.formats.submit.containers import IMAGE_ATTRIBUTES
from roost.formats.submit.quoting import literal
from roost.formats.submit.submission import JobGroup
from roost.protocol import executors
from roost.protocol.home import Home

PYTHON_VERSION = "{}.{}".format(*sys.version_info)
INTERPRETER_VARIABLE = "ROOST_INTERPRETER"


_THREAD_VARIABLES = re.compile(
    r".*_(THREADS|THREAD_LIMIT|PARALLEL_ITERATIONS|CPU_COUNT)|GOMAXPROCS|CUBACORES"
)
_OURS = ("executable", "arguments", "hold", "max_materialize", "max_idle", "checkpoint_exit_code")
# The scheduler numbers the workers, so these are filled in as each is matched.
_NUMBERS = {r"\$\(cluster(id)?\)": "$$([ClusterId])", r"\$\(proc(ess|id)\)": "$$([ProcId])"}
# Any version of Python can read this.
_START = """\
import base64, os, sys, tempfile
if "%d.%d" % sys.version_info[:2] != "{version}":
    sys.exit({other_version})
folder = tempfile.mkdtemp(prefix=".roost-")
with open(folder + "/runner.zip", "wb") as file:
    file.write(base64.b64decode("{archive}"))
sys.path[:] = [file.name] + [each for each in sys.path if each]
import roost_runner.batches
roost_runner.batches.main(folder)
"""


def describe(
    commands: Mapping[str, object], python: str | os.PathLike[str] | None, home: Home, is_in_job: bool
) -> tuple[JobGroup, str, list[str]]:
    """One worker, the submit host, and warnings."""
    spelled = {SPELLINGS.get(name.lower(), name.lower()) for name in commands}
    if ours := [name for name in _OURS if name in spelled]:
        raise RefusedError(f"an executor takes any submit command but {ours[0]}, which it sets itself")
    has_image = bool(spelled & {"container_image", "docker_image", "+singularityimage"})
    interpreter = os.fspath(python or ("python3" if has_image else sys.executable))
    arguments = ["-c", "import os; exec(os.environ.pop('ROOST_RUNNER'))"]
    description = {
        "executable": "/usr/bin/env",
        "transfer_executable": False,
        "arguments": quote_arguments([interpreter, *arguments]),
        **({} if "getenv" in spelled else {"getenv": True}),
        **{name: _with_numbers(value) for name, value in commands.items()},
    }
    if has_image:
        description |= {"executable": literal(interpreter), "arguments": quote_arguments(arguments)}
    context = submitting.local_context(1, home=home)
    submission = python_values.describe(description, 1, None).expand(context)
    [job] = submission.groups
    job.shared.update(
        {executors.INTERPRETER_ATTRIBUTE: interpreter, executors.VERSION_ATTRIBUTE: PYTHON_VERSION}
    )
    if is_in_job:
        _take_after_parent(job)
    job.inherited["ROOST_RUNNER"] = _start_code()
    # A call is only run by the interpreter that it was meant for, whose result it is stored as.
    chosen = [PYTHON_VERSION, python and os.fspath(python), *map(job.shared.get, IMAGE_ATTRIBUTES)]
    job.inherited[INTERPRETER_VARIABLE] = json.dumps(chosen)
    return job, context.host, submission.warnings


def _take_after_parent(job: JobGroup) -> None:
    """A job's scratch folder, and the threads that it was given, are not its workers'."""
    [parent] = parse_long(Path(os.environ["_CONDOR_JOB_AD"]).read_text(errors="replace"))
    if os.environ["_CONDOR_JOB_IWD"] != (folder := parent.evaluate("Iwd")):
        job.shared["Iwd"] = str(folder)
    if isinstance(domain := parent.evaluate("FileSystemDomain"), str):
        job.shared["FileSystemDomain"] = domain
    for name in list(filter(_THREAD_VARIABLES.fullmatch, job.inherited)):
        del job.inherited[name]


def _with_numbers(value: object) -> object:
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    for macro, at_match in _NUMBERS.items():
        text = re.sub(macro, at_match, text, flags=re.IGNORECASE)
    return text


@functools.cache
def _start_code() -> str:
    folders = {
        "roost_runner": Path(__file__).with_name("runner"),
        "cloudpickle": Path(cloudpickle.__file__).parent,
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for package, folder in folders.items():
            for path in folder.glob("*.py"):
                archive.writestr(f"{package}/{path.name}", path.read_bytes())
    text = base64.b64encode(packed.getvalue()).decode()
    return _START.format(version=PYTHON_VERSION, other_version=executors.OTHER_VERSION, archive=text)
