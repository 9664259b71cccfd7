"""The page of attributes has every name in HTCondor's manual, and tells the truth about each."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from roost.compat.slots import slot_ads
from roost.formats.submit.attributes import NEVER_SET, WELL_KNOWN
from roost.formats.submit.commands import COMMANDS
from roost.protocol.attributes import KEPT_BY_POOL
from tests.pools import until

PROJECT = Path(__file__).parents[2]
PAGE = (PROJECT / "docs/attributes.md").read_text()
MANUAL = [line.lower().split() for line in (PROJECT / "tests/fixtures/htcondor-attributes.txt").open()]


def listed(heading):
    """The patterns in the first column of the tables under the headings that begin so."""
    sections = [each for each in PAGE.split("\n## ") if each.startswith(heading)]
    cells = re.findall(r"^\| (`.*?) \|", "\n".join(sections), re.MULTILINE)
    return [name.lower() for cell in cells for name in re.findall("`(.*?)`", cell)]


def among(names, heading):
    patterns = listed(heading)
    return {name for name in names if any(fnmatchcase(name, each) for each in patterns)}


@pytest.mark.parametrize(("kind", "heading"), [("job", "Jobs"), ("machine", "Machines")])
def test_each_name_in_the_manual_is_listed_once(kind, heading):
    patterns = listed(heading)
    counts = {
        name: sum(fnmatchcase(name, each) for each in patterns) for of, name, *_ in MANUAL if of == kind
    }
    assert len(counts) > 200
    assert {name: count for name, count in counts.items() if count != 1} == {}


def test_jobs_have_what_it_says():
    assert set(listed("Jobs: kept")) == KEPT_BY_POOL
    assert KEPT_BY_POOL - NEVER_SET.keys() == KEPT_BY_POOL <= WELL_KNOWN.keys()
    # So a policy that names one which has no meaning gets a warning.
    of_commands = {command.attribute.lower() for command in COMMANDS.values() if command.attribute}
    assert among(WELL_KNOWN.keys() - NEVER_SET.keys() - of_commands, "Jobs: no meaning") == set()
    assert {name for name in listed("Jobs: set in") if name.isalnum()} <= WELL_KNOWN.keys() - NEVER_SET.keys()


def test_machines_have_what_it_says(pool):
    pool.submit("executable = /bin/sleep\narguments = 600\nqueue")
    ads = until(lambda: len(found := slot_ads(pool.client)) == 2 and found)
    names = {name.lower() for ad in ads for name in ad}
    assert set(listed("Machines: always")) - names == set()
    assert among(names, "Machines: no meaning") == set()
