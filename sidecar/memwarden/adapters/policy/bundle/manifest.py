"""A bundle's `.manifest`: its revision, and the roots that it keeps within."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from memwarden.adapters.policy.bundle.archive import BadBundle
from memwarden.adapters.policy.modules import Ref, overlap
from memwarden.text import decode

FILE = ".manifest"
_REVISION_CHARACTERS = 200
REVISION_RULE = f"must be at most {_REVISION_CHARACTERS} printable characters"


@dataclass(frozen=True, slots=True)
class Manifest:
    revision: str = ""
    roots: tuple[Ref, ...] = ((),)


def is_revision(value: object) -> bool:
    """It goes into every decision, audit record and log line."""
    return isinstance(value, str) and value.isprintable() and len(value) <= _REVISION_CHARACTERS


def read_manifest(files: Mapping[str, bytes]) -> Manifest:
    if FILE not in files:
        return Manifest()
    try:
        fields = json.loads(decode(files[FILE]))
        revision, roots = fields.get("revision") or "", fields.get("roots")
    except (ValueError, AttributeError, RecursionError):
        raise BadBundle(f"has a {FILE} that is not a JSON object") from None
    if not is_revision(revision):
        raise BadBundle(f"has a bad {FILE}: revision {REVISION_RULE}")
    if roots is None:
        return Manifest(revision)
    if not (isinstance(roots, list) and all(isinstance(root, str) for root in roots)):
        raise BadBundle(f"has a bad {FILE}: roots must be a list of paths")
    return Manifest(revision, tuple(tuple(filter(None, root.split("/"))) for root in roots))


def write_manifest(revision: str, paths: Iterable[Ref]) -> bytes:
    """Its roots are the fewest that cover `paths`, so that an OPA can load other bundles too."""
    roots: list[Ref] = []
    for path in sorted(paths):
        if not (roots and overlap(roots[-1], path)):
            roots.append(path)
    spelled = all(part.isidentifier() and part.isascii() for root in roots for part in root)
    listed = ["/".join(root) for root in roots] if spelled else [""]
    return json.dumps({"revision": revision, "roots": listed, "rego_version": 1}).encode()


def covers(roots: Iterable[Ref], path: Ref) -> bool:
    return any(path[: len(root)] == root for root in roots)


def strays(roots: tuple[Ref, ...], value: Any, path: Ref = ()) -> Iterator[Ref]:
    """The paths in a data document that are outside the roots."""
    if covers(roots, path):
        return
    if isinstance(value, dict) and (not path or any(overlap(root, path) for root in roots)):
        for key, member in value.items():
            yield from strays(roots, member, (*path, key))
    else:
        yield path
