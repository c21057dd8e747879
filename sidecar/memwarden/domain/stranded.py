"""Items that a change of their Memory's manifest left behind, and what to do about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from memwarden.domain.memory import Memory
from memwarden.domain.remembered import Holding, Location, Version
from memwarden.domain.scope import Tier


class Cause(StrEnum):
    NAME = "name"
    TYPE = "type"
    TIER = "tier"
    BACKEND = "backend"


@dataclass(frozen=True, slots=True)
class Stranded:
    cause: Cause
    count: int | None
    """None if their store can't be reached."""
    advice: str

    def __str__(self) -> str:
        return described(self.cause, self.count, self.advice)


def described(cause: str, count: int | None, advice: str) -> str:
    items = "items may be" if count is None else f"{count:,} item{'s' * (count != 1)}"
    change = "changed or removed name" if cause == Cause.NAME else f"changed {cause}"
    return f"{items} stranded by a {change}: {advice}"


@dataclass(frozen=True, slots=True)
class Serving:
    """A Memory as this sidecar serves it."""

    memory: Memory
    location: Location | None
    """None while its store isn't open."""
    built_in: bool


def stranded_items(
    serving: Serving | None,
    versions: Sequence[Version],
    counted: Mapping[Location, Sequence[Holding]],
) -> Iterator[Stranded]:
    """Of one Memory. `counted` has each store that answered. What a sidecar serves is left out."""
    served = [each for each in versions if each.entry.served]
    if served and serving is None:
        return
    cause = Cause.BACKEND if serving else Cause.NAME
    seen: list[Location] = []
    for location, holdings in counted.items():
        if any(map(location.matches, seen)):
            continue
        seen.append(location)
        count = sum(each.count for each in holdings)
        others = [each.memory for each in served if each.is_in(location)]
        if serving and location.matches(serving.location):
            yield from _misfits(serving.memory, others, holdings)
            gone = (each.outlasts_built_in for each in versions if not each.entry.served)
            if count and serving.built_in and any(gone):
                yield Stranded(Cause.NAME, count, _BUILT_IN)
        elif count and not others:
            yield Stranded(cause, count, _advice(cause, location))
    for version in versions:
        location = version.entry.location
        is_own = serving and serving.location is None and serving.memory.store == location.backend
        if not (is_own or any(map(location.matches, seen)) or _any_in(served, location)):
            seen.append(location)
            yield Stranded(cause, None, _unreachable(location))


_BUILT_IN = (
    "its manifest is gone, so the built-in Memory serves them, with its last policies and no "
    "access lists. Declare it again to choose those"
)


def _any_in(versions: Sequence[Version], location: Location) -> bool:
    return any(each.is_in(location) for each in versions)


def _misfits(
    memory: Memory, others: Sequence[Memory], holdings: Sequence[Holding]
) -> Iterator[Stranded]:
    offered = {tier for each in (memory, *others) for tier in each.tiers}
    for tier in Tier:
        if tier not in offered and (count := sum(h.count for h in holdings if h.tier is tier)):
            advice = (
                f"they are in the {tier} tier, which it no longer has. Add {tier} to spec.tiers, "
                "or change its type back"
            )
            yield Stranded(Cause.TIER, count, advice)
    readable = [each for each in holdings if each.tier in memory.tiers]
    again = "Export and import them into a new Memory, or change its type back"
    if memory.has_vectors and (count := sum(each.without_vectors for each in readable)):
        advice = f"its earlier type or backend had no vectors, so only keywords find them. {again}"
        yield Stranded(Cause.TYPE, count, advice)
    if memory.type.is_watched and (count := sum(each.unwatched for each in readable)):
        advice = f"they were stored under another type, so Watch doesn't see them. {again}"
        yield Stranded(Cause.TYPE, count, advice)


def _advice(cause: Cause, location: Location) -> str:
    if cause is Cause.NAME:
        return (
            f"they are in {location}, and no manifest has this name. Declare it again to read, "
            "export or delete them"
        )
    return (
        f"they are in {location}, which its manifest no longer names. Change spec.backend back "
        "to read, export or delete them"
    )


def _unreachable(location: Location) -> str:
    if location.backend is None:
        return "the home database may hold some, and doesn't answer"
    return (
        f"{location} may hold some, and can't be reached, so no erasure completes. Restore it "
        f"and its secret, or if it's gone for good, run `memwarden forget-backend {location}`"
    )
