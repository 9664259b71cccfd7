"""What users' SQL can do, and what it cannot."""

import csv
import io
import json
import re
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import pytest

from roost.events.errors import RoostError
from tests.projections.logs import EPOCH, random_log

DOCS = Path(__file__).parents[2] / "docs" / "sql.md"


@pytest.fixture(scope="module")
def views():
    return random_log(1, 120).views()


def download(views, query, format):
    return b"".join(views.stream_sql(query, format))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT position, at, type FROM events",
        "select 'é at', AT from events where at < now() + interval 99 years order by at desc; -- at",
        '\ufeffSELECT max(at), min(e.at), min("at") FROM events e;\r\n',
        "SELECT at AT TIME ZONE 'Asia/Tokyo' AS at FROM events",
        "FROM jobs",
        "DESCRIBE jobs",
        "SHOW TABLES",
        "SUMMARIZE runs",
        "EXPLAIN SELECT at FROM events",
        "PIVOT jobs ON status IN ('idle', 'held') GROUP BY owner",
        "SELECT key FROM jobs, json_each(ad)",
    ],
)
def test_a_statement_that_reads_is_run(views, query):
    assert views.sql(query).rows


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM live.jobs",
        "DROP VIEW jobs",
        "SELECT 1; DROP VIEW jobs",
        "SET enable_external_access = true",
        "COPY jobs TO '{file}'",
        "WITH copied AS (COPY jobs TO '{file}') FROM copied",
        "WITH gone AS (DELETE FROM live.jobs RETURNING *) FROM gone",
        "EXPLAIN ANALYZE DELETE FROM live.jobs",
        "FROM query('SELECT 1')",
        "FROM enable_logging()",
        "FROM read_text('{file}')",
        "FROM '{file}'",
        "ATTACH '{file}'",
        "INSTALL httpfs",
        "PRAGMA version",
        " -- nothing",
    ],
)
def test_anything_else_is_refused(views, query, tmp_path):
    file = tmp_path / "private.csv"
    file.write_text("secret\n1\n")
    before = views.jobs(at=100)
    with pytest.raises(RoostError, match=r"allowed|empty|Permission Error"):
        views.sql(query.format(file=file), at=100)
    assert file.read_text() == "secret\n1\n"
    assert views.jobs(at=100) == before


def test_a_mistake_gets_duckdbs_message(views):
    with pytest.raises(RoostError, match='Binder Error: Referenced column "stauts" not found'):
        views.sql("SELECT stauts FROM jobs")
    with pytest.raises(RoostError, match="Parser Error: syntax error"):
        views.sql("SELEC 1")
    with pytest.raises(RoostError, match="Conversion Error"):
        views.sql("SELECT owner::INTEGER FROM jobs")


def test_a_query_past_a_limit_is_refused(views):
    with pytest.raises(RoostError, match="the limit is 1,000,000"):
        views.sql("SELECT 1" + " " * 1_000_000)
    with pytest.raises(RoostError, match="nested too deeply"):
        views.sql("SELECT 1" + " + 1" * 900)


def test_values_keep_their_types(views):
    result = views.sql(
        "SELECT min(at), DATE '2030-01-02', 1.5, [1], {'a': 'b\n'}, NULL, '-inf'::DOUBLE FROM events"
    )
    assert result.rows == [
        (datetime.fromtimestamp(EPOCH, UTC), date(2030, 1, 2), 1.5, [1], {"a": "b\n"}, None, -float("inf"))
    ]
    assert views.sql("SELECT count(*) AS n FROM events", at=7).rows == [(7,)]


def test_json_is_one_array_of_objects(views):
    assert json.loads(download(views, "FROM jobs WHERE false", "json")) == []
    assert json.loads(download(views, "SELECT 1 AS a, 2 AS a", "json")) == [{"a": 1, "a_1": 2}]
    many = json.loads(download(views, "SELECT range AS n FROM range(200000) ORDER BY n DESC", "json"))
    assert [row["n"] for row in many] == list(range(199999, -1, -1))


def test_csv_text_stays_text_in_a_spreadsheet(views):
    texts = ["=1+1", "+1+1", "-1-1", "-1\n", "-", "@a", "\tb", "\rc"]
    cells = ", ".join(f"'{text}' AS c{number}" for number, text in enumerate(texts))
    content = download(views, f'SELECT -1 AS "=n", -1.5 AS d, \'a,"b\' AS t, {cells}', "csv").decode()
    header, row = csv.reader(io.StringIO(content, newline=""))
    assert header[0] == "'=n"
    assert row == ["-1", "-1.5", 'a,"b', *(f"'{text}" for text in texts)]


def test_csv_text_that_is_a_plain_number_is_left_alone(views):
    assert download(views, "SELECT '-3' AS \"-1\", '+1.5e-3' AS b", "csv") == b"-1,b\n-3,+1.5e-3\n"


def test_parquet_holds_the_result(views, tmp_path):
    (tmp_path / "jobs.parquet").write_bytes(download(views, "FROM jobs ORDER BY cluster, proc", "parquet"))
    found = duckdb.read_parquet(str(tmp_path / "jobs.parquet")).select("status, submitted_at").fetchall()
    assert found == [(job.status, job.submitted_at) for job in views.jobs()]


def test_the_docs_describe_every_column(views):
    text = DOCS.read_text()
    for table in views.tables():
        rows = "".join(
            f"| `{column.name}` | {column.type} | {column.description} |\n" for column in table.columns
        )
        head = "| Column | Type | Meaning |\n|---|---|---|\n"
        assert f"### `{table.name}`\n\n{table.description}\n\n{head}{rows}\n" in text


def test_the_recipes_in_the_docs_run(views):
    recipes = re.findall(r"```sql\n(.*?)```", DOCS.read_text(), re.DOTALL)
    assert len(recipes) > 3
    for recipe in recipes:
        assert views.sql(recipe).columns
