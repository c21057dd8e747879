import contextlib

import pytest

from tests.support.studio import studio_for


@pytest.fixture
async def served(site):
    return await site.start()


@pytest.fixture
async def browse(site):
    """Takes a sidecar and a token's claims, and gives a browser that has entered their Studio."""
    async with contextlib.AsyncExitStack() as stack:

        async def browse(served, **claims):
            browser = await stack.enter_async_context(studio_for(served, **claims))
            await browser.enter()
            return browser

        yield browse


@pytest.fixture
def site(sqlite_site):
    """No store has a part in these tests."""
    return sqlite_site
