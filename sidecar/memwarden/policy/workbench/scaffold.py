"""The files that a new policy starts from."""

import re
from pathlib import Path
from string import Template

from memwarden.core.errors import SetupError
from memwarden.policy.program import read_shipped

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 63
# Rego's keywords and roots, and the names that make the loader take a file for something else.
_RESERVED = re.compile(
    r"as|contains|data|default|else|every|false|if|import|in|input|internal|not|null|package"
    r"|some|true|with|(.*_)?test"
)

_POLICY = """\
# METADATA
# title: $name
# description: Refuses a write whose classification isn't an allowed one.
package memwarden.policies.$package

deny contains {"code": "classification", "message": "must be marked public or internal"} if {
	input.hook == "memoryStore"

	# An item that breaks the rule must stay removable.
	not input.operation in {"delete", "erase"}
	not _allowed(input.item)
}

# Say what is allowed and negate it, so that a missing or mistyped field is refused too.
_allowed(item) if item.fields.classification in {"public", "internal"}
"""

_TEST = """\
package memwarden.policies.${package}_test

import data.memwarden.policies.$package as under_test

denials(operation, fields) := number if {
	call := {"hook": "memoryStore", "operation": operation, "item": {"fields": fields}}
	number := count(under_test.deny) with input as call
}

test_an_allowed_classification_passes if denials("store", {"classification": "internal"}) == 0

test_a_missing_classification_is_denied if denials("store", {}) == 1

test_a_delete_passes if denials("delete", {}) == 0
"""

_SCENARIOS = """\
# Each call goes through the real gate. Run them with `memwarden policy test`.
policies: [$name]
principal: {org: acme, user: alice, agent: assistant}

scenarios:
  - name: an internal note is stored, with its PII redacted
    call:
      operation: store
      draft: {content: Write to ops@example.com, fields: {classification: internal}}
    expect: {verdict: modify, content: Write to <EMAIL_ADDRESS>}

  - name: a note with no classification is refused
    call:
      operation: store
      draft: {content: The launch is in March}
    expect: {verdict: deny, code: classification}

  - name: a note with no classification can be deleted
    call:
      operation: delete
      existing: {content: The launch is in March}
    expect: {verdict: allow}
"""

_LINT = """\
rules:
  idiomatic:
    # The folder is flat so that it can be copied into a ConfigMap.
    directory-package-mismatch:
      level: ignore
    # The sidecar generates the entry point when it loads the policies.
    no-defined-entrypoint:
      level: ignore
  performance:
    with-outside-test-context:
      ignore:
        files: ["*_test.rego"]
"""


def name_problem(name: str) -> str:
    """Empty for a name that a new policy can have."""
    package = name.replace("-", "_")
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        return f"must be at most {_LONGEST_NAME} lower-case letters, digits and hyphens, as eu-only"
    if _RESERVED.fullmatch(package):
        return "is a word that Rego or its tests reserve; choose another"
    if any(module.policy == package for module in read_shipped().modules):
        return "is that of a shipped policy; choose another"
    return ""


def scaffold(name: str, folder: Path) -> list[Path]:
    """Writes all of the files or none, and never over another."""
    package = name.replace("-", "_")
    templates = {".rego": _POLICY, "_test.rego": _TEST, ".scenarios.yaml": _SCENARIOS}
    files = {
        folder / f"{package}{suffix}": Template(text).substitute(name=name, package=package)
        for suffix, text in templates.items()
    }
    written: list[Path] = []
    try:
        if not _has_lint_settings(folder):
            files[folder / ".regal" / "config.yaml"] = _LINT
        for file, text in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("x", encoding="utf-8", newline="\n") as stream:
                written.append(file)
                stream.write(text)
    except OSError as error:
        for file in written:
            file.unlink()
        exists = isinstance(error, FileExistsError)
        cause = "exists already" if exists else f"can't be written ({error.strerror})"
        raise SetupError(f"{error.filename or folder}: {cause}; nothing was changed") from None
    return written


def _has_lint_settings(folder: Path) -> bool:
    """regal takes the nearest, so new ones would hide those of the project."""
    above = (folder.absolute(), *folder.absolute().parents)
    names = (".regal/config.yaml", ".regal.yaml")
    return any((each / name).exists() for each in above for name in names)
