"""The offline check of `pii`."""

import logging
import re
from collections.abc import Iterator, Sequence

from memwarden.adapters.pii import CustomRecognizer, PresidioScanner
from memwarden.adapters.pii.custom import custom_rules
from memwarden.adapters.pii.names.loader import require_extra
from memwarden.app.config_pii import PiiConfig
from memwarden.app.documents import Document
from memwarden.domain.errors import SetupError
from memwarden.domain.memory import Memory
from memwarden.domain.pii import DEFAULT, MODELLED

logger = logging.getLogger(__name__)


def known_entities(config: PiiConfig) -> frozenset[str]:
    return PresidioScanner().known_entities | {each.entity for each in config.recognizers}


def recognizer_mistakes(config: PiiConfig, document: Document) -> Iterator[str]:
    for index, each in enumerate(config.recognizers):
        recognizer = CustomRecognizer(each.entity, each.patterns, each.words, each.context)
        try:
            custom_rules(recognizer, f"pii.recognizers[{index}]")
        except SetupError as error:
            # The message starts with the key, such as pii.recognizers[0].patterns[1].
            steps = re.findall(r"\w+", str(error).split()[0])
            key = tuple(int(step) if step.isdecimal() else step for step in steps)
            yield f"{document.place_of(key)}: {error}"


def warn_if_names_are_missing(config: PiiConfig, memories: Sequence[Memory]) -> None:
    """No mistake, since the sidecar may run from another installation than this check."""
    by_default = any(each.entity in MODELLED for each in config.recognizers)
    for memory in memories:
        entities = {DEFAULT} if memory.pii_entities is None else memory.pii_entities
        if MODELLED & entities or (by_default and DEFAULT in entities):
            try:
                require_extra()
            except SetupError as error:
                logger.warning("Memory %s would refuse calls here: %s", memory.id, error)
