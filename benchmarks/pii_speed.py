"""CPU for each text, beside stock Presidio with en_core_web_lg, and as padding grows."""

import argparse
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # or stock Presidio fetches that list

import spacy
from presidio_analyzer import AnalyzerEngine
from presidio_analyzer.nlp_engine import SpacyNlpEngine

from memwarden.pii.scanner import PresidioScanner

_PADDINGS = (".", "a@", "1", "1 ", "-", "a.", "+1", "\u200b", "key=")
_ROUND = 25


def _cpu(scan: Callable[[str], object], texts: Sequence[str]) -> float:
    start = time.process_time()
    for text in texts:
        scan(text)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pii_speed", description=__doc__)
    parser.add_argument("path", type=Path, help="texts, as for benchmarks.pii")
    parser.add_argument("model", help="the name of an installed en_core_web_lg, or its folder")
    arguments = parser.parse_args()
    lines = arguments.path.read_bytes().splitlines()
    texts = [json.loads(line)["text"] for line in lines if line.strip()]

    engine = SpacyNlpEngine()
    engine.nlp = {"en": spacy.load(arguments.model)}  # loaded here, so that nothing is downloaded
    stock, scanner = AnalyzerEngine(nlp_engine=engine), PresidioScanner()

    def ours(text: str) -> object:
        return scanner.scan(text, scanner.default_entities)

    scans = {"memwarden": ours, "stock": lambda text: stock.analyze(text, "en")}
    spent = dict.fromkeys(scans, 0.0)
    for scan in scans.values():
        _cpu(scan, texts[:_ROUND])
    for start in range(0, len(texts), _ROUND):
        for name, scan in scans.items():
            spent[name] += _cpu(scan, texts[start : start + _ROUND]) / len(texts) * 1e6
    print(
        f"CPU a text: {spent['memwarden']:.0f} µs, against {spent['stock']:.0f} µs for stock "
        f"Presidio, or 1/{spent['stock'] / spent['memwarden']:.0f}"
    )
    for padding in _PADDINGS:
        short, long = (
            min(_cpu(ours, [padding * (size // len(padding)) + " a@example.com"]) for _ in range(3))
            for size in (10_000, 100_000)
        )
        print(
            f"Padded with {padding!a}: {short * 1000:.1f} ms, and ten times that {long * 1000:.1f}"
        )


if __name__ == "__main__":
    main()
