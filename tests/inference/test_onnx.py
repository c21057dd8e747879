import asyncio
import json
import subprocess
import sys
import threading

import numpy as np
import onnxruntime
import pytest

from memwarden.core.embedding import EmbeddingModel
from memwarden.core.errors import SetupError, Unavailable
from memwarden.inference.embedder import DEFAULT_MODEL, OnnxEmbedder


@pytest.fixture(scope="module")
def embedder():
    return OnnxEmbedder.load(DEFAULT_MODEL)


def write(path, settings):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(settings))


async def test_texts_that_mean_the_same_lie_closest(embedder):
    query, near, far = await embedder.embed(
        ["How do I reset my password?", "Steps to recover a forgotten login", "Tomatoes need sun"]
    )
    assert query @ near > 0.5 > 0.2 > query @ far


async def test_any_text_gets_a_unit_vector_whatever_shares_the_call(embedder):
    texts = ["", " ", "\u200b", "汇率", "🙂", "[SEP]", "!" * 500, "!" * 1100, "x" * 9000, "plain"]
    together = await embedder.embed(texts)
    assert (together.shape, together.dtype) == ((len(texts), 384), np.float32)
    assert np.allclose(np.linalg.norm(together, axis=1), 1)
    for text, vector in zip(texts, together, strict=True):
        assert np.array_equal((await embedder.embed([text]))[0], vector)


async def test_no_texts_give_no_rows(embedder):
    assert (await embedder.embed([])).shape == (0, 384)


@pytest.mark.parametrize("tokens", [200, 510, 1100])
async def test_the_end_of_a_long_text_counts(embedder, tokens):
    start, end = "a " * tokens, "The zebra escaped from the zoo. " * 8
    query, ended, plain = await embedder.embed(["zebra", start + end, start + "a " * 64])
    assert query @ ended > query @ plain + 0.02


async def test_a_folder_gives_the_same_vectors_under_its_own_name(embedder, folder):
    own = OnnxEmbedder.load(f"{folder}/")
    assert embedder.model.name == DEFAULT_MODEL
    assert own.model == EmbeddingModel("my model", embedder.model.digest)
    assert np.array_equal(await own.embed(["hello"]), await embedder.embed(["hello"]))


def test_other_weights_under_one_name_are_another_model(folder):
    before = OnnxEmbedder.load(str(folder)).model
    weights = folder / "onnx/model_quantized.onnx"
    data = bytearray(weights.read_bytes())
    data[len(data) // 4] ^= 1
    weights.unlink()
    weights.write_bytes(data)
    assert OnnxEmbedder.load(str(folder)).model != before


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda states: states.mean(axis=0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda s: s[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.max(axis=0)),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
    ],
)
async def test_pooling_is_as_the_files_say(folder, settings, pool):
    write(folder / "1_Pooling/config.json", settings)
    ids = np.array([[101, 7592, 2088, 102]])  # [CLS] hello world [SEP]
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    session = onnxruntime.InferenceSession(folder / "onnx/model_quantized.onnx")
    expected = pool(session.run(None, feed)[0][0])
    [vector] = await OnnxEmbedder.load(str(folder)).embed(["hello world"])
    assert np.allclose(vector, expected / np.linalg.norm(expected), atol=1e-5)


async def test_a_smaller_token_limit_makes_smaller_windows(folder):
    write(folder / "sentence_bert_config.json", {"max_seq_length": 8})
    first, second = "one two three four five six", "red green blue black white brown"
    whole, *halves = await OnnxEmbedder.load(str(folder)).embed(
        [f"{first} {second}", first, second]
    )
    assert np.allclose(whole, sum(halves) / np.linalg.norm(sum(halves)), atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_load(embedder, folder, encoding):
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert OnnxEmbedder.load(str(folder)).model.digest == embedder.model.digest


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("onnx/model_quantized.onnx", None, "has no model.onnx"),
        ("onnx/model_quantized.onnx", "version 1\noid sha256:0", r"model_quantized\.onnx.*Git LFS"),
        ("tokenizer.json", "{}", r"tokenizer\.json"),
        ("config.json", "{", r"config\.json is not valid JSON.*line 1"),
        ("config.json", "[]", r"config\.json doesn't hold"),
        ("1_Pooling/config.json", '{"pooling_mode_weightedmean_tokens": true}', "weightedmean"),
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "Dense layer"),
    ],
)
def test_a_bad_folder_names_the_file(folder, name, content, told):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    if content is not None:
        path.write_text(content)
    with pytest.raises(SetupError, match=told):
        OnnxEmbedder.load(str(folder))


@pytest.mark.parametrize("path", ["/no/such/folder", "./absent", "~absent/model", "", __file__])
def test_a_path_that_is_no_folder_is_not_looked_for_on_the_hub(path):
    with pytest.raises(SetupError, match="is not a folder"):
        OnnxEmbedder.load(path)


async def test_a_failure_quotes_no_text(embedder):
    with pytest.raises(Unavailable) as caught:
        await embedder.embed(["fine", "marker \ud800"])
    assert "marker" not in str(caught.value)
    assert caught.value.__suppress_context__


class HeldEncoder:
    """Holds its first text until released, and notes the order of the texts."""

    dimensions = 1

    def __init__(self):
        self.seen = []
        self.started, self.released = threading.Event(), threading.Event()

    def encode(self, text):
        self.seen.append(text)
        self.started.set()
        assert self.released.wait(60)
        return np.ones(1)


async def start_a_long_write():
    encoder = HeldEncoder()
    embedder = OnnxEmbedder(EmbeddingModel("held"), encoder, threads=1)
    write = asyncio.create_task(embedder.embed(["passage"] * 250))
    await asyncio.to_thread(encoder.started.wait)
    return encoder, embedder, write


async def test_a_query_waits_for_one_passage_of_a_long_write():
    encoder, embedder, write = await start_a_long_write()
    query = asyncio.create_task(embedder.embed(["query"]))
    await asyncio.sleep(0)
    encoder.released.set()
    await asyncio.gather(write, query)
    assert encoder.seen.index("query") == 1


async def test_cancelling_stops_the_remaining_texts():
    encoder, embedder, write = await start_a_long_write()
    write.cancel()
    with pytest.raises(asyncio.CancelledError):
        await write
    encoder.released.set()
    await embedder.close()
    assert encoder.seen == ["passage"]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("embedder", {"aiohttp", "huggingface_hub", "torch"}),
        ("openai", {"onnxruntime", "tokenizers", "huggingface_hub"}),
    ],
)
def test_an_embedder_loads_only_its_own_libraries(module, unwanted):
    code = f"import sys, memwarden.inference.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert unwanted.isdisjoint(loaded)
