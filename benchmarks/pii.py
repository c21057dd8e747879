"""Recall, precision and CPU time of the PII scanner on a labelled set.

Each line of the file is `{"text": ..., "spans": [[entity, start, end], ...]}`. A span counts as
found, and a finding as right, when one of the same entity overlaps it. With names, GPE
counts as LOCATION, and so, for precision alone, does STREET_ADDRESS.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.core.pii import DEFAULT_MODEL, Finding
from memwarden.pii.scanner import PresidioScanner

STRUCTURED = ("CREDIT_CARD", "PHONE_NUMBER", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS")
_TO_FIND = {"GPE": "LOCATION"}
_PLACES = {**_TO_FIND, "STREET_ADDRESS": "LOCATION"}


def measure(path: Path) -> dict[str, float]:
    """A ratio with nothing to count, such as recall of an entity the set lacks, is left out."""
    rows = _rows(path)
    scanner = PresidioScanner()
    entities = scanner.default_entities
    results = [scanner.scan(row["text"], entities) for row in rows]  # also the warm-up

    figures = _ratios(rows, results, STRUCTURED)
    texts = [row["text"] for row in rows]
    clean = [text for text, found in zip(texts, results, strict=True) if not found]
    for name, sample in (("cpu_us_per_text", texts), ("cpu_us_per_clean_text", clean)):
        if sample:
            started = time.process_time()
            for text in sample:
                scanner.scan(text, entities)
            figures[name] = (time.process_time() - started) / len(sample) * 1e6
    return figures


def measure_names(path: Path, model: str = DEFAULT_MODEL, *also: str) -> dict[str, float]:
    """Of structured PII, PERSON and `also` together."""
    rows = _rows(path)
    scanner = PresidioScanner(names_model=model)
    entities = scanner.default_entities | {"PERSON", *also}
    results = [scanner.scan(row["text"], entities) for row in rows]
    return _ratios(rows, results, (*STRUCTURED, "PERSON", *also))


def _rows(path: Path) -> list[dict[str, Any]]:
    rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    if not rows:
        raise ValueError("it has no rows")
    return rows


def _ratios(
    rows: Sequence[dict[str, Any]], results: Sequence[Sequence[Finding]], counted: Sequence[str]
) -> dict[str, float]:
    totals: Counter[str] = Counter()
    hits: Counter[str] = Counter()
    for row, found in zip(rows, results, strict=True):
        wanted = [Finding(_TO_FIND.get(e, e), start, end) for e, start, end in row["spans"]]
        right = [Finding(_PLACES.get(e, e), start, end) for e, start, end in row["spans"]]
        for ratio, these, those in (("recall", wanted, found), ("precision", found, right)):
            for span in these:
                if span.entity in counted:
                    for name in (ratio, f"{span.entity}.{ratio}"):
                        totals[name] += 1
                        hits[name] += _overlaps(span, those)
    figures = {"texts": float(len(rows))}
    for name in sorted(totals, key=lambda name: ("." in name, name)):
        figures[name] = hits[name] / totals[name]
    return figures


def _overlaps(span: Finding, others: Sequence[Finding]) -> bool:
    return any(
        other.entity == span.entity and other.start < span.end and span.start < other.end
        for other in others
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pii", description=__doc__)
    parser.add_argument("path", type=Path, help="a labelled set, as JSON lines")
    parser.add_argument("--names", action="store_true", help="count PERSON too")
    parser.add_argument("--places", action="store_true", help="count PERSON and LOCATION too")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="as pii.names_model")
    arguments = parser.parse_args()
    path, also = arguments.path, ["LOCATION"] if arguments.places else []
    try:
        with_model = arguments.names or arguments.places
        figures = measure_names(path, arguments.model, *also) if with_model else measure(path)
    except SetupError as error:
        parser.error(str(error))
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{path} isn't a labelled set of JSON lines: {error}")
    for name, value in figures.items():
        print(f"{name:28}{value:10.3f}")


if __name__ == "__main__":
    main()
