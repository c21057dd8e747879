"""The URL in an index's secret: `https://:API_KEY@HOST:PORT/PATH?NAME=VALUE`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from yarl import URL

from memwarden.domain.errors import Unsuitable
from memwarden.domain.plaintext import checked_url


@dataclass(frozen=True, slots=True)
class Address:
    url: URL
    """Without the key and the options."""
    options: Mapping[str, str]
    key: str = field(repr=False)

    @staticmethod
    def parsed(secret: str, options: Collection[str] = ()) -> "Address":
        """No message quotes the secret, since a misplaced key could be any part of it."""
        secret = checked_url(secret.strip())
        try:
            url = URL(secret)
            well_formed = url.scheme in ("http", "https") and url.host and url.port
        except ValueError:
            well_formed = False
        if not well_formed or url.fragment:
            raise Unsuitable(
                "the secret must hold a URL such as https://:API_KEY@HOST:PORT, with any "
                "punctuation in the key percent-encoded"
            )
        if set(url.query) - set(options) or len(set(url.query)) < len(url.query):
            allowed = f"only {' and '.join(options)}, once" if options else "no options"
            raise Unsuitable(f"the secret's URL takes {allowed} after its ?")
        key = url.password or url.user or ""
        if not (key.isascii() and key.isprintable()):
            raise Unsuitable("the key in the secret's URL has a character that no header can hold")
        return Address(url.with_user(None).with_query(None), dict(url.query), key)
