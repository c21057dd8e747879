"""What a file may do whose text came from a tool or from outside."""

from collections.abc import Iterator, Sequence

from memwarden.domain.errors import Forbidden
from memwarden.domain.items import Origin
from memwarden.domain.knowledge.paths import ALWAYS
from memwarden.domain.knowledge.repository import Difference, File, Snapshot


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


def check_not_laundered(before: Snapshot, changes: Sequence[Difference]) -> None:
    """Refuses a trusted file with an untrusted one's text, or that is added as one is deleted."""
    if not (trusted := [d for d in changes if d.after and not d.after.stamp.origin.is_untrusted]):
        return
    copied = _untrusted_blobs(before)
    deleted = (d.before.stamp.origin for d in changes if d.before and not d.after)
    moved = next((origin for origin in deleted if origin.is_untrusted), None)
    for each in trusted:
        if had := (each.after and copied.get(each.after.blob)) or (None if each.before else moved):
            message = (
                f"this copies or moves {had} text, and only a user in person gives it a more "
                "trusted origin; to delete one such file and add another, make two commits"
            )
            raise Forbidden(message, reason="UNTRUSTED_ORIGIN")


def _untrusted_blobs(snapshot: Snapshot) -> dict[str, Origin]:
    """The texts that were untrusted when they were last written, at any path."""
    files = [d.after for each in snapshot.log() for d in each.differences if d.after]
    latest = {file.blob: file.stamp.origin for file in reversed(files) if file.size}
    return {blob: origin for blob, origin in latest.items() if origin.is_untrusted}
