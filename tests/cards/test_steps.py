"""Which list of a text is taken for its fix. The texts and their labels are model-written."""

import json
from pathlib import Path

import pytest

from benchmarks.cards import steps_found
from memwarden.cards.forming import form
from memwarden.cards.markdown import render
from memwarden.cards.steps import listed_steps

EVERYDAY = Path(__file__).with_name("everyday_fixes.jsonl").read_text().splitlines()


@pytest.mark.parametrize("case", [json.loads(line) for line in EVERYDAY])
def test_an_everyday_fix_is_kept_whole_and_has_its_steps_or_none(case):
    card = form(case["text"])

    assert case["text"] in render(card)
    steps, wanted = [step.text for step in card.steps], case["steps_in_order"]
    assert not any(wrong in step for wrong in case["never_a_step"] for step in steps)
    assert not steps or all(part in step for part, step in zip(wanted, steps, strict=True))


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("The cart fails to load.\n1. Purge the CDN", "Purge the CDN"),
        ("Onboarding a vendor\n- Send the form\n- Pay", "Send the form|Pay"),
        ("Problem\n---\nIt won't boot\n\nFix\n---\n* Hold power\n* Reseat", "Hold power|Reseat"),
        ("VPN drops hourly\nStep 1: Open it\nStep 2: Disable IPv6", "Open it|Disable IPv6"),
        ("Login loop\n\n**Step 1:** Clear it\n**Step 2: Sign in**", "Clear it|Sign in"),
        ("Build is broken\n1. clean 2. fetch 3. build", "clean|fetch|build"),
        ("Wifi is down\na) Unplug it\nb) Wait 30 seconds", "Unplug it|Wait 30 seconds"),
        ("Claims bounce\n• Settings > IDs\n• New NPI", "Settings > IDs|New NPI"),
        ("Drucker druckt nicht\nSchritt 1: Kabel\nSchritt 2: Neustart", "Kabel|Neustart"),
        ("问题：部署失败\n1、更新密钥\n2、重新部署", "更新密钥|重新部署"),
        ("Проблема: не работает почта\n1) Сменить пароль", "Сменить пароль"),
        ("Lag grows.\nDo NOT:\n- delete the group\nFix:\n- restart", "restart"),
        ("Lag grows.\nWhat didn't work:\n- more pods\nFix:\n- restart\nNote: it's slow", "restart"),
        ("Lag wächst.\nAuf keinen Fall:\n- löschen\nLösung:\n- neu starten", "neu starten"),
        ("Deploys fail.\n## Fix\n1. Migrate\n## Rollback\n1. Restore", "Migrate"),
        ("Deploys fail.\n1. Migrate\n2. Don't restore\n3. ~~Pray~~\n4. Retry", "Migrate|Retry"),
        (
            "# Lag\n\n## Fix\n1. Find it:\n   ```sql\n   -- 2. no step\n   ```\n2. Cancel it",
            "Find it:\n```sql\n-- 2. no step\n```|Cancel it",
        ),
    ],
)
def test_a_list_after_the_problem_or_a_fixs_label_gives_the_steps(text, steps):
    assert listed_steps(text) == tuple(steps.split("|"))


@pytest.mark.parametrize(
    "rest",
    [
        "Do NOT:\n- delete the group",
        "Things that bit us:\n1. delete the group",
        "Älä tee näin:\n- poista ryhmä",
        "Ne tedd ezt\n- töröld a csoportot",
        "Dit is het domste.\n1. verwijder de groep",
        "## Rollback\n1. Restore",
        "## Rollback\n### Steps\n1. Restore",
        "Symptoms:\n- CPU is high",
        "Any of these may do it.\n1. Restart\n2. Delete the group",
        "Workaround:\n- Restart\nFix:\n- Upgrade",
        "1. Restarted it, no luck\n2. Delete the group",
        "1. Restart\n2. Or delete the group",
        "1. Restart\n2. Delete the group\nNone of that helped.",
        "- The broker was down for an hour\n- Restart",
        "- Resetting the offsets failed\n- Restart",
        "- CPU high\n- Disk full\nFixed by a restart.",
        "3. Restart\n4. Wait",
        "1. Restart\n2. Delete the group\nStep 2 is risky, skip it.",
        "1. Restart\n2. Delete the group\n\nNever do the above in production.",
        "1. Restart\n2. Delete the group\n\nBeides hat nichts gebracht.",
        "- Writes fail\n- Latency over 2s",
        "Steps:\n1. Delete the group\n2. Watch\n\nExpected: no lag\nActual: lag",
        "<!--\nFix:\n1. Delete the group\n-->",
        *(
            f"Fix:\n1. Drain it\n2. {item}"
            for item in (
                *("To undo, run `helm rollback`", "If it goes wrong, roll back", "Откат: `undo`"),
                *("⚠️ `flushall` wipes it", "Be careful: it blocks", "Achtung: Neustart löscht"),
                *("Restart -> same error", "Restart ❌", "Restart (no dice)", "重启 pod（没用）"),
                *("<del>Delete it</del>", "~Delete it~", "Surtout pas de `flushall`"),
            )
        ),
        "Fix:\n1. Stop them\nThen reset the offsets.",
        "Restart the consumers, then wait.",
        "```\nkafka-consumer-groups --delete\n```",
    ],
)
def test_any_doubt_leaves_a_card_with_its_text_and_no_steps(rest):
    card = form(text := f"Kafka consumer lag keeps growing.\n{rest}")

    assert (card.title, card.texts, card.steps) == ("Kafka consumer lag keeps growing", (text,), ())


@pytest.mark.parametrize(
    "lead",
    ["Was wir besser lassen sollten", "Что не помогло", "常见误区", "Cosas que empeoran el fallo"],
)
def test_a_first_line_in_another_language_may_be_a_lead_in(lead):
    assert listed_steps(f"{lead}\n1. `redis-cli flushall`\n2. `reboot`") == ()


def test_labelled_fixes_get_all_of_their_steps_or_none():
    verdicts = steps_found()

    assert (verdicts["a wrong step"], verdicts["some steps"]) == (0, 0)
    assert verdicts["all steps"] >= 12
