"""The items of every org that the manifests no longer lead to."""

from collections.abc import Sequence
from dataclasses import replace

from memwarden.app.doctor.databases import contents
from memwarden.app.doctor.visit import Notes, Visit
from memwarden.app.remembered import version_of
from memwarden.domain.diagnosis import ok, warn
from memwarden.domain.errors import Refusal, SetupError
from memwarden.domain.memory import Backend
from memwarden.domain.remembered import DATABASE_ID, Holding, Location, Version
from memwarden.domain.stranded import Serving, Stranded, stranded_items

_Stores = dict[Backend | None, tuple[Location, Sequence[Holding]]]


async def items(visit: Visit) -> Notes:
    if (home := visit.home) is None:
        return
    versions = [version_of(entry) for entry in home.entries]
    stores: _Stores = {
        None: (Location(None, home.settings.get(DATABASE_ID, home.name)), home.holdings)
    }
    named = [memory.store for memory in visit.catalog.memories]
    used = [*(each.location for each in home.entries), *home.audit_backends]
    for backend in filter(None, dict.fromkeys((*named, *(each.backend for each in used)))):
        try:
            stores[backend] = await contents(visit, backend)
        except (SetupError, Refusal) as error:
            if backend not in named:  # else the check of the backends has said so
                yield warn(f"{backend}, which a Memory once used, can't be read: {error}")
    for location in home.audit_backends:
        if not any(location.matches(reached) for reached, _ in stores.values()):
            yield warn(
                f"{location} holds audit records and can't be reached, so the log has a gap. "
                f"If it's gone for good, run `memwarden forget-backend {location}`."
            )
    ids = {each.memory for _, holdings in stores.values() for each in holdings}
    ids = (ids | {each.memory for each in home.entries}) - visit.catalog.failures.keys()
    for id in sorted(ids):
        known = [each for each in versions if each.entry.memory == id]
        unserved = [replace(each, entry=replace(each.entry, served=False)) for each in known]
        stranded = _stranded(visit, id, known, stores)
        for each in stranded:
            yield warn(f"{id}: {each}.")
        for each in _stranded(visit, id, unserved, stores):
            if each not in stranded:
                yield ok(f"{id}: a running sidecar has another manifest. Without it, {each}.")


def _stranded(visit: Visit, id: str, versions: list[Version], stores: _Stores) -> list[Stranded]:
    serving = None
    if memory := visit.catalog.served(id):
        location = stores[memory.store][0] if memory.store in stores else None
        serving = Serving(memory, location, id not in visit.catalog.written)
    counted = {where: [h for h in held if h.memory == id] for where, held in stores.values()}
    return list(stranded_items(serving, versions, counted))
