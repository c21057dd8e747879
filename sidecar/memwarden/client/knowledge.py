"""The methods on knowledge files, each as a call to be made, like those in `calls`."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar, Unpack

from memwarden.client import knowledge_replies as replies
from memwarden.client import requests
from memwarden.client.calls import Call, RunOptions, new_id
from memwarden.client.errors import invalid
from memwarden.client.knowledge_model import (
    CommitPage,
    Diffs,
    FileHits,
    FilePage,
    FoundFile,
    TurnContext,
    Written,
)
from memwarden.client.messages import message as built
from memwarden.client.messages import one_or_many
from memwarden.client.model import Mode, Origin, Tier
from memwarden.v1 import knowledge_pb2 as pb

_T = TypeVar("_T")


def read_file(
    path: str,
    *,
    tier: Tier | None = None,
    owner: str | None = None,
    revision: str | None = None,
    **options: Unpack[RunOptions],
) -> Call[FoundFile]:
    """Reads the narrowest tier's file at a path, or that of `tier`, and says what it shadows.

    `revision`, which needs a tier, reads it as it was at that commit.
    """
    request = built(pb.ReadFileRequest, path=path, revision=revision, **_place(tier, owner))
    return _read("ReadFile", request, replies.found, options)


def list_files(
    path: str = "",
    *,
    tier: Tier | None = None,
    owner: str | None = None,
    page_size: int | None = None,
    page_token: str | None = None,
    **options: Unpack[RunOptions],
) -> Call[FilePage]:
    """Lists the effective files in a folder and below it, or those of `tier`, by path."""
    page = {"page_size": page_size, "page_token": page_token}
    request = built(pb.ListFilesRequest, path=path, **page, **_place(tier, owner))
    return _read("ListFiles", request, replies.files, options)


def search_files(
    query: str,
    *,
    limit: int | None = None,
    tiers: Tier | Iterable[Tier] = (),
    owners: str | Iterable[str] = (),
    mode: Mode | None = None,
    **options: Unpack[RunOptions],
) -> Call[FileHits]:
    """Searches the sections of the effective files outside always/."""
    scopes = requests.scopes(tiers, owners)
    request = built(
        pb.SearchFilesRequest, query=query, limit=limit, mode=requests.mode(mode), **scopes
    )
    return _read("SearchFiles", request, replies.hits, options)


def turn_context(
    previous: TurnContext | None = None, **options: Unpack[RunOptions]
) -> Call[TurnContext]:
    """The documents under always/, and the skills' names and descriptions.

    Pass the last turn's answer: if nothing has changed, they are taken from it and not sent again.
    """
    if not isinstance(previous, TurnContext | None):
        raise invalid("previous", "must be a TurnContext, as turn_context gave it")
    request = built(pb.GetTurnContextRequest, known_revision=previous and previous.revision)
    return _read("GetTurnContext", request, partial(replies.turn, previous), options)


def write_files(
    files: Mapping[str, str | bytes | None],
    *,
    tier: Tier | None = None,
    owner: str | None = None,
    message: str | None = None,
    expected_revision: str | None = None,
    executable: str | Iterable[str] = (),
    origin: Origin | None = None,
    request_id: str | None = None,
    **options: Unpack[RunOptions],
) -> Call[Written]:
    """Makes one commit of all the files or none, by default in the narrowest tier.

    Each path has its text, its bytes as they were saved, or None to delete it. `executable` names
    those that get that bit. It raises Conflict unless the repository is at `expected_revision`.
    """
    if not isinstance(files, Mapping):
        raise invalid("files", "must be a dict of paths and their contents")
    if not (programs := set(one_or_many(executable))) <= files.keys():
        raise invalid("executable", "names a path that isn't among the files")
    request = built(
        pb.WriteFilesRequest,
        edits=[_edit(path, body, path in programs) for path, body in files.items()],
        message=message,
        expected_revision=expected_revision,
        origin=requests.origin(origin),
        request_id=request_id or new_id(),
        **_place(tier, owner),
    )
    return _write("WriteFiles", request, options)


def delete_file(
    path: str,
    *,
    tier: Tier | None = None,
    owner: str | None = None,
    message: str | None = None,
    expected_revision: str | None = None,
    request_id: str | None = None,
    **options: Unpack[RunOptions],
) -> Call[Written]:
    """Deletes a file or a folder, by default from the narrowest tier. History keeps it."""
    commit = {"message": message, "expected_revision": expected_revision}
    request = built(
        pb.DeleteFileRequest,
        path=path,
        request_id=request_id or new_id(),
        **commit,
        **_place(tier, owner),
    )
    return _write("DeleteFile", request, options)


def list_commits(
    path: str = "",
    *,
    tier: Tier | None = None,
    owner: str | None = None,
    page_size: int | None = None,
    page_token: str | None = None,
    **options: Unpack[RunOptions],
) -> Call[CommitPage]:
    """Lists one repository's commits that changed a file or a folder, newest first.

    With no tier it's that of the effective file at `path`, or the narrowest that has had the path.
    """
    page = {"page_size": page_size, "page_token": page_token}
    request = built(pb.ListCommitsRequest, path=path, **page, **_place(tier, owner))
    return _read("ListCommits", request, replies.commits, options)


def diff_files(
    path: str = "",
    *,
    tier: Tier | None = None,
    owner: str | None = None,
    from_revision: str | None = None,
    to_revision: str | None = None,
    **options: Unpack[RunOptions],
) -> Call[Diffs]:
    """Compares two commits: by default the latest, and the one before `to_revision`."""
    span = {"from_revision": from_revision, "to_revision": to_revision}
    request = built(pb.DiffFilesRequest, path=path, **span, **_place(tier, owner))
    return _read("DiffFiles", request, replies.diffs, options)


def revert_commit(
    revision: str,
    *,
    path: str = "",
    tier: Tier | None = None,
    owner: str | None = None,
    message: str | None = None,
    expected_revision: str | None = None,
    request_id: str | None = None,
    **options: Unpack[RunOptions],
) -> Call[Written]:
    """Undoes a commit, or what it did to `path`, by a new one.

    It raises Conflict if one of those files has changed since.
    """
    commit = {"message": message, "expected_revision": expected_revision}
    request = built(
        pb.RevertCommitRequest,
        revision=revision,
        path=path,
        request_id=request_id or new_id(),
        **commit,
        **_place(tier, owner),
    )
    return _write("RevertCommit", request, options)


def purge_path(
    path: str,
    *,
    tier: Tier | None = None,
    owner: str | None = None,
    expected_revision: str | None = None,
    request_id: str | None = None,
    **options: Unpack[RunOptions],
) -> Call[Written]:
    """Rewrites history so that a file or a folder was never in it, for good. It takes a person."""
    request = built(
        pb.PurgePathRequest,
        path=path,
        request_id=request_id or new_id(),
        expected_revision=expected_revision,
        **_place(tier, owner),
    )
    return _write("PurgePath", request, options)


def _place(tier: Tier | None, owner: str | None) -> dict[str, str | None]:
    return {"tier": requests.tier(tier), "owner": owner}


def _edit(path: str, body: str | bytes | None, executable: bool) -> pb.WriteFilesRequest.Edit:
    given: dict[str, object] = {"delete": True}
    if body is not None:
        given = {"data" if isinstance(body, bytes) else "content": body}
    return built(pb.WriteFilesRequest.Edit, path=path, executable=executable, **given)


def _read(rpc: str, request: object, parse: Callable[[Any], _T], options: RunOptions) -> Call[_T]:
    return Call(rpc, request, parse, options, repeatable=True, takes=RunOptions.__optional_keys__)


def _write(rpc: str, request: object, options: RunOptions) -> Call[Written]:
    takes = RunOptions.__optional_keys__
    return Call(rpc, request, replies.written, options, repeatable=True, takes=takes)
