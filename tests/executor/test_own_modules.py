"""A call runs with its program's modules and variables, and a change to those never gets an old result."""

import importlib
import os
import sys
from pathlib import Path

import pytest

import roost
from roost.client.executor import set_variables
from roost.client.executor.own_modules import OwnModules
from tests.pools import PATIENCE_S, write

CONFIG = """
    import dataclasses, os, pathlib, threading, time

    @dataclasses.dataclass(slots=True)
    class Options:
        depth: int = 1

    class Limits:
        most = 2**10

    def loss(x):
        return x

    RATE, OTHER = 0.1, 0
    TWICE = 2 * RATE
    STEP: float = 1 / 10
    SIZES = {"batch": 8}
    FOLDER = pathlib.Path("data") / "raw"
    SEED = int(os.environ.get("NO_SUCH_VARIABLE", 1))
    options = Options()

    BEGAN = time.time()
    DEVICE = "cpu"
    if BEGAN:
        DEVICE = "gpu"
    CONNECTION = None
    REGISTRY = {}
    REGISTRY["loss"] = loss
    _is_ready = False
"""


@pytest.fixture
def importing(tmp_path, monkeypatch):
    """Imports from the current folder, and forgets those modules afterwards."""
    names = set()

    def load(name):
        monkeypatch.syspath_prepend(os.getcwd())
        names.add(name.partition(".")[0])
        return importlib.import_module(name)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield load
    for name in [each for each in sys.modules if each.partition(".")[0] in names]:
        del sys.modules[name]


def found_set(name):
    own, _ = OwnModules().reached_from([name])
    return [variable for _, variable, _ in set_variables.find(own).get(name, [])]


@pytest.mark.parametrize(
    ("statement", "sent"),
    [
        ("pass", []),
        ("STEP = 0.5", ["STEP"]),
        ("RATE = 0.5; TWICE = 1.0", ["RATE", "TWICE"]),
        ("SIZES['batch'] = 16", ["SIZES"]),
        ("FOLDER = pathlib.Path('other')", ["FOLDER"]),
        ("SEED = 1.0", ["SEED"]),
        ("options.depth = 2", ["options"]),
        ("Limits.most = 5", ["Limits.most"]),
        ("loss = abs", ["loss"]),
        ("CONNECTION = threading.Lock(); _is_ready = True", []),
    ],
)
def test_only_what_the_program_has_set_is_sent(statement, sent, importing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("settings.py", CONFIG)
    exec(statement, vars(importing("settings")))
    assert found_set("settings") == sent


def test_old_values_are_not_mixed_with_new_code(importing, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write("settings.py", CONFIG)
    importing("settings")
    write("settings.py", CONFIG.replace("1 / 10", "1 / 20").replace("return x", "return -x"))
    assert found_set("settings") == [] and "edited after it was imported" in caplog.text


def test_a_package_that_is_installed_again_with_the_same_version_is_another(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    write(site / "mine-0.1.dist-info/METADATA", "Name: mine\nVersion: 0.1\n")
    monkeypatch.syspath_prepend(site)

    def release(code, script):
        write(site / "mine.py", code)
        write(site / "mine-0.1.dist-info/RECORD", f"../bin/mine,sha256={script},1\nmine.py,sha256={code},1\n")
        return OwnModules().releases(["mine"])

    assert release("a", "here") == release("a", "there") != release("b", "here")


def test_what_pip_has_put_on_the_python_path_is_installed(tmp_path, monkeypatch):
    write(tmp_path / "theirs-1.dist-info/RECORD", "theirs/__init__.py,sha256=a,1\n")
    write(tmp_path / "theirs/__init__.py", "")
    write(tmp_path / "beside.py", "import theirs\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    own, installed = OwnModules().reached_from(["beside"])
    assert ([each.name for each in own], installed) == (["beside"], ["theirs"])


def test_calls_follow_variables_edits_and_reloads(anywhere, importing):
    write("tuning/__init__.py", "")
    write("tuning/config.py", "RATE = 1\n")
    write("tuning/words.txt", "data")
    source = write(
        "tuning/model.py",
        """
        import importlib.resources, os
        import roost
        from tuning import config

        def fit():
            return config.RATE, os.urandom(8)

        def nested():
            with roost.Executor() as inner:
                return inner.submit(fit).result()

        def words():
            return importlib.resources.files("tuning").joinpath("words.txt").read_text()
        """,
    )
    model = importing("tuning.model")

    def run_again():
        with anywhere.executor(name="tuning") as pool:
            return pool.submit(model.fit).result(PATIENCE_S)

    first = run_again()
    model.config.RATE = 2
    assert (first[0], run_again()[0]) == (1, 2)
    model.config.RATE = 1
    assert run_again() == first
    anywhere.client.drop_executor("tuning")

    with anywhere.executor(1) as pool:
        model.config.RATE = 3
        assert pool.submit(model.nested).result(PATIENCE_S)[0] == 3
        model.config.RATE = 1
        assert pool.submit(model.fit).result()[0] == 1
        write("tuning/config.py", "RATE = 40\n")
        assert pool.submit(model.fit).result()[0] == 40
        Path(source).write_text(source.read_text().replace("config.RATE", "-config.RATE"))
        importlib.reload(model.config).RATE = 5
        assert pool.submit(importlib.reload(model).fit).result()[0] == -5
        if not anywhere.is_far:
            assert pool.submit(model.words).result() == "data"


def test_a_module_that_a_worker_found_on_disk_gives_way_to_the_one_sent(pool, importing, monkeypatch):
    write("found.py", "def answer():\n    return 1\n")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    with roost.Executor(1) as executor:
        assert executor.submit(eval, "__import__('found').answer()").result() == 1
        write("found.py", "def answer():\n    return 22\n")
        assert executor.submit(importing("found").answer).result() == 22
