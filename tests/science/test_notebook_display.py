"""What a real notebook shows."""

from tests.science.notebooks import outputs


def test_a_long_wait_leaves_one_full_bar_and_a_short_one_nothing(pool):
    _, short, long = outputs(
        "import roost, roost.client.progress as bars; pool = roost.Client()",
        "pool.wait([]);",
        "bars.SHOW_AFTER_S = 0\n"
        "pool.wait(pool.submit({'executable': '/bin/sleep', 'arguments': 1}, count=2).cluster);",
    )
    assert short == []
    [bar] = long
    assert '<progress value="2" max="2">' in bar.data["text/html"]
    assert bar.data["text/plain"].startswith("2/2 0:00:")
