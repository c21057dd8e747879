import re
from dataclasses import replace

import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st

from memwarden.cards.distil import distil, gathered
from memwarden.cards.markdown import parse, render
from memwarden.core.card import Anchor, Card, Step, ToolCall

# Each text, with a phrase of each of its steps, and of each entry that belongs elsewhere.
WRITTEN = [
    ("The shopping cart fails to load.\n1. Purge the CDN", ["Purge"], {}),
    ("Rotate the billing key\n1. Create a key\n2. Deploy", ["Create", "Deploy"], {}),
    ("Onboarding a vendor\n- Send the form\n- Add them to the ledger", ["Send", "Add"], {}),
    ("Problem\n---\nIt won't boot\n\nFix\n---\n* Hold power\n* Reseat RAM", ["Hold", "RAM"], {}),
    ("Cron didn't fire. Step 1 check the zone. Step 2 reload it.", ["zone", "reload"], {}),
    ("When releasing, run migrations, then restart workers.", ["migrations", "workers"], {}),
    ("Totals are wrong; clearing the cache fixes it.", ["clearing"], {}),
    ("Deploys fail with 403.\n1. Rotate the key\n2. Run `make deploy`", ["Rotate", "make"], {}),
    ("Printer prints blank pages\r\n- Shake the toner\r\n- Recalibrate", ["Shake", "Recal"], {}),
    ("VPN drops hourly\nStep 1: Open settings\nStep 2: Disable IPv6", ["Open", "IPv6"], {}),
    ("Login loop\n\n**Step 1:** Clear cookies\n**Step 2: Sign in**", ["Clear", "Sign in"], {}),
    ("Problem: invoices are duplicated. Fix: void the copy, then resync.", ["void", "resync"], {}),
    ("problem: stale DNS, fix: flush the resolver", ["flush"], {}),
    ("Issue - scanner offline\nSolution - new USB cable", ["USB"], {}),
    ("Kafka lag grows: 1) add partitions 2) scale consumers to 6", ["add", "to 6"], {}),
    ("Sync is stuck. (1) Pause it, (2) unlock, and (3) resume.", ["Pause", "lock", "res"], {}),
    ("Build is broken\n1. clean 2. fetch 3. build", ["clean", "fetch", "build"], {}),
    (
        "pip fails with an SSL error. To fix it, first upgrade certifi, then set "
        "`SSL_CERT_FILE`, and finally retry the install.",
        ["certifi", "SSL_CERT_FILE", "retry"],
        {},
    ),
    ("Checkout returned 502. Fixed by raising the proxy timeout to 60s.", ["raising"], {}),
    ("Fixed the flaky payroll export by pinning openpyxl to 3.1.2", ["pinning"], {}),
    ("The kiln overshoots, solved by replacing the thermocouple.", ["replacing"], {}),
    ("If git says the index is locked, remove `.git/index.lock`.", ["remove"], {}),
    (
        "When the pump stalls, close valve 2, bleed the line, then restart it.",
        ["clo", "ble", "res"],
        {},
    ),
    ("To renew a permit, open the portal, upload the form, then pay.", ["open", "upl", "pay"], {}),
    (
        "The espresso tastes sour. Grind the beans finer. Then raise the heat.",
        ["Grind", "raise"],
        {},
    ),
    ("The job ran out of memory. We doubled the heap. Then we reran it.", ["doubled", "reran"], {}),
    ("Uploads time out. Raising the body limit fixed it.", ["Raising"], {}),
    ("Tests hang on CI. The fix is to pass `--forkExit`.", ["forkExit"], {}),
    ("Deploy to staging fails with 401. Renew the token.", ["Renew"], {}),
    ("Backup job failing -> free disk space -> rerun the job", ["free", "rerun"], {}),
    ("Disk is full\n$ docker system prune -f\nTotal: 9GB\n$ df -h", ["prune -f\nTotal", "df"], {}),
    ("Migrations are stuck:\n```sh\nalembic stamp head\n```", ["alembic"], {}),
    ("npm install fails with EACCES\nrm -rf node_modules\nnpm ci", ["rm -rf", "npm ci"], {}),
    ("Wifi is down\na) Unplug the router\nb) Wait 30 seconds", ["Unplug", "Wait"], {}),
    ("Claims are rejected\n• Payer settings > IDs\n• New NPI in box 33", ["Payer", "NPI"], {}),
    ("El pago no se procesa hoy\n1. Renovar la clave\n2. Reiniciar todo", ["Renov", "Reini"], {}),
    ("Drucker druckt nicht\nSchritt 1: Kabel prüfen\nSchritt 2: Neustart", ["Kabel", "Neus"], {}),
    ("部署失败\n1、更新密钥\n2、重新部署", ["更新密钥", "重新部署"], {}),
    ("Не работает почта\n1) Сменить пароль\n2) Войти снова", ["Сменить", "Войти"], {}),
    (
        "# Replica lag\n\n## Problem\nReads are stale.\n\n## Prerequisites\n- Superuser access\n\n"
        "## Fix\n1. Find the query:\n   ```sql\n   select 1;\n\n   -- 2. not a step\n   ```\n"
        "2. Cancel it\n\n## Verify\nLag is under 1s.\n\n## Notes\nSeen twice in May.",
        ["-- 2. not a step", "Cancel"],
        {"conditions": ["Superuser"], "verification": ["Lag is"], "facts": ["stale", "May"]},
    ),
    (
        "## Certificate expired\n### Step 1: Renew\nUse the DNS challenge.\n```\ncertbot renew\n```"
        "\n### Step 2: Reload nginx",
        ["certbot renew", "Reload"],
        {},
    ),
    (
        "Pods crash on start. Tried restarting, didn't help. The registry returned 503 for a while"
        ", retried later. Raise the memory limit. Verify that the pods are Ready. Never edit the "
        "live manifest. This only applies to EKS. The chart is owned by platform.",
        ["Raise"],
        {
            "cautions": ["Tried", "503", "Never"],
            "verification": ["Ready"],
            "conditions": ["EKS"],
            "facts": ["owned"],
        },
    ),
    (
        "Release is stuck\n1. Tried clearing the cache, no luck\n2. Delete the failed pod\n"
        "3. Try the staging key\n4. If it fails, roll back\n5. If that didn't help, page ops\n"
        "6. Restart the agent (didn't help)\n7. Retry for a few minutes if it returned 503",
        ["Delete", "Try the", "roll back", "page ops", "Retry"],
        {"cautions": ["no luck", "the agent"]},
    ),
    (
        "Mail bounces. I restarted Postfix. That didn't help. I added the SPF record.",
        ["SPF"],
        {"cautions": ["Postfix"]},
    ),
    (
        "The ledger won't balance. Tried reimporting, no change, so I reversed the entry.",
        ["reversed"],
        {"cautions": ["reimporting"]},
    ),
    ("Video stutters. I tried disabling the overlay. That worked.", ["overlay"], {}),
    (
        "Webhooks fail.\nWhat didn't work:\n- Resending them\nFix:\n- New signing secret\n"
        "Warning: old events are lost\nVerify: a test event arrives",
        ["signing"],
        {"cautions": ["Resending", "lost"], "verification": ["arrives"]},
    ),
    (
        "Terraform apply fails.\n- GitHub was down for 10 minutes\n- Unlock the state\n"
        "- First attempt with -refresh=false failed\n- Apply again\n- Don't delete the table",
        ["Unlock", "Apply again"],
        {"cautions": ["GitHub", "First attempt", "table"]},
    ),
    (
        "Symptom: badge reader is dead\nCause: blown fuse\nFix: Swap the fuse. Do not bridge it.",
        ["Swap"],
        {"cautions": ["bridge"], "facts": ["Cause: blown"]},
    ),
    (
        "Imports fail. Restarting the worker didn't help. Clearing the queue did nothing. "
        "What worked was re-encoding the file as UTF-8. The import now succeeds.",
        ["re-encoding"],
        {"cautions": ["Restarting", "Clearing"], "verification": ["succeeds"]},
    ),
    (
        "Gradle crashes:\n```\nOutOfMemoryError\n```\nRun this:\n```\n./gradlew --stop\n```",
        ["Run this:\n```\n./gradlew"],
        {"facts": ["OutOfMemoryError"]},
    ),
]
NO_CARDS = [
    "",
    "The staging database runs PostgreSQL 16.",
    "I prefer tabs. Use dark mode. Keep answers short.",
    "I prefer loud errors. Use exceptions.",
    "Always use metric units.",
    "Shopping list:\n1. milk\n2. eggs\n3. brown bread",
    "Groceries\n- buy milk\n- get eggs",
    "- apples\n- pears",
    "Our offices:\n1. New York\n2. San Francisco",
    "Lista de la compra:\n1. leche entera\n2. pan integral",
    "The build fails on Mondays.",
    "Login is broken. Tried restarting, didn't help.",
    "The API returned 503 for a while, retried later.",
    "Version 1. is older than version 3. and both are supported.",
    "Alice moved to Berlin. She joined the team in May. Then she became its lead.",
    "My preferences:\n1. Use tabs\n2. Write short commit messages",
    "The error budget is 0.1%. Release notes live in the wiki.",
]
CONNECTIVES = {
    *("step", "schritt", "problem", "issue", "symptom", "fix", "fixed", "solved", "solution", "to"),
    *("it", "by", "first", "then", "and", "finally", "so", "the", "is", "what", "didn", "work"),
    *("worked", "was", "warning", "verify", "notes", "prerequisites"),
}


def texts_of(card):
    return [step.text for step in card.steps]


def words(text):
    return set(re.findall(r"[^\W\d]{2,}", text.lower()))


def assert_says(entries, phrases):
    assert len(entries) == len(phrases), entries
    assert all(phrase in entry for phrase, entry in zip(phrases, entries, strict=True)), entries


@pytest.mark.parametrize(("text", "steps", "others"), WRITTEN, ids=[w[0][:30] for w in WRITTEN])
def test_a_problem_and_its_steps_form_a_card_that_loses_nothing(text, steps, others):
    card = distil(text)

    assert_says(texts_of(card), steps)
    for section, phrases in {"cautions": [], **others}.items():
        assert_says(getattr(card, section), phrases)
    assert not card.verified
    assert words(text) - CONNECTIVES <= words(render(card))
    assert distil(render(card)) == card


@pytest.mark.parametrize("text", NO_CARDS)
def test_facts_preferences_and_lists_of_things_form_no_card(text):
    assert distil(text) is None


def test_a_rendered_card_keeps_its_names_and_anchors_but_not_its_status():
    card = Card("T", "k-1", ("Old",), (Step("a", True), Step("b")), anchors={Anchor.SYSTEM: ("s",)})

    assert distil(render(card).replace("\n", "\r\n")) == replace(card, steps=(Step("a"), Step("b")))


def test_a_long_title_is_cut_before_a_number_and_kept_whole_as_a_fact():
    problem = "Calls fail " + "again and " * 9 + "to +44 20 7946 0958 from the front desk."

    card = distil(f"{problem}\n1. Restart the trunk")

    assert card.title.endswith("and to…")
    assert card.facts == (problem,)


def test_given_parts_win_and_the_text_adds_the_rest():
    given = Card("Mine", steps=(Step("Rotate the key", True), Step(" "), Step("Rotate the key")))

    card = distil("Deploys fail. Never force it.\n1. Rotate the key\n2. Redeploy", given=given)

    assert (card.title, card.steps) == ("Mine", (Step("Rotate the key"),))
    assert card.cautions == ("Never force it.",)
    assert card.facts == ("Deploys fail.", "Redeploy")


def test_the_text_fills_what_is_not_given():
    steps = (Step("Prune images"),)

    assert distil("Disk is full.", given=Card(steps=steps)) == Card("Disk is full", steps=steps)
    assert distil("Prune images", given=Card("Disk is full")) == Card("Disk is full", steps=steps)
    assert distil("", given=Card(steps=steps)) is None
    assert distil("It is a big disk.", given=Card("Disk is full")) is None


def test_calls_give_the_steps_only_where_the_text_has_none():
    calls = [ToolCall("bash", "make clean", succeeded=True)]

    assert texts_of(distil("Repaired the build", calls)) == ["Run `make clean`"]
    assert texts_of(distil("The build fails. Pin gcc.", calls)) == ["Pin gcc."]
    assert distil("", calls) is None


def test_scattered_notes_form_one_card_in_their_own_sentences():
    notes = [
        "The nightly export fails with a timeout.",
        "Fixed by raising the limit to 10m, then rerunning it.",
        "Warning: never rerun it during billing.",
        "The export belongs to finance.",
    ]

    card = gathered(notes)

    assert card.title == "The nightly export fails with a timeout"
    assert (texts_of(card), card.cautions) == ([notes[1]], (notes[2],))
    assert all(note in render(card) for note in notes)


def test_a_symptom_may_be_noted_after_its_fix():
    card = gathered(["Renew the VPN certificate.", "The VPN refuses logins."])

    assert (card.title, texts_of(card)) == (
        "The VPN refuses logins",
        ["Renew the VPN certificate."],
    )


def test_notes_without_a_fix_form_no_card():
    assert gathered(["The export fails.", "It belongs to finance."]) is None


FRAGMENTS = ["\n", "\n\n", " ", "    ", "1. ", "2) ", "- ", "# ", "```", "`", "$ ", "Fix: ", ". "]
FRAGMENTS += ["It fails", "run it", ", then ", "tried", "didn't help", "Step 1:", "**", "fixed by "]


@settings(max_examples=300, deadline=None)
@for_all(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=25).map("".join))
def test_any_text_gives_no_card_or_one_that_can_be_stored(text):
    for card in filter(None, (distil(text), gathered([text, text]))):
        assert card.steps
        assert parse(render(card)) == card
