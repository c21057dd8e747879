"""The RPCs of KnowledgeService, each named as in the proto. Their caller is already identified."""

from typing import Protocol

from memwarden.domain.errors import Invalid
from memwarden.domain.identity import Principal
from memwarden.domain.knowledge.repository import Body
from memwarden.gate.call import Call
from memwarden.gate.document import ReadRequest
from memwarden.server import knowledge_replies as replies
from memwarden.server import requests
from memwarden.service.knowledge import history, reads, writes
from memwarden.service.knowledge.base import Knowledge
from memwarden.service.knowledge.committing import Order
from memwarden.service.knowledge.search import search
from memwarden.service.knowledge.tree import Place
from memwarden.service.knowledge.turn import turn_context
from memwarden.service.legs import Options
from memwarden.v1 import knowledge_pb2 as pb
from memwarden.v1 import memory_pb2

_Change = pb.WriteFilesRequest | pb.DeleteFileRequest | pb.RevertCommitRequest | pb.PurgePathRequest


class _InContext(Protocol):
    @property
    def context(self) -> memory_pb2.Context: ...


class KnowledgeService:
    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge

    def _call(self, caller: Principal, request: _InContext, operation: str) -> Call:
        return self._knowledge.call(caller, requests.context(request.context), operation)

    async def ReadFile(self, caller: Principal, request: pb.ReadFileRequest) -> pb.ReadFileResponse:
        call, place = self._call(caller, request, "read_file"), _place(request.tier, request.owner)
        return replies.read(
            await reads.read(self._knowledge, call, place, request.path, request.revision)
        )

    async def ListFiles(
        self, caller: Principal, request: pb.ListFilesRequest
    ) -> pb.ListFilesResponse:
        call, place = self._call(caller, request, "list_files"), _place(request.tier, request.owner)
        page = request.page_size, request.page_token
        return replies.listed(
            await reads.listing(self._knowledge, call, place, request.path, *page)
        )

    async def SearchFiles(
        self, caller: Principal, request: pb.SearchFilesRequest
    ) -> pb.SearchFilesResponse:
        call = self._call(caller, request, "search_files")
        asked = ReadRequest(request.query, "", requests.tiers(request.tiers), list(request.owners))
        options = Options(request.limit, requests.mode(request.mode))
        return replies.passages(await search(self._knowledge, call, asked, options))

    async def GetTurnContext(
        self, caller: Principal, request: pb.GetTurnContextRequest
    ) -> pb.GetTurnContextResponse:
        call = self._call(caller, request, "turn_context")
        return replies.turn(await turn_context(self._knowledge, call, request.known_revision))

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
        return pb.WriteFilesResponse(written=replies.written(done))

    async def DeleteFile(
        self, caller: Principal, request: pb.DeleteFileRequest
    ) -> pb.DeleteFileResponse:
        call, order = self._call(caller, request, "delete_file"), _order(request, request.message)
        done = await writes.delete(self._knowledge, call, order, request.path)
        return pb.DeleteFileResponse(written=replies.written(done))

    async def ListCommits(
        self, caller: Principal, request: pb.ListCommitsRequest
    ) -> pb.ListCommitsResponse:
        call, place = self._call(caller, request, "history"), _place(request.tier, request.owner)
        page = request.page_size, request.page_token
        return replies.log(await history.log(self._knowledge, call, place, request.path, *page))

    async def DiffFiles(
        self, caller: Principal, request: pb.DiffFilesRequest
    ) -> pb.DiffFilesResponse:
        call, place = self._call(caller, request, "diff"), _place(request.tier, request.owner)
        span = request.from_revision, request.to_revision
        return replies.diffs(await history.diff(self._knowledge, call, place, request.path, *span))

    async def RevertCommit(
        self, caller: Principal, request: pb.RevertCommitRequest
    ) -> pb.RevertCommitResponse:
        call, order = self._call(caller, request, "revert"), _order(request, request.message)
        done = await writes.revert(self._knowledge, call, order, request.revision, request.path)
        return pb.RevertCommitResponse(written=replies.written(done))

    async def PurgePath(
        self, caller: Principal, request: pb.PurgePathRequest
    ) -> pb.PurgePathResponse:
        call, order = self._call(caller, request, "purge"), _order(request, "")
        done = await writes.purge(self._knowledge, call, order, request.path)
        return pb.PurgePathResponse(written=replies.written(done))


def _place(tier: int, owner: str) -> Place:
    return Place(requests.tier("tier", tier), owner)


def _order(request: _Change, message: str) -> Order:
    expected = request.expected_revision if request.HasField("expected_revision") else None
    return Order(_place(request.tier, request.owner), message, expected, request.request_id)


def _body(index: int, edit: pb.WriteFilesRequest.Edit) -> Body | None:
    if edit.delete:
        return None
    if edit.WhichOneof("body") not in ("content", "data"):
        raise Invalid(f"edits[{index}]", "needs content, data or delete")
    return Body(edit.data or edit.content.encode(), edit.executable)
