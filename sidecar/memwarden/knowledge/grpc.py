"""The RPCs of KnowledgeService, each named as in the proto. Their caller is already identified."""

from typing import Protocol

from memwarden.core.errors import Invalid
from memwarden.core.principal import Principal
from memwarden.gate.call import Call
from memwarden.gate.policy_input import ReadRequest
from memwarden.knowledge import history, reads, writes
from memwarden.knowledge.commits import CommitOptions, Committed
from memwarden.knowledge.files import is_skill_file, may_be_asset
from memwarden.knowledge.history import Diffs, Log
from memwarden.knowledge.reads import Listed, Read, TurnContext, turn_context
from memwarden.knowledge.repository import Difference, FileBody
from memwarden.knowledge.search import SectionHits, search
from memwarden.knowledge.tree import Knowledge, RepositoryName
from memwarden.knowledge.versions import Shown
from memwarden.memory import requests
from memwarden.memory.responses import TIERS
from memwarden.memory.retrievers import SearchOptions
from memwarden.server import messages
from memwarden.server.messages import decision, time_of
from memwarden.v1 import knowledge_pb2 as pb
from memwarden.v1 import memory_pb2

# What the use cases of knowledge files answer, as protobuf.


def read(result: Read) -> pb.ReadFileResponse:
    reply, found = pb.ReadFileResponse(), result.resolved
    _file(found.path, found.shown, reply.file, whole=True)
    for each in found.shadows:
        path = each.file.path if is_skill_file(found.path) else found.path
        _file(path, each, reply.shadows.add(), whole=False)
    decision(result.decision, reply.decision)
    return reply


def listed(result: Listed) -> pb.ListFilesResponse:
    reply = pb.ListFilesResponse(next_page_token=result.next_page_token)
    for each in result.entries:
        entry = reply.entries.add(shadows=[TIERS[s.snapshot.scope.tier] for s in each.shadows])
        _file(each.path, each.shown, entry.file, whole=False)
    decision(result.decision, reply.decision)
    return reply


def passages(result: SectionHits) -> pb.SearchFilesResponse:
    reply = pb.SearchFilesResponse(truncated=result.truncated)
    for each in result.passages:
        hit = each.hit
        reply.hits.add(
            path=each.path,
            tier=TIERS[hit.item.scope.tier],
            owner=hit.item.scope.owner,
            headings=each.headings,
            start_line=each.lines[0],
            end_line=each.lines[1],
            content=hit.item.content,
            score=hit.score,
            similarity=hit.similarity,
            keyword_score=hit.keyword_score,
        )
    decision(result.decision, reply.decision)
    return reply


def turn(result: TurnContext) -> pb.GetTurnContextResponse:
    reply = pb.GetTurnContextResponse(revision=result.revision, unchanged=result.unchanged)
    for each in result.documents:
        _file(each.path, each.shown, reply.documents.add(), whole=True)
    for skill, each in result.skills:
        tier = TIERS[each.shown.snapshot.scope.tier]
        reply.skills.add(name=skill.name, description=skill.description, path=each.path, tier=tier)
    decision(result.decision, reply.decision)
    return reply


def written(result: Committed) -> pb.Written:
    message = pb.Written(
        revision=result.revision,
        changed_paths=result.paths,
        tier=TIERS[result.scope.tier],
        owner=result.scope.owner,
    )
    decision(result.decision, message.decision)
    return message


def log(result: Log) -> pb.ListCommitsResponse:
    reply = pb.ListCommitsResponse(
        next_page_token=result.next_page_token,
        tier=TIERS[result.scope.tier],
        owner=result.scope.owner,
    )
    for each in result.commits:
        commit = reply.commits.add(
            revision=each.revision.id,
            message=each.message,
            author_user=each.author.user,
            author_agent=each.author.agent,
            paths=each.paths,
        )
        time_of(each.revision.stamp.time, commit.time)
    decision(result.decision, reply.decision)
    return reply


def diffs(result: Diffs) -> pb.DiffFilesResponse:
    reply = pb.DiffFilesResponse(truncated=result.truncated)
    for difference, patch in result.patches:
        reply.diffs.add(path=difference.path, kind=_kind(difference), patch=patch)
    decision(result.decision, reply.decision)
    return reply


def _kind(difference: Difference) -> pb.DiffFilesResponse.Diff.Kind.ValueType:
    kinds = pb.DiffFilesResponse.Diff
    if difference.before is None:
        return kinds.KIND_ADDED
    return kinds.KIND_MODIFIED if difference.after else kinds.KIND_DELETED


def _file(path: str, shown: Shown, message: pb.File, *, whole: bool) -> None:
    scope, author = shown.snapshot.scope, shown.gated.item.author
    message.path, message.tier, message.owner = path, TIERS[scope.tier], scope.owner
    # A script can depend on its line endings and its byte order mark.
    as_stored, text = may_be_asset(shown.file.path) and not shown.is_masked, shown.text.encode()
    message.size = shown.file.size if as_stored else len(text)
    message.executable, message.revision = shown.file.executable, shown.snapshot.head
    message.author_user, message.author_agent = author.user, author.agent
    message.origin = memory_pb2.Origin.Value(f"ORIGIN_{shown.file.stamp.origin.name}")
    time_of(shown.file.stamp.time, message.update_time)
    if whole and as_stored and (data := shown.snapshot.data(shown.file)) != text:
        message.data = data
    elif whole:
        message.content = shown.text


_Change = pb.WriteFilesRequest | pb.DeleteFileRequest | pb.RevertCommitRequest | pb.PurgePathRequest


class _InContext(Protocol):
    @property
    def context(self) -> memory_pb2.Context: ...


class KnowledgeService:
    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge

    def _call(self, caller: Principal, request: _InContext, operation: str) -> Call:
        return self._knowledge.call(caller, messages.context(request.context), operation)

    async def ReadFile(self, caller: Principal, request: pb.ReadFileRequest) -> pb.ReadFileResponse:
        call, place = self._call(caller, request, "read_file"), _place(request.tier, request.owner)
        return read(await reads.read(self._knowledge, call, place, request.path, request.revision))

    async def ListFiles(
        self, caller: Principal, request: pb.ListFilesRequest
    ) -> pb.ListFilesResponse:
        call, place = self._call(caller, request, "list_files"), _place(request.tier, request.owner)
        page = request.page_size, request.page_token
        return listed(await reads.listing(self._knowledge, call, place, request.path, *page))

    async def SearchFiles(
        self, caller: Principal, request: pb.SearchFilesRequest
    ) -> pb.SearchFilesResponse:
        call = self._call(caller, request, "search_files")
        asked = ReadRequest(request.query, "", requests.tiers(request.tiers), list(request.owners))
        options = SearchOptions(request.limit, requests.mode(request.mode))
        return passages(await search(self._knowledge, call, asked, options))

    async def GetTurnContext(
        self, caller: Principal, request: pb.GetTurnContextRequest
    ) -> pb.GetTurnContextResponse:
        call = self._call(caller, request, "turn_context")
        return turn(await turn_context(self._knowledge, call, request.known_revision))

    async def WriteFiles(
        self, caller: Principal, request: pb.WriteFilesRequest
    ) -> pb.WriteFilesResponse:
        call, order = self._call(caller, request, "write_files"), _order(request, request.message)
        # One too many is enough for the count to be refused.
        given = request.edits[: self._knowledge.gate.limits.batch_drafts + 1]
        edits = [(each.path, _body(index, each)) for index, each in enumerate(given)]
        done = await writes.write(
            self._knowledge, call, order, edits, requests.origin(request.origin)
        )
        return pb.WriteFilesResponse(written=written(done))

    async def DeleteFile(
        self, caller: Principal, request: pb.DeleteFileRequest
    ) -> pb.DeleteFileResponse:
        call, order = self._call(caller, request, "delete_file"), _order(request, request.message)
        done = await writes.delete(self._knowledge, call, order, request.path)
        return pb.DeleteFileResponse(written=written(done))

    async def ListCommits(
        self, caller: Principal, request: pb.ListCommitsRequest
    ) -> pb.ListCommitsResponse:
        call, place = self._call(caller, request, "history"), _place(request.tier, request.owner)
        page = request.page_size, request.page_token
        return log(await history.log(self._knowledge, call, place, request.path, *page))

    async def DiffFiles(
        self, caller: Principal, request: pb.DiffFilesRequest
    ) -> pb.DiffFilesResponse:
        call, place = self._call(caller, request, "diff"), _place(request.tier, request.owner)
        span = request.from_revision, request.to_revision
        return diffs(await history.diff(self._knowledge, call, place, request.path, *span))

    async def RevertCommit(
        self, caller: Principal, request: pb.RevertCommitRequest
    ) -> pb.RevertCommitResponse:
        call, order = self._call(caller, request, "revert"), _order(request, request.message)
        done = await writes.revert(self._knowledge, call, order, request.revision, request.path)
        return pb.RevertCommitResponse(written=written(done))

    async def PurgePath(
        self, caller: Principal, request: pb.PurgePathRequest
    ) -> pb.PurgePathResponse:
        call, order = self._call(caller, request, "purge"), _order(request, "")
        done = await writes.purge(self._knowledge, call, order, request.path)
        return pb.PurgePathResponse(written=written(done))


def _place(tier: int, owner: str) -> RepositoryName:
    return RepositoryName(requests.tier("tier", tier), owner)


def _order(request: _Change, message: str) -> CommitOptions:
    expected = request.expected_revision if request.HasField("expected_revision") else None
    return CommitOptions(_place(request.tier, request.owner), message, expected, request.request_id)


def _body(index: int, edit: pb.WriteFilesRequest.Edit) -> FileBody | None:
    if edit.delete:
        return None
    if edit.WhichOneof("body") not in ("content", "data"):
        raise Invalid(f"edits[{index}]", "needs content, data or delete")
    return FileBody(edit.data or edit.content.encode(), edit.executable)
