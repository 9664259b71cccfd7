"""Whom the dashboard answers."""

import socket

import psutil
import pytest

from roost.events.errors import RoostError
from roost.web.server import Dashboard
from tests.web.dashboards import Site, words
from tests.web.logs import PAGES

ADDRESSES = [*PAGES, "/position", "/sql.csv?q=FROM+jobs", "/static/main.js", "/static/plotly.js", "/nothing"]


@pytest.mark.parametrize("address", ADDRESSES)
def test_nothing_is_served_without_the_token(site, address):
    refused = site.request(address)
    assert refused.status == 401 and "roost web" in refused.text and not refused.headers["Set-Cookie"]


@pytest.mark.parametrize("token", ["", "wrong", "%C3%A9", "%00"])
def test_a_wrong_token_is_refused(site, token):
    assert site.request(f"/queue?token={token}").status == 401
    assert site.request("/queue", {"Authorization": f"Bearer {token}\xe9"}).status == 401


@pytest.mark.parametrize("host", ["pool.example", "127.0.0.1.example:80", "localhost@pool.example", ""])
def test_a_foreign_host_is_refused_even_with_the_token(site, host):
    assert site.request(f"/queue?token={site.token}", {"Host": host}).status == 400


def test_a_tunnel_from_another_port_is_served(site):
    assert site.request(f"/machines?token={site.token}", {"Host": "localhost:9"}).status == 200


def test_the_cookie_shows_nothing_of_the_pool_and_no_answer_holds_the_token(site):
    opened = site.request(f"/queue?owner=bob&token={site.token}")
    assert "seed=7" in opened.text and site.token not in opened.text + str(opened.headers)
    cookie = {"Cookie": opened.headers["Set-Cookie"].partition(";")[0]}
    for page in PAGES:
        assert words(site.request(page, cookie).text) == ""
    assert site.request("/static/main.js", cookie).status == 200
    for address in ("/position", "/sql.csv?q=FROM+jobs", "/queue?token=wrong"):
        assert site.request(address, cookie).status == 401


def test_a_page_may_load_nothing_from_elsewhere_and_send_no_referer(site):
    headers = site.request(f"/machines?token={site.token}").headers
    policy = dict(each.split(maxsplit=1) for each in headers["Content-Security-Policy"].split(";"))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    sources = {source for value in policy.values() for source in value.split()}
    assert {source for source in sources if not source.startswith("'sha256-")} == {"'self'", "'none'"}
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_it_only_reads(site, method):
    assert site.request(f"/queue?token={site.token}", method=method).status == 405


def test_it_listens_on_loopback_alone(site):
    listening = [each for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
    assert [each.laddr.ip for each in listening if each.laddr.port == site.port] == ["127.0.0.1"]


def test_a_port_in_use_is_named_unless_any_will_do(site, monkeypatch):
    with pytest.raises(RoostError, match=f"port {site.port} is in use"):
        Dashboard(None, site.port)
    monkeypatch.setattr("roost.web.server.USUAL_PORT", site.port)
    dashboard = Dashboard(None)
    other = Site(dashboard.url())
    assert other.port != site.port and other.token != site.token
    socket.create_connection(("127.0.0.1", other.port)).close()


def test_a_shared_link_gets_this_dashboards_port_and_token():
    dashboard = Dashboard(None, 0)
    own = Site(dashboard.url())
    url = dashboard.url("http://localhost:1//jobs/12.3?at=40&token=theirs")
    assert url == f"{own.origin}/jobs/12.3?at=40&token={own.token}"
