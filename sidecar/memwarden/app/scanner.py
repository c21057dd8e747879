"""The PII scanner that the configuration asks for."""

from memwarden.adapters.pii import CustomRecognizer, PresidioScanner
from memwarden.app.config import Config
from memwarden.domain.errors import SetupError
from memwarden.domain.pii import Scanner


def build_scanner(config: Config) -> Scanner:
    """Presidio and the names model are left until something needs them."""
    custom = [
        CustomRecognizer(each.entity, each.patterns, each.words, each.context)
        for each in config.pii.recognizers
    ]
    try:
        return PresidioScanner(custom, config.pii.allow, config.pii.names_model)
    except SetupError as error:
        raise SetupError(f"{config.file}: {error}" if config.file else str(error)) from None
