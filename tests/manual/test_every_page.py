"""Every YAML example in the manual loads, and every command and flag that it shows exists."""

import re

import pytest
import typer
import yaml

from memwarden.cli.main import build_app
from memwarden.config.config import load_config
from memwarden.memory.manifests.catalog import load_catalog
from tests.support.manual import PAGES, ROOT, blocks

YAML = [
    (page, text)
    for page in PAGES
    for text in blocks(page, "yaml")
    if (data := yaml.safe_load(text)) and "scenarios" not in data  # those are run, elsewhere
]
HEAD = {"apiVersion": "joch.dev/v1alpha1", "kind": "Memory", "metadata": {"name": "m"}}
SPEC_KEYS = {"backend", "privacy", "retention", "schema", "access", "spec"}


@pytest.mark.parametrize(("page", "text"), YAML, ids=[page for page, _ in YAML])
def test_each_yaml_example_loads(tmp_path, page, text):
    data, file = yaml.safe_load(text), tmp_path / "example.yaml"
    if "kind" in data or data.keys() & SPEC_KEYS:
        spec = {"type": "working", **data.get("spec", data)}
        file.write_text(text if "kind" in data else yaml.safe_dump(HEAD | {"spec": spec}))
        assert load_catalog([file], "default", None).failures == {}
    else:
        file.write_text(text)
        assert load_config(file, {}, {}) != load_config(None, {}, {})


def command_lines(page):
    scripts = "".join(blocks(page, "sh") + blocks(page, "console")).replace("\\\n", " ")
    yield from re.findall(r"(?m)(?:^\$? *|\$\(|\| |&& )memwarden ([a-z][^|)#>&\n]*)", scripts)
    yield from re.findall(r"`memwarden ([a-z][^`]*)`", (ROOT / page).read_text("utf-8"))


def test_each_command_and_flag_exists():
    root, unknown, count = typer.main.get_command(build_app()), [], 0
    for page in PAGES:
        for line in command_lines(page):
            command, words = root, line.split()
            while command and words and hasattr(command, "commands") and words[0][0] != "-":
                command = command.commands.get(words.pop(0))
            flags = [word.partition("=")[0] for word in words if word.startswith("--")]
            known = command and [n for p in command.params for n in (*p.opts, *p.secondary_opts)]
            if not command or set(flags) - {*known, "--help"}:
                unknown.append((page, line))
            count += 1
    assert (unknown, count > 100) == ([], True)
