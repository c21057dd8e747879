"""What an agent needs at the start of every turn: its standing documents, and its skills."""

import asyncio
import contextlib
from dataclasses import dataclass

from memwarden.domain import validation
from memwarden.domain.decision import Decision, Path
from memwarden.domain.errors import Incapable, Invalid
from memwarden.domain.knowledge.mounts import root_mounts
from memwarden.domain.knowledge.paths import ALWAYS
from memwarden.domain.knowledge.skills import Skill, is_skill_file, skill_in
from memwarden.domain.values import SECOND, Json
from memwarden.gate.call import Call
from memwarden.gate.document import ReadRequest
from memwarden.gate.edits import Passing
from memwarden.service.knowledge.base import Knowledge
from memwarden.service.knowledge.tree import Resolved, Tree
from memwarden.service.replies import ITEM_BUDGET

# A policy can go by the clock or the turn, and a guardian by anything, so an answer is made anew
# this often.
_TRUSTED = 60 * SECOND


@dataclass(frozen=True, slots=True)
class Turn:
    revision: str
    unchanged: bool
    documents: list[Resolved]
    skills: list[tuple[Skill, Resolved]]
    decision: Decision


async def turn_context(knowledge: Knowledge, call: Call, known: str) -> Turn:
    """A revision is a hash of the answer, and one of what the answer was made from."""
    validation.check_id("known_revision", known)
    gate, (known_answer, _, known_state) = knowledge.gate, known.partition(".")
    async with gate.deciding(call) as docket:
        reading = await gate.reading(docket, ReadRequest())
        mounts = root_mounts(call.reach)
        # Before the files are read, so that a change between the two shows next time.
        heads = await knowledge.library.heads(reading.permit, [each.scope for each in mounts])
        state = _state(
            call, [[str(m.scope.id), head] for m, head in zip(mounts, heads, strict=True)]
        )
        if known_state == gate.keys.hash("turn state", [state, known_answer]):
            return Turn(known, True, [], [], await reading.release([]))

        tree = await Tree.open(knowledge.library, reading, mounts)
        wanted = (path for path in tree.paths() if path.startswith(ALWAYS) or is_skill_file(path))
        found = [f for f in (await tree.resolve(wanted)).values() if not f.shown.is_untrusted]
        documents = [each for each in found if each.path.startswith(ALWAYS)]
        skills = await asyncio.to_thread(_skills, [f for f in found if is_skill_file(f.path)])
        said: list[Json] = [[d.path, d.shown.snapshot.scope.tier, d.shown.text] for d in documents]
        said += ([s.name, each.shown.snapshot.scope.tier, s.description] for s, each in skills)
        answer = gate.keys.hash("turn", [await gate.writing(call).secret(), said])
        revision = f"{answer}.{gate.keys.hash('turn state', [state, answer])}"
        if answer == known_answer:
            return Turn(revision, True, [], [], await reading.release([]))
        _check_size(documents, skills)
        shown: list[tuple[Path, Passing]] = []
        shown += ((("documents", i), each.shown.passing) for i, each in enumerate(documents))
        shown += ((("skills", i), each.shown.mentioned) for i, (_, each) in enumerate(skills))
        return Turn(revision, False, documents, skills, await reading.release(shown))


def _state(call: Call, heads: Json) -> Json:
    caller, memory = call.principal, call.memory
    rules: Json = [
        call.policy_set.revision,
        [[p.name, p.shadow] for p in call.policies],
        memory.spec,
    ]
    who: Json = [caller.org, caller.user, caller.agent, caller.teams, caller.roles, caller.claims]
    copy: Json = [caller.client, caller.instance, caller.subagent, caller.workload]
    run: Json = [call.context.execution_id, call.context.session_id]
    return [heads, rules, memory.labels, who, copy, run, call.now // _TRUSTED]


def _skills(files: list[Resolved]) -> list[tuple[Skill, Resolved]]:
    skills = []
    for each in files:
        with contextlib.suppress(Invalid):  # a mask took its front matter
            skills.append((skill_in("file", each.path, each.shown.text), each))
    return sorted(skills, key=lambda pair: pair[0].name)


def _check_size(documents: list[Resolved], skills: list[tuple[Skill, Resolved]]) -> None:
    """Standing rules with a part left out would be worse than none."""
    size = sum(len(each.shown.text.encode()) + 4 * len(each.path) + 500 for each in documents)
    if size + sum(len(skill.description.encode()) + 200 for skill, _ in skills) > ITEM_BUDGET:
        raise Incapable(
            f"always/ and the skills' descriptions are over the limit of {ITEM_BUDGET} bytes "
            "together; move some documents out of always/, where search will find them",
            reason="TOO_LARGE",
            metadata={"limit": str(ITEM_BUDGET)},
        )
