"""What searches read lately, so that it needn't be fetched again: items, and full postings.

A scope's churn is its clock less its count of items. Adding an item leaves it as it is, and any
update or removal raises it. Every search reads it anew, past row-level security, and uses only
what was kept under that very churn. So no sidecar returns what another has deleted.
"""

from dataclasses import dataclass, field

from cachetools import FIFOCache

from memwarden.core.items import Item
from memwarden.core.scopes import Scope
from memwarden.core.validation import MIB

_BUDGET = 12 * MIB
_SCOPE_BUDGET = 4 * MIB
_ITEM_BYTES, _TERM_BYTES, _SCOPE_BYTES = 800, 200, 1000  # as Python objects, without their data


@dataclass(slots=True)
class CachedScope:
    scope: Scope
    churn: int
    items: dict[int, Item] = field(default_factory=dict)
    """By sequence number. Some may have expired."""
    postings: dict[str, tuple[int, bytes]] = field(default_factory=dict)
    """For a term as it's stored, the key of its last full block, and the blocks up to that."""
    size: int = _SCOPE_BYTES
    full: bool = False
    """Something was too large to be added."""


class ItemCache:
    def __init__(self) -> None:
        # Setting an entry renews it and reading doesn't, so a sweep leaves their order as it is.
        self._scopes: FIFOCache[Scope, CachedScope] = FIFOCache(_BUDGET, lambda each: each.size)

    def last_of(self, scope: Scope) -> CachedScope | None:
        """Not to be believed until the database confirms its churn."""
        return self._scopes.get(scope)

    def of(self, scope: Scope, churn: int) -> CachedScope:
        cached = self._scopes.get(scope)
        if cached is None or cached.churn != churn:
            cached = CachedScope(scope, churn)
        self._scopes[scope] = cached
        return cached

    def keep_items(self, cached: CachedScope, items: dict[int, Item], characters: int) -> None:
        """The scope's churn was read before their rows were."""
        if self._makes_room(cached, _ITEM_BYTES * len(items) + 2 * characters):
            cached.items |= items

    def keep_postings(self, cached: CachedScope, term: str, last: int, blocks: bytes) -> None:
        before, held = cached.postings.get(term, (-1, b""))
        if last > before and self._makes_room(cached, _TERM_BYTES + len(blocks) - len(held)):
            cached.postings[term] = last, blocks

    def has_room(self, cached: CachedScope, count: int) -> bool:
        """For `count` items that nobody has asked for: only light ones that push nothing out."""
        if cached.full or not cached.items or self._scopes.currsize >= _BUDGET * 3 // 4:
            return False
        return cached.size * count <= len(cached.items) * _SCOPE_BUDGET // 8

    def churns(self) -> dict[Scope, int]:
        return {scope: cached.churn for scope, cached in self._scopes.items()}

    def forget(self, scope: Scope) -> None:
        self._scopes.pop(scope, None)

    def _makes_room(self, cached: CachedScope, size: int) -> bool:
        if self._scopes.get(cached.scope) is not cached or cached.size + size > _SCOPE_BUDGET:
            cached.full = True
            return False
        cached.size += size
        self._scopes[cached.scope] = cached  # so that its new size counts
        return True
