"""What a file may do whose text came from a tool or from outside."""

from collections.abc import Iterator

from memwarden.domain.errors import Forbidden
from memwarden.domain.items import Origin
from memwarden.domain.knowledge.paths import ALWAYS
from memwarden.domain.knowledge.repository import File, Snapshot


def check_not_guidance(path: str, origin: Origin) -> None:
    if origin.is_untrusted and path.startswith(ALWAYS):
        message = f"{origin} text can't go under {ALWAYS}, which an agent follows on every turn"
        raise Forbidden(message, reason="UNTRUSTED_ORIGIN")


def relabelling(origin: Origin) -> Forbidden:
    message = f"only a user in person gives {origin} text a more trusted origin"
    return Forbidden(message, reason="UNTRUSTED_ORIGIN")


def versions_of(snapshot: Snapshot, path: str) -> Iterator[File]:
    """Of the file that is at a path, from the latest back to the one that made it."""
    for change in (d for each in snapshot.log() for d in each.differences if d.path == path):
        yield from filter(None, [change.after])
        if change.before is None:
            return


def untrusted_blobs(snapshot: Snapshot) -> dict[str, Origin]:
    """The texts that were untrusted when they were last written, at any path."""
    files = [d.after for each in snapshot.log() for d in each.differences if d.after]
    latest = {file.blob: file.stamp.origin for file in reversed(files) if file.size}
    return {blob: origin for blob, origin in latest.items() if origin.is_untrusted}
