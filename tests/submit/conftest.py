import pytest

from roost.formats.submit import Context, Description


@pytest.fixture
def context(tmp_path):
    environ = {"PATH": "/usr/bin:/bin", "APP_MODE": "fast", "APP_SKIP": "me", "TRICKY": "a 'b'\n\"$(c)\""}
    return Context(cluster=42, cwd=str(tmp_path), environ=environ, umask=0o027, host="submit.example")


@pytest.fixture
def expand(context):
    """Expand lines that follow `executable = /bin/true`, so the first of them is line 2 of job.sub."""

    def expand(*lines, **options):
        text = "\n".join(["executable = /bin/true", *lines])
        return Description.from_text(text, name="job.sub", **options).expand(context)

    return expand


@pytest.fixture
def job(expand):
    def job(*lines):
        (ad,) = expand(*lines, "queue").ads()
        return ad

    return job


@pytest.fixture
def seen(expand):
    """What a text expands to for each job."""

    def seen(text, *lines, **options):
        return [ad["Seen"] for ad in expand(f'+Seen = "{text}"', *lines, **options).ads()]

    return seen
