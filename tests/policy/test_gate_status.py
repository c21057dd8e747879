"""`policy status`."""

import json

from tests.support import processes
from tests.support.sidecars import eventually


async def test_it_shows_the_revision_and_a_failed_reload_to_those_who_oversee(sqlite_site):
    served = await sqlite_site.start(rego={"mine": 'deny contains "x" if input.item.key == "x"'})

    def status(*options, **claims):
        variables = {
            "MEMWARDEN_ADDR": served.address,
            "MEMWARDEN_TOKEN": served.site.token(**claims),
        }
        return processes.run("policy", "status", *options, **variables)

    revision = (await served.caller(user="u").store("note")).decision.policy_revision
    shown = await status(user="u", roles=["auditor"])
    assert (shown.returncode, revision in shown.stdout, "mine" in shown.stdout) == (0, True, True)
    assert "needs the role" in (await status(user="u")).stderr

    sqlite_site.write_policy("mine", "denied contains 1")

    async def failed():
        return served.sidecar.rules.current.status.problem

    await eventually(failed)
    auditor = await status("--json", user="u", roles=["auditor"])
    assert (auditor.returncode, json.loads(auditor.stdout)["policy_revision"]) == (1, revision)
    assert "mine.rego" not in auditor.stdout
    assert "mine.rego" in (await status(user="u", roles=["platform"])).stdout
