"""A LangGraph store whose every read and write passes the gate."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Literal, Unpack, get_args

from langgraph.store import base

from memwarden.client import Client, Condition, Item, NotFound, Origin, Tier, Unauthenticated
from memwarden.client.calls import Options
from memwarden.client.errors import invalid
from memwarden.integrations import langgraph_items as items
from memwarden.integrations.langgraph_items import Namespace
from memwarden.integrations.langgraph_text import paths_of, text_of

__all__ = ["MemwardenStore"]

_NARROWEST_FIRST = get_args(Tier)
_UNTRUSTED = ("tool_output", "external")
_KEYS_PER_CALL = 25


class MemwardenStore(base.BaseStore):
    """Namespaces organise the items in the caller's reach. Only the token says what that is.

    Without `tier`, a put goes to the Memory's narrowest tier and reads cover them all, the
    narrowest trusted item winning.
    `index` has the paths of the text to search, as in LangGraph's own stores.
    `token_provider` is called for each operation, in the graph's context, to give its user's token.
    """

    supports_ttl = True

    def __init__(
        self,
        client: Client,
        *,
        tier: Tier | None = None,
        owner: str | None = None,
        index: Sequence[str] | Literal[False] = ("$",),
        # Left to the sidecar, a person's token would make whatever a graph wrote user_input.
        origin: Origin = "agent_generated",
        token_provider: Callable[[], str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(client, Client):
            raise TypeError("client must be a Client, which serves the async methods too")
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        if token_provider and options.get("token"):
            raise invalid("token_provider", "is another way to give token; keep one")
        if owner and not tier:
            raise invalid("owner", "needs a tier")
        self._client = client
        self._tier, self._owner = tier, owner
        self._paths = paths_of(index)
        self._origin = origin
        self._token_provider = token_provider
        self._options = options

    def batch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        """Reads see the store as it was before the batch. A refused put leaves the earlier ones."""
        ops, options = list(ops), self._options.copy()
        for op in ops:
            _check(op)
        if self._token_provider:
            options["token"] = self._token_provider()
            if not options["token"]:  # The client would use its own, which is somebody else's.
                raise Unauthenticated("token_provider gave no token", reason="NO_TOKEN")
        run = _Run(self._client, self._tier, self._owner, options)
        results = [None if isinstance(op, base.PutOp) else run.read(op) for op in ops]
        for op in ops:
            if isinstance(op, base.PutOp):
                run.put(op, self._paths if op.index is None else paths_of(op.index), self._origin)
        return results

    async def abatch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        return await asyncio.to_thread(self.batch, list(ops))


class _Run:
    """One batch's calls, under one token."""

    def __init__(
        self, client: Client, tier: Tier | None, owner: str | None, options: Options
    ) -> None:
        self._client = client
        self._one: dict[str, Any] = {"tier": tier, "owner": owner, **options}
        self._many: dict[str, Any] = {"tiers": tier or (), "owners": owner or (), **options}

    def put(self, op: base.PutOp, paths: Sequence[str], origin: Origin) -> None:
        key = items.item_key(op.namespace, op.key)
        if op.value is None:
            with _unless_absent():
                self._client.delete(key=key, **self._one)
            return
        fields = items.fields_of(op.namespace, op.key, op.value)
        text = text_of(op.value, paths)
        ttl = None if op.ttl is None else op.ttl * 60
        self._client.store(text, key=key, fields=fields, ttl=ttl, origin=origin, **self._one)

    def read(self, op: base.GetOp | base.SearchOp | base.ListNamespacesOp) -> base.Result:
        if isinstance(op, base.GetOp):
            return self._get(op)
        return self._search(op) if isinstance(op, base.SearchOp) else self._namespaces(op)

    def _get(self, op: base.GetOp) -> base.Item | None:
        key = items.item_key(op.namespace, op.key)
        with _unless_absent():
            item = self._client.get(key=key, **self._one).item
            return base.Item(namespace=op.namespace, key=op.key, **_contents(item))
        return None

    def _search(self, op: base.SearchOp) -> list[base.SearchItem]:
        prefix, end = tuple(op.namespace_prefix), op.offset + op.limit
        filter = [*items.under(prefix), *items.conditions(op.filter or {})]
        scored: Iterable[tuple[Item, float | None]]
        if op.query and op.limit:
            hits = self._client.search(op.query, limit=end, filter=filter, **self._many)
            if hits.truncated:  # A short page would pass for the last one.
                problem = f"plus offset can be at most {len(hits)} here, as the values are large"
                raise invalid("limit", problem)
            scored = ((hit.item, hit.score) for hit in hits)
        else:
            scored = ((item, None) for item in self._unshadowed(filter))
        found = (
            base.SearchItem(*name, score=score, **_contents(item))
            for item, score in scored
            if (name := items.name_of(item)) and name[0][: len(prefix)] == prefix
        )
        return list(islice(found, op.offset, end))

    def _unshadowed(self, filter: list[Condition]) -> Iterator[Item]:
        """A listing shows a key in every tier that has it. A trusted item hides broader ones."""
        listed = self._client.list_all(filter=filter, **self._many)
        if self._one["tier"]:
            yield from listed
            return
        while page := list(islice(listed, _KEYS_PER_CALL)):
            same = Condition(f"{items.FIELD}.key", "in", [item.key for item in page])
            narrowest = {item.key: len(_NARROWEST_FIRST) for item in page}
            # Not their own tier, or each page would scan all that is being listed.
            narrower = _NARROWEST_FIRST[: max(map(_breadth, page))]
            among: dict[str, Any] = self._many | {"tiers": narrower}
            for copy in self._client.list_all(filter=same, **among) if narrower else ():
                if copy.key in narrowest and copy.origin not in _UNTRUSTED:
                    narrowest[copy.key] = min(narrowest[copy.key], _breadth(copy))
            yield from (item for item in page if _breadth(item) <= narrowest[item.key])

    def _namespaces(self, op: base.ListNamespacesOp) -> list[Namespace]:
        wanted = op.match_conditions or ()
        prefix = next((tuple(each.path) for each in wanted if each.match_type == "prefix"), ())
        listed = self._client.list_all(filter=items.under(prefix, wildcards=True), **self._many)
        namespaces = {
            name[0][: op.max_depth]
            for name in map(items.name_of, listed)
            if name and all(_matches(name[0], each) for each in wanted)
        }
        return sorted(namespaces)[op.offset : op.offset + op.limit]


def _check(op: base.Op) -> None:
    if not isinstance(op, base.Op):
        raise invalid("ops", "must be LangGraph's operations, such as GetOp")
    if not isinstance(op, base.ListNamespacesOp) and isinstance(op[0], str):
        raise invalid("namespace", 'must be a tuple, such as ("facts",)')
    base.validate_op_namespace(op)
    if isinstance(op, base.SearchOp | base.ListNamespacesOp) and min(op.limit, op.offset) < 0:
        raise invalid("limit", "and offset can't be negative")
    ttl = op.ttl if isinstance(op, base.PutOp) else None
    if ttl is not None and not (isinstance(ttl, int | float) and ttl > 0):
        raise invalid("ttl", "must be a number of minutes above 0")


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        if error.reason == "NO_MEMORY":  # A mistyped name mustn't pass for an empty store.
            raise


def _contents(item: Item) -> dict[str, Any]:
    times = {"created_at": item.create_time, "updated_at": item.update_time}
    return {"value": items.value_of(item), **times}


def _breadth(item: Item) -> int:
    return _NARROWEST_FIRST.index(item.tier)


def _matches(namespace: Namespace, condition: base.MatchCondition) -> bool:
    path = condition.path
    start = 0 if condition.match_type == "prefix" else len(namespace) - len(path)
    return len(namespace) >= len(path) and all(
        wanted in ("*", label) for wanted, label in zip(path, namespace[start:], strict=False)
    )
