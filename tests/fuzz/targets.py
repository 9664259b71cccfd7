"""What is done with each fuzzed input. Anything raised from here is a fault."""

import contextlib
import re

from roost.formats import classad, dag, submit
from roost.formats.userlog.reading import LogFollower, UserLogError
from tests.fuzz.confinement import confined_to

# An input is a main file, then any further ones, each after this and a line with its name.
NEXT_FILE = b"\n\f"
MAX_FILES = 8
ENVIRONMENT = {"HOME": "/nonexistent", "PATH": "/nonexistent", "NUMBER": "7"}

_JOB = classad.ClassAd({"Owner": "ann", "RequestMemory": 128, "Rank": classad.parse("TARGET.Memory / 2.0")})
_MACHINE = classad.ClassAd({"Memory": 4096, "Arch": "X86_64", "Names": classad.parse('{"a", "b", 3}')})


def read_classad(data, folder):
    text, expressions = data.decode(errors="surrogateescape"), []
    for parse in (classad.parse, classad.parse_old):
        with contextlib.suppress(classad.ClassAdError):
            expressions.append(parse(text))
    for expression in expressions:
        value = expression.evaluate(_JOB, _MACHINE, now=1.8e9)
        # What is stored in the log must be readable at every replay.
        classad.from_stored(classad.to_stored(expression))
        classad.unparse(value)
    with contextlib.suppress(classad.ClassAdError):
        for ad in classad.parse_long(text):
            classad.format_long(ad)


def read_submit_file(data, folder):
    context = submit.Context(cluster=1, cwd=str(folder), environ=ENVIRONMENT, umask=0o022, host="here")
    with _unpacked(data, folder, "main.sub"), contextlib.suppress(submit.SubmitError):
        submit.Description.from_file(folder / "main.sub").expand(context)


def read_dag(data, folder):
    with _unpacked(data, folder, "main.dag"), contextlib.suppress(dag.DagError):
        dag.load(dag.Options(["main.dag"]), str(folder), ENVIRONMENT, check_submit_files=True)


def read_user_log(data, folder):
    """In two halves, as a reader finds a log that is still being written."""
    path = folder / "job.log"
    follower = LogFollower(path)
    for part in (data[: len(data) // 2], data):
        path.write_bytes(part)
        for _ in range(len(part) + 2):
            with contextlib.suppress(UserLogError):
                if not [record.attributes for record in follower.records()]:
                    break
        else:
            raise AssertionError("the reader does not get past the damage")


@contextlib.contextmanager
def _unpacked(data, folder, main_name):
    main, *others = data.split(NEXT_FILE, MAX_FILES)
    named = (other.partition(b"\n") for other in others)
    files = {name.decode(): text for name, _, text in named if re.fullmatch(rb"\w[\w.-]{0,40}", name)}
    files = {"program": b"#!/bin/sh\n", **files, main_name: main}
    for name, text in files.items():
        (folder / name).write_bytes(text)
    (folder / "program").chmod(0o755)
    try:
        with confined_to(folder):
            yield
    finally:
        for name in files:
            (folder / name).unlink()


TARGETS = {"classad": read_classad, "submit": read_submit_file, "dag": read_dag, "userlog": read_user_log}
