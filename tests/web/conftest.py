import pytest

from tests.web import dashboards, logs
from tests.web.laboratory import Laboratory


@pytest.fixture(scope="session")
def site():
    """A dashboard of the eventful log. `at` names some of its positions."""
    log, at = logs.eventful()
    with dashboards.of_log(log.messages) as site:
        site.log, site.at = log, at
        yield site


@pytest.fixture(scope="session")
def lab():
    """A dashboard of the laboratory's log."""
    log = Laboratory()
    with dashboards.of_log(log.messages) as site:
        site.log, site.at, site.ids = log, log.at, log.ids
        yield site
