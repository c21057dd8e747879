"""The `auth` section of the configuration."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from memwarden.app.addresses import http_address
from memwarden.app.documents import typed
from memwarden.app.settings import (
    ONE_OR_MORE,
    Location,
    Seconds,
    SecondsOrZero,
    SecretName,
    Section,
    Text,
    Url,
)
from memwarden.app.validation import WrongKey
from memwarden.domain.plaintext import is_loopback_host

_KEY_SOURCES = ("jwks_url", "jwks_file", "public_key_file", "key_secret", "discovery")

Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
    "HS256", "HS384", "HS512",
]  # fmt: skip


def _steps(value: object) -> object:
    """Dots lead into objects, except in a URI, which is how private claims are often named."""
    if not isinstance(value, str):
        return value
    return [value] if "/" in value or ":" in value else value.split(".")


ClaimPath = Annotated[tuple[Text, ...], Field(min_length=1), BeforeValidator(_steps)]


class ClaimNames(Section):
    """None means that this issuer's tokens don't carry it.

    The claims that restrict a caller can't be switched off.
    """

    org: ClaimPath | None = ("org",)
    user: ClaimPath | None = ("sub",)
    agent: ClaimPath = ("agent",)
    client: ClaimPath = ("client",)
    instance: ClaimPath | None = ("instance",)
    teams: ClaimPath | None = ("teams",)
    roles: ClaimPath | None = ("roles",)
    subagent: ClaimPath = ("subagent",)


class RequiredClaim(Section):
    """A claim's name alone, or with the value that it must have."""

    claim: ClaimPath
    value: object | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: object) -> object:
        return {"claim": data} if isinstance(data, str) else data

    @field_validator("value")
    @classmethod
    def _scalar(cls, value: object) -> object:
        if isinstance(value, list | dict):
            raise ValueError("must be a single value")
        return typed(value)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.refuse_empty("value")
        return self


class IssuerConfig(Section):
    issuer: Text
    audience: Annotated[tuple[Text, ...], Field(min_length=1), ONE_OR_MORE]
    jwks_url: Url | None = None
    jwks_file: Location | None = None
    public_key_file: Location | None = None
    key_secret: SecretName | None = None
    discovery: bool = False
    ca_file: Location | None = None
    algorithms: Annotated[tuple[Algorithm, ...], Field(min_length=1), ONE_OR_MORE] | None = None
    orgs: tuple[Text, ...] = ()
    any_org: bool = False
    roles: tuple[Text, ...] = ()
    any_team_admin: bool = False
    required_claims: tuple[RequiredClaim, ...] = ()
    claims: ClaimNames = Field(default_factory=ClaimNames)
    allow_without_workload: bool = False
    leeway: SecondsOrZero = 30.0
    allow_http: bool = False
    keys_refresh: Seconds = 300.0
    keys_max_age: Seconds = 3600.0
    keys_timeout: Seconds = 5.0

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if sum(bool(getattr(self, source)) for source in _KEY_SOURCES) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_KEY_SOURCES)}")
        if any(name.startswith("HS") != bool(self.key_secret) for name in self.algorithms or ()):
            raise WrongKey("HS algorithms go with key_secret, and no others do", "algorithms")
        if self.ca_file and not (self.jwks_url or self.discovery):
            raise WrongKey("goes with jwks_url or discovery", "ca_file")
        try:
            url = urlsplit(http_address(self.issuer) if self.discovery else self.jwks_url or "")
        except ValueError as error:
            raise WrongKey(f"{error}, for discovery", "issuer") from None
        if url.scheme == "http" and not (self.allow_http or is_loopback_host(url.hostname or "")):
            raise WrongKey(
                "anyone on the network could replace keys sent over http; use https, "
                "or set allow_http: true if a mesh protects the connection",
                "issuer" if self.discovery else "jwks_url",
            )
        if self.keys_max_age <= self.keys_refresh:
            raise WrongKey("must be longer than keys_refresh", "keys_max_age")
        if self.leeway > 300:
            raise WrongKey("must be at most 5m", "leeway")
        return self

    @model_validator(mode="after")
    def _check_orgs(self) -> Self:
        if bool(self.orgs) == self.any_org:
            raise WrongKey(
                "either list the orgs that this issuer may assert, or set any_org: true", "orgs"
            )
        if self.claims.org is None and len(self.orgs) != 1:
            raise WrongKey("may be null only when orgs lists exactly one org", "claims", "org")
        return self


class AuthConfig(Section):
    issuers: tuple[IssuerConfig, ...] = ()
    allow_dev_key_off_loopback: bool = False

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        seen: set[tuple[str, str]] = set()
        for index, entry in enumerate(self.issuers):
            pairs = {(entry.issuer, audience) for audience in entry.audience}
            if pairs & seen:
                raise WrongKey("repeats an earlier entry's issuer and audience", "issuers", index)
            seen |= pairs
        return self
