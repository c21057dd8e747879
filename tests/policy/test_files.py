"""Which files load, in which forms, and what a reload does."""

import subprocess
import sys

import pytest

from memwarden.core.errors import SetupError
from tests.policy.documents import SHIPPED, ordered, policy, write


def saying(word):
    return {"a.rego": policy(f'deny contains "{word}"')}


async def denials(policy_set):
    return ordered((await policy_set.evaluate(["mine"], write()))["mine"])["deny"]


async def test_only_policies_and_data_files_load(start, tmp_path):
    ignored = ".a.rego.swp a.rego~ #a.rego# .#a.rego a.rego.bak a_test.rego .git/b.rego"
    others = "memory.yaml memwarden.yaml other.json README.md"
    files = dict.fromkeys(f"{ignored} {others}".split(), "{ not valid")
    (tmp_path / "loop").symlink_to(tmp_path)
    paths = [tmp_path, tmp_path / "deep/er/a.rego"]
    body = policy("default word := `once`\ndeny contains word")
    policies = await start(files | {"deep/er/a.rego": body}, paths=paths)
    assert await denials(policies.current) == ["once"]


async def test_data_is_nested_by_folder_and_read_as_opa_reads_it(load):
    files = {
        "a.rego": policy("deny contains [data.top, data.team]"),
        "data.json": '{"top": "é", "team": {"a": 1}}',
        "team/data.yaml": "at: 12:30\nday: 2026-01-02\n1: 1e3\nflag: no",
        "team/names/data.json": '["x"]',
    }
    team = {"a": 1, "at": "12:30", "day": "2026-01-02", "1": 1000, "flag": False, "names": ["x"]}
    assert await denials((await load(files)).current) == [["é", team]]


async def test_large_data_and_long_policies_load(start):
    words = [f"word{i}" for i in range(20_000)]
    listed = str(words[:5000]).replace("'", '"')
    body = f"words := {listed}\ndeny contains [count(words), count(data.words)]"
    files = {"a.rego": policy(body), "words/data.json": str(words).replace("'", '"')}
    assert await denials((await start(files)).current) == [[5000, 20_000]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.json": '{\n"a": }'}, "data.json:2: not valid JSON"),
        ({"data.json": '{"a": NaN}'}, "data.json: holds NaN"),
        ({"data.json": "[]"}, "data.json:1: must hold an object"),
        ({"data.yaml": "a: 1\nb: [\n"}, "data.yaml:2"),
        ({"data.json": '{"a": 1}', "a/data.json": "2"}, "data.a is set by another data file"),
        ({"memwarden/policies/baseline/data.json": '{"drop": []}'}, "belongs to a rule"),
        ({"data.json": '{"memwarden": 1}'}, "data.memwarden belongs to a rule"),
        ({"a.rego": policy("# café").encode("cp1252")}, "a.rego: line 2 is not valid UTF-8"),
    ],
)
async def test_a_bad_file_is_named(start, files, message):
    with pytest.raises(SetupError, match=message):
        await start(files, ())


@pytest.mark.parametrize("name", ["absent", "notes.txt", "links"])
async def test_a_path_that_cannot_load_is_named(start, tmp_path, name):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.rego").symlink_to("gone")
    with pytest.raises(SetupError, match=f"^{tmp_path / name}"):
        await start({"notes.txt": ""}, (), paths=[tmp_path / name])


async def test_encodings_and_line_endings_change_nothing(start, save):
    files = {"a.rego": policy("deny contains [`é\n`, data.a]"), "data.yaml": "a: é\n"}
    policies = await start(files)
    first = policies.current
    for encoding, ending in [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]:
        save({name: text.replace("\n", ending).encode(encoding) for name, text in files.items()})
        await policies.load({"mine": ""})
        assert policies.current is first
    assert await denials(first) == [["é\n", "é"]]


async def test_a_config_map_loads_once_and_follows_its_swap(start, save, tmp_path):
    def publish(version):
        body = "default word := `none`\nword := data.word\ndeny contains word"
        save({f"..{version}/a.rego": policy(body), f"..{version}/data.yaml": f"word: {version}"})
        (tmp_path / "..next").symlink_to(f"..{version}")
        (tmp_path / "..next").rename(tmp_path / "..data")

    publish("old")
    for name in ("a.rego", "data.yaml"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    policies = await start({})
    before = policies.current
    publish("new")
    await policies.load({"mine": ""})
    assert (await denials(before), await denials(policies.current)) == (["old"], ["new"])
    assert before.revision != policies.current.revision


async def test_a_reload_leaves_calls_in_flight_their_set(load, save):
    policies = await load(saying("old"))
    before = policies.current
    save(saying("new"))
    await policies.load({"mine": ""})
    assert (await denials(before), await denials(policies.current)) == (["old"], ["new"])
    assert before.revision != policies.current.revision


async def test_a_broken_reload_keeps_the_last_good_set_until_it_is_mended(load, save, tmp_path):
    policies = await load(saying("old"))
    before = policies.current
    save(saying("new") | {"b.rego": policy("denied contains 1", "b")})
    for _ in range(2):
        with pytest.raises(SetupError, match=r"b\.rego:2"):
            await policies.load({"mine": ""})
        assert policies.current is before
    assert await denials(before) == ["old"]
    (tmp_path / "b.rego").unlink()
    await policies.load({"mine": ""})
    assert await denials(policies.current) == ["new"]
    (tmp_path / "a.rego").unlink()
    with pytest.raises(SetupError, match="unknown policy 'mine'"):
        await policies.load({"mine": ""})
    assert await denials(policies.current) == ["new"]


async def test_a_reload_with_no_change_runs_no_program(load, monkeypatch):
    policies = await load(saying("same") | {"data.yaml": "a: 1"})
    before = policies.current
    monkeypatch.setenv("PATH", "")
    await policies.load({"mine": "", "baseline": ""})
    assert policies.current is before


def test_the_check_fails_once_the_precompiled_policies_are_stale(save, tmp_path):
    save({path.name: path.read_text() for path in SHIPPED.glob("*.*") if path.is_file()})
    script = SHIPPED.parent / "scripts/build_policies.py"
    command = [sys.executable, script, "--check", "--source", tmp_path]
    assert subprocess.run(command).returncode == 0
    baseline = tmp_path / "baseline.rego"
    baseline.write_text(baseline.read_text().replace('"worker", ', ""))
    assert "doesn't match" in subprocess.run(command, capture_output=True, text=True).stderr
