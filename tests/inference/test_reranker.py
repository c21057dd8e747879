import json

import pytest

from memwarden.core.errors import SetupError
from memwarden.inference.kinds import RERANK
from memwarden.inference.model_files import ModelFiles
from memwarden.inference.reranker import CrossEncoder, OnnxReranker, _as_onnx

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTION = "How many people live in Berlin?"
ANSWER = (
    "Berlin had a population of 3,520,031 registered inhabitants "
    "in an area of 891.82 square kilometers."
)
BESIDE = "Berlin is well known for its museums."


@pytest.fixture(scope="module")
def files():
    return ModelFiles.find(MODEL, RERANK)


@pytest.fixture(scope="module")
def encoder(files):
    return CrossEncoder(files)


@pytest.fixture
async def reranker(encoder):
    reranker = OnnxReranker(encoder, 2)
    yield reranker
    await reranker.close()


async def test_scores_are_those_on_the_models_card_whatever_shares_the_call(reranker):
    together = await reranker.score(QUESTION, [ANSWER, BESIDE])
    assert together == pytest.approx([8.607, -4.320], abs=0.4)
    assert [(await reranker.score(QUESTION, [text]))[0] for text in (ANSWER, BESIDE)] == together


async def test_a_long_item_counts_as_its_best_passage_and_costs_two(reranker, encoder, monkeypatch):
    filler = "".join(f"Shelf {n} holds spare cables and labels. " for n in range(2600))
    read, score = [], encoder.score
    monkeypatch.setattr(encoder, "score", lambda *pair: read.append(pair) or score(*pair))
    deep, absent = await reranker.score(QUESTION, [f"{filler}\n\n{ANSWER}", filler])
    assert len(filler) > 100_000
    assert deep > 0 > absent
    assert len(read) == 4
    assert max(len(passage) for _, passage in read) <= 800


async def test_empty_and_token_heavy_texts_are_scored(reranker):
    assert len(await reranker.score("?!" * 4000, ["", "\n", "!?" * 400, "[SEP] 東京"])) == 4


def test_an_onnx_folder_scores_alike(files, encoder, tmp_path):
    graph = _as_onnx(files)
    if isinstance(graph, bytes):
        (tmp_path / "model.onnx").write_bytes(graph)
    else:
        (tmp_path / "model.onnx").symlink_to(graph)
    (tmp_path / "tokenizer.json").symlink_to(files.vocabulary)
    exported = CrossEncoder(ModelFiles.find(str(tmp_path), RERANK))
    assert exported.score(QUESTION, ANSWER) == encoder.score(QUESTION, ANSWER)


def test_an_embedding_model_is_refused(folder):
    with pytest.raises(SetupError, match="where a cross-encoder gives one"):
        OnnxReranker.load(str(folder))


def test_a_folder_that_cannot_be_used_says_why(files, tmp_path):
    def refused(why, folder=tmp_path):
        with pytest.raises(SetupError, match=why):
            OnnxReranker.load(str(folder))

    refused("is not a folder", tmp_path / "absent")
    refused(r"has no model\.onnx or model\.safetensors")
    (tmp_path / "model.safetensors").write_text("version https://git-lfs")
    refused(r"has no tokenizer\.json")
    (tmp_path / "tokenizer.json").symlink_to(files.vocabulary)
    refused("doesn't describe a plain BERT")
    config = {"architectures": ["BertForSequenceClassification"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    refused(r"Can't use .*model\.safetensors to rerank")
