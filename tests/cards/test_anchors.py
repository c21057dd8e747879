from dataclasses import replace

import pytest
from pydantic import ValidationError

from benchmarks.cards import card, read_pairs
from memwarden.cards.anchors import anchored
from memwarden.cards.markdown import parse, render
from memwarden.cards.resolution import Outcome, compare
from memwarden.cards.vocabulary import Vocabulary
from memwarden.config.sections import CardsConfig
from memwarden.core.card import Anchor, ToolCall

BUILT_IN = Vocabulary()


def anchors(line, calls=(), vocabulary=BUILT_IN, **supplied):
    given = replace(card(line), anchors={Anchor(k): (v,) for k, v in supplied.items()})
    found = anchored(given, vocabulary, calls).anchors
    return {name.value: ", ".join(values) for name, values in found.items()}


def test_a_url_gives_anchors_without_its_ids_query_or_userinfo():
    url = "https://ann:pw@api.eu.shop.co.uk:8443/api/v2/orders/9f8e7d6c/lines/17?env=prod#top"
    assert anchors(f"Tidy up | curl -X DELETE -H 'Authorization: $SHOP_TOKEN' {url}") == {
        "operation": "delete",
        "credential": "SHOP_TOKEN",
        "host_family": "shop.co.uk",
        "api_family": "orders",
        "http_method": "DELETE",
        "url_path": "/api/v2/orders/{id}/lines/{id}",
    }


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("kubectl -n prod rollout restart deploy/web", "kubernetes deployment restart production"),
        ("aws s3 rb s3://logs --profile stg", "s3 bucket delete staging"),
        ("aws iam create-role --role-name x", "iam role create"),
        ("psql -h db.dev.acme.io -c 'DROP TABLE carts'", "postgres table delete development"),
        ("docker volume rm cache", "docker volume delete"),
        ("git push origin --delete old", "git delete"),
    ],
)
def test_a_command_gives_what_the_title_does_not(command, expected):
    found = anchors(f"Friday chore | {command}")
    kinds = ("system", "resource_type", "operation", "environment")
    assert " ".join(found[each] for each in kinds if each in found) == expected


def test_incidental_words_are_not_anchors():
    found = anchors(
        "Rotate the Postgres database password after a key leak | Try it in staging first"
        " | kubectl delete pod web | Create a ticket in Jira"
    )
    assert found == {
        "system": "postgres",
        "service_family": "database",
        "resource_type": "password",
        "operation": "rotate",
    }
    assert anchors("Develop a product page for token-service | Stage the files") == {}


def test_the_commands_of_a_cure_do_not_name_the_problem():
    assert "operation" not in anchors("Pods crash at night | kubectl delete pod web")


def test_calls_are_read_by_their_inputs_only():
    call = ToolCall("bash", "helm rollback web 3 -n prod", "see https://redis.io/staging", True)
    found = anchors("Friday chore | Do the usual", [call])
    assert (found["system"], found["environment"]) == ("helm", "production")
    assert "host_family" not in found


def test_supplied_anchors_win_and_are_normalised():
    found = anchors(
        "Create a Redis user in staging | Do it",
        system="K8s",
        environment="PROD",
        http_method="post",
        url_path="/users/42?token=x",
        host_family="https://api.acme.com/x",
    )
    assert found == {
        "system": "kubernetes",
        "service_family": "kubernetes",
        "resource_type": "user",
        "operation": "create",
        "environment": "production",
        "host_family": "acme.com",
        "http_method": "POST",
        "url_path": "/users/{id}",
    }


@pytest.mark.parametrize("name", ["GITHUB_TOKEN", "prod/db-password", "AWS_S3_KEY", "deployKey"])
def test_a_credential_is_kept_by_its_name(name):
    assert anchors("Chore | Do it", credential=name) == {"credential": name}


@pytest.mark.parametrize(
    "value",
    [
        "hunter2",
        "ghp_abcdef",
        "a8F3kZ9qLm2X",
        "<SECRET>",
        "TOKEN=abc",
        "p@ss!",
        "****",
        "9f8e-77ab",
    ],
)
def test_a_credential_that_may_be_a_value_is_dropped(value):
    assert anchors("Chore | Do it", credential=value) == {}


def test_anchoring_again_changes_nothing_even_after_storage():
    for pair in read_pairs():
        for each in (pair.one, pair.other):
            assert anchored(parse(render(each)), BUILT_IN) == each


@pytest.mark.parametrize(
    "padding", ["a", "A_", "a-", "://", "http://", "-n ", "GET /", "git ", " "]
)
def test_padding_does_not_hide_the_title(padding):
    assert anchors(f"Restart Redis | {padding * 60_000}")["system"] == "redis"


def test_users_extend_the_vocabulary():
    words = {
        "systems": {"Ledger": ["books", "gl-service"], "payroll": None},
        "families": {"finance": ["books", "payroll"]},
        "resource_types": {"journal": "daybook"},
        "operations": {"reconcile": ["true up"]},
        "environments": {"prod": ["live"]},
    }
    vocabulary = CardsConfig.model_validate({"vocabulary": words}).build_vocabulary()
    lines = (
        "True up the daybook in books on live | Go",
        "Reconcile the ledger journal in prod | Go",
    )
    for line in lines:
        assert anchors(line, vocabulary=vocabulary) == {
            "system": "ledger",
            "service_family": "finance",
            "resource_type": "journal",
            "operation": "reconcile",
            "environment": "production",
        }
    one, other = (anchored(card(line), vocabulary) for line in lines)
    assert compare(one, other, vocabulary).outcome is Outcome.MERGE


def test_a_name_without_a_word_is_refused():
    with pytest.raises(ValidationError, match="must start with a letter or a digit"):
        CardsConfig.model_validate({"vocabulary": {"systems": {"ledger": ["--"]}}})
