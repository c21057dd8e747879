"""What the offline check can't reach: Memory resources, the bundle, and the OPA server."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from memwarden.adapters.policy import Policies
from memwarden.adapters.policy.files import read_sources
from memwarden.adapters.policy.program import Assembler
from memwarden.adapters.policy.shipped import read_shipped
from memwarden.adapters.policy.source import Source
from memwarden.app.checkup_pii import known_entities
from memwarden.app.doctor.visit import Notes, Visit
from memwarden.app.rules import list_resources, read_catalog
from memwarden.domain.diagnosis import fail, ok, skip, warn
from memwarden.domain.errors import SetupError


async def resources(visit: Visit) -> Notes:
    config = visit.config
    if (listed := await list_resources(config, visit.environ)) is None:
        return
    catalog = read_catalog(config, visit.secrets, known_entities(config.pii), listed)
    visit.catalog = catalog
    visit.named_policies = {**catalog.named_policies, **config.policy.named_policies}
    if listed.taken:
        yield ok(f"the API server answers; Memory resources: {len(listed.taken)}")
    else:
        yield warn("the API server has no Memory resource for this sidecar. Apply one.")
    for mistake in catalog.mistakes:
        yield fail(str(mistake))


async def policies(visit: Visit) -> Notes:
    config, policy = visit.config, visit.config.policy
    bundled: Sequence[Source] = ()
    if policy.bundle:
        bundled = await _fetched(visit)
        signed = "its signature holds" if policy.bundle.keys else "it isn't checked for a signature"
        yield (ok if policy.bundle.keys else warn)(f"the bundle can be read, and {signed}")
    if policy.opa_url:
        async for note in _on_server(visit, policy.opa_url, bundled):
            yield note
    elif not visit.rules_are_sound:
        yield skip("mend the mistakes above, and run this again")
    else:
        engine = Policies(config.policies)
        try:
            await engine.load(visit.named_policies, bundled)
        finally:
            await engine.close()
        yield ok(f"they load, as revision {engine.current.revision}")


async def _fetched(visit: Visit) -> Sequence[Source]:
    from memwarden.app.bundle_feed import BundleFeed

    found: list[Source] = []

    async def keep(sources: Sequence[Source]) -> None:
        found.extend(sources)

    assert visit.config.policy.bundle
    # Not the state directory, whose last good bundle mustn't be replaced or fallen back on.
    with tempfile.TemporaryDirectory() as folder:
        feed = BundleFeed(visit.config.policy.bundle, visit.secrets, Path(folder))
        try:
            await feed.start(keep)
        except SetupError as error:
            raise SetupError(feed.problem or str(error)) from None
    return found


async def _on_server(visit: Visit, url: str, bundled: Sequence[Source]) -> Notes:
    """Nothing is uploaded, so whether the token may write shows only at the start."""
    from memwarden.adapters.policy.server.client import Client, ServerError
    from memwarden.adapters.policy.server.hosted import find_hosted

    secret, shipped = visit.config.policy.opa_token_secret, read_shipped()
    token = visit.secrets.read(secret, "policy.opa_token_secret") if secret else None
    async with Client(url, token) as client:
        try:
            await client.modules()
            yield ok(f"{client.label} answers")
            if visit.rules_are_sound:
                sources = [*read_sources(visit.config.policies), *bundled]
                own = Assembler(shipped).assemble(sources).names
                hosted = frozenset(visit.named_policies) - own
                offered, _ = await find_hosted(client, hosted, shipped.schema)
                for name in sorted(hosted - offered):
                    place = visit.named_policies[name]
                    yield fail(f"{place}: neither a file nor that server has the policy {name!r}")
        except ServerError as error:
            raise SetupError(f"{client.label} {error}") from None
        except TimeoutError:
            raise SetupError(f"{client.label} timed out; check that it is running") from None
    if token is None:
        yield warn(
            "it asks for no token, so whoever reaches it can rewrite the policies, an agent in "
            "the same pod included. Turn on its authentication, and set policy.opa_token_secret."
        )
