"""Writes, deletes, reverts and purges files."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from memwarden.domain.errors import Forbidden, Invalid, Stale
from memwarden.domain.items import Origin
from memwarden.domain.knowledge.content import check_attributes, content_of
from memwarden.domain.knowledge.diffs import same
from memwarden.domain.knowledge.paths import check_folder, check_path, is_markdown, is_within
from memwarden.domain.knowledge.repository import Body, Stamp
from memwarden.domain.knowledge.skills import check_skill
from memwarden.domain.validation import check_text
from memwarden.gate.call import Call
from memwarden.service.knowledge.base import Knowledge
from memwarden.service.knowledge.committing import (
    MESSAGE_BYTES,
    Committed,
    Proposal,
    Work,
    check_no_clash,
    committing,
)
from memwarden.service.knowledge.erasure import every_version
from memwarden.service.knowledge.reads import revision_in
from memwarden.service.knowledge.tree import Place, no_such_file
from memwarden.service.knowledge.versions import item_for, message_item, stored_item
from memwarden.text import normalised


@dataclass(frozen=True, slots=True)
class Order:
    place: Place
    message: str = ""
    expected: str | None = None


async def write(
    knowledge: Knowledge,
    call: Call,
    order: Order,
    edits: Sequence[tuple[str, Body | None]],
    origin: Origin | None,
) -> Committed:
    limits = knowledge.gate.limits
    most = limits.batch_drafts
    if not 0 < len(edits) <= most:
        raise Invalid("edits", f"must be from 1 to the limit of {most}", limit=most)
    for index, (path, body) in enumerate(edits):
        check_path(f"edits[{index}].path", path, limits.key_bytes)
        if body and len(body.data) > (most := limits.file_bytes):
            raise Invalid(
                f"edits[{index}].content", f"is over the limit of {most} bytes", limit=most
            )
    if len(dict(edits)) < len(edits):
        raise Invalid("edits", "names a path twice")

    async def propose(work: Work) -> Proposal | None:
        return await _proposal(work, dict(edits), order.message, "Update", work.stamp(origin))

    return await committing(knowledge, call, order.place, order.expected, propose)


async def delete(knowledge: Knowledge, call: Call, order: Order, path: str) -> Committed:
    folder = _named(knowledge, path)

    async def propose(work: Work) -> Proposal | None:
        files = [file for name, file in work.snapshot.files.items() if is_within(name, folder)]
        if not (edits := {file.path: None for file in files if not await work.is_hidden(file)}):
            await work.writing.admit_request(work.docket)
            raise no_such_file()
        return await _proposal(work, edits, order.message, "Delete", work.stamp())

    return await committing(knowledge, call, order.place, order.expected, propose)


async def revert(knowledge: Knowledge, call: Call, order: Order, name: str, path: str) -> Committed:
    folder = check_folder("path", path, knowledge.gate.limits.key_bytes)

    async def propose(work: Work) -> Proposal | None:
        snapshot = work.snapshot
        await work.writing.admit_request(work.docket)
        revision = revision_in(snapshot, "revision", name)
        if not (undone := [each for each in revision.differences if is_within(each.path, folder)]):
            raise no_such_file()
        undone = [each for each in undone if not same(snapshot.files.get(each.path), each.before)]
        restored = [each.before for each in undone if each.before]
        for file in restored:  # or a new author could bring back what policy hides or masks
            item = stored_item(snapshot, file)
            seen = (await work.writing.readable([item])).get(item.id)
            if seen is None or seen.content != item.content:
                message = "the commit changed a file that is withheld or masked"
                raise Forbidden(message, reason="WITHHELD")
        if not all(same(snapshot.files.get(each.path), each.after) for each in undone):
            message = "a file has changed since that commit; revert the later commits first"
            raise Stale(message, reason="CHANGED_SINCE")
        edits = {
            d.path: Body(snapshot.data(d.before), d.before.executable) if d.before else None
            for d in undone
        }
        origins = {file.stamp.origin for file in restored}
        untrusted = next((o for o in (Origin.EXTERNAL, Origin.TOOL_OUTPUT) if o in origins), None)
        verb = f"Revert {revision.id[:12]} in"
        return await _proposal(work, edits, order.message, verb, work.stamp(untrusted))

    return await committing(knowledge, call, order.place, order.expected, propose)


async def purge(knowledge: Knowledge, call: Call, order: Order, path: str) -> Committed:
    """Every version is judged as a delete, so a hold on any of them stops it."""
    folder, withheld = _named(knowledge, path), set[str]()

    async def propose(work: Work) -> Proposal:
        snapshot = work.snapshot
        await work.writing.admit_request(work.docket)
        versions = await asyncio.to_thread(every_version, snapshot)
        last = {file.path: file for file in reversed(versions) if is_within(file.path, folder)}
        hidden = {
            n for n, file in last.items() if await work.is_hidden(snapshot.files.get(n, file))
        }
        withheld.update(hidden)
        # A deleted one goes even so, or a rule that hides it from all would keep it for ever.
        if not (purged := frozenset(last) - (hidden & snapshot.files.keys())):
            raise no_such_file()
        for file in (file for file in versions if file.path in purged):
            await work.judge_removal(stored_item(snapshot, file))
            await asyncio.sleep(0)
        work.docket.items = list(dict.fromkeys(work.docket.items))
        update = await asyncio.to_thread(snapshot.without, purged)
        return Proposal(update, purged=purged)

    done = await committing(knowledge, call, order.place, order.expected, propose)
    return replace(done, paths=sorted({folder if n in withheld else n for n in done.paths}))


def _named(knowledge: Knowledge, path: str) -> str:
    return check_path("path", path.removesuffix("/") or path, knowledge.gate.limits.key_bytes)


async def _proposal(
    work: Work, edits: Mapping[str, Body | None], message: str, verb: str, stamp: Stamp
) -> Proposal | None:
    check_text("message", message, MESSAGE_BYTES)
    snapshot = work.snapshot
    admitted: dict[str, Body | None] = {}
    found: dict[str, tuple[str, ...]] = {}
    for index, (path, body) in enumerate(edits.items()):
        file = snapshot.files.get(path)
        if body:
            body, found[path] = await _admitted(work, index, path, body, stamp)
        elif file:
            await work.admit_removal(file)
        if body != (file and Body(snapshot.data(file), file.executable)):
            admitted[path] = body
        await asyncio.sleep(0)
    if not admitted:
        await work.writing.admit_request(work.docket)
        return None
    written = [path for path, body in admitted.items() if body]
    check_no_clash("edits", [*(p for p in snapshot.files if p not in admitted), *written], written)
    first, said = min(admitted), tuple[str, ...]()
    if message.strip():
        item = message_item(snapshot, first, normalised(message), stamp)
        judged = (await work.admit(item, ("message",), "message.")).item
        message, said = judged.content, judged.pii
    else:
        message = f"{verb} {first if len(admitted) == 1 else f'{len(admitted)} files'}"
    update = await asyncio.to_thread(snapshot.commit, admitted, message, stamp)
    pii = {update.after.files[path].blob: found[path] for path in written}
    return Proposal(update, {**pii, update.after.head: said})


async def _admitted(
    work: Work, index: int, path: str, body: Body, stamp: Stamp
) -> tuple[Body, tuple[str, ...]]:
    """Markdown is stored as UTF-8 with \\n. Another file keeps its bytes, unless it's redacted."""
    field = f"edits[{index}].content"
    content = content_of(field, path, body.data)
    draft = item_for(work.snapshot, path, content.text, stamp)
    try:
        item = (await work.admit(draft, ("edits", index), f"edits[{index}].")).item
    except Invalid as error:
        if error.metadata["field"] != (key := f"edits[{index}].key"):
            raise
        problem = error.message.removeprefix(key).lstrip()
        raise Invalid(f"edits[{index}].path", problem, reason=error.reason) from None
    if content.is_asset and item.content != content.text:
        found = f" ({', '.join(item.pii)})" if item.pii else ""
        problem = f"isn't text, so it can't be redacted or modified as the gate would{found}"
        raise Invalid(field, problem, reason="CANNOT_REDACT")
    if item.content == content.text:
        await work.admit_bytes(draft, content.other_text, field)
    check_skill(field, path, item.content)
    if is_markdown(path) or item.content != content.text:
        body = replace(body, data=normalised(item.content).encode())
    check_attributes(field, path, body.data)
    return body, item.pii
