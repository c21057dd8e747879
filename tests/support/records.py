"""Drives a record store directly, standing in for the gate."""

import asyncio
from collections import Counter
from dataclasses import replace
from uuid import uuid4

import numpy as np

from memwarden.core.embedding import EmbeddingModel
from memwarden.core.filters import Filter
from memwarden.core.items import Author, Item, Origin
from memwarden.core.memory import Memory
from memwarden.core.principal import Context, Principal
from memwarden.core.proof import GateProof
from memwarden.core.records import (
    Change,
    IndexEntry,
    Keywords,
    Permit,
    Probe,
    QueryVector,
    Span,
    Transaction,
)
from memwarden.core.scopes import Scope, Tier
from memwarden.core.values import SECOND, now

MODEL = EmbeddingModel("test")
MEMORY = Memory("default")
NOW = now() + 86_400 * SECOND  # ahead of the real time, by which Redis expires items


def unit(vectors):
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class Driver:
    def __init__(self, store, org="acme", user="u", memory=MEMORY):
        self.store, self.records = store, store.records
        principal = Principal(org, user, teams=("a", "b"))
        self.permit = Permit(principal, memory, Context(), NOW, GateProof.GATE, None)
        self.personal = Scope(memory.id, org, Tier.PERSONAL, user=user)
        self.teams = [Scope(memory.id, org, Tier.TEAM, name=name) for name in principal.teams]
        self.org = Scope(memory.id, org, Tier.ORG)
        self.scopes = [self.personal, *self.teams, self.org]

    def item(self, content="text", **changes):
        author = Author.of(self.permit.principal)
        base = Item(
            str(uuid4()),
            self.personal,
            "",
            content,
            {},
            Origin.USER_INPUT,
            author,
            (),
            0,
            NOW,
            NOW,
            None,
            "",
        )
        return replace(base, **changes)

    def change(self, item, vectors=None):
        index = IndexEntry(
            Counter(item.content.split()), vectors, None if vectors is None else MODEL
        )
        return Change(item, item.version, GateProof.GATE), index

    async def commit(self, changes, audit=(), receipt=None):
        return await self.records.commit(self.permit, Transaction(changes, audit, receipt))

    async def put(self, items, vectors=None):
        """Returns the items with their versions. `vectors` has one matrix for each."""
        stored = []
        for start in range(0, len(items), 500):
            part = items[start : start + 500]
            rows = [None] * len(part) if vectors is None else vectors[start : start + 500]
            versions = await self.commit(
                [self.change(*each) for each in zip(part, rows, strict=True)]
            )
            stored += (replace(item, version=v) for item, v in zip(part, versions, strict=True))
        return stored

    async def remove(self, items):
        await self.commit(
            [(Change(i, i.version, GateProof.GATE, remove=True), None) for i in items]
        )

    async def page(self, conditions=(), limit=1000):
        return await self.records.page(self.permit, Span(self.scopes, Filter(conditions)), limit)

    async def by_keyword(self, terms, depth=20, conditions=()):
        probe = Probe(self.scopes, depth, Filter(conditions))
        keywords = Keywords(dict.fromkeys(terms, 1.0))
        return (await self.records.search(self.permit, probe, keywords, None)).by_keyword

    async def by_vector(self, vector, depth=20, conditions=(), floor=-1.0):
        probe, embedding = Probe(self.scopes, depth, Filter(conditions)), asyncio.Future()
        embedding.set_result(QueryVector(vector, MODEL, floor))
        return (await self.records.search(self.permit, probe, None, embedding)).by_vector
