import pytest

from memwarden.cli.transfer import reading, rows
from memwarden.cli.transfer.rows import Columns
from memwarden.cli.transfer.spelling import Spelling
from memwarden.core.memory import FieldType


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(tmp_path, notes):
    """The rows and refusals of a file that holds this text or these bytes."""

    def read(data, *, format=None, types=None, content=None, encoding=None, **spelling):
        file = tmp_path / "rows"
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        columns = Columns({name: FieldType(kind) for name, kind in (types or {}).items()}, content)
        with rows.opened(file, encoding) as text:
            return list(reading.read(text, format, columns, Spelling(**spelling), notes.append))

    return read
