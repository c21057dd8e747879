"""The `policy` and `guardians` sections of the configuration."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from memwarden.config.addresses import is_loopback_host
from memwarden.config.documents import WrongKey, typed
from memwarden.config.types import (
    ONE_OR_MORE,
    RESOURCE_NAME,
    ConfigSection,
    Count,
    Location,
    PolicyEntry,
    ResourceName,
    Seconds,
    SecretName,
    Text,
    Url,
    matching,
    policy_places,
    policy_refs,
)
from memwarden.core.decision import Hook
from memwarden.core.memory import PolicyRef
from memwarden.core.policy import SigningAlgorithm

# The `policy` section of the configuration.


class BundleKey(ConfigSection):
    file: Location | None = None
    secret: SecretName | None = None
    algorithm: SigningAlgorithm = "RS256"
    id: Text | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.file) == bool(self.secret):
            raise ValueError("needs either file or secret")
        return self


class BundleConfig(ConfigSection):
    url: Url | None = Field(default=None, repr=False)
    file: Location | None = None
    token_secret: SecretName | None = None
    poll_interval: Seconds = 30.0
    timeout: Seconds = 10.0
    keys: tuple[BundleKey, ...] = ()
    scope: str = ""
    allow_unsigned: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.url) == bool(self.file):
            raise ValueError("needs either url or file")
        for key in ("token_secret", "poll_interval", "timeout"):
            if self.file and key in self.model_fields_set:
                raise WrongKey("applies only to a url; remove it", key)
        if self.keys and self.allow_unsigned:
            raise WrongKey(
                "can't be set with keys, which refuse an unsigned bundle", "allow_unsigned"
            )
        if self.scope and not self.keys:
            raise WrongKey("is part of a signature, so it needs keys", "scope")
        if self.url and not (self.keys or self.allow_unsigned):
            raise WrongKey(
                "needs keys to verify the bundle with, or allow_unsigned: true to let whoever "
                "answers there set the policies",
                "url",
            )
        return self


class PolicyConfig(ConfigSection):
    entries: Annotated[tuple[PolicyEntry, ...], ONE_OR_MORE] = Field(default=(), alias="always")
    opa_url: Url | None = None
    opa_token_secret: SecretName | None = None
    timeout: Seconds = 1.0
    bundle: BundleConfig | None = None

    @property
    def always(self) -> tuple[PolicyRef, ...]:
        return policy_refs(self.entries)

    @property
    def named_policies(self) -> Mapping[str, str]:
        """Where each was named, as "file:line"."""
        return policy_places(self.entries)


POLICY_KEYS: Mapping[str, str] = {
    "policy": "Which policies always apply, and what runs them.",
    "policy.always": "Policies for every Memory, besides baseline: each a name, or name and mode.",
    "policy.always.name": "The package's name under memwarden.policies. A hyphen stands for _.",
    "policy.always.mode": "`shadow` records what the policy would do, and does nothing.",
    "policy.opa_url": "An OPA server to evaluate them on. By default they run in process.",
    "policy.opa_token_secret": "The secret that holds its bearer token.",
    "policy.timeout": "After this an evaluation fails, and the call is refused.",
    "policy.bundle": "An OPA bundle to follow, which loads together with `policies`.",
    "policy.bundle.url": "Where to poll for it.",
    "policy.bundle.file": "Its path, in place of a URL.",
    "policy.bundle.token_secret": "The secret that holds the URL's bearer token.",
    "policy.bundle.poll_interval": "How often the URL is asked.",
    "policy.bundle.timeout": "How long a download may take.",
    "policy.bundle.keys": "The bundle must be signed with one of these.",
    "policy.bundle.keys.file": "A public key or certificate in PEM form, or an HMAC secret.",
    "policy.bundle.keys.secret": "The secret that holds the key, in place of a file.",
    "policy.bundle.keys.algorithm": "The only algorithm that this key verifies.",
    "policy.bundle.keys.id": "If set, the signature must name this key id.",
    "policy.bundle.scope": "The scope that the signature must have.",
    "policy.bundle.allow_unsigned": "Accept a bundle from a URL without keys.",
}


# The `guardians` section of the configuration.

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


class GuardianConfig(ConfigSection):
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


GUARDIAN_KEYS: Mapping[str, str] = {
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
