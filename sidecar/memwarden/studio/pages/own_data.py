"""Export or erase what is the user's own."""

from memwarden.client import Conflict, MemwardenError
from memwarden.client.errors import invalid
from memwarden.client.exporting import json_lines, within_reach
from memwarden.studio.request import Answer, Download, PageRequest, Routes, View


def overview(request: PageRequest, problem: MemwardenError | None = None) -> Answer:
    personal = [each for each in request.client.list_memories() if "personal" in each.tiers]
    return View("memory/own.html", {"paged": request.sliced(personal)}, problem)


def export(request: PageRequest) -> Answer:
    memory = request.client.get_memory(request.get("memory") or None)
    within_reach(request.client.list(memory=memory.id, tiers="personal", page_size=1))
    items = request.client.list_all(memory=memory.id, tiers="personal", oldest_first=True)
    return Download(f"{memory.name}.jsonl", json_lines(items))


def erase(request: PageRequest) -> Answer:
    caller = request.caller
    try:
        if request.get("confirm").strip().lower() != "erase":
            raise invalid("nothing", 'was erased: type the word "erase" to confirm')
        if (request.get("user"), request.get("client")) != (caller.user, caller.client):
            raise Conflict("your token is now someone else's, so nothing was erased")
        receipt = request.client.erase(
            user=caller.user,
            client=caller.client or None,
            include_authored=bool(request.get("authored")),
        )
    except MemwardenError as error:
        return overview(request, error)
    return View("memory/receipt.html", {"receipt": receipt})


ROUTES: Routes = {"GET memory/own": overview, "GET memory/export": export, "POST memory/own": erase}
