"""`python -m tests.fuzz PARSER SECONDS`: fuzz one parser for that much processor time."""

import argparse
import importlib
import os
import pkgutil
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import atheris

PARSERS = ("classad", "submit", "dag", "userlog")
# `queue 2000000` is legal, and would take the whole run.
MAX_JOBS = 100
HANG_S = 120


def load(parser):
    """Only the parser itself is instrumented, so that its own branches steer the search."""
    name = f"roost.formats.{parser}"
    others = [f"roost.formats.{each}" for each in PARSERS if each != parser]
    with atheris.instrument_imports(include=["roost"], exclude=others, enable_loader_override=False):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
    target = importlib.import_module("tests.fuzz.targets").TARGETS[parser]
    for name, module in sys.modules.items():
        if name.startswith("roost.formats.submit.") and hasattr(module, "MAX_JOBS"):
            module.MAX_JOBS = MAX_JOBS
    return target


def fuzz(parser, seconds, seed):
    target, corpus = load(parser), importlib.import_module("tests.fuzz.corpus")
    work = Path(tempfile.mkdtemp(prefix="roost-fuzz-"))
    for folder in ("corpus", "files"):
        (work / folder).mkdir()
    for number, text in enumerate(corpus.seeds(parser)):
        (work / "corpus" / str(number)).write_bytes(text)
    (work / "words").write_text("".join(f'"{word}"\n' for word in corpus.words(parser)))
    # One would reach the user's terminal.
    warnings.simplefilter("error")
    faults, inputs, ends = set(), 0, time.process_time() + seconds

    def try_one(data):
        nonlocal inputs
        inputs += 1
        try:
            target(data, work / "files")
        except Exception as error:
            # The search goes on, so that one run shows every fault that it can reach.
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (fault := (type(error), place.filename, place.lineno)) not in faults:
                faults.add(fault)
                print(f"{parser} fails on {data!r}\n{traceback.format_exc(-6)}", flush=True)
        if time.process_time() > ends:
            print(f"{parser}: {inputs:,} inputs in {seconds:g} s, {len(faults)} faults", flush=True)
            shutil.rmtree(work)
            # libFuzzer can only count wall time, and takes any other way out for a crash.
            os._exit(bool(faults))

    flags = {"dict": work / "words", "max_len": corpus.MAX_BYTES, "timeout": HANG_S, "seed": seed}
    flags |= {"artifact_prefix": f"{work}/", "verbosity": 0}
    atheris.Setup([parser, f"{work}/corpus", *(f"-{name}={each}" for name, each in flags.items())], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parser", choices=PARSERS)
    arguments.add_argument("seconds", type=float)
    arguments.add_argument("--seed", type=int, default=1)
    fuzz(**vars(arguments.parse_args()))
