"""The smaller sections of the configuration."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, WithJsonSchema, model_validator

from memwarden.cards.vocabulary import Vocabulary
from memwarden.config import addresses
from memwarden.config.documents import WrongKey
from memwarden.config.types import (
    ONE_OR_MORE,
    ConfigSection,
    Count,
    Entity,
    Location,
    Seconds,
    SecretName,
    Text,
    Url,
    located,
    matching,
)
from memwarden.core.validation import MIB

# The keys of an HTTP side listener: all of the section `aos`, and part of `knowledge`.


class ListenerConfig(ConfigSection):
    listen: Annotated[str | None, located(addresses.listen_address)] = None
    cert_file: Location | None = None
    key_file: Location | None = None
    client_ca_file: Location | None = None
    allow_http: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("key_file", "client_ca_file"):
            if getattr(self, key) and not self.cert_file:
                raise WrongKey("needs cert_file", key)
        if self.cert_file:
            self.refuse_empty("client_ca_file")
        if self.listen is None:
            return self
        if self.listen.startswith("unix:"):
            raise WrongKey("must be HOST:PORT, such as 127.0.0.1:9000", "listen")
        if not (self.cert_file or self.allow_http or addresses.is_local(self.listen)):
            raise WrongKey(
                "anyone on the network could read the tokens and text sent here; set cert_file, "
                "or allow_http: true if a mesh protects the connection",
                "listen",
            )
        return self


# The `audit` section of the configuration.

_Sink = Annotated[
    Literal["stdout"] | Path,
    Field(union_mode="left_to_right"),
    located(lambda text, folder: text if text == "stdout" else addresses.absolute(text, folder)),
    WithJsonSchema({"type": "string"}),
]


class AuditConfig(ConfigSection):
    flush_interval: Seconds = 0.05
    max_backlog: Count = 10_000
    retention: Annotated[Seconds, Field(le=50 * 365 * 86_400)] | None = None
    sink: _Sink | None = None


AUDIT_KEYS: Mapping[str, str] = {
    "audit": "The audit log.",
    "audit.flush_interval": "How long the records of reads are gathered before they're written.",
    "audit.max_backlog": "Unwritten records at which reads are refused.",
    "audit.retention": "Records older than this are deleted. Unset, they're kept for ever.",
    "audit.sink": "A file, or `stdout`, that also gets each decision as a line of JSON.",
}


# The `cards` section of the configuration.

_Name = Annotated[
    str,
    matching(r"\w.{0,99}", "must start with a letter or a digit, and be at most 100 characters"),
]
_Names = dict[_Name, Annotated[list[_Name], ONE_OR_MORE] | None]


class VocabularyConfig(ConfigSection):
    systems: _Names = Field(default_factory=dict)
    families: _Names = Field(default_factory=dict)
    resource_types: _Names = Field(default_factory=dict)
    operations: _Names = Field(default_factory=dict)
    environments: _Names = Field(default_factory=dict)


class CardsConfig(ConfigSection):
    vocabulary: VocabularyConfig = Field(default_factory=VocabularyConfig)

    def build_vocabulary(self) -> Vocabulary:
        tables = {
            kind: {str(name): [str(each) for each in also or ()] for name, also in names.items()}
            for kind, names in self.vocabulary
        }
        return Vocabulary(**tables)


CARD_KEYS: Mapping[str, str] = {
    "cards": "Scenario cards.",
    "cards.vocabulary": "Names for anchors, beside the built-in ones.",
    "cards.vocabulary.systems": "Each system's name, with its synonyms.",
    "cards.vocabulary.families": "Each service family's name, with its systems.",
    "cards.vocabulary.resource_types": "Each resource type's name, with its synonyms.",
    "cards.vocabulary.operations": "Each operation's name, with its synonyms. A new one writes.",
    "cards.vocabulary.environments": "Each environment's name, with its synonyms.",
}


# The `knowledge` section of the configuration.


class KnowledgeConfig(ListenerConfig):
    repository_bytes: Count = 64 * MIB
    cache_bytes: Count = 128 * MIB


KNOWLEDGE_KEYS: Mapping[str, str] = {
    "knowledge": "The git repositories of knowledge files.",
    "knowledge.listen": "HOST:PORT for `git clone`, `pull` and `push`. Without it they are off.",
    "knowledge.cert_file": "A PEM certificate, with which it serves https.",
    "knowledge.key_file": "That certificate's key, if it isn't in cert_file.",
    "knowledge.client_ca_file": "Callers must also show a certificate signed by one of these.",
    "knowledge.allow_http": "Allow plain http off loopback.",
    "knowledge.repository_bytes": "The size of one repository, packed and with its history.",
    "knowledge.cache_bytes": "The memory in which a sidecar keeps the repositories last used.",
}


# The `kubernetes` section of the configuration.

NAMESPACE = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
NAMESPACE_RULE = "must be a Kubernetes namespace: lower-case letters and digits, with '-' between"

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class KubernetesConfig(ConfigSection):
    watch: bool = False
    namespaces: Annotated[
        tuple[Annotated[str, matching(NAMESPACE, NAMESPACE_RULE)], ...], ONE_OR_MORE
    ] = ()
    api_server: Url | None = None
    token_file: Location = _ACCOUNT / "token"
    ca_file: Location = _ACCOUNT / "ca.crt"
    timeout: Seconds = 10.0
    write_status: bool = True
    status_interval: Seconds = 30.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        url = urlsplit(self.api_server or "https://")
        if url.scheme != "https" or url.query or url.fragment:
            raise WrongKey("must be https://HOST:PORT, as a token is sent to it", "api_server")
        # Else the resources would be ignored, and the open built-in Memories served in their place.
        if self.model_fields_set and "watch" not in self.model_fields_set:
            raise WrongKey("say whether Memory resources are followed: true or false", "watch")
        return self


KUBERNETES_KEYS: Mapping[str, str] = {
    "kubernetes": "Memory resources in a Kubernetes API server.",
    "kubernetes.watch": "Serve them, and follow their changes. No Memory is built in then.",
    "kubernetes.namespaces": "Whose resources to serve. By default the sidecar's `namespace`.",
    "kubernetes.api_server": "Its https URL. By default the one that a pod's variables name.",
    "kubernetes.token_file": "The service account's token. It's read for each request.",
    "kubernetes.ca_file": "The CAs that vouch for the API server.",
    "kubernetes.timeout": "How long a request may take.",
    "kubernetes.write_status": "Offer to write each resource's phase and itemCount.",
    "kubernetes.status_interval": "How often the one sidecar that writes them counts the items.",
}


# The `memorize` section of the configuration.


class MemorizeConfig(ConfigSection):
    endpoint: Url | None = None
    model: Text | None = None
    key_secret: SecretName | None = None
    timeout: Seconds = 30.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.endpoint and not self.model:
            raise WrongKey("needs model, the model to ask for", "endpoint")
        for key in ("model", "key_secret"):
            if getattr(self, key) and not self.endpoint:
                raise WrongKey("needs endpoint, such as https://api.openai.com/v1", key)
        return self


MEMORIZE_KEYS: Mapping[str, str] = {
    "memorize": "The language model that MemorizeSession asks.",
    "memorize.endpoint": "The base URL of an OpenAI-compatible chat API. Unset, rules are used.",
    "memorize.model": "The model to ask for.",
    "memorize.key_secret": "The name of the secret that holds the endpoint's API key.",
    "memorize.timeout": "How long the model may take over one transcript, with retries.",
}


# The `health`, `metrics` and `tracing` sections of the configuration.


def _host_and_port(text: str, folder: Path) -> str:
    if text.startswith("unix:"):
        raise ValueError("must be HOST:PORT, such as 0.0.0.0:9090")
    return addresses.listen_address(text, folder)


_Listen = Annotated[str | None, located(_host_and_port)]


class HealthConfig(ConfigSection):
    listen: _Listen = None
    interval: Seconds = 2.0
    timeout: Seconds = 3.0


class MetricsConfig(ConfigSection):
    listen: _Listen = None


class TracingConfig(ConfigSection):
    endpoint: Url | None = None
    ca_file: Location | None = None
    headers_secret: SecretName | None = None
    service_name: Text = "memwarden"
    sample_ratio: Annotated[float, Field(ge=0, le=1)] = 1.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        url = urlsplit(self.endpoint or "")
        if url.path.strip("/") or url.query or url.fragment:
            problem = "is for OTLP over gRPC, so it takes no path: use http://collector:4317"
            raise WrongKey(problem, "endpoint")
        if self.ca_file and url.scheme != "https":
            raise WrongKey("needs an https:// endpoint", "ca_file")
        return self


OBSERVABILITY_KEYS: Mapping[str, str] = {
    "health": "Readiness and liveness, on grpc.health.v1.",
    "health.listen": "A HOST:PORT that serves health checks alone, in plain text, for probes.",
    "health.interval": "How often the home database and the policies are tried.",
    "health.timeout": "How long each gets to answer.",
    "metrics": "Prometheus metrics.",
    "metrics.listen": "The HOST:PORT that serves /metrics, over plain HTTP.",
    "tracing": "OpenTelemetry spans.",
    "tracing.endpoint": "A collector that takes OTLP over gRPC, such as http://collector:4317.",
    "tracing.ca_file": "The CAs that vouch for an https:// collector, in place of the usual ones.",
    "tracing.headers_secret": "The secret that holds headers for the collector, as a=1,b=2.",
    "tracing.service_name": "The service.name of the spans.",
    "tracing.sample_ratio": "The share of the calls that come with no trace that start one.",
}


# The `overload` section of the configuration.

_Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class OverloadConfig(ConfigSection):
    principal_rate: _Rate | None = None
    org_rate: _Rate | None = None
    burst: Seconds = 2.0
    max_running: Count = 32
    max_waiting: Annotated[int, Field(ge=0)] = 512
    max_wait: Seconds = 5.0


OVERLOAD_KEYS: Mapping[str, str] = {
    "overload": "Rate limits, and the queue of calls. Each worker counts for itself.",
    "overload.principal_rate": (
        "The calls a second that one principal may make. A batch counts by its drafts."
    ),
    "overload.org_rate": "The calls a second that one org may make. A batch counts by its drafts.",
    "overload.burst": "How much unused time a caller may save up, and spend at once.",
    "overload.max_running": "The calls that are worked on at once.",
    "overload.max_waiting": "The calls that may wait for their turn.",
    "overload.max_wait": "How long a call may wait: at most a third of the time to its deadline.",
}


# The `pii` section of the configuration.


def _model_or_folder(text: str, folder: Path) -> str:
    is_path = text.startswith(("/", ".", "~")) or (folder / text).is_dir()
    return str(addresses.absolute(text, folder)) if is_path else text


class RecognizerConfig(ConfigSection):
    entity: Entity
    patterns: Annotated[tuple[Text, ...], ONE_OR_MORE] = ()
    words: tuple[Text, ...] = Field(default=(), repr=False)
    context: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _finds_something(self) -> Self:
        if not self.patterns and not self.words:
            raise ValueError("needs patterns or words")
        return self


class PiiConfig(ConfigSection):
    recognizers: tuple[RecognizerConfig, ...] = ()
    allow: tuple[Text, ...] = Field(default=(), repr=False)
    names_model: Annotated[str, located(_model_or_folder)] = "dslim/bert-base-NER"
    timeout: Seconds = 5.0


PII_KEYS: Mapping[str, str] = {
    "pii": "Finding personal data.",
    "pii.recognizers": "Your own recognizers.",
    "pii.recognizers.entity": "What it finds, in upper snake case, such as EMPLOYEE_ID.",
    "pii.recognizers.patterns": "In RE2's syntax, and in single quotes.",
    "pii.recognizers.words": "Words to find.",
    "pii.recognizers.context": "If given, a match counts only near one of these words.",
    "pii.allow": "Values that are never treated as personal data.",
    "pii.names_model": "Finds PERSON, LOCATION and ORGANIZATION: a name on the hub, or a folder.",
    "pii.timeout": "After this a scan fails, and the call is refused. For names, per 4 KiB.",
}
