"""The `guardians` section of the configuration."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from memwarden.app.documents import typed
from memwarden.app.settings import (
    ONE_OR_MORE,
    RESOURCE_NAME,
    Count,
    Location,
    ResourceName,
    Seconds,
    SecretName,
    Section,
    Url,
    matching,
)
from memwarden.app.validation import WrongKey
from memwarden.domain.decision import Hook
from memwarden.domain.plaintext import is_loopback_host

_TLS_KEYS = ("ca_file", "cert_file", "key_file")
_OWN_KEYS = {
    "python": ("import", "path", "options"),
    "aos": ("url", "token_secret", *_TLS_KEYS, "allow_http", "ping_interval"),
}

ImportPath = Annotated[
    str, matching(r"\w+(\.\w+)*:\w+(\.\w+)*", "must look like package.module:attribute")
]
MemoryName = Annotated[
    str,
    matching(
        f"({RESOURCE_NAME.pattern}/)?{RESOURCE_NAME.pattern}",
        "must be a Memory's name, or namespace/name",
    ),
]


class GuardianConfig(Section):
    type: Literal["python", "aos"]
    name: ResourceName
    timeout: Seconds = 1.0
    memories: Annotated[tuple[MemoryName, ...], Field(min_length=1), ONE_OR_MORE] | None = None
    hooks: Annotated[tuple[Hook, ...], Field(min_length=1), ONE_OR_MORE] = tuple(Hook)
    on_failure: Literal["deny", "allow"] = "deny"
    breaker_failures: Count = 10  # more than the attempts of one call by a client that retries
    breaker_cooldown: Seconds = 2.0
    import_path: ImportPath | None = Field(default=None, alias="import")
    options: Annotated[dict[str, object], BeforeValidator(typed)] = Field(default={}, repr=False)
    url: Url | None = None
    token_secret: SecretName | None = None
    ca_file: Location | None = None
    cert_file: Location | None = None
    key_file: Location | None = None
    allow_http: bool = False
    ping_interval: Seconds = 5.0

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        other = "aos" if data.get("type") == "python" else "python"
        for key in _OWN_KEYS[other] if data.get("type") in tuple(_OWN_KEYS) else ():
            if data.get(key) is not None:
                raise WrongKey(f"is only for a guardian of the type {other}", key)
        if "path" in data and "import" in data:
            raise WrongKey("is another name for import; keep one", "path")
        return {"import" if key == "path" else key: value for key, value in data.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.import_path or self.url):
            raise WrongKey("is required", "url" if self.type == "aos" else "import")
        if self.key_file and not self.cert_file:
            raise WrongKey("needs cert_file", "key_file")
        url = urlsplit(self.url or "")
        if url.scheme != "http":
            return self
        for key in _TLS_KEYS:
            if getattr(self, key):
                raise WrongKey("needs an https:// url", key)
        if not (self.allow_http or is_loopback_host(url.hostname or "")):
            raise WrongKey(
                "anyone on the network could read items and forge rulings sent over http; "
                "use https, or set allow_http: true if a mesh protects the connection",
                "url",
            )
        return self


DESCRIPTIONS: Mapping[str, str] = {
    "guardians": "Your own checks, run in this order.",
    "guardians.type": "python runs in the sidecar. aos is asked over HTTP.",
    "guardians.name": "Unique. It appears in decisions and audit records.",
    "guardians.timeout": "After this the review has failed.",
    "guardians.memories": "The Memories that it guards. By default all.",
    "guardians.hooks": "memoryStore, memoryContextRetrieval, or by default both.",
    "guardians.on_failure": "`allow` lets a call go on without it, which is audited and counted.",
    "guardians.breaker_failures": "After this many failures in a row it's no longer asked.",
    "guardians.breaker_cooldown": "How long until it's then tried again.",
    "guardians.import": "For python: package.module:attribute.",
    "guardians.path": "Another name for `import`.",
    "guardians.options": "For python: passed to the guardian.",
    "guardians.url": "For aos: where it answers, over https or on loopback.",
    "guardians.token_secret": "For aos: the secret that holds its bearer token.",
    "guardians.ca_file": "For aos: the PEM certificates to trust, in place of the system's.",
    "guardians.cert_file": "For aos: the sidecar's PEM certificate, for mutual TLS.",
    "guardians.key_file": "For aos: that certificate's key, if it isn't in cert_file.",
    "guardians.allow_http": "For aos: allow a plain http url off loopback.",
    "guardians.ping_interval": "For aos: how often it's pinged.",
    "aos": "The HTTP listener on which the sidecar is an AOS guardian.",
    "aos.listen": "HOST:PORT. Without it the listener is off.",
    "aos.cert_file": "A PEM certificate, with which it serves https.",
    "aos.key_file": "That certificate's key, if it isn't in cert_file.",
    "aos.client_ca_file": "Callers must also show a certificate signed by one of these.",
    "aos.allow_http": "Allow plain http off loopback.",
}
