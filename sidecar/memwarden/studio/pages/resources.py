"""Each Memory's phase, count and policies."""

from memwarden.client import MemwardenError
from memwarden.studio.request import Answer, PageRequest, Routes, View
from memwarden.v1 import policy_pb2 as pb


def resources(request: PageRequest) -> Answer:
    values = {"paged": request.sliced(request.client.list_memories()), "gate": None, "refusal": ""}
    try:
        values["gate"] = request.raw.ask("GetGateStatus", pb.GetGateStatusRequest())
    except MemwardenError as error:  # most people lack the role, and still get the rest
        values["refusal"] = error.message
    return View("resources/list.html", values)


ROUTES: Routes = {"GET resources": resources}
