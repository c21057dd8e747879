"""What every change to a repository goes through, whether by the API or by a push."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from memwarden.domain.decision import Decision, Path
from memwarden.domain.errors import Forbidden, Invalid, Stale
from memwarden.domain.items import Author, Item, Origin
from memwarden.domain.knowledge.diffs import differences
from memwarden.domain.knowledge.paths import clash
from memwarden.domain.knowledge.repository import File, Snapshot, Stamp, Update
from memwarden.domain.records import Commit, Index
from memwarden.domain.scope import Scope
from memwarden.domain.validation import check_id
from memwarden.gate.call import Call, Docket
from memwarden.gate.edits import Passing
from memwarden.gate.writing import Writing
from memwarden.service.knowledge.base import Knowledge
from memwarden.service.knowledge.index import Changes
from memwarden.service.knowledge.tree import Place
from memwarden.service.knowledge.versions import stored_item

MESSAGE_BYTES = 16 * 1024


@dataclass(frozen=True, slots=True)
class Committed:
    scope: Scope
    revision: str
    paths: Sequence[str]
    decision: Decision


@dataclass(frozen=True, slots=True)
class Proposal:
    update: Update
    pii: dict[str, tuple[str, ...]] = field(default_factory=dict)
    purged: frozenset[str] | None = None


@dataclass(frozen=True, slots=True)
class Work:
    """One attempt, on the repository as it is now."""

    writing: Writing
    docket: Docket
    snapshot: Snapshot

    def stamp(self, origin: Origin | None = None) -> Stamp:
        call = self.writing.call
        return Stamp(
            Author.of(call.principal), origin or Origin.default_for(call.principal), call.now
        )

    async def admit(self, item: Item, path: Path, prefix: str) -> Passing:
        """Judges a file's new text, or a message."""
        file = None if item.fields else self.snapshot.files.get(item.key)
        existing = stored_item(self.snapshot, file) if file else None
        passing = await self.writing.screen(item, prefix)
        await self.writing.admit(self.docket, passing, existing, path, prefix)
        if existing and existing.author.identity != item.author.identity:
            await self._check_not_hidden(existing)
        return passing

    async def admit_bytes(self, draft: Item, other_text: str, field: str) -> None:
        """Judges what else a file's bytes can be read as. No redaction could reach that."""
        if not other_text:
            return
        items = list(self.docket.items)
        judged = (await self.admit(replace(draft, content=other_text), (), "")).item
        self.docket.items = items
        if judged.content != other_text:
            found = f" ({', '.join(judged.pii)})" if judged.pii else ""
            problem = (
                f"holds text in another encoding, which the gate would change{found}; "
                "remove it, or save the file as UTF-8"
            )
            raise Invalid(field, problem, reason="CANNOT_REDACT")

    async def admit_removal(self, file: File) -> None:
        existing = stored_item(self.snapshot, file)
        await self.judge_removal(existing)
        if existing.author.identity != Author.of(self.writing.call.principal).identity:
            await self._check_not_hidden(existing)

    async def judge_removal(self, existing: Item) -> None:
        """As the delete that it is, and as the call's own operation: a policy may name either."""
        await self.writing.admit_removal(self.docket, existing)
        await self.writing.admit_request(self.docket, existing)

    async def is_hidden(self, file: File) -> bool:
        return await self.writing.is_dropped(self.docket, stored_item(self.snapshot, file))

    async def _check_not_hidden(self, existing: Item) -> None:
        """Its author may change a file that policy drops, or could never put it right."""
        if await self.writing.is_dropped(self.docket, existing):
            raise Forbidden("this path isn't the caller's to write", reason="WITHHELD")


async def committing(
    knowledge: Knowledge,
    call: Call,
    place: Place,
    expected: str | None,
    propose: Callable[[Work], Awaitable[Proposal | None]],
) -> Committed:
    """Proposes again on the new head whenever another writer came first, so nothing is lost."""
    gate, made = knowledge.gate, dict[str, Index]()
    check_id("expected_revision", expected or "")
    async with gate.deciding(call):
        scope = call.reach.target(place.tier, place.owner)

    async def attempt(writing: Writing) -> Committed:
        permit = writing.permit
        async with gate.deciding(writing.call) as docket:
            [snapshot] = await knowledge.library.open(permit, [scope])
            proposal = await propose(Work(writing, docket, snapshot))
            if expected not in (None, snapshot.head):
                raise Stale("expected_revision isn't the repository's", reason="STALE_REVISION")
            after = proposal.update.after if proposal else snapshot
            docket.note("revision", after.head)
            if proposal is None or after.head == snapshot.head:
                await knowledge.records.commit(permit, Commit([], [docket.record()]))
                return Committed(scope, snapshot.head, [], docket.decision())
            changed = [each.path for each in differences(snapshot.files, after.files)]
            changes: Changes
            if proposal.purged is None:
                changes = await knowledge.index.changes(permit, snapshot, after, changed, made)
            else:
                changes = await knowledge.index.removal(permit, scope, proposal.purged)
                changed = sorted(proposal.purged)
            commit = Commit(changes, [docket.record()])
            await knowledge.library.advance(permit, proposal.update, proposal.pii, commit)
            return Committed(scope, after.head, changed, docket.decision())

    return await knowledge.attempts.run(call, [str(scope.id)], attempt)


def check_no_clash(field: str, paths: Sequence[str], new: Sequence[str]) -> None:
    """`new` have passed the PII guardian, so one of them may be named. Another might be hidden."""
    if pair := clash(paths):
        named = next((path for path in reversed(pair) if path in new), "a path")
        problem = (
            f"has {named}, which clashes with another path: they differ only by case or Unicode "
            "form, or one is a file where the other has a folder"
        )
        raise Invalid(field, problem, reason="PATH_CLASH")
