import json

import pytest
from typer.testing import CliRunner

from roost.cli.main import build_app


class Command:
    """`roost`, run in this process."""

    def __call__(self, *arguments, status=0, input=None):
        words = [str(word) for word in arguments]
        result = CliRunner().invoke(build_app(words), words, input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def error(self, *arguments, **options):
        result = self(*arguments, status=1, **options)
        assert result.stdout == ""
        return result.stderr


@pytest.fixture
def roost():
    return Command()
