"""Whatever a guardian does to each string by itself is what happens to that string."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from memwarden.core.decision import Hook
from memwarden.core.items import Origin
from memwarden.core.principal import Context, Principal
from memwarden.core.scopes import Tier
from memwarden.gate.guardian import Entry, Review
from memwarden.gate.guardians.aos import AosGuardian

WORDS = st.sampled_from(["a", "b", "c", "d"])
FATES = st.dictionaries(WORDS, st.sampled_from([None, "", "masked", "other"]))


class Editing:
    def __init__(self, fates):
        self.fates = fates

    async def call(self, request):
        changed = [self.fates.get(text, text) for text in request["params"]["memory"]]
        modified = {"params": {"memory": [text for text in changed if text is not None]}}
        return {"decision": "modify", "message": "", "modifiedRequest": modified}


@given(st.lists(st.tuples(WORDS, st.lists(WORDS, max_size=3)), max_size=6), FATES)
def test_every_mix_of_repeats_rewrites_and_removals_is_read_rightly(items, fates):
    entries = tuple(
        Entry(str(n), "", Tier.ORG, "", Origin.EXTERNAL, content, {"tags": tags})
        for n, (content, tags) in enumerate(items)
    )
    review = Review(Hook.RETRIEVAL, "list", Principal("acme"), "a/b", Context(), "", entries)
    ruling = asyncio.run(AosGuardian(Editing(fates), "1").review(review))
    assert [(entry.id, entry.content, entry.fields["tags"]) for entry in ruling.entries] == [
        (str(n), fates.get(content, content), [fates.get(tag, tag) or "" for tag in tags])
        for n, (content, tags) in enumerate(items)
        if fates.get(content, content) is not None
    ]
