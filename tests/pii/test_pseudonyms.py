import pytest
from hypothesis import given
from hypothesis import strategies as st

from memwarden.core.pii import PSEUDONYM, pseudonym

KEY = b"k" * 32


@pytest.mark.parametrize(
    ("entity", "spellings"),
    [
        (
            "EMAIL_ADDRESS",
            ["a.b@x.org", "A.B@X.org", "a.\u200bb@x.org", "a.b%40x.org", "a.b\\u0040x.org"],
        ),
        (
            "PHONE_NUMBER",
            ["+44 20 7946 0958", "+44\u00a020-7946-0958", "+４４２０７９４６０９５８"],
        ),
        ("IBAN_CODE", ["DE89 3704 0044 0532 0130 00", "de89370400440532013000"]),
        ("IP_ADDRESS", ["2a02:81c4::7e1", "2A02:81C4:0:0:0:0:0:07E1"]),
    ],
)
def test_one_value_has_one_pseudonym_however_it_is_written(entity, spellings):
    assert len({pseudonym(KEY, entity, each) for each in spellings}) == 1


@given(st.text(), st.text())
def test_other_secrets_and_other_keys_give_other_pseudonyms(one, other):
    token = pseudonym(KEY, "SECRET", one)
    assert PSEUDONYM.fullmatch(token)
    assert (token == pseudonym(KEY, "SECRET", other)) == (one == other)
    assert token != pseudonym(b"other", "SECRET", one)
