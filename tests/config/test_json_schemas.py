"""The published schemas accept what the loader does, and catch the slips that an editor can."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from memwarden.cli.admin.json_schemas import schema_text
from memwarden.config.config import load_config
from memwarden.core.errors import SetupError
from memwarden.memory.manifests.catalog import load_catalog

ROOT = Path(__file__).parents[2]
MANIFEST = yaml.safe_load((ROOT / "examples/memory.example.yaml").read_text())
MANIFEST["metadata"] |= {"labels": {"v": 1.5}, "uid": "x"}
MANIFEST["spec"] |= {
    "tiers": ["org"],
    "orgs": [7],
    "policies": ["a", {"name": "b", "mode": "shadow"}],
}
MANIFEST["spec"]["privacy"]["entities"] = ["EMAIL_ADDRESS"]
MANIFEST["spec"]["schema"]["fields"] = [{"name": "n", "type": "int", "required": True}]
CONFIG = yaml.safe_load("""
listen: 127.0.0.1:1
state_dir: state
database: sqlite:///a.db
pool_size: "4"
auto_migrate: "off"
memories: memories/
policies: [a, b]
shutdown_grace: 1m30s
log_level: DEBUG
memory: {embedding_model: null, weights: {org: 1.5}, fusion: pooled, embedding_threads: 2}
policy: {always: eu-only, opa_url: "http://127.0.0.1:1"}
pii: {recognizers: [{entity: ID, patterns: 'x+'}], allow: [911]}
guardians:
  - {type: python, name: a, import: "a:b", options: {any: [1]}}
  - {type: python, name: b, path: "a:b"}
  - {type: aos, name: c, url: "https://a", hooks: memoryStore, memories: [a/b], on_failure: allow}
aos: {listen: "127.0.0.1:2"}
limits: {page_size: 5}
encryption: {key_secret: new, other_key_secrets: old}
watch: {poll_interval: 50ms}
auth:
  issuers:
    - issuer: i
      audience: a
      key_secret: k
      algorithms: HS256
      orgs: [acme]
      claims: {org: null, teams: [a, b], user: a.b}
      required_claims: [x, {claim: y, value: 1}, {claim: [a, b]}]
""")
EXAMPLES = {"memory": MANIFEST, "config": CONFIG}
VALUES = [None, "", "word", "5", "1h", "yes", 5, 1.5, True, [], ["word"], {}, {"name": "word"}]


def validator(name):
    return Draft7Validator(json.loads((ROOT / f"schemas/{name}.schema.json").read_text()))


def loads(name, data, folder):
    file = folder / "file.json"
    file.write_text(json.dumps(data))
    if name == "memory":
        return not load_catalog([file], "default", None).mistakes
    try:
        return bool(load_config(file, {}, {}))
    except SetupError:
        return False


def paths(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for step in data if isinstance(data, dict) else range(len(data)):
            yield from paths(data[step], (*path, step))


def changed(data, path, value):
    data = inner = copy.deepcopy(data)
    for step in path[:-1]:
        inner = inner[step]
    inner[path[-1]] = value
    return data


@pytest.mark.parametrize("name", EXAMPLES)
def test_whatever_the_loader_takes_the_schema_takes(name, tmp_path):
    schema, example = validator(name), EXAMPLES[name]
    Draft7Validator.check_schema(schema.schema)
    assert loads(name, example, tmp_path)
    schema.validate(example)
    wrongly_refused = [
        (path, value)
        for path in filter(None, paths(example))
        for value in VALUES
        if not schema.is_valid(data := changed(example, path, value))
        and loads(name, data, tmp_path)
        and path != ("kind",)
    ]
    assert wrongly_refused == []


def test_lists_of_manifests_are_checked_item_by_item():
    schema, bad = validator("memory"), changed(MANIFEST, ("spec", "bogus"), 1)
    for wrap in (lambda m: [m], lambda m: {"apiVersion": "v1", "kind": "List", "items": [m]}):
        assert schema.is_valid(wrap(MANIFEST))
        assert not schema.is_valid(wrap(bad))


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("memory", ("spec", "access", "readablBy"), ["a"]),
        ("memory", ("spec", "access", "readableBy"), None),
        ("memory", ("spec", "access", "readableBy"), "a"),
        ("memory", ("spec", "access"), None),
        ("memory", ("spec", "type"), "semantik"),
        ("memory", ("spec", "backend", "type"), "quadrant"),
        ("memory", ("spec", "retention", "ttl"), 3600),
        ("memory", ("spec", "retention", "ttl"), "1M"),
        ("memory", ("spec", "retention", "maxItems"), 0),
        ("memory", ("spec", "policies", 1, "mode"), "dry"),
        ("memory", ("spec", "tiers"), []),
        ("memory", ("metadata", "name"), "a/b"),
        ("memory", ("apiVersion",), "v1"),
        ("memory", ("specs",), {}),
        ("config", ("memory", "serch_limit"), 5),
        ("config", ("pool_size",), "many"),
        ("config", ("shutdown_grace",), 10),
        ("config", ("log_level",), "loud"),
        ("config", ("auto_migrate",), "maybe"),
        ("config", ("guardians", 0, "path"), "a:b"),
        ("config", ("guardians", 0, "import"), "a.b"),
        ("config", ("guardians", 0, "type"), "aos"),
        ("config", ("guardians", 2, "type"), "python"),
        ("config", ("guardians", 2, "on_failure"), "ignore"),
        ("config", ("auth", "issuers", 0, "algorithms"), "none"),
        ("config", ("auth", "issuers", 0, "bogus"), 1),
    ],
)
def test_a_slip_is_refused_by_schema_and_loader_alike(name, path, value, tmp_path):
    data = changed(EXAMPLES[name], path, value)
    assert not validator(name).is_valid(data)
    assert not loads(name, data, tmp_path)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_key_is_described_and_every_default_can_be_typed(name):
    def keys(node):
        if isinstance(node, dict):
            yield from node.get("properties", {}).items()
        for inner in node.values() if isinstance(node, dict) else node:
            if isinstance(inner, dict | list):
                yield from keys(inner)

    schema = json.loads(schema_text(name))
    found = list(keys(schema.get("definitions", schema)))
    assert len(found) > 40
    assert [key for key, value in found if not value.get("description")] == []
    for _, value in found:
        if "default" in value:
            Draft7Validator(value).validate(value["default"])


def test_the_check_fails_only_for_a_stale_schema(tmp_path):
    command = [sys.executable, ROOT / "scripts/build_schemas.py", "--check"]
    assert subprocess.run(command).returncode == 0
    (tmp_path / "memory.schema.json").write_text("{}")
    stale = subprocess.run([*command, "--folder", tmp_path], capture_output=True, text=True)
    assert (stale.returncode, "make schemas" in stale.stderr) == (1, True)
    assert (tmp_path / "memory.schema.json").read_text() == "{}"
