"""What the use cases of knowledge files answer, as protobuf."""

from memwarden.domain.knowledge.content import may_be_asset
from memwarden.domain.knowledge.repository import Difference
from memwarden.domain.knowledge.skills import is_skill_file
from memwarden.server.responses import TIERS, decision, time_of
from memwarden.service.knowledge.committing import Committed
from memwarden.service.knowledge.history import Diffs, Log
from memwarden.service.knowledge.reads import Listed, Read
from memwarden.service.knowledge.search import Passages
from memwarden.service.knowledge.turn import Turn
from memwarden.service.knowledge.versions import Shown
from memwarden.v1 import knowledge_pb2 as pb
from memwarden.v1 import memory_pb2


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


def passages(result: Passages) -> pb.SearchFilesResponse:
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


def turn(result: Turn) -> pb.GetTurnContextResponse:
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
    scope, author = shown.snapshot.scope, shown.passing.item.author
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
