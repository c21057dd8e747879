"""What the system tests share."""

import pytest

from tests.support.charts import CHART
from tests.support.kubernetes import ApiServer


@pytest.fixture(scope="session")
def api_server():
    with ApiServer() as server:
        yield server


@pytest.fixture(scope="session")
def cluster(api_server):
    """The same, with the CRD."""
    api_server.kubectl("apply", "--server-side", "-f", CHART / "crds")
    api_server.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
    return api_server


@pytest.fixture
def site(sqlite_site):
    """No store has a part in these tests."""
    return sqlite_site
