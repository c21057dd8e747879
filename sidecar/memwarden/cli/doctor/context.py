"""What the checks share."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from memwarden.config.config import Config
from memwarden.config.secrets import Secrets
from memwarden.core.memory import Backend, Memory
from memwarden.memory.manifests.catalog import LoadedCatalog
from memwarden.storage.diagnostics import Diagnostic
from memwarden.storage.ports import DatabaseDiagnostics

Diagnostics = AsyncIterator[Diagnostic]


@dataclass(slots=True)
class DoctorContext:
    config: Config
    environ: Mapping[str, str]
    catalog: LoadedCatalog
    rules_are_sound: bool
    """Whether the offline check found no mistake."""
    home: DatabaseDiagnostics | None = None
    """Once it has answered."""
    backends: dict[Backend, DatabaseDiagnostics] = field(default_factory=dict)
    """The SQL ones that have answered."""
    with_vectors: list[DatabaseDiagnostics] = field(default_factory=list)
    dimensions: int = 0
    """Of the embedder's vectors, once it has made one."""

    @property
    def memories(self) -> Sequence[Memory]:
        return self.catalog.memories

    @property
    def named_policies(self) -> Mapping[str, str]:
        return {**self.catalog.named_policies, **self.config.policy.named_policies}

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.environ, self.config.secrets_dir)


Check = Callable[[DoctorContext], Diagnostics]
"""It may also raise SetupError or a Refusal, and log warnings, as the start of `serve` does."""
