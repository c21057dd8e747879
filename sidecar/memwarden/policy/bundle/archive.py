"""A bundle's tar.gz and its `.manifest`, read in memory and never unpacked to disk."""

import gzip
import io
import json
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.core.validation import MIB
from memwarden.policy.modules import Ref, overlap
from memwarden.text import decode

PACKED_BYTES = 16 * MIB
UNPACKED_BYTES = 32 * MIB
ENTRIES = 2000
TOO_LARGE = f"is larger than the limit for a bundle, {PACKED_BYTES // MIB} MiB"
_NAME_CHARACTERS = 512
_EXTENDED_HEADERS = 64
FILE = ".manifest"
_REVISION_CHARACTERS = 200
REVISION_RULE = f"must be at most {_REVISION_CHARACTERS} printable characters"


class BadBundle(Exception):
    """Its message continues a sentence that begins with the bundle's name."""


def read_packed(path: Path) -> bytes:
    try:
        path.stat()
        if not path.is_file():
            raise SetupError(f"{path}: is not a regular file")
        with path.open("rb") as file:
            return file.read(PACKED_BYTES + 1)
    except OSError as error:
        raise SetupError(f"{path}: can't be read ({error.strerror})") from None


def unpack(packed: bytes) -> dict[str, bytes]:
    if len(packed) > PACKED_BYTES:
        raise BadBundle(TOO_LARGE)
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as stream:
            plain = stream.read(UNPACKED_BYTES + 1)
        if len(plain) > UNPACKED_BYTES:
            raise BadBundle(f"unpacks to more than the limit, {UNPACKED_BYTES // MIB} MiB")
        with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as archive:
            return _files(archive)
    except (OSError, EOFError, zlib.error, tarfile.TarError, ValueError, OverflowError):
        raise BadBundle("is not a whole tar.gz archive") from None
    except (RecursionError, IndexError):
        raise BadBundle("has malformed tar headers") from None


def _files(archive: tarfile.TarFile) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for count, member in enumerate(archive, 1):
        if count > ENTRIES:
            raise BadBundle(f"has more than the limit of {ENTRIES} entries")
        if member.size < 0 or len(member.pax_headers) > _EXTENDED_HEADERS:
            raise BadBundle("has malformed tar headers")
        name = plain_name(member.name)
        if member.isdir():
            continue
        # A sparse file could be any size, whatever the archive's.
        content = archive.extractfile(member) if member.isreg() and not member.issparse() else None
        if content is None or not name:
            raise BadBundle(f"holds {name!r}, which is a link or not a regular file")
        if name in files:
            raise BadBundle(f"holds {name} twice")
        files[name] = content.read()
    return files


def plain_name(name: str) -> str:
    """Without the `/` that opa puts first, or the `./` that tar does."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or "\\" in name or not name.isprintable() or len(name) > _NAME_CHARACTERS:
        raise BadBundle(
            f"holds the path {name[:80]!a}; a path has at most {_NAME_CHARACTERS} printable "
            "characters, and no `..` or backslash"
        )
    return "/".join(parts)


def pack(files: Mapping[str, bytes]) -> bytes:
    """The same files always give the same bytes."""
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(f"/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(plain.getvalue(), mtime=0)


@dataclass(frozen=True, slots=True)
class BundleManifest:
    """A bundle's `.manifest`: its revision, and the roots that it keeps within."""

    revision: str = ""
    roots: tuple[Ref, ...] = ((),)


def is_revision(value: object) -> bool:
    """It goes into every decision, audit record and log line."""
    return isinstance(value, str) and value.isprintable() and len(value) <= _REVISION_CHARACTERS


def read_manifest(files: Mapping[str, bytes]) -> BundleManifest:
    if FILE not in files:
        return BundleManifest()
    try:
        fields = json.loads(decode(files[FILE]))
        revision, roots = fields.get("revision") or "", fields.get("roots")
    except (ValueError, AttributeError, RecursionError):
        raise BadBundle(f"has a {FILE} that is not a JSON object") from None
    if not is_revision(revision):
        raise BadBundle(f"has a bad {FILE}: revision {REVISION_RULE}")
    if roots is None:
        return BundleManifest(revision)
    if not (isinstance(roots, list) and all(isinstance(root, str) for root in roots)):
        raise BadBundle(f"has a bad {FILE}: roots must be a list of paths")
    return BundleManifest(revision, tuple(tuple(filter(None, root.split("/"))) for root in roots))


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
