"""The texts and their labels are model-written."""

import pytest

from memwarden.learning.memorize.rules import is_not_read
from memwarden.learning.memorize.transcript import Speaker, Turn

TRACE = """Traceback (most recent call last):
  File "/srv/app/main.py", line 12, in <module>
psycopg.OperationalError: connection to server at "db", port 5432 failed
at com.acme.Billing.run(Billing.java:41)"""


@pytest.mark.parametrize(
    "text",
    [
        "Ich wohne in Berlin.",
        "Bitte antworte immer kurz",
        "Der Proxy liefert nach dem Deploy 502.",
        "Trabajo en el equipo de pagos.",
        "¿Por qué falla el despliegue?",
        "Je travaille dans l'équipe paiements.",
        "Я работаю в команде платежей.",
        "После деплоя nginx возвращает 502",
        "私は決済チームで働いています。",
        "デプロイの後に nginx が落ちます。" * 40,
        "我们用的是 pnpm，不是 npm。",
        "मैं भुगतान टीम में काम करता हूँ।",
        "We use Postgres 15. Wir nutzen aber auch Redis.",
    ],
)
def test_a_sentence_in_another_language_is_noticed_in_a_users_turn(text):
    assert is_not_read([Turn(Speaker.USER, "Hi"), Turn(Speaker.USER, text)])
    assert not is_not_read([Turn(Speaker.ASSISTANT, text)])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "ok thanks",
        "Danke",
        "Vielen Dank!",
        "Спасибо",
        "ありがとう",
        "👍 🎉 ✅",
        "merci, works now",
        "im stuck here",
        "run jest again",
        "ls -la /tmp",
        "ping José Müller, Los Angeles office",
        "restart café service",
        "const at = rows.findIndex(el => el === last);",
        "let α = β * γ",
        "2026-01-02T03:04:05Z WARN pool exhausted active=20 idle=0",
        TRACE,
        'The button says "Ich bin nicht sicher" in production.',
        "What does ich bin mean in this sentence?",
        "Translate this:\nIch wohne in Berlin und arbeite dort.",
        "Look:\n```\nFehler: Die Datei ist nicht lesbar\n```",
    ],
)
def test_short_turns_code_logs_names_and_quotations_are_not(text):
    assert not is_not_read([Turn(Speaker.USER, text)] * 3)
