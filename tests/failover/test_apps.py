"""An app outlives the head that looked after it."""

from tests.hosts.shared_pools import heads
from tests.pools import PATIENCE_S, until, write

APP = 'name = "it"\ncommand = "exec sleep 600"\nupdate.healthy_for = 0\nrestart.lost_after = "1h"\n'


def test_another_head_carries_on_with_an_app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with heads(tmp_path, 3) as started:
        client = started[0].client
        client.app.apply(write("app.toml", APP))
        client.app.wait("it", timeout_s=PATIENCE_S)
        [leader] = until(
            lambda: [each.head for each in client.services() if each.name == "workflow" and not each.standby]
        )
        started[leader - 1].down()
        client = started[leader % 3].client
        client.app.scale("it", 2)
        assert client.app.wait("it", timeout_s=2 * PATIENCE_S).healthy == 2
        assert [(each.instance, each.cluster) for each in client.instances(with_ended=True)] == [
            (1, 1),
            (2, 2),
        ]
