from datetime import UTC, datetime, timedelta

from roost import SpotPrice
from roost.cli.clouds.plot import plot

START = datetime(2030, 1, 1, tzinfo=UTC)


def rows(*changes):
    history = [SpotPrice("c", "t", "z", START + timedelta(minutes=at), price) for at, price in changes]
    return [line.split("│") for line in plot(history, START, START + timedelta(hours=1))[:-1]]


def test_a_price_holds_until_the_next_and_a_short_spike_shows():
    top, *_, bottom = rows((-99, 9.0), (-5, 0.1), (30.2, 0.5), (30.4, 0.1))
    assert (top[0].strip(), top[1]) == ("0.5", " " * 30 + "█" + " " * 29)
    assert (bottom[0].strip(), bottom[1]) == ("0.1", "▁" * 30 + "█" + "▁" * 29)


def test_one_price_is_one_line_from_when_it_is_known():
    assert [row[1] for row in rows((45.5, 0.2))] == [" " * 45 + "▁" * 15]
