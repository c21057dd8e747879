"""The sidecar's configuration. Durations are in seconds, and paths are absolute."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, field_validator, model_validator

from memwarden.config import addresses
from memwarden.config.addresses import postgres_url
from memwarden.config.auth import AuthConfig, MeshConfig, TlsConfig, WorkloadsConfig
from memwarden.config.documents import (
    Document,
    Mistake,
    Mistakes,
    Position,
    Scalar,
    StrictModel,
    WrongKey,
    key_paths,
    nearest,
    parse,
    read_text,
    split,
    validate,
)
from memwarden.config.files import default_state_dir
from memwarden.config.gate import GuardianConfig, PolicyConfig
from memwarden.config.secrets import Secrets
from memwarden.config.sections import (
    AuditConfig,
    CardsConfig,
    HealthConfig,
    KnowledgeConfig,
    KubernetesConfig,
    ListenerConfig,
    MemorizeConfig,
    MetricsConfig,
    OverloadConfig,
    PiiConfig,
    TracingConfig,
)
from memwarden.config.types import (
    ONE_OR_MORE,
    ConfigSection,
    Count,
    Location,
    ResourceName,
    Seconds,
    SecondsOrZero,
    SecretName,
    Url,
    located,
)
from memwarden.core.errors import SetupError
from memwarden.core.ranking import DEFAULT_WEIGHTS, FusionMode, Ranking
from memwarden.core.scopes import Tier
from memwarden.core.validation import KIB, MIB, Limits

logger = logging.getLogger(__name__)

# One document from the file, the environment and the flags, each beating the one before.

_Key: TypeAlias = tuple[str, ...]
_Layer: TypeAlias = dict[_Key, tuple[object, Position]]

_PREFIX = "MEMWARDEN_"
_SEPARATORS = {
    ("listen",): ",",
    ("mesh", "listen"): ",",
    ("mesh", "proxy_ids"): ",",
    ("memories",): os.pathsep,
    ("policies",): os.pathsep,
    ("policy", "always"): ",",
    ("kubernetes", "namespaces"): ",",
    ("encryption", "other_key_secrets"): ",",
}
_FILE_ONLY = (
    ("guardians",),
    ("auth", "issuers"),
    ("workloads", "rules"),
    ("policy", "bundle", "keys"),
    ("pii", "recognizers"),
    ("pii", "allow"),
    ("cards", "vocabulary"),
)
_NESTED_FLAGS = {"allow_dev_key_off_loopback": ("auth", "allow_dev_key_off_loopback")}
_DATABASE_KEYS = ("database", "database_secret")
_NOT_SETTINGS = re.compile(r"_SECRET_|_SERVICE_|_PORT(_|$)")


def gather(
    model: type[StrictModel],
    file: Path | None,
    flags: Mapping[str, object],
    environ: Mapping[str, str],
) -> Document:
    document = _from_file(file) if file else Document({}, {(): Position("configuration")})
    for layer in (_from_environment(model, environ), _from_flags(flags)):
        _apply(layer, document)
    return document


def _from_file(file: Path) -> Document:
    documents = [parse(*part) for part in split(read_text(file), file)]
    filled = [document for document in documents if document.data is not None]
    if len(filled) > 1:
        problem = "a second document starts here; manifests go in files listed under memories"
        raise Mistakes(Mistake(filled[1].place_of(()), (), problem))
    if not filled:
        logger.warning("%s holds no settings, so the defaults apply", file)
        return Document({}, {(): Position(str(file))})
    return filled[0]


def _from_environment(model: type[StrictModel], environ: Mapping[str, str]) -> _Layer:
    variables = {
        _PREFIX + joint.join(key).upper(): key for key in _settable(model) for joint in ("_", "__")
    }
    layer: _Layer = {}
    for name in sorted(environ):
        if not name.startswith(_PREFIX) or not (text := environ[name].strip()):
            continue
        if (key := variables.get(name)) is None:
            _warn_if_misspelt(name, variables)
            continue
        place = Position(name)
        if key in _FILE_ONLY:
            raise Mistakes(Mistake(place, key, "can only be set in the configuration file"))
        value: object = Scalar.at(place, text)
        if key in _SEPARATORS:
            parts = (part.strip() for part in text.split(_SEPARATORS[key]))
            value = [Scalar.at(place, part) for part in parts if part]
        if key in layer and layer[key][0] != value:
            raise Mistakes(Mistake(place, key, f"disagrees with {layer[key][1]}; unset one"))
        layer[key] = (value, place)
    return layer


def _settable(model: type[StrictModel]) -> Iterator[_Key]:
    keys = list(key_paths(model))
    lists = {*_SEPARATORS, *_FILE_ONLY}
    sections = {key[:-1] for key in keys} - lists
    for key in keys:
        if key not in sections and not any(key[:n] in lists for n in range(len(key))):
            yield key


def _warn_if_misspelt(name: str, variables: Mapping[str, _Key]) -> None:
    # Only a warning: the client's variables and Kubernetes' service links share the prefix.
    settings = (variable.removeprefix(_PREFIX) for variable in variables)
    close = nearest(name.removeprefix(_PREFIX), settings, cutoff=0.85)
    if close and not _NOT_SETTINGS.search(name):
        logger.warning(
            "%s is not a setting and is ignored; did you mean %s?", name, _PREFIX + close
        )


def _from_flags(flags: Mapping[str, object]) -> _Layer:
    return {
        _NESTED_FLAGS.get(name, (name,)): (value, Position("--" + name.replace("_", "-")))
        for name, value in flags.items()
        if value not in (None, "", [], ())
    }


def _apply(layer: _Layer, document: Document) -> None:
    if isinstance(document.data, dict) and any((name,) in layer for name in _DATABASE_KEYS):
        for name in _DATABASE_KEYS:  # Two ways to give one setting: either replaces both.
            document.data.pop(name, None)
    for key, (value, place) in layer.items():
        section = document.data
        for step in key[:-1]:
            if isinstance(section, dict):
                if section.get(step) is None:
                    section[step] = {}
                section = section[step]
        if isinstance(section, dict):  # Otherwise the file is wrong, which validation reports.
            section[key[-1]] = value
            for replaced in [known for known in document.places if known[: len(key)] == key]:
                del document.places[replaced]
            document.places[key] = place


_RANKING = Ranking()
_LIMITS = Limits()

Weight = Annotated[float, Field(gt=0)]


class Weights(ConfigSection):
    execution: Weight = DEFAULT_WEIGHTS[Tier.EXECUTION]
    instance: Weight = DEFAULT_WEIGHTS[Tier.INSTANCE]
    personal: Weight = DEFAULT_WEIGHTS[Tier.PERSONAL]
    client: Weight = DEFAULT_WEIGHTS[Tier.CLIENT]
    worker: Weight = DEFAULT_WEIGHTS[Tier.WORKER]
    team: Weight = DEFAULT_WEIGHTS[Tier.TEAM]
    org: Weight = DEFAULT_WEIGHTS[Tier.ORG]
    system: Weight = DEFAULT_WEIGHTS[Tier.SYSTEM]


def _model_or_folder(text: str, folder: Path) -> str | None:
    if text.lower() in ("none", "null"):
        return None
    if text.startswith((".", "/", "~")) or (folder / text).is_dir():
        return str(addresses.absolute(text, folder))
    return text


class MemoryConfig(ConfigSection):
    embedding_model: Annotated[str | None, located(_model_or_folder)] = "Xenova/all-MiniLM-L6-v2"
    embedding_endpoint: Url | None = None
    embedding_key_secret: SecretName | None = None
    embedding_dimensions: Count | None = None
    embedding_timeout: Seconds = 10.0
    embedding_threads: Count | None = None
    search_limit: Annotated[int, Field(ge=1, le=1000)] = _RANKING.search_limit
    weights: Weights = Field(default_factory=Weights)
    fusion: FusionMode = _RANKING.fusion
    rrf_k: Weight = _RANKING.rrf_k
    vector_weight: Annotated[float, Field(ge=0)] = _RANKING.vector_weight
    keyword_weight: Annotated[float, Field(ge=0)] = _RANKING.keyword_weight
    rerank_model: Annotated[str | None, located(_model_or_folder)] = None
    rerank_depth: Annotated[int, Field(ge=2, le=200)] = 30
    hnsw_threshold: Count = 4000
    index_timeout: Seconds = 2.0
    vector_cache_bytes: Annotated[int, Field(ge=0)] = 64 * MIB
    auto_memorize: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _served_models_are_names(
        cls, data: object, handler: ModelWrapValidatorHandler[Self]
    ) -> Self:
        """An endpoint's model is sent as it was typed, even if it looks like a folder."""
        config = handler(data)
        if isinstance(data, dict) and config.embedding_endpoint and config.embedding_model:
            if "embedding_model" not in data:
                raise WrongKey("needs embedding_model, the model to ask for", "embedding_endpoint")
            return config.model_copy(update={"embedding_model": str(data["embedding_model"])})
        return config

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.embedding_model or "").startswith(
            "text-embedding-"
        ) and not self.embedding_endpoint:
            raise WrongKey(
                "this model is served by an API; set memory.embedding_endpoint, "
                "such as https://api.openai.com/v1",
                "embedding_model",
            )
        if not self.vector_weight and not self.keyword_weight:
            raise WrongKey("can't be 0 while vector_weight is 0 too", "keyword_weight")
        return self


class LimitsConfig(ConfigSection):
    content_bytes: Annotated[int, Field(ge=1, le=256 * KIB)] = _LIMITS.content_bytes
    # Upper bounds keep one item within a reply, and nesting within what protobuf parses.
    fields_bytes: Annotated[int, Field(ge=1, le=256 * KIB)] = _LIMITS.fields_bytes
    fields_depth: Annotated[int, Field(ge=1, le=30)] = _LIMITS.fields_depth
    query_bytes: Count = _LIMITS.query_bytes
    key_bytes: Annotated[int, Field(ge=1, le=KIB)] = _LIMITS.key_bytes
    batch_drafts: Annotated[int, Field(ge=1, le=500)] = _LIMITS.batch_drafts
    request_bytes: Annotated[int, Field(ge=1, le=64 * MIB)] = _LIMITS.request_bytes
    file_bytes: Annotated[int, Field(ge=1, le=2 * MIB)] = _LIMITS.file_bytes
    page_size: Count = _LIMITS.page_size


class EncryptionConfig(ConfigSection):
    key_secret: SecretName = "master-key"
    other_key_secrets: Annotated[tuple[SecretName, ...], ONE_OR_MORE] = ()


class WatchConfig(ConfigSection):
    send_timeout: Seconds = 30.0
    poll_interval: Seconds = 0.1
    max_streams: Count = 1000


class Config(ConfigSection):
    listen: Annotated[
        tuple[Annotated[str, located(addresses.listen_address)], ...],
        Field(min_length=1),
        ONE_OR_MORE,
    ] = ("127.0.0.1:50051",)
    allow_plaintext: bool = False
    workers: Annotated[int, Field(ge=1, le=64)] = 1
    state_dir: Location
    database: Annotated[str | None, located(addresses.database_address)] = Field(
        default=None, repr=False
    )
    database_secret: SecretName | None = None
    pool_size: Count = 10
    database_timeout: Seconds = 10.0
    database_pooler: Literal["auto", "transaction", "none"] = "auto"
    auto_migrate: bool = True
    memories: Annotated[tuple[Location, ...], ONE_OR_MORE] = ()
    policies: Annotated[tuple[Location, ...], ONE_OR_MORE] = ()
    namespace: ResourceName = "default"
    secrets_dir: Location | None = None
    shutdown_grace: SecondsOrZero = 10.0
    sweep_interval: Seconds = 5.0
    background_interval: Seconds = 1.0
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    pii: PiiConfig = Field(default_factory=PiiConfig)
    guardians: tuple[GuardianConfig, ...] = ()
    aos: ListenerConfig = Field(default_factory=ListenerConfig)
    limits_section: LimitsConfig = Field(default_factory=LimitsConfig, alias="limits")
    cards: CardsConfig = Field(default_factory=CardsConfig)
    memorize: MemorizeConfig = Field(default_factory=MemorizeConfig)
    knowledge: KnowledgeConfig = Field(default_factory=KnowledgeConfig)
    audit: AuditConfig = Field(default_factory=AuditConfig)
    encryption: EncryptionConfig = Field(default_factory=EncryptionConfig)
    watch: WatchConfig = Field(default_factory=WatchConfig)
    auth: AuthConfig = Field(default_factory=AuthConfig)
    tls: TlsConfig = Field(default_factory=TlsConfig)
    mesh: MeshConfig = Field(default_factory=MeshConfig)
    workloads: WorkloadsConfig = Field(default_factory=WorkloadsConfig)
    kubernetes: KubernetesConfig = Field(default_factory=KubernetesConfig)
    health: HealthConfig = Field(default_factory=HealthConfig)
    metrics: MetricsConfig = Field(default_factory=MetricsConfig)
    tracing: TracingConfig = Field(default_factory=TracingConfig)
    overload: OverloadConfig = Field(default_factory=OverloadConfig)
    _file: Path | None = PrivateAttr(None)

    @field_validator("log_level", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.database and self.database_secret:
            raise WrongKey("is another way to give database; keep one", "database_secret")
        if self.mesh.listen and not self.workloads.rules:
            raise WrongKey("needs workloads.rules, or every call is refused", "mesh", "listen")
        names = [guardian.name for guardian in self.guardians]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise WrongKey("an earlier guardian has this name", "guardians", index, "name")
        return self

    @property
    def file(self) -> Path | None:
        """The file that it was read from."""
        return self._file

    @property
    def grpc_addresses(self) -> tuple[str, ...]:
        return (*self.listen, *self.mesh.listen)

    @property
    def plaintext_problem(self) -> str:
        """Why `serve` won't listen where it's told to, if it won't."""
        exposed = [address for address in self.listen if not addresses.is_local(address)]
        if not exposed or self.tls.cert_file or self.allow_plaintext:
            return ""
        return (
            f"listen: anyone on the network could read the tokens and text sent to {exposed[0]}; "
            "set tls.cert_file, or allow_plaintext (--allow-plaintext) if a mesh or a private "
            "network protects the connection"
        )

    @property
    def trusts_dev_key(self) -> bool:
        return not (self.auth.issuers or self.workloads.rules)

    @property
    def limits(self) -> Limits:
        return Limits(**dict(self.limits_section))

    def ranking(self) -> Ranking:
        memory = self.memory
        return Ranking(
            search_limit=memory.search_limit,
            fusion=memory.fusion,
            rrf_k=memory.rrf_k,
            vector_weight=memory.vector_weight,
            keyword_weight=memory.keyword_weight,
            weights={Tier(tier): weight for tier, weight in memory.weights},
        )

    def database_url(self, secrets: Secrets) -> str | None:
        """From `database` or `database_secret`. None means SQLite in the state directory."""
        url = self.database
        if self.database_secret is not None:
            secret = secrets.read(self.database_secret, "database_secret")
            try:
                url = addresses.database_address(secret.strip(), Path())
            except ValueError as error:
                raise SetupError(f"database_secret: the secret's value {error}") from None
        return postgres_url(url, os.environ) if url and url.startswith("postgres") else url


def load_config(
    file: Path | None, flags: Mapping[str, object], environ: Mapping[str, str]
) -> Config:
    """Flags beat MEMWARDEN_* variables, which beat the file. Raises SetupError."""
    if file is None and environ.get("MEMWARDEN_CONFIG"):
        file = Path(environ["MEMWARDEN_CONFIG"])
    try:
        config = validate(Config, config_document(file, flags, environ))
    except Mistakes as mistakes:
        raise SetupError(str(mistakes)) from None
    config._file = file and file.expanduser().absolute()
    return config


def config_document(
    file: Path | None, flags: Mapping[str, object], environ: Mapping[str, str]
) -> Document:
    document = gather(Config, file, flags, environ)
    if isinstance(document.data, dict) and document.data.get("state_dir") is None:
        document.data["state_dir"] = default_state_dir(environ)
    return document
