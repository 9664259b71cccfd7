"""Fuzzed files reach nothing outside their folder."""

import pytest

from roost.formats import submit
from tests.fuzz.confinement import confined_to


@pytest.mark.parametrize(
    "text",
    [
        "include command : /bin/touch {outside}/made\nqueue",
        "queue from /bin/touch {outside}/made |",
        "include : {outside}/secret\nqueue",
        "queue from ../secret",
        "queue matching ../sec*",
        "transfer_input_files = ../secret\nqueue",
    ],
)
def test_what_works_elsewhere_is_out_of_reach(tmp_path, text):
    (inside := tmp_path / "inside").mkdir()
    (inside / "program").write_text("#!/bin/sh\n")
    (tmp_path / "secret").write_text("arguments = secret\n")
    context = submit.Context(cluster=1, cwd=str(inside), environ={}, umask=0o022, host="here")

    def outcome():
        description = submit.Description.from_text(f"executable = program\n{text.format(outside=tmp_path)}")
        try:
            found = description.expand(context)
        except submit.SubmitError as error:
            return str(error)
        return found.count, found.warnings

    with confined_to(inside):
        confined = outcome()
    assert not (tmp_path / "made").exists()
    assert confined != outcome()
