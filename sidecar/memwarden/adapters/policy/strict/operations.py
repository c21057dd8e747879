"""Operations that don't exist. A rule about one never applies, and so guards nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from memwarden.adapters.policy.builtins import patterns
from memwarden.adapters.policy.strict import shapes
from memwarden.adapters.policy.strict.shapes import Array, Input, Record, Shapes, Text

OPERATION = "input.operation"


def _may_match_regex(operation: str, pattern: str) -> bool:
    return patterns.problem(pattern) is not None or patterns.has_match(pattern, operation)


def _may_match_glob(operation: str, pattern: str) -> bool:
    return "{" in pattern or "\\" in pattern or fnmatchcase(operation, pattern)


# Which argument is the text, which is the part or pattern, and what the builtin asks of them.
_MATCHERS: Mapping[str, tuple[int, int, Callable[[str, str], bool]]] = {
    "startswith": (0, 1, str.startswith),
    "endswith": (0, 1, str.endswith),
    "contains": (0, 1, str.__contains__),
    "strings.any_prefix_match": (0, 1, str.startswith),
    "strings.any_suffix_match": (0, 1, str.endswith),
    "regex.match": (1, 0, _may_match_regex),
    "glob.match": (2, 0, _may_match_glob),
}


class Operations:
    """Is shown what the policies compare, each with its file and line."""

    def __init__(self, known: Sequence[str]) -> None:
        self._known = known
        self._mistakes: dict[str, str | None] = {}
        """Each with its word, if that stood among others and so may be a wildcard."""
        self._wildcards: set[str] = set()
        """Words such as "*" and "default", which a policy looks for by name."""

    @property
    def mistakes(self) -> list[str]:
        return sorted(text for text, word in self._mistakes.items() if word not in self._wildcards)

    def called(self, at: str, builtin: str, arguments: Sequence[Shapes]) -> None:
        match builtin, arguments:
            case "equal" | "neq" | "eq", [one, other, *_]:
                self.compared(at, one, other)
            case "internal.member_2", [value, collection]:
                self.compared(at, value, shapes.members(collection))
            case "internal.member_3", [key, value, collection]:
                self.compared(at, key, shapes.keys(collection))
                self.compared(at, value, shapes.members(collection))
            case "and" | "minus", [one, other, *_]:
                self.compared(at, shapes.members(one), shapes.members(other))
            case _ if builtin in _MATCHERS:
                text, pattern, matches = _MATCHERS[builtin]
                if len(arguments) > max(text, pattern) and _is_operation(arguments[text]):
                    for word in _words(arguments[pattern] | shapes.members(arguments[pattern])):
                        if not any(matches(operation, word) for operation in self._known):
                            self._mistakes[f"{at}: no operation matches {word!r}"] = None

    def compared(self, at: str, one: Shapes, other: Shapes) -> None:
        for subject, candidates in ((one, other), (other, one)):
            words, own = _words(candidates), _words(subject)
            if _is_operation(subject):
                for word in words - own - {"", *self._known}:
                    mistake = f'{at}: input.operation is never "{word}"; {self._hint(word)}'
                    self._mistakes[mistake] = word if len(words) > 1 else None
            elif len(own) == len(subject) == 1 and len(words) > 1:
                self._wildcards |= own & words
        for left, right in _parts(one, other):
            self.compared(at, left, right)

    def _hint(self, word: str) -> str:
        if nearest := get_close_matches(word.lower(), self._known, n=1, cutoff=0.75):
            return f'did you mean "{nearest[0]}"?'
        return f"the operations are {', '.join(sorted(self._known))}"


def _is_operation(value: Shapes) -> bool:
    """Or else a literal, as with a default."""
    parts = [shape for shape in value if not isinstance(shape, Text)]
    return len(parts) == 1 and isinstance(parts[0], Input) and parts[0].path == OPERATION


def _words(value: Shapes) -> set[str]:
    return {shape.value for shape in value if isinstance(shape, Text)}


def _parts(one: Shapes, other: Shapes) -> Iterator[tuple[Shapes, Shapes]]:
    """What comparing two arrays, or two objects, compares."""
    for single, several in ((one, other), (other, one)):
        match list(single):
            case [Array(elements)]:
                yield from ((part, shapes.at(several, i)) for i, part in enumerate(elements))
                return
            case [Record(entries)]:
                records = [shape for shape in several if isinstance(shape, Record)]
                for name, part in entries:
                    yield part, shapes.union(record.key(name) for record in records)
                return
