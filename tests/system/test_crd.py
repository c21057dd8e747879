"""The API server takes the manifests that the sidecar takes, and drops no part of one."""

import json
from pathlib import Path

import pytest
import yaml

from memwarden.memory.manifests.catalog import load_catalog
from tests.support.sidecars import manifest

EXAMPLE = Path(__file__).parents[2] / "examples/memory.example.yaml"
FIELD = {"name": "a", "type": "int"}
UNKNOWN = "a key is unknown or has no value"


def create(cluster, resource):
    """Without kubectl's own check of the keys, as Helm and controllers send it."""
    command = ["create", "--dry-run=server", "--validate=false", "-o", "json", "-f", "-"]
    return cluster.kubectl(*command, input=json.dumps(resource), check=False)


def mistakes(folder, resource):
    (folder / "m.json").write_text(json.dumps(resource))
    return load_catalog([folder], "default", None).mistakes


@pytest.mark.parametrize(
    "spec",
    [
        yaml.safe_load(EXAMPLE.read_text())["spec"],
        {"type": "knowledge", "privacy": {"encryption": "required", "entities": ["PERSON"]}},
        {"access": {"readableBy": [], "writableBy": ["*"]}, "orgs": [], "tiers": ["org"]},
        {"retention": {"ttl": "1h30m"}, "policies": [{"name": "eu-only", "mode": "shadow"}]},
    ],
)
def test_a_good_manifest_is_stored_as_it_was_written(cluster, tmp_path, spec):
    resource = manifest("knowledge", **spec)
    done = create(cluster, resource)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["spec"] == resource["spec"]
    assert not mistakes(tmp_path, json.loads(done.stdout))


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"access": {"readablBy": ["a"]}}, "the keys here are readableBy, writableBy"),
        ({"access": {"readableBy": None}}, UNKNOWN),
        ({"acess": {"readableBy": ["a"]}}, UNKNOWN),
        ({"orgs": None}, UNKNOWN),
        ({"privacy": {"encrypton": "required"}}, UNKNOWN),
        ({"schema": {"fields": [FIELD | {"requird": True}]}}, UNKNOWN),
        ({"type": "semantc"}, "Unsupported value"),
        ({"tiers": []}, "spec.tiers"),
        ({"scope": {"ownerKind": "Agent"}}, "ownerName: Required"),
        ({"retention": {"ttl": "30"}}, "spec.retention.ttl"),
        ({"retention": {"ttl": "0h0m"}}, "longer than zero"),
        ({"retention": {"maxItems": 0}}, "spec.retention.maxItems"),
        ({"type": "working", "backend": {"type": "redis"}}, "needs a connectionSecretRef"),
        ({"schema": {"fields": [FIELD, FIELD]}}, "Duplicate value"),
        ({"schema": {"fields": [FIELD | {"name": "content"}]}}, "the item's own text"),
        ({"schema": {"fields": [FIELD | {"name": "expiresAt"}]}}, "use timestamp"),
        ({"policies": [{"name": "baseline", "mode": "shadow"}]}, "always enforced"),
        ({"type": "knowledge", "retention": {"ttl": "1d"}}, "no retention"),
    ],
)
def test_a_bad_one_is_refused_by_both(cluster, tmp_path, spec, says):
    resource = manifest("knowledge", **spec)
    done = create(cluster, resource)
    assert done.returncode != 0
    assert says in done.stderr
    assert mistakes(tmp_path, resource)
