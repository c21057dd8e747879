"""A scenario card: its authors' texts, and what is certain of the fix that they describe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
class Contribution:
    text: str
    """As its author wrote it."""
    source: str = ""
    """In a merged card, where it came from."""


@dataclass(frozen=True, slots=True)
class AddedSection:
    """What an edit put among a card's lists. It's kept as it is, and nothing is read from it."""

    text: str
    after: str = ""
    """The heading of the card's own section that it follows, if any."""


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
    contributions: tuple[Contribution, ...] = ()
    added: tuple[AddedSection, ...] = ()
    failed_runs: int = 0
    text_verified: bool = False
    """It has no steps, and someone has confirmed that its text worked."""

    @property
    def verified(self) -> bool:
        """Some of it is known to have worked. If nothing is, it's a draft."""
        return any(step.verified for step in self.steps) if self.steps else self.text_verified

    @property
    def texts(self) -> tuple[str, ...]:
        return (*(each.text for each in self.contributions), *(each.text for each in self.added))

    @property
    def says_something(self) -> bool:
        """More than its names and anchors."""
        lists = (self.conditions, self.cautions, self.verification, self.facts)
        return bool(self.steps or self.texts or any(lists))

    def confirmed(self) -> "Card":
        steps = tuple(Step(step.text, verified=True) for step in self.steps)
        return replace(self, steps=steps, text_verified=not steps)

    def as_draft(self) -> "Card":
        steps = tuple(Step(step.text) for step in self.steps)
        return replace(self, steps=steps, text_verified=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """Evidence, as the caller reports it."""

    tool: str
    input: str = ""
    output: str = ""
    succeeded: bool | None = False
    """None if nobody recorded how it ended."""
