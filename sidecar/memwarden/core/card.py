"""A scenario card: the efficient path that worked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Anchor(StrEnum):
    """What identifies a scenario."""

    SYSTEM = "system"
    SERVICE_FAMILY = "service_family"
    RESOURCE_TYPE = "resource_type"
    OPERATION = "operation"
    ENVIRONMENT = "environment"
    CREDENTIAL = "credential"
    """Its name, never its value."""
    HOST_FAMILY = "host_family"
    API_FAMILY = "api_family"
    HTTP_METHOD = "http_method"
    URL_PATH = "url_path"


Anchors = Mapping[Anchor, tuple[str, ...]]


@dataclass(frozen=True, slots=True)
class Step:
    text: str
    verified: bool = False


@dataclass(frozen=True, slots=True)
class Card:
    title: str = ""
    key: str = ""
    """A name for the scenario. It's a signal of identity, and has nothing to do with `Item.key`."""
    aliases: tuple[str, ...] = ()
    """The other titles and keys that it has gone by."""
    steps: tuple[Step, ...] = ()
    conditions: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    verification: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    anchors: Anchors = field(default_factory=dict)

    @property
    def verified(self) -> bool:
        """Some of its steps are known to have worked. If none is, it's a draft."""
        return any(step.verified for step in self.steps)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """Evidence, as the caller reports it."""

    tool: str
    input: str = ""
    output: str = ""
    succeeded: bool | None = False
    """None if nobody recorded how it ended."""
