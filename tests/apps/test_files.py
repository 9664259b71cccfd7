"""An app's TOML file."""

import json
import os
from pathlib import Path

import pytest

from roost.events import models as ev
from roost.formats import app
from roost.formats.errors import FormatError
from tests.apps.harness import CONTEXT
from tests.apps.web import EXAMPLE

HEAD = 'name = "web"\ncommand = "serve"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        Path("web.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return app.load("web.toml", CONTEXT)

    return load


def test_two_lines_are_enough(load):
    found = load(HEAD)
    spec = ev.AppSpec.model_validate_json(json.dumps(found.spec))
    assert (found.name, found.instances, spec.logs) == ("web", None, os.path.abspath("web.logs"))
    assert (spec.job["Cmd"], spec.job["Arguments"], spec.job["Iwd"]) == ("/bin/sh", "-c serve", os.getcwd())
    assert os.listdir() == ["web.toml"]


def test_requests_are_those_of_a_job(load):
    text = 'cpus = 2\nmemory = "1.5GB"\ndisk = 3\ngpus = 1\nrequirements = "Rack == 2"\n'
    job = load(HEAD + text + 'ports = { a = "any", b = 80 }\n[submit]\nrequest_tape = 1\npriority = 5').spec[
        "job"
    ]
    names = (
        "RequestCpus",
        "RequestMemory",
        "RequestDisk",
        "RequestGPUs",
        "RequestPorts",
        "HostPorts",
        "JobPrio",
    )
    assert [job[name] for name in names] == [2, 1536, 3072, 1, 1, "80", 5]
    assert "Rack == 2" in job["Requirements"]["expr"] and "tape" in job["Requirements"]["expr"].lower()


def test_a_file_saved_on_windows_is_the_same_app(load):
    text = (EXAMPLE / "web.toml").read_text().replace("python3", "sh")
    assert load(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()) == load(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('command = "x"', "`name`: it is missing"),
        ('name = "../x"\ncommand = "x"', "`name`: '../x' is not a name"),
        ('name = "web"\ncommand = []', "`command`: write a line for the shell"),
        ('name = "web"\ncommand = "a\\u0000"', "`command`: it holds a NUL"),
        ('name = "web"\ncommand = ["./nope"]', "`command`: there is no file"),
        (
            'name = "web"\ncommand = ["web.toml"]',
            "`command`: there is no program 'web.toml' on PATH; write ./",
        ),
        (HEAD + "instance = 2", "`instance`: there is no such key; did you mean `instances`?"),
        (HEAD + 'instances = "2"', "`instances`: it must be a whole number"),
        (HEAD + "instances = 1001", "`instances`: it must be less than or equal to 1000"),
        (HEAD + "cpus = true", "`cpus`: it must be a whole number"),
        (HEAD + 'memory = "lots"', "`memory`: 'lots' is not a size"),
        (HEAD + 'requirements = "Rack =="', "`requirements`: "),
        (HEAD + 'requirements = "Requirements"', "`requirements`: requirements refers to itself"),
        (HEAD + 'directory = "nope"', "`directory`: "),
        (HEAD + 'files = ["nope"]', "`files`: there is no file"),
        (HEAD + "ports = [80]", "`ports`: it must be a table"),
        (HEAD + "ports.http = 70000", "`ports.http`: write a number from 1 to 65535"),
        (HEAD + "ports = { a = 80, b = 80 }", "`ports.b`: it is the same as ports.a"),
        (HEAD + 'ports = { a = "any", A = "any" }', "`ports.A`: it is the same as ports.a"),
        (HEAD + 'environment."A B" = "x"', "`environment.A B`: 'A B' is not a name"),
        (HEAD + "environment.V = 1.10", "`environment.V`: write it as a string"),
        (HEAD + 'environment.ROOST_APP = "x"', "`environment.ROOST_APP`: Roost sets it"),
        (HEAD + "[environment]\ninstances = 3", "`environment.instances`: `instances` goes above"),
        (HEAD + "[health]\ncpus = 3", "`health.cpus`: there is no such key; `cpus` goes above"),
        (HEAD + "one_per_host = true", "did you mean `placement.one_per_host`?"),
        (HEAD + 'health.http = "/"', "`health.http`: it needs a port"),
        (HEAD + 'health.http = "/a b"', "`health.http`: '/a b' is not a path"),
        (HEAD + "health.interval = 5", "`health`: say how to check"),
        (HEAD + 'health = { command = "x", interval = nan }', "`health.interval`: "),
        (HEAD + 'health = { command = "x", interval = 0.001 }', "`health.interval`: "),
        (HEAD + 'health = { tcp = true, command = "x" }', "`health.command`: it cannot go with health.tcp"),
        (
            HEAD + 'ports.a = 1\nhealth = { tcp = true, port = "b" }',
            "`health.port`: `ports` has no port called b",
        ),
        (HEAD + "placement.max_per.Rack = 0", "`placement.max_per.Rack`: "),
        (HEAD + "placement.spread = true", "`placement.spread`: name an attribute"),
        (HEAD + 'restart.delay = "1h"', "`restart.max_delay`: at 300 s, it is shorter"),
        (
            HEAD + "update.min_healthy = 0.5",
            "`update.min_healthy`: write a number of instances, or a percentage",
        ),
        (HEAD + "instances = 2\nupdate.min_healthy = 3", "`update.min_healthy`: it is more than"),
        (HEAD + "instances = 1\nupdate.max_extra = 0", "`update.max_extra`: with no extra instance"),
        (HEAD + "submit.getenv = true", "`submit.getenv`: an app takes only"),
        (HEAD + "submit.request_cpus = 2", "`submit.request_cpus`: write `cpus`"),
        (HEAD + 'submit.kill_sig = "SIGNOPE"', "`submit.kill_sig`: "),
        (HEAD + "name = 2", "is not valid TOML: "),
        (HEAD.encode("utf-16"), "is not UTF-8 text"),
        pytest.param("#" * 70_000, "over the limit of 64 KiB", id="long"),
        pytest.param("a = " + "[" * 30_000, "is not valid TOML", id="deep"),
    ],
)
def test_a_fault_names_its_key(load, text, said):
    with pytest.raises(FormatError) as raised:
        load(text)
    assert str(raised.value).startswith("web.toml") and said in str(raised.value)
    assert os.listdir() == ["web.toml"]


def test_every_fault_is_told_at_once(load):
    with pytest.raises(FormatError) as raised:
        load('name = 1\ncommand = "x"\n[health]\nintervall = 2')
    assert [line.split("`")[1] for line in str(raised.value).splitlines()] == ["name", "health.intervall"]
