"""Whether cards get the right steps and are told apart, and how long Memory Health takes."""

import asyncio
import hashlib
import json
import random
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from memwarden.cards.anchors import anchored
from memwarden.cards.forming import form
from memwarden.cards.markdown import meaning
from memwarden.cards.recommendations import advise
from memwarden.cards.resolution import Outcome, resolve
from memwarden.cards.vocabulary import Vocabulary
from memwarden.core.card import Card, Step
from memwarden.inference.embedder import OnnxEmbedder

PAIRS = Path(__file__).parent.parent / "tests" / "cards" / "pairs.txt"
FIXES = PAIRS.with_name("fixes.jsonl")
WRITE_UPS = PAIRS.with_name("write_ups.jsonl")
HALVES = ("tuning", "held-out")


@dataclass(frozen=True)
class Pair:
    same: bool
    half: str
    one: Card
    other: Card

    @property
    def outcome(self) -> Outcome:
        return resolve(self.one, {"other": self.other}).outcome


def read_pairs(path: Path = PAIRS) -> list[Pair]:
    """Of each label, the half with the lower hashes is for tuning."""
    vocabulary, pairs = Vocabulary(), []
    blocks = [each.splitlines() for each in path.read_text("utf-8").strip().split("\n\n")[1:]]
    blocks.sort(key=lambda lines: hashlib.sha256("\n".join(lines).encode()).digest())
    for label in ("same", "different"):
        some = [lines for heading, *lines in blocks if heading.split()[0] == label]
        for place, lines in enumerate(some):
            one, other = (anchored(card(line), vocabulary) for line in lines)
            pairs.append(Pair(label == "same", HALVES[2 * place // len(some)], one, other))
    return pairs


def card(line: str) -> Card:
    """From `[key] title | step | step`."""
    key, _, rest = line[1:].partition("] ") if line.startswith("[") else ("", "", line)
    title, *steps = rest.split(" | ")
    return Card(title, key, steps=tuple(map(Step, steps)))


def outcomes(pairs: Iterable[Pair], half: str, *, same: bool) -> Counter[Outcome]:
    return Counter(each.outcome for each in pairs if (each.half, each.same) == (half, same))


def collection(size: int) -> tuple[dict[str, Card], dict[str, str]]:
    """Cards and as many notes: the labelled cards, each about one of many made-up names."""
    chance, vocabulary = random.Random(0), Vocabulary()
    models = [each for pair in read_pairs() for each in (pair.one, pair.other)]
    names = ["".join(chance.choices("bdfgklmnprtvz", k=7)) for _ in range(size // 3)]
    cards, notes = {}, {}
    for number in range(size):
        place = chance.randrange(len(names))
        model = models[(place + chance.randrange(2)) % len(models)]
        title = f"{model.title} for {names[place]}-svc"
        cards[f"c{number}"] = anchored(Card(title, steps=model.steps), vocabulary)
        notes[f"n{number}"] = f"{title}. {chance.choice(model.steps).text}."
    return cards, notes


def steps_found(path: Path = FIXES) -> Counter[str]:
    """How many of the fixes get each verdict on their card's steps."""
    verdicts = Counter[str]()
    for case in map(json.loads, path.read_text("utf-8").splitlines()):
        formed = form(case["text"])
        steps = "\n".join(step.text for step in formed.steps) if formed else ""
        if any(each in steps for each in case["never_a_step"]):
            verdicts["a wrong step"] += 1
        elif not steps:
            verdicts["no steps" if formed else "no card"] += 1
        else:
            whole = all(each in steps for each in case["steps_in_order"])
            verdicts["all steps" if whole else "some steps"] += 1
    return verdicts


def write_ups(embedder: OnnxEmbedder | None, path: Path = WRITE_UPS) -> dict[str, Counter[Outcome]]:
    """For each label, what comes of the pairs of write-ups that have it."""
    vocabulary, found = Vocabulary(), dict[str, Counter[Outcome]]()
    for pair in map(json.loads, path.read_text("utf-8").splitlines()):
        one, other = (anchored(form(pair[side], given=Card()), vocabulary) for side in "ab")
        similarity = 0.0
        if embedder:
            ours, theirs = asyncio.run(embedder.embed([meaning(one), meaning(other)]))
            similarity = float(ours @ theirs)
        resolution = resolve(one, {"b": other}, vocabulary, {"b": similarity})
        found.setdefault(pair["label"], Counter())[resolution.outcome] += 1
    return found


def report(size: int = 10_000) -> None:
    print("Fixes: " + ", ".join(f"{count} {name}" for name, count in steps_found().items()))
    for way, embedder in (("words", None), ("words and meaning", OnnxEmbedder.load())):
        for label, counts in sorted(write_ups(embedder).items()):
            print(f"{label} write-ups, by {way}: " + ", ".join(f"{counts[o]} {o}" for o in Outcome))
    pairs = read_pairs()
    for half in HALVES:
        for same, label in ((True, "duplicates"), (False, "different scenarios")):
            counts = outcomes(pairs, half, same=same)
            print(f"{label}, {half} half: " + ", ".join(f"{counts[o]} {o}" for o in Outcome))
    cards, notes = collection(size)
    for label, given in (("cards", {}), ("cards and as many notes", notes)):
        started = time.perf_counter()
        advice = advise(cards, given, Vocabulary())
        seconds = time.perf_counter() - started
        print(f"Memory Health, {size} {label}: {len(advice)} recommendations in {seconds:.1f} s")


if __name__ == "__main__":
    report()
