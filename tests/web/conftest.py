import pytest

from tests.web import dashboards, logs


@pytest.fixture(scope="session")
def site():
    """A dashboard of the eventful log. `at` names some of its positions."""
    log, at = logs.eventful()
    with dashboards.of_log(log.messages) as site:
        site.log, site.at = log, at
        yield site
