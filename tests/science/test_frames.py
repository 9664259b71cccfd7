"""Results and listings in real pandas, Polars and Arrow."""

import dataclasses
import json
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import roost
from tests.pools import script

NOON = datetime(2030, 1, 2, 12, 0, 0, 5, UTC)
# An expression, its value, and its types in pandas, Polars and Arrow.
TYPES = [
    ("9007199254740993", 2**53 + 1, "Int64", pl.Int64, pa.int64()),
    ("(SELECT sum(range) FROM range(4))", 6, "Int64", pl.Int64, pa.int64()),
    ("18446744073709551615::UBIGINT", 2**64 - 1, "UInt64", pl.UInt64, pa.uint64()),
    ("1.50", 1.5, "float64", pl.Float64, pa.float64()),
    ("false", False, "boolean", pl.Boolean, pa.bool_()),
    ("'007'", "007", "string", pl.String, pa.string()),
    (
        "TIMESTAMPTZ '2030-01-02 14:00:00.000005+02'",
        NOON,
        "datetime64[us, UTC]",
        pl.Datetime("us", "UTC"),
        pa.timestamp("us", "UTC"),
    ),
    ("TIMESTAMP_S '9000-01-02'", datetime(9000, 1, 2), "datetime64[us]", pl.Datetime, pa.timestamp("us")),
    ("DATE '2030-01-02'", date(2030, 1, 2), "datetime64[us]", pl.Date, pa.date32()),
    ("TIME '01:02:03'", time(1, 2, 3), "object", pl.Time, pa.time64("us")),
    (
        "INTERVAL '1 month 1 day -100:00:00.25'",
        timedelta(days=31, hours=-100, seconds=-0.25),
        "timedelta64[us]",
        pl.Duration("us"),
        pa.duration("us"),
    ),
    ("[1, NULL]", [1, None], "object", pl.List(pl.Int64), pa.list_(pa.int64())),
    (
        "[{'a, b': TIMESTAMPTZ '2030-01-02 12:00:00.000005Z'}]",
        [{"a, b": NOON}],
        "object",
        pl.List(pl.Struct({"a, b": pl.Datetime("us", "UTC")})),
        pa.list_(pa.struct({"a, b": pa.timestamp("us", "UTC")})),
    ),
]


def three(result):
    return result.to_pandas(), result.to_polars(), result.to_arrow()


@pytest.mark.parametrize("kept", [[1, 2], [2], []], ids=["values", "only nulls", "no rows"])
def test_sql_keeps_its_types_whatever_the_rows(pool, kept):
    expressions, values, *types = zip(*TYPES, strict=True)
    cells = ", ".join(f"CASE WHEN range = 1 THEN {each} END" for each in expressions)
    pandas, polars, arrow = three(
        pool.client.sql(f"SELECT {cells} FROM range(3) WHERE range IN {[*kept, 9]}")
    )
    assert [tuple(map(str, pandas.dtypes)), tuple(polars.dtypes), tuple(arrow.schema.types)] == types
    rows = [values if number == 1 else (None,) * len(values) for number in kept]
    assert polars.rows() == [tuple(row.values()) for row in arrow.to_pylist()] == rows
    assert pandas.isna().all(axis=1).tolist() == [number == 2 for number in kept]
    if 1 in kept:
        assert pandas.iloc[0].tolist() == [pd.Timestamp(it) if type(it) is date else it for it in values]


def test_nan_and_infinities_are_not_nulls(pool):
    result = pool.client.sql(
        "SELECT x::DOUBLE AS x, [x::FLOAT] AS xs FROM unnest(['nan', 'inf', '-inf', NULL]) t(x)"
    )
    pandas, polars, arrow = three(result)
    assert str(polars["x"].to_list()) == str(arrow["x"].to_pylist()) == "[nan, inf, -inf, None]"
    assert str(pandas.x.tolist()) == "[nan, inf, -inf, nan]"
    assert str(polars["xs"].to_list()) == "[[nan], [inf], [-inf], [None]]"
    assert "-inf" in result._repr_html_()


def test_json_and_maps(pool):
    query = """SELECT '{"a": [1]}'::JSON AS j, '"1"'::JSON AS s, MAP {3: 0.5} AS m, MAP {} AS e, NULL AS n"""
    pandas, polars, arrow = three(pool.client.sql(query))
    assert pandas.iloc[0].tolist() == [{"a": [1]}, "1", {3: 0.5}, {}, None]
    assert polars.row(0) == ('{"a": [1]}', '"1"', [{"key": 3, "value": 0.5}], [], None)
    assert arrow.to_pylist() == [{"j": '{"a": [1]}', "s": '"1"', "m": [(3, 0.5)], "e": [], "n": None}]


def test_nothing_is_lost_of_what_a_frame_cannot_hold(pool):
    result = pool.client.sql(f"SELECT 1 AS a, 2 AS a, {10**30} AS big, 'infinity'::DATE AS never")
    expected = [{"a": 1, "a_1": 2, "big": str(10**30), "never": "infinity"}]
    pandas, polars, arrow = three(result)
    assert pandas.to_dict("records") == polars.to_dicts() == arrow.to_pylist() == expected


def test_every_kind_of_row_keeps_its_columns_when_there_is_none():
    kinds = [getattr(roost, name) for name in roost.__all__]
    for kind in filter(dataclasses.is_dataclass, kinds):
        pandas, polars, arrow = three(roost.Rows([], kind))
        names = [field.name for field in dataclasses.fields(kind)]
        assert list(pandas) == polars.columns == arrow.column_names == names


def test_listings_and_results_of_real_jobs(pool):
    client = pool.client
    script("fit", 'echo "metric score=$1" > /dev/fd/$ROOST_MARK_FD; exit $2')
    items = [{"rate": 0.5, "code": 0}, {"rate": 2, "code": 3}]
    cluster = client.submit({"executable": "fit", "arguments": "$(rate) $(code)"}, items=items).cluster
    held = client.submit({"executable": "fit", "hold": True, "+Mine": 1.5}).cluster
    client.wait(cluster)

    results = client.results(cluster).to_pandas()
    assert results[["rate", "score", "exit_code"]].values.tolist() == [[0.5, 0.5, 0], [2.0, 2.0, 3]]
    jobs = client.jobs([cluster, held])
    assert jobs.to_pandas().exit_code.tolist() == [0, 3, pd.NA]
    assert jobs.to_polars()["submitted_at"].to_list() == [job.submitted_at for job in jobs]
    ads = client.ads([cluster, held], scope="all").to_polars()
    assert ads["Mine"].to_list() == [None, None, 1.5] and ads["ProcId"].to_list() == [0, 1, 0]
    events = roost.Rows(client.events(cluster))
    assert list(map(json.loads, events.to_arrow()["data"].to_pylist())) == [each.data for each in events]

    names = "jobs queue history summary runs machines goodput tables services accounts inspect_machines"
    for rows in [events, *(getattr(client, name)() for name in names.split())]:
        assert rows and [len(frame) for frame in three(rows)] == [len(rows)] * 3
        # No value has contradicted its field's annotation, and made text of the column.
        assert rows.to_arrow().schema == roost.Rows([], type(rows[0])).to_arrow().schema


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_one_library_is_enough(library):
    absent = dict.fromkeys({"pandas", "polars", "pyarrow"} - {library})
    program = f"""import sys; sys.modules.update({absent})
import datetime, roost
now = datetime.datetime.now(datetime.UTC)
print(roost.Rows([roost.Reservation(1, "ann", now, now, ["a"])]).to_{library}().shape)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(1, 5)\n"
