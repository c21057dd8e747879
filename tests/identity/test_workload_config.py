"""Settings that would be unsafe or meaningless are errors that say what to do."""

import re

import pytest

from memwarden.config.config import load_config
from memwarden.core.errors import SetupError
from tests.support.workloads import BY_PATH, PROXY, SUPPORT

TLS = {"cert_file": "c", "client_ca_file": "ca"}


def rule(**changes):
    return {"workloads": {"rules": [{"id": SUPPORT, "org": "acme", "agent": "a", **changes}]}}


def in_order(*ids):
    return {"workloads": {"rules": [{"id": each, "org": "acme", "agent": "a"} for each in ids]}}


def mesh(**changes):
    return {"mesh": {"listen": "127.0.0.1:1", "proxy": "istio", **changes}, **rule()}


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"tls": {"client_ca_file": "ca"}}, "tls.client_ca_file: needs cert_file"),
        (mesh(), "can claim to be any workload"),
        (mesh(cert_file="c"), "can claim to be any workload"),
        (mesh(**TLS), "any certificate of that CA"),
        (mesh(proxy_ids=PROXY), "needs client_ca_file"),
        (mesh(**TLS, proxy_ids=PROXY, listen="unix:s"), "a unix socket has no TLS"),
        (mesh(proxy=None), "istio or linkerd"),
        (mesh(listen=None), "counts only there"),
        (mesh(trust_network=True) | {"workloads": {}}, "needs workloads.rules"),
        (rule(agent=None), "a workload is always an agent"),
        (rule(org=None), "exactly one of org"),
        (rule(any_org=True), "exactly one of org"),
        (rule(org="{namespace}"), "put {org} in id"),
        (rule(**BY_PATH), "already taken from {org}"),
        (rule(roles=["team-admin:sre"]), "only in person"),
        (rule(instance_from_pod=True), "names a pod"),
        (rule(id="spiffe://*/sa/a"), "must be spiffe://DOMAIN/PATH"),
        (rule(id="spiffe://td/sa/agent-*"), "must be spiffe://DOMAIN/PATH"),
        (rule(id="spiffe://td/{user}"), "must be spiffe://DOMAIN/PATH"),
        (rule(id="acme/support"), "system:serviceaccount:NAMESPACE:NAME"),
        (rule(id="spiffe://td/{client}/{client}"), "only once"),
        ({"workloads": {"rules": [BY_PATH, BY_PATH]}}, "rules[1].id: would never apply"),
        (in_order("spiffe://td/*/*", "spiffe://td/ns/reader"), "rules[0] comes first"),
        (in_order("spiffe://td/*/*", "spiffe://td/ns/{instance}"), "rules[0] comes first"),
        (in_order("system:serviceaccount:a:*", "system:serviceaccount:a:b"), "never apply"),
        ({"workloads": {"cluster": {"jwks_url": "http://127.0.0.1/k"}}}, "must be https"),
        ({"workloads": {"cluster": {"jwks_file": "k"}}}, "openid-configuration"),
    ],
)
def test_a_mistake_is_named(site, settings, problem):
    with pytest.raises(SetupError, match=re.escape(problem)):
        load_config(site.configure(**settings), {}, {})


def test_the_clients_variables_are_not_taken_for_misspelt_settings(caplog):
    names = "CA_FILE CERT_FILE KEY_FILE TOKEN_FILE WORKLOAD_TOKEN_FILE SERVER_NAME"
    load_config(None, {}, {f"MEMWARDEN_{name}": "x" for name in names.split()})
    assert caplog.text == ""


def test_a_narrow_rule_may_come_before_a_wide_one(site):
    ids = "spiffe://td/ns/reader", "spiffe://td/ns/*", "spiffe://td/*/reader", "spiffe://td/*/*"
    assert len(load_config(site.configure(**in_order(*ids)), {}, {}).workloads.rules) == 4
