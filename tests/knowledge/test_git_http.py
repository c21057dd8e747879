"""The real git against real sidecars: cloning, pulling and the transport."""

import asyncio
import base64
import gzip
import random

import aiohttp
import pytest

from memwarden.core.errors import SetupError
from tests.support.aos import Authority
from tests.support.git import LISTENING, Editor, Git
from tests.support.sidecars import eventually, manifest

STAFF = {"user": "staffer", "roles": ["staff"]}
COPY = {"agent": "helper", "client": "north", "instance": "one"}
WITHHELD = "withheld from you or masked for you"
CLEARANCE = """
drop contains i if {
    some i, result in input.results
    contains(result.content, "classified")
    not "staff" in input.principal.roles
}

patch contains {"index": i, "content": "masked"} if {
    some i, result in input.results
    contains(result.content, "delicate")
    not "staff" in input.principal.roles
}
"""


def line(text):
    return b"%04x%s\n" % (len(text) + 5, text.encode())


async def post(editor, service, body, **headers):
    headers = {
        "Authorization": f"Bearer {editor.git.environ['MEMWARDEN_TOKEN']}",
        "Content-Type": f"application/x-git-{service}-pack-request",
    } | {name.replace("_", "-"): value for name, value in headers.items()}
    url = f"{editor.url}/git-{service}-pack"
    async with aiohttp.request("POST", url, data=body, headers=headers) as reply:
        return reply.status, await reply.read()


async def test_a_push_through_one_sidecar_is_read_through_another(postgres_site):
    one, other = [await postgres_site.start(**LISTENING) for _ in range(2)]
    writer = await Editor(one, "org", helper=True, **STAFF).clone()
    assert writer.git("symbolic-ref", "HEAD") == "refs/heads/main"
    pushed = writer.commit({"always/tone.md": "# Tone\n\nBe brief.\n"})
    await writer.run("push")

    reader = await Editor(other, "org", helper=True, **COPY).clone()
    assert await reader.read("always/tone.md") == "# Tone\n\nBe brief.\n"
    assert reader.git("rev-parse", "HEAD") == pushed

    await Editor(other, "org", **STAFF).write("always/tone.md", "Be kind.\n")
    await writer.run("pull")
    assert (writer.git.folder / "always/tone.md").read_text() == "Be kind.\n"
    assert writer.git("log", "-1", "--format=%an") == "staffer"
    writer.git.check()


async def test_the_listener_is_off_until_configured_and_refuses_plain_http_off_loopback(
    sqlite_site,
):
    assert (await sqlite_site.start()).sidecar.git_url is None
    with pytest.raises(SetupError, match=r"knowledge\.listen.*cert_file"):
        await sqlite_site.start(knowledge={"listen": "0.0.0.0:0"})


async def test_git_works_over_tls(sqlite_site):
    files = Authority(sqlite_site.folder, "ca").issue("git")
    served = await sqlite_site.start(knowledge={"listen": "127.0.0.1:0", **files})
    editor = Editor(served, "instance", **COPY)
    editor.git.settings["http.sslCAInfo"] = str(sqlite_site.folder / "ca.pem")
    (await editor.clone()).commit({"a.md": "a"})
    await editor.run("push")
    assert editor.url.startswith("https://")
    assert await editor.read("a.md") == "a"


async def test_a_deny_all_policy_stops_clone_and_push_and_each_is_audited(sqlite_site):
    editor = await Editor(await sqlite_site.start(**LISTENING), "org", **STAFF).clone()
    head = editor.commit({"a.md": "a"})
    closed = await sqlite_site.start(rego={"closed": 'deny contains "shut"'}, **LISTENING)
    stopped = Editor(closed, "org", **STAFF)

    assert "denied by" in await stopped.refused("clone", stopped.url, ".")
    assert "denied by" in await editor.refused("push", stopped.url, "main")
    pack = editor.git.raw("pack-objects", "--revs", "--stdout", given=b"main\n")
    move = line(f"{'0' * 40} {head} refs/heads/main") + b"0000"
    assert b"denied by" in (await post(stopped, "receive", move + pack))[1]
    for end in (b"0000", line("done")):
        want = line(f"want {head}") + b"0000" + end
        assert b"ERR denied by" in (await post(stopped, "upload", want))[1]

    records = (await closed.audit()).values()
    denied = [each["operation"] for each in records if each["verdict"] == "deny"]
    assert sorted(denied) == ["fetch"] * 4 + ["push"]
    assert await sqlite_site.count("packs") == 0


async def test_only_repositories_within_reach_are_served(sqlite_site):
    served = await sqlite_site.start(**LISTENING)
    await Editor(served, "client/south", **STAFF).write("a.md", "a")
    for repository in ("client/south", "worker/other", "org/acme"):
        editor = Editor(served, repository, **COPY)
        assert "within reach" in await editor.refused("clone", editor.url, ".")
    for repository in ("org", "system"):
        editor = await Editor(served, repository, **COPY).clone()
        editor.commit({"a.md": "a"})
        assert f"never writes the {repository} tier" in await editor.refused("push")

    await Editor(served, "client/a/b é.git", **STAFF).write("odd.md", "odd")
    odd = await Editor(served, "client/a%2Fb%20%C3%A9.git", **STAFF).clone()
    assert odd.git("ls-files") == "odd.md"


async def test_a_clone_of_a_shared_tier_names_no_user_of_another_client(sqlite_site):
    served = await sqlite_site.start(**LISTENING)
    await Editor(served, "worker", user="north-user", **COPY).write("a.md", "a")
    other = await Editor(served, "worker/helper", **COPY | {"client": "south"}).clone()
    assert other.git("log", "--format=%an %cn") == "helper helper"


async def test_a_request_without_a_good_token_is_challenged(sqlite_site):
    served = await sqlite_site.start(**LISTENING)
    url = f"{served.sidecar.git_url}/org.git/info/refs?service=git-upload-pack"
    good = base64.b64encode(f"anyone:{sqlite_site.token(**STAFF)}".encode()).decode()
    for header, status in [
        ("", 401),
        ("Basic é", 401),
        ("Basic eDp5", 401),
        ("Basic /w==", 401),
        ("Bearer x", 401),
        (f"Basic {good}", 200),
    ]:
        async with aiohttp.request("GET", url, headers={"Authorization": header}) as reply:
            assert reply.status == status
            assert ("WWW-Authenticate" in reply.headers) == (status == 401)


def test_the_credential_helper_answers_only_for_its_own_listener(tmp_path):
    helper = {"credential.helper": "!memwarden git-credential https://Memory.example.com/git"}
    git = Git(tmp_path / "work", helper, MEMWARDEN_TOKEN="the-token\r\n")

    def answer(url):
        return git.attempt("credential", "fill", given=f"url={url}\n\n".encode())

    assert b"password=the-token\n" in answer("https://memory.example.com:443/git/org.git").stdout
    for url in (
        "http://memory.example.com",
        "https://memory.example.com:8443",
        "https://memory.example.com.example.net",
        "https://memory.example.com@example.net",
    ):
        assert b"the-token" not in answer(url).stdout
    del git.environ["MEMWARDEN_TOKEN"]
    assert b"set MEMWARDEN_TOKEN" in answer("https://memory.example.com").stderr


async def test_a_pull_behind_many_local_commits_brings_only_what_is_new(sqlite_site):
    served = await sqlite_site.start(**LISTENING)
    await Editor(served, "org", **STAFF).write("old.md", "old")
    editor = await Editor(served, "org", **STAFF).clone()
    commits = "".join(
        f"commit refs/heads/main\ncommitter E <> {4_000_000_000 + n} +0000\ndata 4\nEdit\n"
        + "from refs/heads/main^0\n" * (n == 0)
        + f"M 644 inline mine.md\ndata <<.\nEdit {n}\n.\n"
        for n in range(150)
    )
    editor.git("fast-import", given=commits.encode())
    editor.git("reset", "--hard")
    await editor.write("new.md", "new")

    editor.git.settings["fetch.unpackLimit"] = "1"
    done = await asyncio.to_thread(editor.git.attempt, "pull", "--no-edit", "--progress")
    assert b"(3/3)" in done.stderr, done.stderr
    await editor.run("push")
    assert await editor.read("mine.md") == "Edit 149\n"
    (await Editor(served, "org", **STAFF).clone()).git.check()


async def test_a_chunked_push_is_taken_and_one_past_the_limit_is_told_why(sqlite_site):
    served = await sqlite_site.start(limits={"request_bytes": 300_000}, **LISTENING)
    editor = await Editor(served, "org", **STAFF).clone()
    editor.git.settings["http.postBuffer"] = "65536"
    noise = bytes(byte | 128 for byte in random.Random(1).randbytes(3_000_000))
    editor.commit({"skills/draw/a.png": noise[:200_000]})
    await editor.run("push")
    other = await Editor(served, "org", **STAFF).clone()
    assert (other.git.folder / "skills/draw/a.png").read_bytes() == noise[:200_000]

    editor.commit({"skills/draw/b.png": noise})
    assert "over the limit of 300000 bytes" in await editor.refused("push")
    assert "shallow" in await editor.refused("clone", "--depth=1", editor.url, "shallow")


async def test_bad_requests_get_their_cause(sqlite_site):
    served = await sqlite_site.start(limits={"request_bytes": 100_000}, **LISTENING)
    await Editor(served, "org", **STAFF).write("a.md", "a")
    editor = await Editor(served, "org", **STAFF).clone()
    blob, bomb = editor.git("rev-parse", "HEAD:a.md"), gzip.compress(b"0" * 20_000_000)
    for body, headers, cause in [
        (line(f"want {blob}") + b"0000" + line("done"), {}, b"only the head"),
        (b"00zz", {}, b"isn't in git's protocol"),
        (bomb, {"Content_Encoding": "gzip"}, b"over the limit of 100000"),
        (b"0000", {"Content_Encoding": "gzip"}, b"isn't gzip"),
        (b"0000", {"Content_Type": "text/plain"}, b"smart HTTP"),
    ]:
        assert cause in (await post(editor, "upload", body, **headers))[1]
    assert await post(editor, "receive", b"0000") == (200, b"")


async def test_a_write_in_the_middle_of_a_clone_does_not_fail_it(sqlite_site):
    editor = Editor(await sqlite_site.start(**LISTENING), "org", **STAFF)
    await editor.write("a.md", "a")
    advertised = (await editor.run("ls-remote", editor.url, "main"))[:40]
    await editor.write("b.md", "b")
    _, reply = await post(editor, "upload", line(f"want {advertised}") + b"0000" + line("done"))
    assert reply.startswith(line("NAK") + b"PACK\0\0\0\2\0\0\0\3")  # of three objects


async def test_requests_past_the_limit_are_refused_until_others_end(sqlite_site):
    editor = Editor(await sqlite_site.start(**LISTENING), "org", **STAFF)
    released = asyncio.Event()

    async def slowly():
        yield b"00"
        await released.wait()
        yield b"00"

    async def one_is_refused():
        return any(each.done() for each in requests)

    requests = [asyncio.create_task(post(editor, "upload", slowly())) for _ in range(17)]
    await eventually(one_is_refused)
    released.set()
    assert sorted(status for status, _ in await asyncio.gather(*requests)) == [200] * 16 + [429]
    assert await post(editor, "upload", b"0000") == (200, b"")


@pytest.mark.parametrize("word", ["classified", "delicate"])
async def test_a_fetch_is_refused_if_a_read_would_drop_or_mask_any_of_it(sqlite_site, word):
    served = await sqlite_site.start(rego={"clearance": CLEARANCE}, **LISTENING)
    cases = {
        "file": [("plan.md", word, "")],
        "history": [("plan.md", word, ""), ("plan.md", "plain", "")],
        "message": [("plan.md", "plain", word)],
    }
    for client, writes in cases.items():
        staff = Editor(served, f"client/{client}", **STAFF)
        await staff.write("open.md", "open")
        copy = await Editor(served, "client", **COPY | {"client": client}).clone()
        for each in writes:
            await staff.write(*each)
        said = await copy.refused("pull")
        assert WITHHELD in said
        assert "plan.md" not in said
        (await staff.clone()).git.check()

    # Nor does it help to claim the commit that brought the file: the next one's tree names it.
    staff = await Editor(served, "client/file", **STAFF).clone()
    claimed, head = staff.git("rev-parse", "HEAD"), staff.commit({"more.md": "more"})
    await staff.run("push")
    copy = Editor(served, "client", **COPY | {"client": "file"})
    body = line(f"want {head}") + b"0000" + line(f"have {claimed}") + line("done")
    assert WITHHELD.encode() in (await post(copy, "upload", body))[1]

    await staff.call("PurgePath", path="plan.md")
    assert (await copy.clone()).git("ls-files").split() == ["more.md", "open.md"]


async def test_pii_pushed_while_it_was_allowed_is_not_cloned_once_it_is_redacted(sqlite_site):
    allowing = manifest("knowledge", type="knowledge", privacy={"piiHandling": "allow"})
    lax = await sqlite_site.start(memories=[allowing], **LISTENING)
    strict = await sqlite_site.start(**LISTENING)
    address = "Write to jo.bloggs@example.com"
    for client, text, message in [("file", address, "Edit"), ("message", "plain", address)]:
        editor = await Editor(lax, f"client/{client}", **STAFF).clone()
        editor.commit({"a.md": text}, message)
        await editor.run("push")
        later = Editor(strict, f"client/{client}", **STAFF)
        assert WITHHELD in await later.refused("clone", later.url, ".")
