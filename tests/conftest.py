"""What every test shares."""

import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import Postgres
from tests.support.programs import TOOLS
from tests.support.redis import Redis

os.environ["PATH"] = os.pathsep.join([str(TOOLS / "bin"), os.environ.get("PATH", os.defpath)])
# Else gRPC starts its threads again in a child that is about to run a server, and can crash it.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # as the commands set it
# A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.fixtures"]  # which loads gRPC, so only after its setting above


def pytest_collection_finish():
    """As `serve` does. A walk over all that the tests import would outlast a sidecar's timeouts."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 20)


@pytest.fixture(scope="session")
def postgres():
    with Postgres(durable=False) as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server
