"""What a real notebook shows."""

from tests.science.notebooks import outputs


def test_a_notebook_shows_bars_for_long_waits_and_tables_for_rows(pool):
    _, short, long, [jobs], [numbers] = outputs(
        "import roost, roost.client.progress as bars; pool = roost.Client()",
        "pool.wait([]);",
        "bars.SHOW_AFTER_S = 0\n"
        "pool.wait(pool.submit({'executable': '/bin/sleep', 'arguments': 1}, count=2).cluster);",
        "pool.history(limit=2)",
        "pool.sql('FROM range(10000)')",
    )
    assert short == []
    [bar] = long
    assert '<progress value="2" max="2">' in bar.data["text/html"]
    assert bar.data["text/plain"].startswith("2/2 0:00:")
    assert jobs.data["text/html"].count(">/bin/sleep</td>") == 2
    for shown in numbers.data.values():
        assert "first 20 of 10,000 row(s)" in shown and len(shown) < 2000
