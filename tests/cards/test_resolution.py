from dataclasses import replace

import pytest

from benchmarks.cards import HALVES, card, outcomes, read_pairs
from memwarden.cards.anchors import anchored
from memwarden.cards.forming import form
from memwarden.cards.resolution import Outcome, compare, resolve
from memwarden.cards.signals import Bearing
from memwarden.cards.vocabulary import Vocabulary
from memwarden.core.card import Anchor

BUILT_IN = Vocabulary()
PAIRS = read_pairs()
RESTART = "Restart billing-api in production | kubectl rollout restart deploy/billing-api"


def made(line, **supplied):
    anchors = {Anchor(name): tuple(value.split()) for name, value in supplied.items()}
    return anchored(replace(card(line), anchors=anchors), BUILT_IN)


@pytest.mark.parametrize("half", HALVES)
def test_labelled_pairs_have_no_false_merge_and_few_missed_duplicates(half):
    same, different = (outcomes(PAIRS, half, same=each) for each in (True, False))
    assert same.total() + different.total() >= 50
    assert different[Outcome.MERGE] == 0
    assert same[Outcome.MERGE] + same[Outcome.REVIEW] >= 0.85 * same.total()


def test_the_order_of_two_cards_does_not_matter():
    for pair in PAIRS:
        one = replace(pair.one, aliases=(PAIRS[0].one.title, pair.other.title + " again"))
        for each in (pair.one, one):
            assert compare(each, pair.other) == compare(pair.other, each)


def test_cards_from_unrelated_pairs_never_merge():
    cards = {str(at): pair.one for at, pair in enumerate(PAIRS) if pair.same}
    for name, each in cards.items():
        others = {key: value for key, value in cards.items() if key != name}
        assert resolve(each, others).outcome is not Outcome.MERGE


def test_the_same_scenario_in_other_words_merges():
    other = made("How to bounce the billing API on prod | Run kubectl rollout restart | Watch it")
    assert resolve(other, {"a": made(RESTART)}).outcome is Outcome.MERGE


@pytest.mark.parametrize(
    ("anchor", "one", "other"),
    [
        ("system", "redis", "kafka"),
        ("system", "s3", "ec2"),
        ("environment", "staging", "prod"),
        ("resource_type", "pod", "node"),
        ("operation", "create", "delete"),
        ("operation", "list", "frobnicate"),
    ],
)
def test_a_conflict_vetoes_cards_that_are_otherwise_equal(anchor, one, other):
    line = f"[same-key] {RESTART}"
    resolution = resolve(made(line, **{anchor: one}), {"a": made(line, **{anchor: other})})
    assert resolution.outcome is Outcome.DISTINCT
    assert resolution.candidates[0].comparison.veto.name == anchor


@pytest.mark.parametrize(
    ("anchor", "one", "other", "outcome"),
    [
        ("operation", "read", "list", Outcome.MERGE),
        ("operation", "create", "create delete", Outcome.REVIEW),
        ("system", "aws", "s3", Outcome.MERGE),
        ("system", "redis", "redis kafka", Outcome.MERGE),
        ("system", "redis nginx", "redis kafka", Outcome.REVIEW),
        ("environment", "prod", "prod staging", Outcome.REVIEW),
        ("environment", "prod", "", Outcome.REVIEW),
        ("credential", "A_TOKEN", "", Outcome.MERGE),
        ("credential", "A_TOKEN", "B_TOKEN", Outcome.REVIEW),
    ],
)
def test_anchors_that_partly_agree(anchor, one, other, outcome):
    ours = made("Nightly ledger chore | Sweep the spool", **{anchor: one})
    theirs = made("The nightly ledger chore | Sweep the whole spool", **{anchor: other})
    assert compare(ours, theirs).outcome is outcome


def test_an_equal_key_is_never_enough():
    resolution = resolve(made("[k] Water the ferns | Fill a can"), {"a": made("[k] Pay rent | Go")})
    assert resolution.outcome is Outcome.DISTINCT
    assert ("key", Bearing.AGREES) in [
        (each.name, each.bearing) for each in resolution.candidates[0].comparison.signals
    ]


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("[k] Restart {} in prod | kubectl rollout restart deploy/{}", "billing-api", "search-api"),
        ("[k] Restart {} in prod | kubectl rollout restart deploy/{}", "billing", "billing-v2"),
        ("Restart the worker | systemctl restart {}", "ledger", "mailer"),
        ("Restart the worker | systemctl restart {}", "worker-1", "worker-2"),
        ("Fix the gateway error | On a {}, read the log | Retry", "401", "429"),
        ("Delete a {} | Open the console | End the sessions", "user", "user's sessions"),
        ("Create a Jira {} | Open the project list | Fill in the form", "issue", "project"),
        ("Gateway answers {} | Read the log | Retry", "401", "429"),
        ("Install Python {} | Use the installer", "3.11", "3.12"),
        ("Set up the {} compiler | Use the installer", "C++", "C#"),
        ("Convert {} | Open the tool", "CSV to JSON", "JSON to CSV"),
        ("Turn the heating {} | Use the panel", "on", "off"),
        ("Move stock {} the depot | Scan the pallet", "to", "from"),
        ("Ship to the {} office | Print a label", "US", "UK"),
        ("{}数据库 | 打开控制台", "创建", "删除"),
    ],
)
def test_one_template_for_two_things_does_not_merge(template, one, other):
    ours, theirs = (made(template.replace("{}", each)) for each in (one, other))
    assert compare(ours, theirs).outcome is not Outcome.MERGE


def test_two_near_equal_candidates_mean_review():
    twins = {"a": made(f"{RESTART} | Wait"), "b": made(f"{RESTART} | Relax")}
    new = made("Bounce billing-api in prod | kubectl rollout restart deploy/billing-api")
    assert resolve(new, {"a": twins["a"]}).outcome is Outcome.MERGE
    assert resolve(new, twins).outcome is Outcome.REVIEW


def test_a_contained_card_merges_even_among_twins_and_without_anchors():
    whole = replace(made("Other name | Do it | Do more"), aliases=("Fix it",))
    twins = dict.fromkeys("gfedcba", whole)
    resolution = resolve(made("fix it | Do it"), twins)
    assert resolution.outcome is Outcome.MERGE
    assert [each.id for each in resolution.candidates] == list("abcde")


def test_placeholders_are_nothing_in_common():
    one = made("<EMAIL_ADDRESS> <PHONE_NUMBER> | Ring <PHONE_NUMBER>")
    other = made("<PHONE_NUMBER> <EMAIL_ADDRESS> | Bill <PHONE_NUMBER>")
    assert compare(one, other).outcome is Outcome.DISTINCT


def written(title):
    return anchored(form(f"{title}\n1. Restart the worker\n2. Clear the cache"), BUILT_IN)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Pods are stuck after the token expired", "Pods stuck because the token expired"),
        ("Agents go offline after the upgrade", "Agents offline since the upgrade"),
        ("npm install fails with ERESOLVE", "Getting an ERESOLVE error when running npm install"),
        ("Nginx returns 502 after a deploy", "502 Bad Gateway from nginx after deploying"),
        ("Postgres rejects connections", "Postgres refuses connections"),
        ("The export is rejected by the bank", "Bank rejected our export again today"),
        ("Panels show no data after the move", "No data in panels following the move"),
    ],
)
def test_a_plain_rewording_of_a_problem_merges(one, other):
    assert compare(written(one), written(other)).outcome is Outcome.MERGE


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The job fails after the snapshot", "The job fails before the snapshot"),
        ("The job fails after the snapshot", "The job fails during the snapshot"),
        ("The job fails after the snapshot", "The job fails because of the quota"),
        ("Nginx returns 502 Bad Gateway", "Nginx returns 504 Gateway Timeout"),
        ("How to export the orders", "How to export the orders of today"),
    ],
)
def test_a_small_word_can_still_make_another_scenario(one, other):
    assert compare(written(one), written(other)).outcome is not Outcome.MERGE
