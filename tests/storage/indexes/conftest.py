"""Each index on its stand-in, or on a real service named by MEMWARDEN_TEST_QDRANT and the like."""

import pytest

from tests.support.index_service import KINDS, service_of

DIMENSIONS = 384


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def service(kind):
    with service_of(kind, DIMENSIONS) as started:
        yield started
        assert started.violations == []
