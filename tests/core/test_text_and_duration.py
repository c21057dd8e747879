import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memwarden.core.values import parse_duration
from memwarden.text import decode

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_every_unicode_encoding_gives_the_same_text(encoding, mark):
    text = "name: Zoë 汇率 🙂\r\n"
    assert decode((mark + text).encode(encoding)) == text


def test_a_legacy_code_page_is_refused_by_line_without_quoting_it():
    with pytest.raises(ValueError, match=r"^line 2 is not valid UTF-8; save the file as UTF-8$"):
        decode("a: 1\nb: Zoë\n".encode("cp1252"))


def test_binary_data_is_not_text():
    with pytest.raises(ValueError, match="NUL"):
        decode(b"SQLite format 3\0")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("200ms", 0.2), ("90s", 90), ("30m", 1800), ("12h", 43200), ("7d", 604800), ("1h30m", 5400),
     ("1.5h", 5400), (" 1h 30m ", 5400), ("0s", 0), ("1m1ms", 60.001)],
)  # fmt: skip
def test_durations(text, seconds):
    assert parse_duration(text) == round(seconds * 1_000_000)


@pytest.mark.parametrize("text", ["", "10", "h", "-1s", "1M", "1y", "1e3s", "١s", "1h30", "99999d"])
def test_unclear_durations_are_refused(text):
    with pytest.raises(ValueError, match="must be a duration"):
        parse_duration(text)


@settings(derandomize=True, max_examples=50)
@given(st.tuples(*[st.integers(0, 999)] * 5))
def test_the_parts_of_a_duration_add_up(parts):
    d, h, m, s, ms = parts
    expected = ((((d * 24 + h) * 60 + m) * 60 + s) * 1000 + ms) * 1000
    assert parse_duration(f"{d}d{h}h{m}m{s}s{ms}ms") == expected
