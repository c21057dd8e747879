"""Export or erase what is the user's own."""

from memwarden.client import Conflict, MemwardenError
from memwarden.client.errors import invalid
from memwarden.client.exporting import json_lines, within_reach
from memwarden.studio.request import Answer, Download, PageRequest, Routes, View


def overview(visit: PageRequest, problem: MemwardenError | None = None) -> Answer:
    personal = [each for each in visit.client.list_memories() if "personal" in each.tiers]
    return View("memory/own.html", {"paged": visit.sliced(personal)}, problem)


def export(visit: PageRequest) -> Answer:
    memory = visit.client.get_memory(visit.get("memory") or None)
    within_reach(visit.client.list(memory=memory.id, tiers="personal", page_size=1))
    items = visit.client.list_all(memory=memory.id, tiers="personal", oldest_first=True)
    return Download(f"{memory.name}.jsonl", json_lines(items))


def erase(visit: PageRequest) -> Answer:
    caller = visit.caller
    try:
        if visit.get("confirm").strip().lower() != "erase":
            raise invalid("nothing", 'was erased: type the word "erase" to confirm')
        if (visit.get("user"), visit.get("client")) != (caller.user, caller.client):
            raise Conflict("your token is now someone else's, so nothing was erased")
        receipt = visit.client.erase(
            user=caller.user,
            client=caller.client or None,
            include_authored=bool(visit.get("authored")),
        )
    except MemwardenError as error:
        return overview(visit, error)
    return View("memory/receipt.html", {"receipt": receipt})


ROUTES: Routes = {"GET memory/own": overview, "GET memory/export": export, "POST memory/own": erase}
