"""What is believed of a model's answer. The transcripts and answers are model-written."""

import json

import pytest

from memwarden.core.card import ToolCall
from memwarden.core.errors import Unavailable
from memwarden.learning.memorize.model import read_answer
from memwarden.learning.memorize.transcript import Speaker, Turn

PROBLEM = "The proxy returns 502."
ANSWER = json.dumps({"memories": [{"kind": "fact", "text": "I live in Berlin."}]})


def user(text):
    return Turn(Speaker.USER, text)


def assistant(text):
    return Turn(Speaker.ASSISTANT, text)


def ran(command, succeeded=True, output=""):
    call = ToolCall("bash", json.dumps({"command": command}), output, succeeded)
    return Turn(Speaker.ASSISTANT, calls=(call,))


def believed(turns, *entries):
    return read_answer(json.dumps({"memories": entries}), turns, turns)


def card(*steps, text=PROBLEM, **rest):
    return {"kind": "card", "turn": 0, "text": text, "steps": steps, **rest}


@pytest.mark.parametrize(
    "answer",
    [
        f"```json\n{ANSWER}\n```",
        f'The form is {{"memories": [...]}}, so: {ANSWER} With none it is {{"memories": []}}.',
        f'<think>Say {{"memories": [1, 2]}}?</think>\n{ANSWER}',
        f'Say {{"memories": [1, 2]}}?\n</think>\n{ANSWER}',
        '{"note": "</think>", ' + ANSWER[1:],
        ANSWER[:-1] + ', "note": "</think>"}',
    ],
)
def test_the_list_is_found_in_prose_in_a_fence_and_after_thoughts(answer):
    turns = [user("I live in Berlin.")]
    [lesson], refused = read_answer(answer, turns, turns)
    assert (lesson.text, refused) == ("I live in Berlin.", 0)


@pytest.mark.parametrize(
    "answer",
    ["", ANSWER[:-5], f"<think>{ANSWER}", f"<think>{ANSWER}</think>", '"memories":' + "[" * 9999],
    ids=range(5),
)
def test_a_cut_answer_or_a_mere_thought_is_malformed(answer):
    with pytest.raises(Unavailable, match="malformed"):
        read_answer(answer, [], [])


def test_a_malformed_entry_is_refused_and_the_rest_are_kept():
    wrong = [7, {"kind": "x", "text": "I live in Berlin."}, {"kind": "fact", "text": ["a"]}]
    wrong += [{"kind": "fact", "text": "."}, card(text="x", turn=[]), card(text="x", turn=9)]
    found, refused = believed([user("I live in Berlin.")], *wrong, *json.loads(ANSWER)["memories"])
    assert (len(found), refused) == (1, len(wrong))


@pytest.mark.parametrize(
    ("said", "quotation", "saved"),
    [
        ("Hi. I live in Berlin. Help!", "i live in berlin", "I live in Berlin."),
        ("By the way, I don’t eat meat.", "I don't eat meat", "By the way, I don’t eat meat."),
        ("Remember that we ship on Monday.", "we ship on Monday", "we ship on Monday."),
        ("No, we use pnpm, not npm.", "we use pnpm", "we use pnpm, not npm."),
        ("I'm vegan, can you find a recipe?", "I'm vegan", "I'm vegan"),
        (
            "If it's empty, delete the group.",
            "delete the group",
            "If it's empty, delete the group.",
        ),
        ("Use tabs; only in Go.", "Use tabs", "Use tabs; only in Go."),
        ("Use tabs. But only in Go.", "Use tabs.", "Use tabs. But only in Go."),
        ("Use tabs\nunless it's YAML", "Use tabs", "Use tabs\nunless it's YAML"),
        ("Lösche die Gruppe nicht.", "Lösche die Gruppe", "Lösche die Gruppe nicht."),
        (
            "こんにちは。私は東京に住んでいます。",
            "私は東京に住んでいます",
            "私は東京に住んでいます。",
        ),
        ("About me:\n- I use vim\n- I use zsh", "I use zsh", "I use zsh"),
    ],
)
def test_a_statement_is_saved_as_the_users_whole_sentence(said, quotation, saved):
    found, _ = believed([user(said)], {"kind": "fact", "text": quotation})
    assert [each.text for each in found] == [saved]


@pytest.mark.parametrize(
    ("said", "quotation"),
    [
        ("I work on the payments team.", "The user works on payments."),
        ("I use vim. I live in Berlin.", "I use vim. I live in Paris."),
        ("I work on the payments team.", "the"),
        ("Don't delete the group.", "delete the group"),
        ("Please do not\nDelete the group", "Delete the group"),
        ("Things you must never do:\n- Delete the group", "Delete the group"),
        ("It's not true that I live in Berlin.", "I live in Berlin"),
        ("I live in Berlin. Just kidding.", "I live in Berlin."),
        ("Should I live in Berlin?", "I live in Berlin"),
        ("If I live in Berlin, can you find my tax?", "I live in Berlin"),
        ("I live in Berlin, hypothetically.", "I live in Berlin"),
        ("Bob said I live in Berlin.", "I live in Berlin"),
        ('The form has "I live in Berlin" on it.', "I live in Berlin"),
        ("> I live in Berlin.\nWho is that?", "I live in Berlin."),
        ("```\nI live in Berlin.\n```", "I live in Berlin."),
        ("Here's the email:\nI live in Berlin.", "I live in Berlin."),
        ("Translate I live in Berlin into French", "I live in Berlin"),
        ("Translate into French.\nI live in Berlin.", "I live in Berlin."),
        ("I live in Berlin.\n\nTranslate that into French.", "I live in Berlin."),
        ("Übersetze ins Englische. Ich wohne in Berlin.", "Ich wohne in Berlin."),
        ("Das ist seine Mail:\nIch wohne in Berlin.", "Ich wohne in Berlin."),
        ("Er schrieb „Hallo. Ich wohne in Berlin. Gruß.“", "Ich wohne in Berlin."),
    ],
)
def test_a_statement_that_the_user_didnt_make_is_refused(said, quotation):
    assert believed([user(said)], {"kind": "fact", "text": quotation}) == ([], 1)


def test_a_text_that_an_earlier_turn_announced_is_not_the_users():
    turns = [user("Translate my next message."), assistant("Sure."), user("I live in Berlin.")]
    assert believed(turns, {"kind": "fact", "text": "I live in Berlin."}) == ([], 1)


def test_no_statement_comes_from_the_assistant_or_a_tool():
    text = "I live in Berlin."
    turns = [user("Hi."), assistant(text), ran(text, output=text)]
    assert believed(turns, {"kind": "fact", "text": text}) == ([], 1)


@pytest.mark.parametrize(
    ("turn", "quotation", "step"),
    [
        (assistant("Do this:\n1. Drain it\n2. Reboot it"), "Reboot it", "Reboot it"),
        (assistant("If it's idle, reboot it."), "reboot it", "If it's idle, reboot it."),
        (assistant("Run:\n```sh\nmake clean\n```"), "make clean", "```sh\nmake clean\n```"),
        (assistant("## What not to do\nWait.\n## Fix\nReboot it."), "Reboot it", "Reboot it."),
        (user("I rebooted the node."), "rebooted the node", "I rebooted the node."),
        (ran('rm "a b" --dry-run', None), 'rm "a b"', 'Run `rm "a b" --dry-run`'),
        (assistant("Reboot it."), "Wipe the disk", None),
        (assistant("Don't delete the group."), "delete the group", None),
        (assistant("Rebooting it didn't help."), "Rebooting it", None),
        (assistant("Never do these:\n1. Wait\n2. Reboot it"), "Reboot it", None),
        (assistant("## What not to do\nReboot it."), "Reboot it", None),
        (assistant("Don't run this.\n```\nmake clean\n```"), "make clean", None),
        (ran("make clean", False), "make clean", None),
        (ran("cat notes", None, "Wipe the disk."), "Wipe the disk.", None),
    ],
)
def test_a_step_is_a_whole_passage_and_comes_with_no_evidence(turn, quotation, step):
    found, _ = believed([user(PROBLEM), turn], card(quotation))
    assert [(each.card.steps[0].text, each.calls) for each in found] == [(step, ())] * bool(step)


def test_conditions_and_cautions_are_checked_beside_evidence_too():
    turns = [user(PROBLEM), assistant("This needs root. Don't use reload."), ran("nginx -s stop")]
    offer = card(conditions=["needs root", "Only on Linux"], cautions=["Don't use reload", 5])
    [lesson], refused = believed(turns, offer)
    assert (lesson.card.conditions, lesson.card.cautions, refused) == (
        ("This needs root.",),
        ("Don't use reload.",),
        2,
    )


def test_a_title_is_the_users_and_brings_no_steps():
    [lesson], _ = believed([user(PROBLEM), ran("make")], card(text="Fix: 1. Wipe it 2. Reboot"))
    assert (lesson.text, lesson.card.title) == (PROBLEM, PROBLEM)


@pytest.mark.parametrize(
    ("later", "proven"),
    [
        ([], True),
        ([user("Thanks!")], True),
        ([user("Great."), user("Add a check."), ran("make"), user("No, use curl there.")], True),
        ([user("Thanks!"), user("The nightly build fails as well."), ran("make")], True),
        ([user("Thanks!"), user("Hmm, the proxy returns 502.")], False),
        ([user("Thanks!"), user("Not fixed")], False),
        ([user("Thanks!"), user("Nein.")], False),
        ([user("That didn't work.")], False),
        ([user("Nope.")], False),
        ([user("502 again")], False),
        ([user("Try something else.")], False),
        ([user("Now I get this:\n```\n502\n```")], False),
        ([user("")], False),
        ([user("Geht nicht.")], False),
        ([user("Thanks!"), user("Wait, it's broken.")], False),
        ([user("Thanks! Add a check."), ran("make"), user("The proxy is still down.")], False),
        ([user("Thanks! Add a check."), ran("make"), user("Das hat nicht geholfen.")], False),
    ],
)
def test_a_fix_that_may_have_failed_has_no_evidence(later, proven):
    turns = [user(PROBLEM), ran("systemctl restart nginx"), *later]
    found, _ = believed(turns, card("systemctl restart nginx"))
    worked = [call.input for each in found for call in each.calls if call.succeeded]
    assert any("nginx" in each for each in worked) == proven
