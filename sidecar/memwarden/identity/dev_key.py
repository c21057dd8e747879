"""The development key, and the tokens that it signs.

HS256 is a few lines of the standard library, whereas importing PyJWT would take most of the time
that `memwarden token` runs for.
"""

import base64
import hmac
import math
import os
import secrets
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import orjson

from memwarden.config.files import ensure_state_dir
from memwarden.core.errors import SetupError, Unauthenticated
from memwarden.core.principal import Principal
from memwarden.core.values import Json
from memwarden.identity.claims import MAX_TOKEN_BYTES, ClaimRules

ISSUER = "memwarden-dev"
AUDIENCE = "memwarden"
RULES = ClaimRules(orgs=None, roles=None)

_KEY_BYTES = 32


def load_key(state_dir: Path, name: str = "dev.key") -> bytes:
    """Made on first use. Processes that start together all get the same one."""
    file = ensure_state_dir(state_dir) / name
    try:
        if not file.exists():
            _create(file)
        exposed = os.name == "posix" and file.stat().st_mode & (stat.S_IROTH | stat.S_IWOTH)
        key = file.read_bytes().strip()
    except OSError as error:
        raise SetupError(
            f"{file}: can't use the development key ({error.strerror}); "
            "name a folder of your own with --state-dir or MEMWARDEN_STATE_DIR"
        ) from None
    if exposed:
        raise SetupError(f"{file}: other users can reach the development key; `chmod 600` it")
    if len(key) < 2 * _KEY_BYTES:
        raise SetupError(f"{file}: the development key is damaged; delete it to get a new one")
    return key


def mint(state_dir: Path, principal: Principal, ttl: float = 12 * 3600) -> str:
    """A token that lasts `ttl` seconds. Raises ValueError if no sidecar would accept it."""
    now = time.time()
    stated: dict[str, Json] = {
        "iss": ISSUER,
        "aud": AUDIENCE,
        "iat": int(now),
        "exp": math.ceil(now + ttl),
        "org": principal.org,
        "sub": principal.user,
        "agent": principal.agent,
        "client": principal.client,
        "instance": principal.instance,
        "teams": list(principal.teams),
        "roles": list(principal.roles),
        "subagent": principal.subagent,
    }
    claims = {name: value for name, value in principal.claims.items() if name not in stated}
    claims |= {name: value for name, value in stated.items() if value}
    try:
        signed = _segment(b'{"alg":"HS256","typ":"JWT"}') + b"." + _segment(orjson.dumps(claims))
        RULES.principal(claims)
    except orjson.JSONEncodeError:
        raise ValueError("the token's claims must be valid UTF-8") from None
    except Unauthenticated as refusal:
        raise ValueError(refusal.message) from None
    token = signed + b"." + _segment(hmac.digest(load_key(state_dir), signed, "sha256"))
    if len(token) > MAX_TOKEN_BYTES:
        raise ValueError(f"the token would be longer than {MAX_TOKEN_BYTES} bytes")
    return token.decode()


def _create(file: Path) -> None:
    # Written aside (mode 0600) and then linked, so that nobody reads half a key or replaces one.
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".dev.key.") as draft:
        draft.write(secrets.token_hex(_KEY_BYTES).encode() + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, file)


def _segment(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
