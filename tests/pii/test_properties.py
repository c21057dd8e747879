import random
import re
import uuid
from itertools import pairwise

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from memwarden.core.pii import Finding, redact
from memwarden.pii.passage import Passage
from memwarden.pii.patterns import Prefilter
from memwarden.pii.rules import BUILT_IN

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=400)

VALUES = [
    ("CREDIT_CARD", "4111 1111 1111 1111"),
    ("CREDIT_CARD", "378282246310005"),
    ("PHONE_NUMBER", "+44 20 7946 0958"),
    ("PHONE_NUMBER", "(415) 555-0164"),
    ("EMAIL_ADDRESS", "ana.lind@example.org"),
    ("IBAN_CODE", "DE89 3704 0044 0532 0130 00"),
    ("US_SSN", "536-22-1847"),
    ("IP_ADDRESS", "93.184.216.34"),
    ("IP_ADDRESS", "2a02:81c4::7e1:44b:90d2"),
    ("SECRET", "gh" + "p_" + "q7Rk2Vx9Lm4T" * 3),
]
PIECES = [
    *(value for _, value in VALUES),
    *[
        "password=",
        "token:",
        "phone",
        "call",
        "card",
        "ssn",
        "Bearer",
        "db://a:",
        "<SECRET>",
        "<PHONE_NUMBER>",
        "curl",
        "-u",
        "token",
        "--token",
        "is",
    ],
    *[
        "555",
        "0164",
        "5550164",
        "hunter2",
        "example.org",
        "%40",
        "%20",
        "\\n",
        "\\u0040",
        "&#64;",
        "电话",
        "é",
    ],
    *" \n\t\"'@.-+:/()<>\\%\u200b\u00a0\u2014\ufffc\ud800",
]
anything = st.text(st.characters(exclude_categories=()), max_size=40)
jumbles = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=24).map("".join)


def disguises(character):
    code = ord(character)
    forms = [character, f"\\u{code:04x}", f"%{code:02X}", f"&#{code};"]
    forms += ["\u00a0", "\u202f"] if character == " " else [chr(code + 0xFEE0)]
    if character.isdigit():
        forms += [chr(zero + int(character)) for zero in (0x660, 0x966, 0x1D7CE)]
    if character == "-":
        forms += ["\u2011", "\u2013", "\u2212"]
    return st.sampled_from(forms)


@st.composite
def disguised(draw, value):
    invisible = st.sampled_from(
        ["", "", "\u200b", "\u00ad", "\ufeff\u202e", "\U000e0041", "\ufe0f"]
    )
    parts = [draw(disguises(value[0]))]
    for character in value[1:]:
        parts += (draw(invisible), draw(disguises(character)))
    return "".join(parts)


@seeded
@given(st.data(), st.sampled_from(VALUES), anything, anything, st.sampled_from("|。文“"))
def test_a_value_in_any_text_is_covered_exactly(scanner, data, pair, before, after, edge):
    entity, value = pair
    # A word such as "seq" rightly changes what a number is; Hypothesis finds some in our code.
    assume(not re.search("[A-Za-z]{2}", before))
    written = data.draw(st.just(value) | disguised(value))
    found = scanner.scan(before + edge + written + edge + after, scanner.default_entities)
    assert Finding(entity, len(before) + 1, len(before) + 1 + len(written)) in found


@seeded
@given(jumbles, st.sampled_from(["", "phone", "password"]))
def test_findings_are_ordered_and_disjoint_and_leave_nothing_to_find(scanner, text, label):
    found = scanner.scan(text, scanner.default_entities, label)
    assert all(0 <= each.start < each.end <= len(text) for each in found)
    assert all(first.end <= second.start for first, second in pairwise(found))
    assert not scanner.scan(redact(text, found), scanner.default_entities, label)


PREFILTERS = [(rule, Prefilter([rule])) for rule in BUILT_IN]


@seeded
@given(jumbles, st.sampled_from(["", "phone", "password", "token"]))
def test_the_prefilter_passes_all_that_a_rule_would_find(text, label):
    passage = Passage(text, label)
    for rule, prefilter in PREFILTERS:
        suspected = prefilter.suspects(passage, frozenset({rule.entity}))
        assert suspected or not list(rule.find(passage))


def test_generated_identifiers_are_never_findings(scanner):
    source = random.Random(7)
    flagged = []
    for _ in range(2000):
        seconds = source.randrange(1_500_000_000, 1_900_000_000)
        for text in (
            str(uuid.UUID(int=source.getrandbits(128), version=4)),
            source.randbytes(source.choice((8, 16, 20, 32))).hex(),
            f"run:{seconds}:{seconds * 1000 + source.randrange(1000)}",
            f"at {seconds * 10**6 + source.randrange(10**6)}",
            f"user:{source.randrange(10**10)}:prefs",
            f"order {source.randrange(10**18)}",
            f"score {source.random()}",
        ):
            if scanner.scan(text, scanner.default_entities):
                flagged.append(text)
    assert flagged == []
