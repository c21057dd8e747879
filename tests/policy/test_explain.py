import json

import grpc
import pytest
from google.protobuf.json_format import ParseDict

from memwarden import Denied
from memwarden.v1 import memory_pb2
from memwarden.v1 import policy_pb2 as pb
from memwarden.v1.policy_pb2_grpc import PolicyServiceStub
from tests.support import processes
from tests.support.sidecars import manifest

AUDITOR = {"user": "auditor", "roles": ["auditor"]}
RED = 'deny contains {"code": "red", "message": "no red"} if input.item.content == "red"'
TABLES = ("scopes", "items", "postings", "receipts", "repositories", "packs", "erasures")


async def explain(served, caller=AUDITOR, **request):
    message = ParseDict(request, pb.ExplainRequest())
    return await PolicyServiceStub(served.channel).Explain(
        message, metadata=served.metadata(**caller)
    )


async def refusal(served, caller=AUDITOR, **request):
    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await explain(served, caller, **request)
    return failure.value.code().name, failure.value.details()


def inputs(reply):
    steps = (step.evaluation for step in reply.steps if step.HasField("evaluation"))
    return [json.loads(step.input_json) for step in steps]


def guardian(attribute, name, options, **settings):
    path = f"tests.support.sample_guardians:{attribute}"
    given = {"import": path, "options": options, "timeout": "20s", **settings}
    return {"type": "python", "name": name, **given}


async def test_only_the_explain_call_is_audited_and_nothing_is_stored(sqlite_site):
    served = await sqlite_site.start(rego={"p": RED})
    held, red = {"content": "old"}, {"content": "red"}
    calls = [
        ({"draft": {"content": "blue"}}, "OK"),
        ({"draft": red}, "PERMISSION_DENIED"),
        ({"draft": {"content": "x", "tier": "TIER_ORG"}}, "PERMISSION_DENIED"),
        ({"draft": {"content": "x" * 200_000}}, "INVALID_ARGUMENT"),
        ({"operation": "update", "draft": {"content": "new"}, "existing": held}, "OK"),
        ({"operation": "delete", "existing": held}, "OK"),
        ({"operation": "erase", "existing": held}, "OK"),
        ({"operation": "erase", "existing": red}, "PERMISSION_DENIED"),
        ({"operation": "erase", "existing": {"author_user": "other"}}, "PERMISSION_DENIED"),
        ({"operation": "publish", "draft": red, "existing": held}, "PERMISSION_DENIED"),
        ({"operation": "promote", "existing": held}, "NOT_FOUND"),
        ({"operation": "read_file", "results": [held]}, "OK"),
        ({"read": {"query": "q"}, "results": [held]}, "OK"),
        ({"operation": "get"}, "NOT_FOUND"),
    ]
    replies = [await explain(served, principal={"user": "posed"}, **call) for call, _ in calls]
    assert [reply.status for reply in replies] == [status for _, status in calls]
    assert {reply.outcome.id for reply in replies} == {""}
    assert [inputs(replies[index])[0]["hook"] for index in (0, 11)] == [
        "memoryStore",
        "memoryContextRetrieval",
    ]
    records = await served.audit()
    assert set(records) == {reply.decision.id for reply in replies}
    assert {
        (
            each["operation"],
            each["principal"]["user"],
            each["verdict"],
            each["explained"][0]["user"],
        )
        for each in records.values()
    } == {("explain", "auditor", "allow", "posed")}
    assert [await sqlite_site.count(table) for table in TABLES] == [0] * len(TABLES)


async def test_it_needs_a_role_and_stays_within_the_callers_org_and_client(sqlite_site):
    served = await sqlite_site.start()
    for role in ("auditor", "org-admin", "platform"):
        assert (await explain(served, {"user": "u", "roles": [role]})).status == "OK"
    for caller, request in (
        ({"user": "u", "roles": ["staff"]}, {"principal": {"roles": ["auditor"]}}),
        ({"user": "u", "agent": "a", "roles": ["org-admin"]}, {}),
        ({"user": "u", "roles": ["platform"]}, {"principal": {"org": "globex"}}),
        ({**AUDITOR, "client": "c"}, {"principal": {"user": "u"}}),
    ):
        assert (await refusal(served, caller, **request))[0] == "PERMISSION_DENIED"
    assert [each["verdict"] for each in (await served.audit()).values()][3:] == ["deny"] * 4


async def test_it_never_shows_a_stored_item(sqlite_site):
    served = await sqlite_site.start()
    item = (await served.caller(user="u").store("platypus", key="k")).item
    for call in (
        {"read": {"query": "marsupial"}},
        {"operation": "get", "read": {"key": "k"}},
        {"operation": "get", "results": [{"id": item.id}]},
        {"draft": {"key": "k", "content": "new"}},
        {"operation": "update", "draft": {"ttl": "5s"}, "existing": {"id": item.id}},
    ):
        assert "platypus" not in str(await explain(served, principal={"user": "u"}, **call))
    assert (await served.caller(user="u").get(item.id)).item == item


async def test_it_shows_each_step_and_agrees_with_the_real_call(sqlite_site):
    rego = {"p": 'deny contains "no" if input.item.content == "two"', "s": 'deny contains "all"'}
    served = await sqlite_site.start(
        rego=rego,
        policy={"always": ["p", {"name": "s", "mode": "shadow"}]},
        guardians=[guardian("Swap", "swap", {"old": "one", "new": "two", "hook": "memoryStore"})],
    )
    reply = await explain(served, draft={"content": "one"}, time="2026-01-31T09:00:00Z")
    first, swapped, second = reply.steps
    assert [(each.name, each.shadow, each.effects_json) for each in first.evaluation.policies] == [
        ("baseline", False, "{}"),
        ("p", False, "{}"),
        ("s", True, '{"deny":["all"]}'),
    ]
    assert (swapped.guardian.name, swapped.guardian.verdict) == ("swap", memory_pb2.VERDICT_MODIFY)
    assert second.evaluation.policies[1].effects_json == '{"deny":["no"]}'
    assert [each["item"]["content"] for each in inputs(reply)] == ["one", "two"]
    assert inputs(reply)[0]["time"]["rfc3339"] == "2026-01-31T09:00:00.000000Z"
    assert inputs(reply)[0]["principal"]["claims"]["sub"] == "auditor"
    with pytest.raises(Denied) as real:
        await served.caller(**AUDITOR).store("one")
    assert [(each.source, each.code, each.message) for each in reply.outcome.reasons] == [
        (each.source, each.code, each.message) for each in real.value.reasons
    ]


async def test_what_policies_say_is_redacted_even_in_shadow_and_where_pii_is_allowed(sqlite_site):
    rego = {
        "s": """
            deny contains "ask boss@example.com"
            patch contains {"content": "cc@example.com", "fields": {"phone": "415 555 0164"}}
        """,
        "n": 'patch contains {"fields": {"name@example.com": 1}}',
    }
    served = await sqlite_site.start(
        rego=rego,
        policy={"always": [{"name": name, "mode": "shadow"} for name in rego]},
        memories=[manifest("default", privacy={"piiHandling": "allow"}), manifest("usual")],
    )
    reply = await explain(served, draft={"content": "x"})
    _, said, named = reply.steps[0].evaluation.policies
    assert json.loads(said.effects_json) == {
        "deny": ["ask <EMAIL_ADDRESS>"],
        "patch": [{"content": "<EMAIL_ADDRESS>", "fields": {"phone": "<PHONE_NUMBER>"}}],
    }
    assert "PII in a field's name" in named.failure
    read = await explain(served, memory="usual", results=[{"content": "given@example.com"}])
    assert inputs(read)[1]["results"][0]["pii"] == ["EMAIL_ADDRESS"]
    assert "example.com" not in str(reply) + str(read)


async def test_results_are_withheld_by_reach_expiry_and_the_filter_before_policies(sqlite_site):
    served = await sqlite_site.start()
    marked = {"fields": {"n": 1}}
    reply = await explain(
        served,
        read={"filter": [{"field": "n", "operator": "OPERATOR_EQ", "value": 1}]},
        results=[
            {**marked, "author_user": "other"},
            {**marked, "tier": "TIER_TEAM", "owner": "not-theirs"},
            {**marked, "expire_time": "2020-01-01T00:00:00Z"},
            {"fields": {"n": 2}},
            {**marked, "content": "shown"},
        ],
    )
    assert [each.source for each in reply.dropped] == ["reach", "reach", "expiry", "filter"]
    assert [each["content"] for each in inputs(reply)[1]["results"]] == ["shown"]
    assert [item.content for item in reply.items] == ["shown"]


async def test_every_read_finds_its_results_and_names_who_drops_one(sqlite_site):
    rules = """
        drop contains i if input.results[i].content == "secret"
        patch contains {"index": i, "content": "masked"} if input.results[i].content == "private"
    """
    memories = [manifest("default"), manifest("board", type="blackboard")]
    served = await sqlite_site.start(rego={"p": rules}, memories=memories)
    results = [{"content": text, "tier": "TIER_ORG"} for text in ("b", "secret", "private", "a")]
    for operation, shown in (
        ("search", ["b", "masked", "a"]),
        ("list", ["b", "masked", "a"]),
        ("watch", ["b", "masked", "a"]),
        ("list_files", ["b", "masked", "a"]),
        ("turn_context", ["b", "masked", "a"]),
        ("search_files", ["b", "a"]),  # a masked section is never found
        ("history", []),
        ("diff", []),
    ):
        read = {"query": "unrelated"} if "search" in operation else {}
        reply = await explain(
            served, operation=operation, memory="board", read=read, results=results
        )
        assert [item.content for item in reply.items] == shown, operation
        assert (reply.dropped[0].index, reply.dropped[0].source) == (1, "p")
        assert reply.outcome.verdict == memory_pb2.VERDICT_MODIFY
    reply = await explain(served, operation="get", results=[{"id": "mine", "content": "a"}])
    assert [item.id for item in reply.items] == ["mine"]


async def test_a_file_write_meets_the_stored_file_and_keeps_nothing(sqlite_site):
    rego = {"hold": 'deny contains {"code": "held"} if input.existing.content == "held"'}
    served = await sqlite_site.start(rego=rego)
    admin = {"user": "u", "roles": ["org-admin"]}
    for operation in ("write_files", "push", "revert", "delete_file", "purge", "erase"):
        writes = operation in ("write_files", "push", "revert")
        call = {"operation": operation, "memory": "knowledge", "principal": admin}
        call |= {"draft": {"content": "other"}} if writes else {}
        reply = await explain(served, **call, existing={"key": "a.md", "content": "free"})
        written = [(item.key, item.content) for item in reply.items]
        assert (reply.status, written) == ("OK", [("a.md", "other")] * writes), operation
        reply = await explain(served, **call, existing={"key": "a.md", "content": "held"})
        assert [each.code for each in reply.outcome.reasons] == ["held"], operation
        assert reply.status == "PERMISSION_DENIED"
    assert [await sqlite_site.count(table) for table in TABLES] == [0] * len(TABLES)
    clashing = [{"key": "a"}, {"key": "a/b"}]
    said = await refusal(served, operation="list_files", results=clashing)
    assert said == (
        "INVALID_ARGUMENT",
        "results has two paths that one repository can't hold together",
    )


async def test_a_name_that_the_sidecar_lacks_is_tried_as_the_call_that_it_resembles(sqlite_site):
    served = await sqlite_site.start()
    item = {"content": "x"}
    for call in (
        {"draft": item},
        {"draft": item, "existing": item},
        {"existing": item},
        {"hook": "HOOK_MEMORY_STORE"},
        {"results": [item]},
    ):
        reply = await explain(served, operation="archive", **call)
        assert reply.status == "OK"
        assert "archive" in [each["operation"] for each in inputs(reply)]


async def test_a_guardian_that_fails_in_a_dry_run_is_still_asked_about_real_calls(sqlite_site):
    faulty = guardian("Faulty", "g", {"fault": "raises"}, breaker_failures=1)
    served = await sqlite_site.start(guardians=[faulty])
    for _ in range(2):
        reply = await explain(served, draft={"content": "x"})
        assert reply.status == "UNAVAILABLE"
        assert reply.steps[-1].guardian.message.startswith("raised ")
    with pytest.raises(Exception, match="guardian g raised"):
        await served.caller(user="u").store("x")


async def test_large_calls_are_cut_to_fit_or_refused_by_their_limit(sqlite_site):
    served = await sqlite_site.start()
    escaped = {"content": "\x01" * 100_000}
    reply = await explain(served, results=[escaped] * 10)
    assert (reply.truncated, len(reply.items), reply.steps[1].evaluation.input_json) == (
        True,
        10,
        "",
    )
    for results, limit in (([escaped] * 11, "1048576 bytes"), ([{}] * 201, "200 items")):
        said = f"results is over the limit of {limit}"
        assert await refusal(served, results=results) == ("INVALID_ARGUMENT", said)


async def test_the_command_fetches_items_with_the_callers_own_reads(sqlite_site):
    rego = {"hold": 'deny contains {"code": "held"} if input.existing.fields.hold'}
    served = await sqlite_site.start(rego=rego)
    item = (await served.caller(**AUDITOR).store("platypus", fields={"hold": True})).item

    async def command(*words, caller=AUDITOR):
        variables = {
            "MEMWARDEN_ADDR": served.address,
            "MEMWARDEN_TOKEN": sqlite_site.token(**caller),
        }
        return await processes.run("policy", "explain", *words, **variables)

    deleted = await command("delete", "--id", item.id)
    assert deleted.stdout.endswith("Verdict: deny (PERMISSION_DENIED)\n  hold: held\n")
    found = await command("search", "platypus", "--fetch", "--user", "other", "--json")
    assert json.loads(found.stdout)["dropped"] == [{"index": 0, "source": "reach"}]
    refused = await command("list", caller={"user": "u"})
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "needs the role auditor" in refused.stderr
