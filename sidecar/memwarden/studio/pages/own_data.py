"""Export or erase what is the user's own."""

from memwarden.client import Conflict, MemwardenError
from memwarden.client.errors import invalid
from memwarden.client.exporting import json_lines, within_reach
from memwarden.studio.request import Answer, Download, PageRequest, Routes, View


def overview(page_request: PageRequest, problem: MemwardenError | None = None) -> Answer:
    personal = [each for each in page_request.client.list_memories() if "personal" in each.tiers]
    return View("memory/own.html", {"paged": page_request.sliced(personal)}, problem)


def export(page_request: PageRequest) -> Answer:
    memory = page_request.client.get_memory(page_request.get("memory") or None)
    within_reach(page_request.client.list(memory=memory.id, tiers="personal", page_size=1))
    items = page_request.client.list_all(memory=memory.id, tiers="personal", oldest_first=True)
    return Download(f"{memory.name}.jsonl", json_lines(items))


def erase(page_request: PageRequest) -> Answer:
    caller = page_request.caller
    try:
        if page_request.get("confirm").strip().lower() != "erase":
            raise invalid("nothing", 'was erased: type the word "erase" to confirm')
        if (page_request.get("user"), page_request.get("client")) != (caller.user, caller.client):
            raise Conflict("your token is now someone else's, so nothing was erased")
        receipt = page_request.client.erase(
            user=caller.user,
            client=caller.client or None,
            include_authored=bool(page_request.get("authored")),
        )
    except MemwardenError as error:
        return overview(page_request, error)
    return View("memory/receipt.html", {"receipt": receipt})


ROUTES: Routes = {"GET memory/own": overview, "GET memory/export": export, "POST memory/own": erase}
