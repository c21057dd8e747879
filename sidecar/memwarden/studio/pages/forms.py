"""What the pages' forms share: choosing a Memory and a tier, and picking values."""

from dataclasses import dataclass
from typing import Any, get_args

from memwarden.client import MemoryStatus, NotFound, Tier
from memwarden.studio.request import PageRequest

# Which Memory, and which of its tiers, a page is about.


@dataclass(frozen=True, slots=True)
class Chosen:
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


def chosen(page_request: PageRequest) -> Chosen:
    among = [each for each in page_request.client.list_memories() if each.type != "knowledge"]
    if name := page_request.get("memory"):
        memory = next((each for each in among if each.id == name), None)
        memory = memory or page_request.client.get_memory(name)
    elif among:
        memory = max(among, key=lambda each: (each.item_count > 0, each.name == "default"))
    else:
        raise NotFound("your org has no Memory; an operator declares one in a manifest")
    # A tier that was chosen for another Memory means all of this one's.
    tiers = [tier] if (tier := page_request.choice("tier", get_args(Tier))) in memory.tiers else []
    owners = [page_request.get("owner")] if page_request.get("owner") else []
    return Chosen(memory, among, tiers, owners, page_request.get("run") or None)


# The values that a person picks where items disagree, as the form in picks.html sends them.


def picks(page_request: PageRequest) -> dict[str, str]:
    return {name: value for name, value in page_request.query.items() if name.startswith("pick-")}
