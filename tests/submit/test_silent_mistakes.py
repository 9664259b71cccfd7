"""Mistakes that let every job succeed, with results that are empty or overwritten."""

import pytest

from roost.formats.submit import SubmitError


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("arguments = --seed $(seed)", "job.sub:2: $(seed) is not defined, so it is empty"),
        ("shell = echo $(hostname)", "$(hostname) is not defined"),
        ("arguments = $SUBSTR(seed,1)", "$(seed) is not defined"),
        ("arguments = $ENV(SEED)", "$ENV(SEED) is not set"),
        ("output = out", "job.sub:2: jobs 0 and 1 both write '{}/out'"),
        (
            "error = e.$(Cluster)",
            "both write '{}/e.42', so one overwrites the other. Put $(Process) in error",
        ),
        ("transfer_output_files = sub/model.bin", "both write '{}/model.bin'"),
        ('transfer_output_remaps = "m$(Process).bin = all.bin"', "both write '{}/all.bin'"),
        ("half = $(Process) / 2\noutput = $INT(half).out", "jobs 0 and 1 both write '{}/0.out'"),
    ],
)
def test_the_warning_names_the_cause(expand, tmp_path, line, cause):
    (warning,) = expand(line, "queue 4").warnings
    assert cause.format(tmp_path) in warning


def test_queue_statements_are_compared_with_each_other(expand):
    (warning,) = expand("output = a", "queue", "output = b", "queue", "output = ./a", "queue").warnings
    assert "jobs 0 and 2 both write" in warning
    (warning,) = expand("arguments = $(seed)", "queue", "seed = 1", "queue").warnings
    assert "Define it above" in warning


@pytest.mark.parametrize(
    "lines",
    [
        "output = /dev/null\nerror = /dev/null\nlog = all.log",
        "output = $(Process).txt\nerror = $(Process).txt",
        "arguments = $(seed:1) $(more:) $$(Cpus) $$([1 + 1]) $ENV(SEED:1) $(ls -l)",
        "more =\narguments = $(more)",
        "if defined seed\narguments = $(seed)\nendif",
        "output = $$(Machine).out",
        "output = out\ninitialdir = $(Process)",
        "transfer_output_files = results, more/",
        'transfer_output_files = m.bin\ntransfer_output_remaps = "m.bin = m$(Process).bin"',
        "transfer_output_files = a/m.bin\npreserve_relative_paths = true\n"
        'transfer_output_remaps = "a = a$(Step)"',
    ],
)
def test_ordinary_files_earn_none(expand, tmp_path, lines):
    for number in "0123":
        (tmp_path / number).mkdir()
    assert expand(lines, "queue 4").warnings == []


def test_a_misspelt_request_with_a_unit_is_named(expand):
    with pytest.raises(SubmitError, match="Did you mean request_memory"):
        expand("request_memroy = 1GB", "queue")
