"""YAML and JSON documents, read so that every value remembers where it was written.

Scalars stay text until a model asks for a number or a boolean. So an agent called `no` or `007`
keeps its name, and a value from the environment is read exactly like one from a file.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import yaml

from memwarden.text import decode, normalised

KeyPath: TypeAlias = tuple[str | int, ...]

MAX_BYTES = 1024 * 1024
_MAX_VALUES = 200_000
_MAX_DEPTH = 32
_TAG = "tag:yaml.org,2002:"
_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "seq", "map", "value", "merge"}
_KEY = re.compile(r"[A-Za-z_$][\w./ -]{0,47}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Place:
    """A line of a file, or the name of a flag or a variable."""

    source: str
    line: int = 0
    folder: Path = field(default_factory=Path)
    """What a relative path written here is relative to."""

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class Written(str):
    """A scalar as it was typed. `bare` means that it had no quotes."""

    place: Place
    bare: bool

    @classmethod
    def at(cls, place: Place, text: str, *, bare: bool = False) -> Self:
        written = cls(text)
        written.place, written.bare = place, bare
        return written


@dataclass(frozen=True, slots=True)
class Mistake:
    """`problem` never repeats a value, which might be a secret."""

    place: Place
    key: KeyPath
    problem: str

    @property
    def detail(self) -> str:
        """Everything but the place."""
        steps = (
            f"[{step}]" if isinstance(step, int) else f".{step if _KEY.fullmatch(step) else '?'}"
            for step in self.key
        )
        return f"{''.join(steps).lstrip('.')}: {self.problem}" if self.key else self.problem

    def __str__(self) -> str:
        return f"{self.place}: {self.detail}"


class Mistakes(Exception):
    def __init__(self, *found: Mistake) -> None:
        super().__init__("\n".join(map(str, found)))
        self.found = found


@dataclass(frozen=True, slots=True)
class Document:
    data: object
    places: dict[KeyPath, Place]

    def place_of(self, key: KeyPath) -> Place:
        """Where the key was written, or else its nearest parent."""
        while key not in self.places:
            key = key[:-1]
        return self.places[key]

    def parts(self) -> "dict[str | int, Document]":
        """The items of a list, or the values of a mapping, each as a document."""
        places: dict[str | int, dict[KeyPath, Place]] = {}
        for key, place in self.places.items():
            if key:
                places.setdefault(key[0], {})[key[1:]] = place
        values: Any = self.data
        steps = values if isinstance(values, dict) else range(len(values))
        return {step: Document(values[step], places[step]) for step in steps}


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return normalised(decode(data))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Mistakes(Mistake(Place(str(file)), (), f"can't read the file: {cause}")) from None


def split(text: str, file: Path) -> Iterator[tuple[str, Place]]:
    """Each document's text and first line. Parsed apart, a broken one spoils no other."""
    line = 1
    for part in re.split(r"(?m)^(?=\ufeff?---(?:\s|$))", re.sub(r"(?m)^%YAML .*", "", text)):
        yield part, Place(str(file), line, file.absolute().parent)
        line += part.count("\n")


def parse(text: str, start: Place) -> Document:
    """One document. Its data is None if it holds only comments."""
    if _is_json(text):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which YAML forbids.
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise Mistakes(_syntax_mistake(error, text, start)) from None
    except (RecursionError, ValueError, OverflowError):
        raise Mistakes(Mistake(start, (), "is nested too deeply, or has a bad escape")) from None
    if node is None:
        return Document(None, {(): start})
    builder = _Builder(start)
    return Document(builder.value(node, ()), builder.places)


def typed(value: object) -> object:
    """Free-form data, with bare numbers and booleans read as JSON reads them."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, Written):
        return value
    if value.bare and re.fullmatch(r"(?i)true|false|-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?", value):
        return json.loads(value.lower())
    return str(value)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _syntax_mistake(error: yaml.YAMLError, text: str, start: Place) -> Mistake:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        line = start.line + text.count("\n", 0, getattr(error, "position", 0))
        return Mistake(replace(start, line=line), (), "holds a control character; remove it")
    mark = error.problem_mark
    if "\t" in text[mark.index - mark.column : mark.index + 1]:
        problem = "a tab is not allowed here; indent with spaces"
    elif odd := re.search(r":\xa0|^ *\xa0", text, re.MULTILINE):
        line = start.line + text.count("\n", 0, odd.start())
        return Mistake(replace(start, line=line), (), "has a no-break space; type a plain one")
    else:
        # An unquoted password that starts with * or ! is read as an alias or a tag, and quoted.
        found = re.sub(r"(?<=alias|andle) '.*", "", error.problem or "")
        problem = f"not valid YAML ({found}); check the indentation, brackets and quotes"
        if error.context_mark and error.context_mark.line != mark.line:
            problem += f" from line {start.line + error.context_mark.line} on"
    return Mistake(replace(start, line=start.line + mark.line), (), problem)


class _Builder:
    def __init__(self, start: Place) -> None:
        self.places: dict[KeyPath, Place] = {}
        self._start = start
        self._values = 0

    def value(self, node: yaml.Node, key: KeyPath, depth: int = 0) -> object:
        self.places.setdefault(key, self._place(node))
        self._values += 1
        if depth > _MAX_DEPTH or self._values > _MAX_VALUES:
            raise self._refuse(node, (), "is nested too deeply, or its aliases expand too far")
        if node.tag.removeprefix(_TAG) not in _TAGS:
            raise self._refuse(node, key, "YAML tags are not supported; put the value in quotes")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*key, i), depth + 1) for i, item in enumerate(node.value)]
        if node.tag == _TAG + "null":
            return None
        bare = isinstance(node, yaml.ScalarNode) and node.style is None
        return Written.at(self._place(node), self._text(node, key), bare=bare)

    def _mapping(self, node: yaml.MappingNode, key: KeyPath, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merges: list[yaml.Node] = []
        for name_node, value_node in node.value:
            if name_node.tag == _TAG + "merge":
                many = isinstance(value_node, yaml.SequenceNode)
                merges += value_node.value if many else [value_node]
                continue
            if not isinstance(name_node, yaml.ScalarNode):
                raise self._refuse(name_node, key, "a key must be text; is this an unfilled {{ }}?")
            name = self._text(name_node, key)
            if name in own:
                first = self.places[(*key, name)].line
                raise self._refuse(name_node, (*key, name), f"duplicate of line {first}; keep one")
            self.places.setdefault((*key, name), self._place(name_node))
            own[name] = self.value(value_node, (*key, name), depth)
        for merge in merges:
            inherited = self.value(merge, key, depth)
            if not isinstance(inherited, dict):
                raise self._refuse(merge, key, "<< must name a mapping")
            own = inherited | own
        return own

    def _text(self, node: yaml.Node, key: KeyPath) -> str:
        try:
            # JSON escapes a character beyond U+FFFF as two surrogates, which PyYAML leaves apart.
            text: str = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._refuse(node, key, "holds half of a surrogate pair; remove it") from None
        if "\0" in text:
            raise self._refuse(node, key, "holds a NUL character; remove it")
        return text

    def _place(self, node: yaml.Node) -> Place:
        return replace(self._start, line=self._start.line + node.start_mark.line)

    def _refuse(self, node: yaml.Node, key: KeyPath, problem: str) -> Mistakes:
        return Mistakes(Mistake(self._place(node), key, problem))
