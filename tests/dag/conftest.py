import pytest

from roost.formats.dag import DagError, Options, load


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    write("step.sub", "executable = /bin/echo\narguments = $(words:)\nqueue\n")
    return write


@pytest.fixture
def dag(tmp_path, write):
    """Writes flow.dag and loads it."""

    def dag(text, *arguments, environ=None, check=False):
        write("flow.dag", text)
        options = Options.from_arguments(["flow.dag", *arguments])
        return load(options, str(tmp_path), environ or {}, check_submit_files=check)

    return dag


@pytest.fixture
def faults(dag):
    def faults(*arguments, **settings):
        with pytest.raises(DagError) as raised:
            dag(*arguments, **settings)
        return raised.value.faults

    return faults
