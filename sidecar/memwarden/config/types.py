"""The kinds of value that the configuration and manifests are made of."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    ModelWrapValidatorHandler,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from memwarden.config import addresses
from memwarden.config.documents import Scalar, StrictModel, WrongKey
from memwarden.config.secrets import SECRET_NAME, SECRET_NAME_RULE
from memwarden.core.memory import PolicyRef, merged
from memwarden.core.policy import BASELINE
from memwarden.core.values import SECOND, parse_duration

RESOURCE_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?")
DURATION = {"type": "string", "pattern": r"^\s*(\d+(\.\d+)? ?(ms|[wdhms]) ?)+\s*$"}
"""In JSON Schema."""


@dataclass(frozen=True)
class _Matching(AfterValidator):
    pattern: str

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return {**handler(schema), "pattern": f"^({self.pattern})$"}


def matching(pattern: str | re.Pattern[str], rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(rule)
        return text

    return _Matching(check, re.compile(pattern).pattern)


def located(read: Callable[[str, Path], object]) -> BeforeValidator:
    """For text that may hold a path, which is relative to the file that it was written in."""

    def check(value: object) -> object:
        if not isinstance(value, str | Path):
            return value
        if value == "":
            raise ValueError("must not be empty")
        return read(str(value), value.place.folder if isinstance(value, Scalar) else Path())

    return BeforeValidator(check)


def _seconds(value: object) -> object:
    return value if isinstance(value, int | float) else parse_duration(str(value)) / SECOND


ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)

Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds), WithJsonSchema(DURATION)]
SecondsOrZero = Annotated[float, Field(ge=0), BeforeValidator(_seconds), WithJsonSchema(DURATION)]
Location = Annotated[Path, located(addresses.absolute)]
ListenAddress = Annotated[str, located(addresses.listen_address)]
Url = Annotated[str, AfterValidator(addresses.http_address)]
SecretName = Annotated[str, matching(SECRET_NAME, SECRET_NAME_RULE)]
ResourceName = Annotated[
    str, matching(RESOURCE_NAME, "must be letters and digits, with '-', '_' or '.' between them")
]
Entity = Annotated[
    str, matching(r"[A-Z][A-Z0-9_]{0,63}", "must be in upper snake case, such as EMPLOYEE_ID")
]


class ConfigSection(StrictModel):
    """A part of the configuration, where a key that is left empty keeps its default."""

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        defaulted = {
            field.alias or name
            for name, field in cls.model_fields.items()
            if type(None) not in getattr(field.annotation, "__args__", ())
        }
        return {k: value for k, value in data.items() if value is not None or k not in defaulted}

    def refuse_empty(self, key: str) -> None:
        """For a key that turns a check on: a value lost in a template mustn't turn it off."""
        if key in self.model_fields_set and getattr(self, key) is None:
            raise WrongKey("is empty, which would let any pass; give it, or remove the key", key)

    def require(self, needed: str, *keys: str, problem: str = "") -> None:
        """Refuses each of the `keys` that is set without `needed`."""
        for key in keys:
            if getattr(self, key) and not getattr(self, needed):
                raise WrongKey(problem or f"needs {needed}", key)


class PolicyEntry(StrictModel):
    """A policy's name alone, or with a mode."""

    name: Annotated[
        str, matching(r"[A-Za-z_][A-Za-z0-9_-]*", "must be a policy's name, such as eu-only")
    ]
    """The package's name under memwarden.policies. A hyphen stands for _."""
    mode: Literal["enforce", "shadow"] = "enforce"
    """`shadow` records what the policy would do, and does nothing."""
    _place: str = PrivateAttr("")

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, data: object, handler: ModelWrapValidatorHandler[Self]) -> Self:
        data = {"name": data} if isinstance(data, str) else data
        entry = handler(data)
        if entry.name == BASELINE and entry.mode == "shadow":
            raise WrongKey("baseline is always enforced; remove this entry", "mode")
        if isinstance(data, dict) and isinstance(data["name"], Scalar):
            entry._place = str(data["name"].place)
        return entry

    @property
    def package(self) -> str:
        return PolicyRef(self.name).package

    def named_at(self, place: str) -> Self:
        self._place = place
        return self

    @property
    def place(self) -> str:
        return self._place


def policy_refs(entries: Iterable[PolicyEntry]) -> tuple[PolicyRef, ...]:
    """Each policy once, without `baseline`."""
    return merged(PolicyRef(str(e.name), e.mode == "shadow") for e in entries if e.name != BASELINE)


def policy_places(entries: Iterable[PolicyEntry]) -> dict[str, str]:
    """Where each policy was first named."""
    places: dict[str, str] = {}
    for entry in entries:
        places.setdefault(entry.package, entry.place)
    return places
