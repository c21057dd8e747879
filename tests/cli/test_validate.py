import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from memwarden.cli.main import build_app

ROOT = Path(__file__).parents[2]
POLICY = 'package memwarden.policies.eu_only\n\ndeny contains "no" if input.hook == "memoryStore"\n'


def manifest(name, *spec):
    lines = "".join(f"  {line}\n" for line in ("type: semantic", *spec))
    return f"apiVersion: joch.dev/v1alpha1\nkind: Memory\nmetadata:\n  name: {name}\nspec:\n{lines}"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("MEMWARDEN_")]:
        monkeypatch.delenv(name)

    def run(arguments, files=None, **env):
        for name, text in (files or {}).items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        runner = CliRunner(env={"XDG_STATE_HOME": str(tmp_path / "state"), **env})
        return runner.invoke(build_app(), ["validate", *arguments.split()], catch_exceptions=False)

    return run


def mistakes(result):
    assert result.exit_code == 1
    return result.stdout.replace(f"{Path.cwd()}/", "").splitlines()


def places(result):
    return sorted(line.split(": ")[0] for line in mistakes(result))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sound_set_up_passes_without_its_database_secrets_or_state(run, encoding):
    config = "database_secret: absent\nmemories: m\npolicies: p\npolicy: {always: eu-only}\n"
    notes = manifest("notes", "backend: {type: pgvector}", "privacy: {encryption: required}")
    files = {"c.yaml": config, "m/a.yaml": notes, "p/eu.rego": POLICY}
    result = run("c.yaml", {n: t.replace("\n", "\r\n").encode(encoding) for n, t in files.items()})
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout == "No mistakes in 1 configuration file and 1 manifest.\n"
    assert not Path("state").exists()


def test_every_mistake_is_printed_with_its_file_and_line(run):
    config = (
        "memories: [m, gone]\npolicies: p\npool_size: 0\nmemory: {serch_limit: 1}\n"
        "pii:\n  recognizers:\n    - entity: ID\n      patterns:\n        - a\n        - (b\n"
    )
    files = {
        "c.yaml": config,
        "m/a.yaml": manifest("a", "access: {readablBy: [x]}", "scope: {ownerName: x}"),
        "m/b.yaml": f"{manifest('b', 'backend: {type: redis}')}---\n{{{{{{",
        "p/eu.rego": POLICY + "deny contains x if {",
    }
    assert places(run("--config c.yaml", files)) == [
        *("c.yaml:10", "c.yaml:3", "c.yaml:4", "gone"),
        *("m/a.yaml:7", "m/a.yaml:8", "m/b.yaml:7", "m/b.yaml:9", "p/eu.rego:4"),
    ]


@pytest.mark.parametrize("text", ["listen: [", "lissen: a", "- a\n- [", "pool_size: 1\n---\na: b"])
def test_a_broken_configuration_is_still_taken_for_one(run, text):
    result = run("c.yaml m.yaml", {"c.yaml": text, "m.yaml": manifest("a", "bogus: 1")})
    first, second = mistakes(result)
    assert first.startswith("c.yaml:") and "not a manifest" not in first
    assert second.startswith("m.yaml:7: spec.bogus")


def test_a_configuration_among_manifests_is_named_as_the_cause(run):
    [line] = mistakes(run("m", {"m/memwarden.yaml": "pool_size: 3\n"}))
    assert line.startswith("m/memwarden.yaml:1: ") and "not a manifest" in line


def test_paths_add_to_the_configurations_and_flags_replace_them(run):
    files = {"c.yaml": "memories: a.yaml", "a.yaml": manifest("a", "x: 1"), "b.yaml": manifest("b")}
    assert places(run("c.yaml b.yaml a.yaml", files)) == ["a.yaml:7"]
    assert run("c.yaml --memories b.yaml").exit_code == 0
    assert places(run("", MEMWARDEN_CONFIG="c.yaml")) == ["a.yaml:7"]


def test_the_home_database_is_known_only_from_a_configuration(run):
    files = {"c.yaml": "pool_size: 3", "m.yaml": manifest("a", "backend: {type: postgres}")}
    assert run("m.yaml", files).exit_code == 0
    assert "which is SQLite" in mistakes(run("c.yaml m.yaml"))[0]
    assert run("c.yaml m.yaml", MEMWARDEN_DATABASE="postgresql://127.0.0.1:1/x").exit_code == 0


def test_entities_may_be_built_in_custom_or_from_presidio(run):
    files = {
        "c.yaml": "pii: {recognizers: [{entity: BADGE, patterns: 'B\\d+'}]}",
        "m.yaml": manifest(
            "a", "privacy: {entities: [BADGE, EMAIL_ADDRESS, IT_FISCAL_CODE, BADGF]}"
        ),
    }
    [line] = mistakes(run("c.yaml m.yaml", files))
    assert "entities[3]" in line and line.endswith("did you mean BADGE?")


def test_an_unknown_name_and_a_policy_that_wont_compile_are_both_reported(run):
    files = {
        "m.yaml": manifest("a", "policies: [eu-only, eu-onlly, pii-redaction-on-write]"),
        "eu.rego": POLICY + 'deny contains "no" if nothing(1)\n',
    }
    unknown, broken = mistakes(run("m.yaml eu.rego", files))
    assert unknown == "m.yaml:7: unknown policy 'eu_onlly'; did you mean eu_only?"
    assert broken.startswith("eu.rego:4: ")


def test_a_folder_of_policies_is_checked_and_one_of_nothing_is_remarked_on(run):
    files = {"p/eu.rego": POLICY + "deny if {", "m/notes.txt": manifest("a")}
    assert places(run("p", files)) == ["p/eu.rego:4"]
    assert "warning: no manifest was found" in run("m").stderr


def test_without_opa_names_are_checked_and_the_rest_is_said_not_to_be(run):
    files = {"m.yaml": manifest("a", "policies: [eu-only, absent]"), "eu.rego": POLICY}
    result = run("m.yaml --policies eu.rego", files, PATH="")
    assert places(result) == ["m.yaml:7"]
    assert "warning: only the policies' names were checked" in result.stderr


def test_a_policy_that_an_opa_server_may_have_is_a_warning(run):
    config = "policies: eu.rego\npolicy: {opa_url: 'http://127.0.0.1:1', always: [theirs, eu-only]}"
    result = run("c.yaml", {"c.yaml": config, "eu.rego": POLICY})
    assert result.exit_code == 0
    assert result.stderr.startswith("warning: c.yaml:2: no file has the policy 'theirs'")


def test_warnings_leave_the_status_at_zero(run):
    notes = manifest("a", "schema: {fields: [{name: expires_at, type: timestamp}]}")
    result = run("c.yaml m.yaml", {"c.yaml": "listen: 0.0.0.0:1", "m.yaml": notes})
    assert result.exit_code == 0
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == [
        "c.yaml:1",
        "c.yaml:1",
        "m.yaml:7",
    ]


def test_it_warns_of_each_memory_that_needs_the_missing_names_extra(run, monkeypatch):
    files = {
        "m/a.yaml": manifest("a", "privacy: {entities: [DEFAULT, PERSON]}"),
        "m/b.yaml": manifest("b"),
        "c.yaml": "pii: {recognizers: [{entity: PERSON, words: [Zed]}]}",
    }
    assert run("m", files).stderr == ""
    monkeypatch.setitem(sys.modules, "safetensors", None)
    result = run("m")
    [warning] = result.stderr.splitlines()
    assert (result.exit_code, "default/a" in warning, "[names]" in warning) == (0, True, True)
    assert "default/b" in run("m c.yaml").stderr


def test_a_file_name_cannot_drive_the_terminal(run):
    assert mistakes(run("m", {"m/\x1b[2J.yaml": "{{{"}))[0].startswith("m/\\x1b[2J.yaml:1")


@pytest.mark.parametrize("arguments", ["", "--schema memory a.yaml", "--schema other"])
def test_checking_nothing_is_not_a_success(run, arguments):
    assert run(arguments).exit_code == 2


@pytest.mark.parametrize("name", ["memory", "config"])
def test_it_prints_the_published_schemas(run, name):
    published = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    assert json.loads(run(f"--schema {name}").stdout) == published


def test_help_loads_no_large_library():
    code = "import sys, memwarden.cli.main as m; m.build_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"grpc", "pydantic", "numpy", "yaml", "rich", "asyncio"}.isdisjoint(loaded)
