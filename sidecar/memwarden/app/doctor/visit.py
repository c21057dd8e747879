"""What the checks share."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from memwarden.adapters.stores.examined import Examined
from memwarden.app.catalog import LoadedCatalog
from memwarden.app.config import Config
from memwarden.app.secrets import Secrets
from memwarden.domain.diagnosis import Note
from memwarden.domain.memory import Backend, Memory

Notes = AsyncIterator[Note]


@dataclass(slots=True)
class Visit:
    config: Config
    environ: Mapping[str, str]
    catalog: LoadedCatalog
    named_policies: Mapping[str, str]
    rules_are_sound: bool
    """Whether the offline check found no mistake."""
    home: Examined | None = None
    """Once it has answered."""
    backends: dict[Backend, Examined] = field(default_factory=dict)
    """The SQL ones that have answered."""
    with_vectors: list[Examined] = field(default_factory=list)
    dimensions: int = 0
    """Of the embedder's vectors, once it has made one."""

    @property
    def memories(self) -> Sequence[Memory]:
        return self.catalog.memories

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.environ, self.config.secrets_dir)


Check = Callable[[Visit], Notes]
"""It may also raise SetupError or a Refusal, and log warnings, as the start of `serve` does."""
