"""What the learning loop's methods refuse to send, and which of them are sent again."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from memwarden import Card, InvalidArgument, Recommendation, ToolCall, Turn, Unavailable
from memwarden.v1 import learning_pb2

ADVISED = Recommendation("r", "merge", (), "org", "", (), 1.0, "")


@pytest.fixture
def cut_off():
    """The address of a server at which every call may or may not have happened, and its calls."""
    calls = []

    def handle(request, context):
        calls.append(request)
        context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")

    service = learning_pb2.DESCRIPTOR.services_by_name["LearningService"]
    handlers = {each.name: grpc.unary_unary_rpc_method_handler(handle) for each in service.methods}
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, handlers)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}", calls
    server.stop(grace=5).wait()


@pytest.mark.parametrize(
    ("call", "attempts"),
    [
        (lambda client: client.publish("1"), 2),
        (lambda client: client.promote("1"), 2),
        (lambda client: client.check_health(), 2),
        (lambda client: client.apply_recommendation(ADVISED, preview=True), 2),
        (lambda client: client.apply_recommendation(ADVISED), 2),
        (lambda client: client.confirm_card("1"), 2),
        (lambda client: client.memorize_session([Turn("user", "a")]), 1),
    ],
)
def test_only_what_is_safe_to_repeat_is_sent_again(connect, cut_off, call, attempts):
    address, calls = cut_off
    with pytest.raises(Unavailable):
        call(connect(address, retries=1))
    assert len(calls) == attempts


@pytest.mark.parametrize(
    ("field", "call"),
    [
        ("card", lambda client: client.store(card={"title": "secret"})),
        ("steps", lambda client: client.store(card=Card("a", [1]))),
        ("steps", lambda client: client.store(card=Card("a", ["secret\ud800"]))),
        ("anchors", lambda client: client.store(card=Card(anchors={"secret": ["a"]}))),
        ("evidence", lambda client: client.store("a", evidence="secret")),
        ("succeeded", lambda client: client.store(evidence=[ToolCall("a", succeeded="no")])),
        ("keep", lambda client: client.publish("1", keep="no")),
        ("fallback", lambda client: client.promote("1", fallback="secret")),
        ("recommendation", lambda client: client.apply_recommendation("secret")),
        ("turns", lambda client: client.memorize_session([{"text": "secret"}])),
        ("role", lambda client: client.memorize_session([Turn("secret")])),
    ],
)
def test_a_bad_value_is_refused_by_name_and_not_quoted(client, sidecar, field, call):
    with pytest.raises(InvalidArgument) as refusal:
        call(client)
    assert (refusal.value.field, "secret" in str(refusal.value)) == (field, False)
    assert sidecar.calls == []


def test_a_card_claims_no_status_and_a_lone_string_is_one_entry(client, sidecar):
    client.store(card=Card("a", "step", anchors={"system": "redis"}, status="verified"))
    sent = sidecar.request.draft.card
    assert [(step.text, step.verified) for step in sent.steps] == [("step", False)]
    assert (sent.status, list(sent.anchors.system)) == (0, ["redis"])
