"""How well labelled pairs of cards are told apart, and how long Memory Health takes."""

import hashlib
import random
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from memwarden.cards.anchors import anchored
from memwarden.cards.recommendations import advise
from memwarden.cards.resolution import Outcome, resolve
from memwarden.cards.vocabulary import Vocabulary
from memwarden.core.card import Card, Step

PAIRS = Path(__file__).parent.parent / "tests" / "cards" / "pairs.txt"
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


def report(size: int = 10_000) -> None:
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
