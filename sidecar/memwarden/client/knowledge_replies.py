"""KnowledgeService's replies, as the client's own values."""

from dataclasses import replace
from datetime import UTC

from memwarden.client import knowledge_model as model
from memwarden.client.messages import NEWER, names
from memwarden.client.replies import decision
from memwarden.v1 import knowledge_pb2 as pb
from memwarden.v1 import memory_pb2

_TIERS, _CHANGES = names(memory_pb2.Tier), names(pb.DiffFilesResponse.Diff.Kind)
_ORIGINS = names(memory_pb2.Origin)

_Wrote = pb.WriteFilesResponse | pb.DeleteFileResponse | pb.RevertCommitResponse


def found(reply: pb.ReadFileResponse) -> model.FoundFile:
    shadows = tuple(map(_file, reply.shadows))
    return model.FoundFile(_file(reply.file), shadows, decision(reply.decision))


def files(reply: pb.ListFilesResponse) -> model.FilePage:
    entries = (
        model.ListedFile(_file(each.file), tuple(_TIERS.get(t, NEWER) for t in each.shadows))
        for each in reply.entries
    )
    return model.FilePage(tuple(entries), reply.next_page_token, decision(reply.decision))


def hits(reply: pb.SearchFilesResponse) -> model.FileHits:
    return model.FileHits(tuple(map(_hit, reply.hits)), decision(reply.decision), reply.truncated)


def turn(previous: model.TurnContext | None, reply: pb.GetTurnContextResponse) -> model.TurnContext:
    decided = decision(reply.decision)
    if previous and reply.unchanged:
        return replace(previous, revision=reply.revision, unchanged=True, decision=decided)
    skills = (
        model.Skill(each.name, each.description, each.path, _TIERS.get(each.tier, NEWER))
        for each in reply.skills
    )
    documents = tuple(map(_file, reply.documents))
    return model.TurnContext(documents, tuple(skills), reply.revision, False, decided)


def written(reply: _Wrote | pb.PurgePathResponse) -> model.Written:
    done = reply.written
    return model.Written(
        revision=done.revision,
        changed_paths=tuple(done.changed_paths),
        tier=_TIERS.get(done.tier, NEWER),
        owner=done.owner,
        decision=decision(done.decision),
    )


def commits(reply: pb.ListCommitsResponse) -> model.CommitPage:
    listed = (
        model.Commit(
            revision=each.revision,
            tier=_TIERS.get(reply.tier, NEWER),
            owner=reply.owner,
            message=each.message,
            paths=tuple(each.paths),
            time=each.time.ToDatetime(UTC),
            author_user=each.author_user,
            author_agent=each.author_agent,
        )
        for each in reply.commits
    )
    return model.CommitPage(tuple(listed), reply.next_page_token, decision(reply.decision))


def diffs(reply: pb.DiffFilesResponse) -> model.Diffs:
    listed = (model.Diff(d.path, _CHANGES.get(d.kind, NEWER), d.patch) for d in reply.diffs)
    return model.Diffs(tuple(listed), reply.truncated, decision(reply.decision))


def _file(file: pb.File) -> model.File:
    return model.File(
        path=file.path,
        tier=_TIERS.get(file.tier, NEWER),
        owner=file.owner,
        content=file.content if file.HasField("content") else None,
        data=file.data if file.HasField("data") else None,
        size=file.size,
        executable=file.executable,
        revision=file.revision,
        update_time=file.update_time.ToDatetime(UTC),
        author_user=file.author_user,
        author_agent=file.author_agent,
        origin=_ORIGINS.get(file.origin, NEWER),
    )


def _hit(hit: pb.SearchFilesResponse.Hit) -> model.FileHit:
    return model.FileHit(
        path=hit.path,
        tier=_TIERS.get(hit.tier, NEWER),
        owner=hit.owner,
        headings=tuple(hit.headings),
        start_line=hit.start_line,
        end_line=hit.end_line,
        content=hit.content,
        score=hit.score,
        similarity=hit.similarity if hit.HasField("similarity") else None,
        keyword_score=hit.keyword_score if hit.HasField("keyword_score") else None,
    )
