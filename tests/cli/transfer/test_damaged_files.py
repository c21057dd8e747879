"""A damaged file gives rows and refusals, or one clear error, and never a crash."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memwarden.cli.item_input import BadUsage
from memwarden.cli.transfer.rows import ImportRow, RefusedRow

FILES = {
    "csv": 'content,key,ttl,n\n"one, two",a,1h,1\nthree,b,,2.5\n',
    "jsonl": '{"content": "one", "fields": {"n": [1]}}\n{"content": "two", "ttl": "1h"}\n',
    "mem0": '{"results": [{"memory": "one", "metadata": {"n": 1}}, {"memory": "two"}]}',
}
NOISE = st.sampled_from([*'"\\,;:{}[]\n\r\t\0 ', "null", "1e999", "\\ud800", "\ufeff", "é", ""])
EDITS = st.lists(st.tuples(st.integers(0, 90), st.integers(0, 6), NOISE), min_size=1, max_size=3)


@pytest.mark.parametrize("format", FILES)
@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(edits=EDITS)
def test_a_damaged_file_is_read_or_refused(read, format, edits):
    text = FILES[format]
    for start, length, noise in edits:
        text = text[:start] + noise + text[start + length :]
    try:
        rows = read(text)
    except BadUsage as error:
        assert str(error)
    else:
        assert all(isinstance(row, ImportRow | RefusedRow) for row in rows)
        assert [row.line for row in rows] == sorted(row.line for row in rows)
