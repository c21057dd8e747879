"""Names, places and an operator's own recognizers, through a real sidecar and the real model."""

import asyncio
import sys
import threading

import pytest

from memwarden.client import errors
from memwarden.pii.names.loader import ModelLoader
from memwarden.pii.names.tagger import Tagger
from tests.support.sidecars import eventually, manifest

PEOPLE = manifest("people", privacy={"entities": ["DEFAULT", "PERSON", "LOCATION"]})
PLAIN = manifest("plain")
NOTE = "Maria Garcia (maria@example.org) runs Jenkins in Berlin."


async def test_names_are_redacted_where_a_manifest_or_a_policy_asks(sqlite_site, monkeypatch):
    threads, words = set(), Tagger.words

    def watched(self, text):
        threads.add(threading.current_thread())
        return words(self, text)

    monkeypatch.setattr(Tagger, "words", watched)
    tokens = manifest("tokens", privacy={"entities": ["PERSON"], "piiHandling": "pseudonymize"})
    served = await sqlite_site.start(
        memories=[PEOPLE, tokens, manifest("ruled")],
        rego={"names": 'redact contains "PERSON" if input.memory.name == "ruled"'},
        pii={"allow": ["Brunhilde"], "timeout": "60s"},
    )
    people = served.caller("people", user="u")
    item = (await people.store(NOTE, fields={"max": 3, "by": ["Tom Baker"]}, key="jordan")).item
    assert item.content == "<PERSON> (<EMAIL_ADDRESS>) runs Jenkins in <LOCATION>."
    assert item.fields == {"max": 3, "by": ["<PERSON>"]}
    assert (await people.store("Ask Brunhilde and Gertrude.")).item.content == (
        "Ask Brunhilde and <PERSON>."
    )
    for refused in ({"key": "notes/Maria Garcia"}, {"fields": {"Maria Garcia": 1}}):
        with pytest.raises(errors.InvalidArgument, match="PERSON"):
            await people.store("A note.", **refused)

    ruled = await served.caller("ruled", user="u").store(NOTE)
    assert ruled.item.content == "<PERSON> (<EMAIL_ADDRESS>) runs Jenkins in Berlin."

    pseudonymous = served.caller("tokens", user="u")
    stored = await pseudonymous.store("Maria Garcia likes tea.")
    await pseudonymous.store("Tom Baker likes coffee.")
    found = await pseudonymous.search("Maria Garcia")
    assert [each.item.content for each in found] == [stored.item.content]

    assert b"garcia" not in sqlite_site.dump()
    assert threads and threading.current_thread() not in threads


async def test_the_model_is_left_alone_until_a_reload_asks_for_it(sqlite_site, monkeypatch):
    opened, real = [], ModelLoader._open
    monkeypatch.setattr(ModelLoader, "_open", lambda self: opened.append(self) or real(self))
    recognizers = [
        {"entity": "EMPLOYEE_ID", "patterns": [r"\bEMP-\d{6}\b"]},
        {"entity": "PROJECT", "words": ["Blue Heron"]},
        {"entity": "BADGE", "patterns": [r"\b\d{5}\b"], "context": ["badge"]},
    ]
    served = await sqlite_site.start(
        memories=[PLAIN],
        rego={"trial": 'redact contains "PERSON"'},
        policy={"always": [{"name": "trial", "mode": "shadow"}]},
        pii={"recognizers": recognizers, "timeout": "60s"},
    )
    plain = served.caller("plain", user="u")
    stored = await plain.store("Maria Garcia, EMP-123456, badge 55501, is on blue heron.")
    assert stored.item.content == "Maria Garcia, <EMPLOYEE_ID>, badge <BADGE>, is on <PROJECT>."
    assert not opened

    sqlite_site.write_memories({**PEOPLE, "metadata": {"name": "plain"}})

    async def redacts():
        return "<PERSON>" in (await plain.store(NOTE)).item.content

    await eventually(redacts)
    assert len(opened) == 1


@pytest.mark.parametrize(
    ("missing", "told"), [("onnx", r"pip install 'memwarden\[names\]'"), ("", "is not a folder")]
)
async def test_without_the_extra_or_the_model_only_those_calls_are_refused(
    sqlite_site, monkeypatch, missing, told
):
    monkeypatch.setitem(sys.modules, missing, None)
    served = await sqlite_site.start(memories=[PEOPLE, PLAIN], pii={"names_model": "./absent"})
    people = served.caller("people", user="u")
    for call in (people.store, people.search):
        with pytest.raises(errors.FailedPrecondition, match=told):
            await call(NOTE)
    await served.caller("plain", user="u").store("A note.")
    assert await sqlite_site.count("items") == 1


async def test_a_scan_that_times_out_refuses_the_call_and_stops(sqlite_site, monkeypatch):
    read, release = [], threading.Event()

    def stuck(self, text):
        if "step" in text:
            read.append(text)
            release.wait(60)
        return []

    monkeypatch.setattr(Tagger, "words", stuck)
    served = await sqlite_site.start(memories=[PEOPLE], pii={"timeout": "500ms"})
    text = " ".join(f"This is step {n} of a long and tedious procedure." for n in range(60))
    with pytest.raises(errors.Unavailable, match=r"pii\.timeout"):
        await served.caller("people", user="u").store(text)
    release.set()
    await asyncio.sleep(0.3)
    assert len(read) <= 1
    assert await sqlite_site.count("items") == 0
