import pytest


@pytest.fixture
def site(sqlite_site):
    """No store has a part in these tests."""
    return sqlite_site
