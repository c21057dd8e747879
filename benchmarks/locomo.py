"""Evidence recall@10 on LoCoMo, through gRPC, with one item for each turn.

The file has a line for each conversation: {"turns": [{"id", "text"}], "questions": [{"text",
"evidence": [turn ids]}]}. A question's recall is the share of its evidence among the ten hits.
"""

import argparse
import asyncio
import json
import random
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from benchmarks import rig
from memwarden import AsyncClient, Draft
from tests.support.sidecars import Served

TIERS = ("personal", "team", "org")
LAYOUTS = ("mixed", "in_org")


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def sampled(talks: Sequence[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """All the turns, and `count` of the questions: the same ones in every run."""
    every = [(t, q) for t, talk in enumerate(talks) for q in range(len(talk["questions"]))]
    chosen = set(random.Random(0).sample(every, min(count, len(every))))
    return [
        {
            **talk,
            "questions": [each for q, each in enumerate(talk["questions"]) if (t, q) in chosen],
        }
        for t, talk in enumerate(talks)
    ]


async def measure(served: Served, talks: Sequence[dict[str, Any]]) -> dict[str, float]:
    recalls = await _recalls(served, talks, LAYOUTS)
    return {**{k: mean(v) for k, v in recalls.items()}, "questions": len(recalls["mixed"])}


async def _recalls(
    served: Served, talks: Sequence[dict[str, Any]], wanted: Sequence[str], sessions: bool = False
) -> dict[str, list[float]]:
    """For each layout, each question's recall."""
    rng = random.Random(0)
    recalls: dict[str, list[float]] = {layout: [] for layout in wanted}
    for number, talk in enumerate(talks):
        others = [talks[(number + step) % len(talks)] for step in (1, 2)]
        layouts = {
            "mixed": [_draft(turn, rng.choice(TIERS), turn["id"]) for turn in talk["turns"]],
            "in_org": [
                *(_draft(turn, "org", turn["id"]) for turn in talk["turns"]),
                *(_draft(turn, "personal") for turn in others[0]["turns"]),
                *(_draft(turn, "team") for turn in others[1]["turns"]),
            ],
        }
        for layout in wanted:
            caller = served.caller(
                org=f"{layout}{number}", user="u", teams=["t"], roles=["org-admin"]
            )
            turns = [*talk["turns"], *others[0]["turns"], *others[1]["turns"]]
            names = (turn["id"].partition(":")[0] if sessions else None for turn in turns)
            for name, run in groupby(zip(names, layouts[layout], strict=False), lambda p: p[0]):
                await store_all(caller, [draft for _, draft in run], name)
            for question in talk["questions"]:
                hits = await caller.search(question["text"], limit=10)
                found, evidence = (
                    {hit.item.fields["turn"] for hit in hits},
                    set(question["evidence"]),
                )
                recalls[layout].append(len(found & evidence) / len(evidence))
    return recalls


def _draft(turn: dict[str, Any], tier: str, label: str = "") -> Draft:
    return Draft(turn["text"], fields={"turn": label}, tier=tier)


async def store_all(
    caller: AsyncClient, drafts: Sequence[Draft], session: str | None = None
) -> None:
    for start in range(0, len(drafts), 500):
        batch = await caller.store_batch(
            drafts[start : start + 500], timeout=600, session_id=session
        )
        for error in batch.errors.values():
            raise error


async def _report(talks: Sequence[dict[str, Any]], arguments: argparse.Namespace) -> None:
    layouts = [arguments.layout] if arguments.layout else LAYOUTS
    policy = {"always": arguments.policy or []}
    async with rig.sidecar(arguments.store, policy=policy) as served:
        plain = await _recalls(served, talks, layouts, arguments.sessions)
    for layout, recalls in plain.items():
        print(f"{layout}, {len(recalls)} questions: evidence recall@10 {mean(recalls):.3f}")
    if not arguments.rerank:
        return
    memory = {"rerank_model": arguments.rerank, "rerank_depth": arguments.rerank_depth}
    async with rig.sidecar(arguments.store, policy=policy, memory=memory) as served:
        reranked = await _recalls(served, talks, layouts, arguments.sessions)
    for layout, recalls in reranked.items():
        gains = [new - old for new, old in zip(recalls, plain[layout], strict=True)]
        margin = 1.96 * stdev(gains) / len(gains) ** 0.5
        print(
            f"{layout}, reranked: {mean(recalls):.3f}, {mean(gains):+.3f} ± {margin:.3f} at 95%; "
            f"{sum(g > 0 for g in gains)} questions better, {sum(g < 0 for g in gains)} worse"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.locomo", description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo conversations, as JSON Lines")
    parser.add_argument("--store", choices=rig.STORES, default="postgres")
    parser.add_argument("--layout", choices=LAYOUTS, help="only this one")
    parser.add_argument("--questions", type=int, metavar="N", help="only a fixed sample of them")
    parser.add_argument("--policy", action="append", help="a shipped one, to apply")
    parser.add_argument("--sessions", action="store_true", help="store turn D3:7 in session D3")
    parser.add_argument("--rerank", metavar="MODEL", help="ask again with this memory.rerank_model")
    parser.add_argument("--rerank-depth", type=int, default=30, metavar="N")
    arguments = parser.parse_args()
    if arguments.questions is not None and arguments.questions < 2:
        parser.error("--questions must be at least 2")
    if arguments.rerank and Path(arguments.rerank).is_dir():  # the sidecar starts elsewhere
        arguments.rerank = str(Path(arguments.rerank).absolute())
    try:
        talks = read(arguments.path)
        total = sum(len(talk["questions"]) for talk in talks)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{arguments.path} isn't conversations as JSON Lines: {error}")
    if total < 2:
        parser.error(f"{arguments.path} has fewer than 2 questions")
    asyncio.run(_report(sampled(talks, arguments.questions or total), arguments))


if __name__ == "__main__":
    main()
