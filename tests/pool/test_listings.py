"""Listings stay lists, and show as bounded tables. tests/science has their data frames."""

import copy
import dataclasses
import inspect
import pickle
import re
import sys
from xml.etree import ElementTree

import pytest

import roost
from roost.protocol.rows import Column


def table(result):
    page = ElementTree.fromstring(result._repr_html_())
    assert {each.tag for each in page.iter()} <= {"div", "table", "thead", "tbody", "tr", "th", "td", "p"}
    return [[cell.text or "" for cell in row] for row in page.iter("tr")], page.find("p").text


def test_a_listing_is_a_list(pool):
    cluster = pool.client.submit({"executable": "/bin/true", "hold": True}, count=2).cluster
    jobs = pool.client.queue(cluster)
    plain = list(jobs)
    assert isinstance(jobs, list) and jobs == plain and repr(jobs) == repr(plain)
    assert jobs[-1] is plain[-1] and jobs[::-1] + plain == plain[::-1] + plain
    for other in (pickle.loads(pickle.dumps(jobs)), copy.deepcopy(jobs)):
        assert other == jobs and table(other[:0]) == table(pool.client.queue([]))
    replay = pool.client.replay(cluster)
    replay.forward(100)
    assert [job["proc"] for job in dataclasses.asdict(replay.state())["queue"]] == [0, 1]


def test_every_listing_of_the_api_is_rows():
    for owner in filter(inspect.isclass, (getattr(roost, name) for name in roost.__all__)):
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            returned = str(method.__annotations__.get("return"))
            # Only names, paths and `records` come as plain lists.
            assert name.startswith("_") or not re.search(r"list\[(?!str\]|'Path'|dict)", returned), name


def test_an_empty_listing_has_its_columns(pool):
    names = [field.name for field in dataclasses.fields(roost.Reservation)]
    assert table(pool.client.reservations()) == ([names], "0 row(s), 5 column(s)")
    assert table(roost.Rows()) == ([], "0 row(s), 0 column(s)")


def test_users_text_stays_text():
    result = roost.SqlResult([Column("<b>&", "VARCHAR")], [("<script>a</script>",), ("\x1b[2J\n",), (None,)])
    assert table(result)[0] == [["<b>&"], ["<script>a</script>"], [r"\x1b[2J\n"], [""]]


def test_a_map_with_dates_for_keys_is_shown(pool):
    result = pool.client.sql("SELECT [histogram(DATE '2030-01-02')] AS days")
    assert table(result)[0] == [["days"], ['[{"2030-01-02": 1}]']]


def test_a_table_has_a_bound():
    columns = [Column(f"c{number}", "VARCHAR") for number in range(100)]
    rows, size = table(roost.SqlResult(columns, [("x" * 10_000,) * 100] * 100_000))
    assert rows[1:] == [["x" * 79 + "…"] * 60] * 20
    assert size == "first 20 of 100,000 row(s), first 60 of 100 column(s)"


@pytest.mark.parametrize(("to", "library"), [("pandas",) * 2, ("polars",) * 2, ("arrow", "pyarrow")])
def test_a_missing_library_is_named(monkeypatch, to, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"pip install {library}"):
        getattr(roost.Rows([], roost.Job), f"to_{to}")()


def test_rows_that_make_no_table_are_refused():
    with pytest.raises(TypeError, match="one is a str"):
        roost.Rows(["a"]).to_pandas()
    with pytest.raises(TypeError, match="Column and int"):
        roost.Rows([Column("a", "b"), 1]).to_pandas()
