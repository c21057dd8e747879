"""What `forget-backend` does, given a configuration."""

import os
from collections.abc import Callable, Sequence

from memwarden.app.config import Config
from memwarden.app.secrets import Secrets
from memwarden.app.stores import open_home
from memwarden.domain.errors import SetupError
from memwarden.service.reembed import operator_record


async def forget_backend(
    config: Config, name: str, confirm: Callable[[Sequence[str]], None]
) -> None:
    """`confirm` is told the Memories that may have items there, and raises to keep them."""
    secrets = Secrets(os.environ, config.secrets_dir)
    home = await open_home(config, secrets, migrate=config.auto_migrate)
    try:
        entries, audit_backends = await home.registry.read()
        former = [each for each in entries if each.location.backend and not each.served]
        known = {str(each) for each in (*audit_backends, *(e.location for e in former))}
        if name not in known:
            others = f"; those are {', '.join(sorted(known))}" if known else ", and has none"
            raise SetupError(
                f"{home.name} doesn't list {name} among the backends that a Memory once used and "
                f"no running sidecar serves it from{others}"
            )
        forgotten = [each for each in former if str(each.location) == name]
        memories = sorted({each.memory for each in forgotten})
        confirm(memories)
        record = operator_record("forget-backend", {"backend": name, "memories": list(memories)})
        await home.audit.append_audit([record])
        await home.registry.forget([each.digest for each in forgotten])
        for location in audit_backends:
            if str(location) == name:
                await home.registry.forget_audit_backend(location)
    finally:
        await home.close()
