"""`memwarden policy new`, `check`, `test` and the offline `explain`."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from memwarden.cli.main import build_app
from memwarden.core.errors import SetupError
from tests.support.programs import program

WHO = "principal: {org: acme, user: u}\n"
STORE = "call: {operation: store, draft: {content: x}}"


def policy(name, rules):
    return f"package memwarden.policies.{name}\n\n{rules}\n"


def scenarios(*entries, policies="[]"):
    lines = "".join(f"  - {{name: s{n}, {entry}}}\n" for n, entry in enumerate(entries))
    return f"policies: {policies}\n{WHO}scenarios:\n{lines}"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(program('opa')).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in [name for name in os.environ if name.startswith("MEMWARDEN_")]:
        monkeypatch.delenv(name)

    def run(words, *more, files=None):
        for name, text in (files or {}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return CliRunner().invoke(
            build_app(), ["policy", *words.split(), *more], catch_exceptions=False
        )

    yield run
    assert not (tmp_path / "state").exists()


def failure(result, status=1):
    assert result.exit_code == status, result.output
    return (result.stdout if status == 1 else result.stderr).replace(f"{Path.cwd()}/", "")


def test_new_policies_pass_check_test_and_the_linters_at_once(run):
    assert [run(f"new {name}").exit_code for name in ("eu-only", "subject")] == [0, 0]
    assert run("check policies").stdout == "No mistakes in 2 files.\n"
    assert run("test policies").stdout == "Ran 6 Rego tests and 6 scenarios: all passed.\n"
    assert "0 Rego tests and 3 scenarios: all" in run("test policies/eu_only.scenarios.yaml").stdout
    quiet = {**os.environ, "REGAL_DISABLE_VERSION_CHECK": "1"}
    for name, *arguments in (("regal", "lint"), ("opa", "fmt", "--fail", "--list")):
        command = [program(name), *arguments, "policies"]
        done = subprocess.run(command, capture_output=True, text=True, env=quiet)
        assert done.returncode == 0, done.stdout


def test_new_writes_nothing_if_any_of_its_files_exists(run):
    with pytest.raises(SetupError, match=r"a\.scenarios\.yaml: exists already"):
        run("new a --dir p", files={"p/a.scenarios.yaml": "mine"})
    assert [(each.name, each.read_text()) for each in Path("p").iterdir()] == [
        ("a.scenarios.yaml", "mine")
    ]


@pytest.mark.parametrize("name", ["../x", "Eu", "1a", "a b", "baseline", "a-test", "in", "a" * 64])
def test_new_refuses_a_name_that_would_not_load(run, name):
    assert failure(run("new", name), 2).startswith("error: the name ")
    assert not list(Path().iterdir())


def test_check_names_the_file_and_line_and_never_passes_on_nothing(run, monkeypatch):
    slip = policy("a", 'deny contains "no" if input.item.feilds.x')
    assert failure(run("check p", files={"p/a.rego": slip})).startswith("p/a.rego:3: ")
    assert "no policy was found" in failure(run("check q", files={"q/notes.txt": ""}))
    assert failure(run("check absent")).startswith("absent: can't be read")
    files = {"p/a.rego": slip.replace("feilds", "fields"), "c.yaml": "policy: {always: [b]}"}
    assert "c.yaml:1: unknown policy 'b'" in failure(run("check p --config c.yaml", files=files))
    monkeypatch.setenv("PATH", "")
    assert "needs `opa`" in failure(run("check p"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            scenarios(f"{STORE}, expect: {{verdict: allow, contnet: x}}"),
            "4: scenarios[0].expect.contnet: unknown key; did you mean content?",
        ),
        (scenarios(STORE), "4: scenarios[0].expect: is required"),
        (scenarios(f"{STORE}, expect: {{}}"), "4: scenarios[0].expect.verdict: is required"),
        (scenarios(f"{STORE}, expect: {{verdict: deny, code: }}"), "expect.code: has no value"),
        (scenarios("call: {operation: stroe}, expect: {verdict: allow}"), "did you mean store?"),
        (scenarios(f"{STORE}, expect: {{verdict: allow}}").replace(WHO, ""), "needs a principal"),
        (scenarios("call: {operation: list, time: 9:00}, expect: {verdict: allow}"), "RFC 3339"),
        (scenarios(f"{STORE}, expect: {{verdict: allow}}", policies="[b]"), "1: unknown policy"),
        ("scenarios: []", "1: scenarios: must not be empty"),
        ("# nothing", "1: has no scenarios"),
    ],
)
def test_a_mistake_in_a_scenario_file_is_named_with_its_line(run, text, said):
    output = failure(run("test p", files={"p/a.scenarios.yaml": text}))
    assert output.startswith("p/a.scenarios.yaml:")
    assert said in output


def test_a_run_with_no_tests_fails_and_points_at_a_misnamed_file(run):
    result = run("test p", files={"p/a_test.yaml": scenarios()})
    assert "no test was found" in failure(result)
    assert "p/a_test.yaml is not run" in result.stderr


def test_scenarios_that_apply_no_policy_do_not_pass_in_silence(run):
    files = {"p/a.scenarios.yaml": scenarios(f"{STORE}, expect: {{verdict: allow}}")}
    assert "p/a.scenarios.yaml:1: only baseline applies" in run("test p", files=files).stderr


def test_failures_show_what_was_expected_against_what_happened(run):
    rules = """
deny contains {"code": "red"} if input.item.content == "red"
patch contains {"colour": 1} if input.item.content == "broken"
drop contains 0 if input.stage == "results"
"""
    text = scenarios(
        f"{STORE}, expect: {{verdict: deny}}",
        f"{STORE.replace('x', 'red')}, expect: {{verdict: deny, code: blue}}",
        f"{STORE}, expect: {{verdict: allow, content: y, fields: {{a: 1}}, ttl: 36h}}",
        "call: {operation: list, results: [{content: x}]}, expect: {verdict: modify, dropped: []}",
        f"{STORE.replace('x', 'broken')}, expect: {{verdict: deny}}",
        f"{STORE.replace('x', 'x, tier: org')}, expect: {{verdict: deny}}",
        "call: {operation: delete}, expect: {verdict: deny}",
        f"{STORE.replace('x', 'x, tier: org')}, expect: {{verdict: deny, code: out_of_reach}}",
        policies="[a]",
    )
    files = {
        "p/a.rego": policy("a", rules),
        "p/a_test.rego": "package t\n\ntest_no if 1 == 2\n\ntodo_test_later if true\n",
        # As Windows saves it.
        "p/a.scenarios.yaml": text.replace("\n", "\r\n").encode("utf-16"),
    }
    lines = [line.strip() for line in failure(run("test p", files=files)).splitlines()]
    for line in (
        "FAIL p/a_test.rego:3: test_no",
        "FAIL p/a.scenarios.yaml:4: s0",
        "verdict: expected deny, got allow",
        'code: expected "blue", got ["red"]',
        'content: expected "y", got "x"',
        'fields: expected {"a": 1}, got {}',
        "ttl: expected 36h, got never",
        "dropped: expected [], got [0]",
        "result 0 was withheld by a",
        "p/a.scenarios.yaml:10: existing is needed: the stored item to delete",
    ):
        assert line in lines
    assert sum("expected a policy or guardian to deny" in line for line in lines) == 2
    assert lines[-1] == "Ran 2 Rego tests and 8 scenarios: 9 failed."


def test_a_rego_test_that_does_not_compile_is_named(run):
    files = {"p/a_test.rego": "package t\n\ntest_x if nothing(1)\n"}
    assert failure(run("test p", files=files)).startswith("p/a_test.rego:3: ")


def test_the_input_that_explain_prints_gives_opa_eval_the_same_answer(run):
    rules = "deny contains input.item.content if input.principal.claims.level < 3"
    words = "explain store --policies p --always a --org acme --user u --claim level=2"
    files = {"p/a.rego": policy("a", rules)}
    told = json.loads(run(words, "ask a@example.com", "--json", files=files).stdout)
    assert (told["verdict"], told["reasons"][0]["message"]) == ("deny", "ask <EMAIL_ADDRESS>")
    document = run(words, "ask a@example.com", "--input", "1").stdout
    command = [
        program("opa"),
        "eval",
        "-I",
        "-d",
        "p",
        "-f",
        "raw",
        "data.memwarden.policies.a.deny",
    ]
    answer = subprocess.run(command, input=document, capture_output=True, text=True, check=True)
    assert json.loads(answer.stdout) == told["steps"][0]["policies"][1]["effects"]["deny"]


def test_explain_shows_each_step_and_obeys_no_control_character(run):
    words = "explain list --always tenant-scoped-results --org acme --user u --result"
    other = "{content: theirs, fields: {user: v}}"
    output = run(words, other, "--result", "mine \x1b[2J\x9b").stdout
    assert "  Policy tenant-scoped-results: drop 0\n" in output
    assert "Verdict: modify\n  tenant-scoped-results: dropped result 0\nItem: " in output
    assert not {"\x1b", "\x9b"} & set(output)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("store x", "give the principal"),
        ("serach x --org o", "did you mean search?"),
        ("store x --org o --result y", "results go with a read"),
        ("list --org o --ttl 1h", "with a write"),
        ("delete --org o --existing {contnt:}", "did you mean content?"),
        ("list --org o --time noon", "--time must be RFC 3339"),
        ("list --org o --time 0001-01-01T00:00:00Z", "between the years"),
        ("list --org o --input 3", "the call had 2 evaluations"),
        ("get --org o --id 1", "need a running sidecar"),
    ],
)
def test_explain_refuses_a_call_that_it_would_have_to_guess_at(run, words, said):
    assert said in failure(run(f"explain {words} --always baseline"), 2)


@pytest.mark.parametrize("operation", ["delete_file", "revert", "purge", "write_files", "push"])
def test_explain_places_an_existing_file_by_the_options(run, operation):
    rules = 'deny contains "held" if [input.existing.key, input.existing.tier] == ["x.md", "org"]'
    words = f"explain {operation} --policies p --always a --org acme --user u --role org-admin"
    place = "--key x.md --tier org --existing text --json"
    told = json.loads(run(f"{words} {place}", files={"p/a.rego": policy("a", rules)}).stdout)
    assert (told["verdict"], told["reasons"][0]["message"]) == ("deny", "held")
