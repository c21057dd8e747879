"""The commands against a scripted gRPC server: batches, failures and memory use."""

import gc
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from memwarden.cli.main import build_app
from memwarden.v1 import memory_pb2 as pb
from tests.support.processes import environment
from tests.support.scripted_sidecar import ScriptedSidecar, refusal

UUID = "892db2ae-06d9-49e5-8b3e-585ef9b85b8e"
# A small parent of its own, since a process inherits the peak of the one that starts it.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "memwarden", *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10 * (sys.platform == "darwin"))
"""


@pytest.fixture
def sidecar():
    with ScriptedSidecar().serving() as sidecar:
        yield sidecar


def admitting(sidecar):
    def answer(_):
        return pb.BatchMemoryStoreResponse(results=[{} for _ in sidecar.request.drafts])

    return answer


@pytest.fixture
def run(sidecar):
    """Imports standard input. `answers` go to the first batches, and later ones are admitted."""

    def run(text, *options, answers=(), memory=None):
        sidecar.calls.clear()
        sidecar.answers[:] = [memory, *answers, *[admitting(sidecar)] * 50]
        runner = CliRunner(env={"MEMWARDEN_ADDR": sidecar.address, "MEMWARDEN_TOKEN": "token"})
        return runner.invoke(
            build_app(), ["import", "-", *options], input=text, catch_exceptions=False
        )

    return run


def batches(sidecar):
    return [call.request for call in sidecar.calls[1:]]


def drafts(sidecar):
    return [draft for batch in batches(sidecar) for draft in batch.drafts]


def sizes(sidecar):
    return [len(batch.drafts) for batch in batches(sidecar)]


def numbered(count):
    return "content\n" + "".join(f"row {number}\n" for number in range(count))


def test_batches_are_bounded_in_rows_and_bytes_and_have_time_to_embed(run, sidecar):
    result = run(numbered(1001))
    assert (result.exit_code, result.stdout) == (0, "1001 stored.\n")
    assert "Importing" in result.stderr
    assert sizes(sidecar) == [500, 500, 1]
    assert all(call.seconds_left > 300 for call in sidecar.calls)
    run("content\n" + ("x" * 100_000 + "\n") * 25)
    assert sizes(sidecar) == [10, 10, 5]


def test_a_batch_has_one_session_and_each_key_once(run, sidecar):
    run("content,key,session\na,k,\nb,j,\nc,k,\nd,,s\ne,,s\nf,,\n")
    assert sizes(sidecar) == [2, 1, 2, 1]
    assert [batch.context.session_id for batch in batches(sidecar)] == ["", "", "s", ""]


def test_a_row_too_large_for_any_request_is_refused_alone(run):
    large = refusal("INVALID_ARGUMENT", "request is too large", field="request", limit="9")
    result = run(numbered(2), answers=[large, large])
    assert (result.exit_code, result.stdout) == (3, "1 stored, 1 refused.\n")
    assert "line 2: request is too large" in result.stderr


def test_what_the_client_refuses_spares_its_batch(run, sidecar):
    result = run('{"content": "a", "n": NaN}\n{"content": "\\ud800"}\n{"content": "c"}', "--json")
    assert (result.exit_code, json.loads(result.stdout)["refused"]) == (3, 2)
    assert [draft.content for draft in drafts(sidecar)] == ["c"]


def test_an_outage_stops_the_run_and_says_to_rerun(run, sidecar):
    result = run(numbered(1500), answers=[admitting(sidecar), *[refusal("UNAVAILABLE")] * 5])
    assert (result.exit_code, result.stdout) == (1, "500 stored.\n")
    assert "Run it again" in result.stderr
    assert drafts(sidecar)[-1].content == "row 999"


def test_the_rows_before_a_break_in_the_file_go_in(run):
    result = run('[{"memory": "a"},\n{"memory": ')
    assert (result.exit_code, result.stdout) == (2, "1 stored.\n")
    assert "standard input, line 2" in result.stderr


def test_a_schema_that_may_not_be_read_can_be_given(run, sidecar):
    result = run(
        "content,zip\na,12345\n", "--type", "zip=string", memory=refusal("PERMISSION_DENIED")
    )
    assert "--type" in result.stderr
    assert drafts(sidecar)[0].fields["zip"] == "12345"


def test_a_tier_that_is_given_takes_every_row_and_drops_another_tiers_owner(run, sidecar):
    run("content,tier,owner\na,team,sre\nb,,\n", "--tier", "Personal")
    assert [(each.tier, each.owner) for each in drafts(sidecar)] == [(pb.TIER_PERSONAL, "")] * 2


@pytest.mark.parametrize(
    ("first", "second", "options", "is_same"),
    [
        ("content,n\na,1.5", '{"n": 1.5, "content": "a"}', [], True),
        ("content,n\na,1.5", "Title\n\nN;Content\n1,5;a", [], True),
        ("content,n\na,12", "content,n\na,12", ["--type", "n=string"], True),
        ("content,t\na,2030-01-01T00:00:00Z", "content,t\na,2030-01-01 01:00+01", [], True),
        (f"id,content\n{UUID},a", f"id,content\n{UUID},b", [], True),
        (f"id,key,content\n{UUID},k,a", f"id,key,content\n{UUID},k,b", [], False),
        ("id,content\n1,a", "id,content\n1,b", [], False),
        ("id,content\n1,a", "id,content\n2,a", [], False),
        ("content\na", "content\na", ["--source", "tuesday"], False),
    ],
)
def test_an_import_id_names_the_row_and_not_its_spelling(
    run, sidecar, first, second, options, is_same
):
    run(first)
    [before] = drafts(sidecar)
    run(second, *options)
    [after] = drafts(sidecar)
    assert (before.import_id == after.import_id) is is_same


def test_a_copied_id_does_not_hide_a_new_row(run):
    result = run(f"id,content\n{UUID},a\n{UUID},b\n")
    assert "line 3: has the id of line 2, but differs" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        "--format xml",
        "--tier all",
        "--timezone ../x",
        "--date-order ymd",
        "--decimal x",
        "--type n=number",
        "--encoding hex",
        "--user a --all-users",
    ],
)
def test_a_bad_option_is_named_and_nothing_is_stored(run, sidecar, options):
    result = run(numbered(1), *options.split())
    assert (result.exit_code, batches(sidecar)) == (2, [])
    assert options.split()[0] in result.stderr


def test_a_failed_export_leaves_no_file(sidecar, tmp_path):
    page = pb.ListItemsResponse(items=[{"content": "a"}], next_page_token="more")
    sidecar.answers[:] = [page, refusal("UNAUTHENTICATED")]
    result = CliRunner().invoke(
        build_app(), ["export", str(tmp_path / "out"), "--addr", sidecar.address]
    )
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])


EACH_FORMAT = pytest.mark.parametrize(
    ("start", "row", "end"),
    [
        ("content\n", "%s\n", ""),
        ("", '{"content": "%s"}\n', ""),
        ('{"results": [', '{"memory": "%s"},', "]}"),
    ],
    ids=["csv", "jsonl", "mem0"],
)


@EACH_FORMAT
def test_no_object_is_kept_for_each_row(run, sidecar, start, row, end):
    blocks = []

    def counting(context):
        reply = admitting(sidecar)(context)
        sidecar.calls.clear()
        gc.collect()
        blocks.append(sys.getallocatedblocks())
        return reply

    rows = "".join(row % f"row {number}" for number in range(3_000))
    assert run(start + rows + end, answers=[counting] * 6).stdout == "3000 stored.\n"
    assert blocks[-1] - blocks[1] < 1_000  # There are 2,000 rows between the two.


@EACH_FORMAT
def test_memory_use_does_not_grow_with_the_rows(sidecar, tmp_path, start, row, end):
    def forgetting(context):
        reply = admitting(sidecar)(context)
        sidecar.calls.clear()
        return reply

    def peak_kib(count):
        with (file := tmp_path / "rows").open("w") as out:
            out.write(start)
            out.writelines(row % f"{number:020000}" for number in range(count))
            out.write(end)
        sidecar.answers[:] = [None, *[forgetting] * count]
        command = [sys.executable, "-c", PEAK, "import", file, "--addr", sidecar.address]
        done = subprocess.run(command, env=environment(), capture_output=True, text=True)
        summary, peak = done.stdout.splitlines()
        assert summary == f"{count} stored."
        return int(peak)

    few, many = peak_kib(250), peak_kib(1_500)
    print(f"peak KiB: {few} for 250 rows, {many} for 1,500")
    assert many - few < 8 * 1024  # The added rows alone are 25 MB.
