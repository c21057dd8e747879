"""Checks configuration, manifests and policies with no database, network, secret or state."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from memwarden.adapters.policy import opa
from memwarden.adapters.policy.files import read_sources
from memwarden.app.addresses import is_local
from memwarden.app.catalog import load_catalog
from memwarden.app.checkup_pii import known_entities, recognizer_mistakes, warn_if_names_are_missing
from memwarden.app.checkup_policies import policy_mistakes
from memwarden.app.config import Config, config_document
from memwarden.app.documents import Document, Mistakes, parse, read_text, split
from memwarden.app.manifest_checks import Home
from memwarden.app.manifest_files import MANIFEST_KEYS, is_foreign, require_path
from memwarden.app.validation import validate
from memwarden.domain.errors import SetupError

logger = logging.getLogger(__name__)

_NO_STATE = {"XDG_STATE_HOME": "/"}  # It is never opened, and a build's user may have no home.
_MANIFEST_KEY = re.compile(rf"""\b({"|".join(MANIFEST_KEYS)})["']?\s*:""")


@dataclass(slots=True)
class Report:
    mistakes: list[str] = field(default_factory=list)
    configurations: int = 0
    memories: set[str] = field(default_factory=set)
    """The ids of those that manifests declare."""


def check(
    paths: Sequence[Path],
    file: Path | None,
    flags: Mapping[str, Sequence[Path]],
    environ: Mapping[str, str],
) -> Report:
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

    report = Report(configurations=len(files))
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
    file: Path | None, flags: Mapping[str, object], environ: Mapping[str, str], report: Report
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
    report.mistakes += recognizer_mistakes(config.pii, document)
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


def _without_mistakes(document: Document, report: Report) -> Config:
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
    config: Config, sound: bool, manifests: Sequence[Path], rego: Sequence[Path], report: Report
) -> None:
    """What rests on a setting is left unchecked while the configuration isn't `sound`."""
    catalog = load_catalog(
        _existing(manifests, report),
        config.namespace,
        known_entities(config.pii) if sound else None,
        has_embedder=sound and config.memory.embedding_model is not None,
        home=_home(config, told=report.configurations > 0) if sound else None,
    )
    report.mistakes += map(str, catalog.mistakes)
    report.memories |= catalog.written
    warn_if_names_are_missing(config.pii, catalog.memories)
    named = {**catalog.named_policies, **config.policy.named_policies}
    report.mistakes += policy_mistakes(
        [*config.policies, *rego],
        named,
        remote=bool(config.policy.opa_url),
        by_name=sound,
        bundle=config.policy.bundle,
    )


def _existing(paths: Sequence[Path], report: Report) -> Iterator[Path]:
    for path in paths:
        try:
            require_path(path)
        except SetupError as error:
            report.mistakes.append(str(error))
        else:
            yield path


def _home(config: Config, *, told: bool) -> Home | None:
    if config.database:
        return "sqlite" if config.database.startswith("sqlite:") else "postgres"
    return "sqlite" if told and not config.database_secret else None
