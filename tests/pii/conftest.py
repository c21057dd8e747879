import pytest

from memwarden.core.pii import redact
from memwarden.pii.scanner import PresidioScanner


@pytest.fixture(scope="session")
def scanner():
    return PresidioScanner()


@pytest.fixture(scope="session")
def redacted(scanner):
    def run(text, label="", entities=None):
        wanted = frozenset(entities) if entities else scanner.default_entities
        return redact(text, scanner.scan(text, wanted, label))

    return run
