import pytest

from memwarden.policy.engine import Policies
from tests.support.opa import OpaServer


@pytest.fixture(scope="module")
def opa():
    with OpaServer() as server:
        yield server


@pytest.fixture(params=["wasm", "server"])
def opa_url(request):
    return request.getfixturevalue("opa").url if request.param == "server" else None


@pytest.fixture
def save(tmp_path):
    def save(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return save


@pytest.fixture
async def start(tmp_path, save):
    """Saves files and loads them, on the embedded engine unless given `opa_url`."""
    started = []

    async def start(files, names=("mine",), *, paths=(tmp_path,), timeout=30, **options):
        save(files)
        started.append(policies := Policies(paths, timeout=timeout, **options))
        await policies.load(dict.fromkeys(names, "memwarden.yaml:7"))
        return policies

    yield start
    for policies in started:
        await policies.close()


@pytest.fixture
def load(start, opa_url):
    """Like `start`, once on each engine."""
    return lambda *arguments, **options: start(*arguments, opa_url=opa_url, **options)
