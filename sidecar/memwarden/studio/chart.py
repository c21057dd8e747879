"""The geometry of stacked bars over time.

Across is in percent and down is in pixels, so that a chart fits any width and its text keeps its
size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

_STACKED = ("deny", "modify", "allow")
"""From the axis up: what is rare is easiest to compare there."""

_THINNEST = 3  # pixels, so that one denial shows beside a million other calls
_MOST_STEPS = 4
_MOST_LABELS = 7
_GAP = 0.2  # of a bar's slot
_DAY = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class Bucket:
    start: datetime
    end: datetime
    counts: Mapping[str, int]
    """For each verdict."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())


@dataclass(frozen=True, slots=True)
class BarSegment:
    verdict: str
    y: float
    height: float


@dataclass(frozen=True, slots=True)
class Bar:
    bucket: Bucket
    x: float
    width: float
    pieces: Sequence[BarSegment]


@dataclass(frozen=True, slots=True)
class Tick:
    at: float
    label: str


@dataclass(frozen=True, slots=True)
class Chart:
    height: int
    bars: Sequence[Bar]
    """An empty bucket has none."""
    counts: Sequence[Tick]
    times: Sequence[Tick]


def chart(buckets: Sequence[Bucket], height: int) -> Chart:
    """The buckets follow one another, and there is at least one."""
    most = max(1, *(each.total for each in buckets))
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    step = next(each for each in steps if each * _MOST_STEPS >= most)
    top = -(-most // step) * step
    slot = 100 / len(buckets)
    bars = [
        Bar(b, _round((n + _GAP / 2) * slot), _round(slot * (1 - _GAP)), _pieces(b, top, height))
        for n, b in enumerate(buckets)
        if b.total
    ]
    counts = [Tick(_round(height * (1 - n / top)), _short(n)) for n in range(0, top + 1, step)]
    return Chart(height, bars, counts, _times(buckets))


def _pieces(bucket: Bucket, top: int, height: int) -> list[BarSegment]:
    true = {v: bucket.counts[v] / top * height for v in _STACKED if bucket.counts[v]}
    drawn = {verdict: max(size, _THINNEST) for verdict, size in true.items()}
    # The largest piece pays for the thin ones, so that the bar's top stays true.
    largest = max(true, key=true.__getitem__)
    drawn[largest] = max(drawn[largest] - sum(drawn.values()) + sum(true.values()), _THINNEST)
    pieces, y = [], float(height)
    for verdict, size in drawn.items():
        y -= size
        pieces.append(BarSegment(verdict, _round(y), _round(size)))
    return pieces


def _times(buckets: Sequence[Bucket]) -> list[Tick]:
    width = buckets[0].end - buckets[0].start
    every, first = -(-len(buckets) // _MOST_LABELS), 0
    if width >= _DAY or buckets[-1].end - buckets[0].start > 3 * _DAY:
        form = "%b %Y" if width > 28 * _DAY else "%d %b"
        if width < _DAY:  # a date stands where its day begins
            daily = _DAY // width
            every = -(-every // daily) * daily
            first = min(range(daily), key=lambda n: buckets[n].start.astimezone().time())
    else:
        form = "%H:%M" if width >= timedelta(minutes=1) else "%H:%M:%S"
    # An hour later, since a day's bucket starts at 23:00 on the far side of a change of clocks.
    later = timedelta(hours="H" not in form)
    return [
        Tick(_round(100 * n / len(buckets)), f"{(buckets[n].start + later).astimezone():{form}}")
        for n in range(first, len(buckets), every)
    ]


def _short(number: int) -> str:
    for size, unit in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= size:
            return f"{number / size:g}{unit}"
    return str(number)


def _round(number: float) -> float:
    return round(number, 2)
