"""Checks configuration, manifests and policies with no database, network, secret or state."""

import asyncio
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from memwarden.config.addresses import is_local
from memwarden.config.config import Config, config_document
from memwarden.config.documents import (
    Document,
    Mistakes,
    nearest,
    parse,
    read_text,
    split,
    validate,
)
from memwarden.config.gate import BundleConfig
from memwarden.config.secrets import Secrets
from memwarden.config.sections import PiiConfig
from memwarden.core.errors import SetupError
from memwarden.core.memory import Memory
from memwarden.core.pii import DEFAULT, MODELLED
from memwarden.memory.manifests.catalog import MANIFEST_KEYS, is_foreign, load_catalog, require_path
from memwarden.memory.manifests.model import Home
from memwarden.pii.names.loader import require_extra
from memwarden.pii.scanner import CustomRecognizer, PresidioScanner, custom_rules
from memwarden.policy import opa
from memwarden.policy.bundle.archive import read_packed
from memwarden.policy.bundle.keys import read_trust
from memwarden.policy.bundle.reading import read_bundle
from memwarden.policy.engine import Policies, read_sources
from memwarden.policy.program import Assembler, read_shipped
from memwarden.policy.source import PolicyFile

logger = logging.getLogger(__name__)

# Read from the text, so that names are checked without opa, and beside a file that won't parse.
_PACKAGE = re.compile(r'^[ \t]*package\s+memwarden\.policies(?:\.|\[")(\w+)(?![\w.])', re.MULTILINE)

_NO_STATE = {"XDG_STATE_HOME": "/"}  # It is never opened, and a build's user may have no home.
_MANIFEST_KEY = re.compile(rf"""\b({"|".join(MANIFEST_KEYS)})["']?\s*:""")


def known_entities(config: PiiConfig) -> frozenset[str]:
    return PresidioScanner().known_entities | {each.entity for each in config.recognizers}


def _recognizer_mistakes(config: PiiConfig, document: Document) -> Iterator[str]:
    for index, each in enumerate(config.recognizers):
        recognizer = CustomRecognizer(each.entity, each.patterns, each.words, each.context)
        try:
            custom_rules(recognizer, f"pii.recognizers[{index}]")
        except SetupError as error:
            # The message starts with the key, such as pii.recognizers[0].patterns[1].
            steps = re.findall(r"\w+", str(error).split()[0])
            key = tuple(int(step) if step.isdecimal() else step for step in steps)
            yield f"{document.place_of(key)}: {error}"


def _warn_if_names_are_missing(config: PiiConfig, memories: Sequence[Memory]) -> None:
    """No mistake, since the sidecar may run from another installation than this check."""
    by_default = any(each.entity in MODELLED for each in config.recognizers)
    for memory in memories:
        entities = {DEFAULT} if memory.pii_entities is None else memory.pii_entities
        if MODELLED & entities or (by_default and DEFAULT in entities):
            try:
                require_extra()
            except SetupError as error:
                logger.warning("Memory %s would refuse calls here: %s", memory.id, error)


def policy_mistakes(
    paths: Sequence[Path],
    named: Mapping[str, str],
    *,
    remote: bool,
    by_name: bool,
    bundle: BundleConfig | None = None,
) -> Iterator[str]:
    """`remote` means that an OPA server runs them, which may have policies of its own."""
    try:
        bundled = _bundled(bundle)
        sources = [*read_sources(paths), *bundled]
    except SetupError as error:
        yield str(error)
        return
    texts = [each.text for each in sources] + [each.text for each in read_shipped().modules]
    known = {name for text in texts for name in _PACKAGE.findall(text)}
    for name, place in named.items():
        if name in known or not by_name:
            continue
        if bundle and bundle.url:
            logger.warning("%s: no file has the policy %r, so the bundle must", place, name)
        elif remote:
            logger.warning("%s: no file has the policy %r, so the OPA server must", place, name)
        elif close := nearest(name, known, cutoff=0.8):
            yield f"{place}: unknown policy {name!r}; did you mean {close}?"
        else:
            fix = f"give --policies a file with `package memwarden.policies.{name}`"
            yield f"{place}: unknown policy {name!r}; {fix}"

    if sources and bundle and bundle.url:
        logger.warning("only the policies' names were checked, since the bundle isn't fetched")
    elif any(not each.origin for each in sources) and not opa.installed():
        logger.warning("only the policies' names were checked, since `opa` is not on the PATH")
    elif sources:
        used = {name: named.get(name, "") for name in known if name in named or not by_name}
        try:
            _compile(sources) if remote else asyncio.run(_load(paths, used, bundled))
        except SetupError as error:
            # opa goes on, in indented lines, about the mistake before.
            yield from re.split(r"\n(?=\S)", str(error))


def _bundled(bundle: BundleConfig | None) -> list[PolicyFile]:
    if not (bundle and bundle.file):
        return []
    if secret := any(key.secret for key in bundle.keys):
        logger.warning("%s: its signature wasn't checked, since no secret is read", bundle.file)
    trust = None if secret else read_trust(bundle, Secrets({}))
    sources = read_bundle(str(bundle.file), read_packed(bundle.file), trust)
    # `serve` does check it then, so the load mustn't warn that nothing will.
    origin = sources[0].origin
    if secret and origin:
        return [replace(s, origin=replace(origin, unchecked_signature=False)) for s in sources]
    return sources


async def _load(
    paths: Sequence[Path], named: Mapping[str, str], bundled: Sequence[PolicyFile]
) -> None:
    policies = Policies(paths)
    try:
        await policies.load(named, bundled)
    finally:
        await policies.close()


def _compile(sources: Sequence[PolicyFile]) -> None:
    """Not for the embedded engine, which lacks some built-in functions that a server has."""
    shipped = read_shipped()
    program = Assembler(shipped).assemble(sources)
    if opa.installed():
        opa.check(program.modules, shipped.schema)
    for warning in program.warnings:
        logger.warning("%s", warning)


@dataclass(slots=True)
class ValidationReport:
    mistakes: list[str] = field(default_factory=list)
    configurations: int = 0
    memories: set[str] = field(default_factory=set)
    """The ids of those that manifests declare."""


def check(
    paths: Sequence[Path],
    file: Path | None,
    flags: Mapping[str, Sequence[Path]],
    environ: Mapping[str, str],
) -> ValidationReport:
    """`file`, `flags` and `environ` mean what they do to `serve`, and `paths` add to them.

    Warnings are logged.
    """
    files = [file] if file else []
    manifests, rego = [], []
    for path in paths:
        if path.name.lower().endswith((".rego", ".tar.gz", ".tgz")):
            rego.append(path)
        elif _is_configuration(path):
            files.append(path)
        else:
            manifests.append(path)
            if os.path.isdir(path) and any(path.rglob("*.rego")):  # noqa: PTH112 - it never raises
                rego.append(path)
    if not files and environ.get("MEMWARDEN_CONFIG"):
        files.append(Path(environ["MEMWARDEN_CONFIG"]))

    report = ValidationReport(configurations=len(files))
    chosen: Sequence[Path | None] = files
    for each in chosen or [None]:
        config, sound = _configuration(each, flags, environ, report)
        _check_rules(config, sound, [*config.memories, *manifests], rego, report)
    if not (report.mistakes or report.memories or files or rego or flags.get("policies")):
        logger.warning("no manifest was found; their files end in .yaml, .yml or .json")
    report.mistakes = list(dict.fromkeys(report.mistakes))
    return report


def check_policies(
    paths: Sequence[Path], file: Path | None, environ: Mapping[str, str]
) -> tuple[list[str], int]:
    """The mistakes, and how many files were loaded. Checking nothing is a mistake too."""
    try:
        sources = read_sources(paths)
    except SetupError as error:
        return [str(error)], 0
    if not any(each.mount is None for each in sources):
        return [f"{', '.join(map(str, paths))}: no policy was found; their files end in .rego"], 0
    if not opa.installed():
        return ["checking policies needs `opa` 1.0 or later on the PATH"], 0
    if file:
        return check([], file, {"policies": paths}, environ).mistakes, len(sources)
    return list(policy_mistakes(paths, {}, remote=False, by_name=False)), len(sources)


def _is_configuration(path: Path) -> bool:
    text = ""
    try:
        text = read_text(path) if os.path.isfile(path) else ""  # noqa: PTH113 - it never raises
        documents = [parse(*part).data for part in split(text, path)]
    except Mistakes:
        return bool(text) and not _MANIFEST_KEY.search(text)
    return is_foreign(next((data for data in documents if data is not None), None))


def _configuration(
    file: Path | None,
    flags: Mapping[str, object],
    environ: Mapping[str, str],
    report: ValidationReport,
) -> tuple[Config, bool]:
    """All of it that is right, so that the files that it names are checked even if some isn't."""
    before = len(report.mistakes)
    try:
        document = config_document(file, flags, {**environ, **_NO_STATE})
    except Mistakes as mistakes:
        report.mistakes += map(str, mistakes.found)
        document = config_document(None, flags, _NO_STATE)
    config = _without_mistakes(document, report)
    sound = len(report.mistakes) == before
    report.mistakes += _recognizer_mistakes(config.pii, document)
    open_to_all = config.trusts_dev_key and not config.auth.allow_dev_key_off_loopback
    if sound and open_to_all and not all(map(is_local, config.listen)):
        logger.warning(
            "%s: listen: is not on loopback, so serve will need auth.issuers or "
            "--allow-dev-key-off-loopback",
            document.place_of(("listen",)),
        )
    if sound and config.plaintext_problem:
        logger.warning("%s: %s", document.place_of(("listen",)), config.plaintext_problem)
    return config, sound


def _without_mistakes(document: Document, report: ValidationReport) -> Config:
    while True:
        try:
            return validate(Config, document)
        except Mistakes as mistakes:
            report.mistakes += map(str, mistakes.found)
            wrong = {mistake.key[0] for mistake in mistakes.found if mistake.key}
        data = document.data if wrong and isinstance(document.data, dict) else {}
        kept = {key: value for key, value in data.items() if key not in wrong}
        document = Document({"state_dir": Path(), **kept}, document.places)


def _check_rules(
    config: Config,
    sound: bool,
    manifests: Sequence[Path],
    rego: Sequence[Path],
    report: ValidationReport,
) -> None:
    """What rests on a setting is left unchecked while the configuration isn't `sound`."""
    catalog = load_catalog(
        _existing(manifests, report),
        config.namespace,
        known_entities(config.pii) if sound else None,
        has_embedder=sound and config.memory.embedding_model is not None,
        home=_home(config, has_file=report.configurations > 0) if sound else None,
    )
    report.mistakes += map(str, catalog.mistakes)
    report.memories |= catalog.written
    _warn_if_names_are_missing(config.pii, catalog.memories)
    named = {**catalog.named_policies, **config.policy.named_policies}
    report.mistakes += policy_mistakes(
        [*config.policies, *rego],
        named,
        remote=bool(config.policy.opa_url),
        by_name=sound,
        bundle=config.policy.bundle,
    )


def _existing(paths: Sequence[Path], report: ValidationReport) -> Iterator[Path]:
    for path in paths:
        try:
            require_path(path)
        except SetupError as error:
            report.mistakes.append(str(error))
        else:
            yield path


def _home(config: Config, *, has_file: bool) -> Home | None:
    if config.database:
        return "sqlite" if config.database.startswith("sqlite:") else "postgres"
    return "sqlite" if has_file and not config.database_secret else None
