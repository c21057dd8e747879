"""What the pages' forms share: choosing a Memory and a tier, and picking values."""

from dataclasses import dataclass
from typing import Any, get_args

from memwarden.client import MemoryStatus, NotFound, Tier
from memwarden.studio.request import PageRequest


@dataclass(frozen=True, slots=True)
class MemoryChoice:
    memory: MemoryStatus
    among: list[MemoryStatus]
    tiers: list[Tier]
    """Empty for all."""
    owners: list[str]
    run: str | None

    @property
    def narrowing(self) -> Any:
        """As the client's reads take it."""
        scopes = {"tiers": self.tiers, "owners": self.owners}
        return {"memory": self.memory.id, "execution_id": self.run, **scopes}


def chosen(request: PageRequest) -> MemoryChoice:
    among = [each for each in request.client.list_memories() if each.type != "knowledge"]
    if name := request.get("memory"):
        memory = next((each for each in among if each.id == name), None)
        memory = memory or request.client.get_memory(name)
    elif among:
        memory = max(among, key=lambda each: (each.item_count > 0, each.name == "default"))
    else:
        raise NotFound("your org has no Memory; an operator declares one in a manifest")
    # A tier that was chosen for another Memory means all of this one's.
    tiers = [tier] if (tier := request.choice("tier", get_args(Tier))) in memory.tiers else []
    owners = [request.get("owner")] if request.get("owner") else []
    return MemoryChoice(memory, among, tiers, owners, request.get("run") or None)


def picks(request: PageRequest) -> dict[str, str]:
    return {name: value for name, value in request.query.items() if name.startswith("pick-")}
