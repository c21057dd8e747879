"""Builds int8 ONNX graphs from the safetensors of BERT and DistilBERT models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

from memwarden.core.errors import SetupError

# Builds an int8 ONNX graph from the safetensors of a BERT or DistilBERT token classifier.
#
# The graph reads one text, with no padding, so it needs no attention mask.

OPSET, IR_VERSION = 20, 9
# Seven bits: with eight, sums overflow on x86 processors that lack VNNI.
_LARGEST_WEIGHT = 63


@dataclass(frozen=True, slots=True)
class _Layout:
    """What a family of models calls its settings and its tensors."""

    depth: str
    heads: str
    activation: str
    layer: str
    projections: tuple[str, str, str]
    attended: tuple[str, str]
    widened: str
    narrowed: tuple[str, str]


LAYOUTS = {
    "bert": _Layout(
        "num_hidden_layers",
        "num_attention_heads",
        "hidden_act",
        "bert.encoder.layer",
        ("attention.self.query", "attention.self.key", "attention.self.value"),
        ("attention.output.dense", "attention.output.LayerNorm"),
        "intermediate.dense",
        ("output.dense", "output.LayerNorm"),
    ),
    "distilbert": _Layout(
        "n_layers",
        "n_heads",
        "activation",
        "distilbert.transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        ("attention.out_lin", "sa_layer_norm"),
        "ffn.lin1",
        ("ffn.lin2", "output_layer_norm"),
    ),
}


def build_tagger_graph(weights: Path, config: Mapping[str, Any]) -> bytes:
    family = str(config.get("model_type"))
    layout = LAYOUTS.get(family)
    if (
        layout is None
        or config.get(layout.activation, "gelu") != "gelu"
        or config.get("position_embedding_type", "absolute") != "absolute"
    ):
        raise SetupError(
            f"{weights} isn't a plain BERT or DistilBERT (its model_type is {family}). "
            "Export it to ONNX, as model.onnx, or choose another pii.names_model."
        )
    with safe_open(weights, "np") as file:
        graph = Graph(file.get_tensor, config.get("layer_norm_eps", 1e-12))
        state = graph.embed(family)
        for number in range(config[layout.depth]):
            state = graph.layer(state, f"{layout.layer}.{number}.", layout, config[layout.heads])
        return graph.serialized(graph.linear(state, "classifier", exact=True))


class Graph:
    def __init__(self, read: Callable[[str], NDArray[Any]], epsilon: float) -> None:
        self._read = read
        self._epsilon = epsilon
        self._nodes: list[NodeProto] = []
        self._tensors: list[TensorProto] = []
        self._width = 0

    def embed(self, family: str) -> str:
        words = self._tensor(f"{family}.embeddings.word_embeddings.weight")
        places = self._tensor(f"{family}.embeddings.position_embeddings.weight")
        if family == "bert":
            places = places + self._tensor("bert.embeddings.token_type_embeddings.weight")[0]
        self._width = words.shape[1]
        halves = self._node("Gather", words.astype(np.float16), "input_ids")
        length = self._node("Shape", "input_ids", start=1)
        summed = self._node(
            "Add",
            self._node("Cast", halves, to=TensorProto.FLOAT),
            self._node("Slice", places, np.array([0], np.int64), length),
        )
        return self._norm(summed, f"{family}.embeddings.LayerNorm")

    def layer(self, state: str, prefix: str, layout: _Layout, heads: int) -> str:
        def by_head(name: str, *order: int) -> str:
            shape = np.array([0, 0, heads, -1], np.int64)
            split = self._node("Reshape", self.linear(state, prefix + name), shape)
            return self._node("Transpose", split, perm=order)

        def added(before: str, change: str, names: tuple[str, str]) -> str:
            summed = self._node("Add", before, self.linear(change, prefix + names[0]))
            return self._norm(summed, prefix + names[1])

        query, key, value = layout.projections
        scores = self._node("MatMul", by_head(query, 0, 2, 1, 3), by_head(key, 0, 2, 3, 1))
        scale = np.array((self._width / heads) ** -0.5, np.float32)
        attention = self._node("Softmax", self._node("Mul", scores, scale))
        mixed = self._node("MatMul", attention, by_head(value, 0, 2, 1, 3))
        mixed = self._node("Transpose", mixed, perm=(0, 2, 1, 3))
        mixed = self._node("Reshape", mixed, np.array([0, 0, -1], np.int64))
        state = added(state, mixed, layout.attended)
        wide = self._node("Gelu", self.linear(state, prefix + layout.widened))
        return added(state, wide, layout.narrowed)

    def linear(self, state: str, name: str, *, exact: bool = False) -> str:
        weight, bias = self._tensor(f"{name}.weight").T, self._tensor(f"{name}.bias")
        if exact:
            return self._node("Add", self._node("MatMul", state, weight), bias)
        scales = np.maximum(np.abs(weight).max(axis=0), 1e-8) / _LARGEST_WEIGHT
        whole = np.rint(weight / scales).astype(np.int8)
        return self._node(
            "DynamicQuantizeMatMul", state, whole, scales, "", bias, domain="com.microsoft"
        )

    def serialized(self, logits: str) -> bytes:
        graph = helper.make_graph(
            self._nodes,
            "names",
            [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])],
            [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, "tokens", "labels"])],
            self._tensors,
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return bytes(model.SerializeToString())

    def _norm(self, state: str, name: str) -> str:
        scale, bias = self._tensor(f"{name}.weight"), self._tensor(f"{name}.bias")
        return self._node("LayerNormalization", state, scale, bias, epsilon=self._epsilon)

    def _tensor(self, name: str) -> NDArray[np.float32]:
        return self._read(name).astype(np.float32, copy=False)

    def _node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, values: NDArray[Any]) -> str:
        name = f"tensor_{len(self._tensors)}"
        self._tensors.append(numpy_helper.from_array(values, name))
        return name


# Builds an int8 ONNX graph from the safetensors of a BERT that scores a pair of texts.

_INPUTS = ("input_ids", "token_type_ids")


def build_reranker_graph(weights: Path, config: Mapping[str, Any]) -> bytes:
    if (
        config.get("architectures") != ["BertForSequenceClassification"]
        or config.get("hidden_act", "gelu") != "gelu"
        or config.get("position_embedding_type", "absolute") != "absolute"
    ):
        raise SetupError(
            f"The config.json beside {weights} doesn't describe a plain BERT cross-encoder. "
            "Export the model to ONNX, as model.onnx, or choose another memory.rerank_model."
        )
    layout = LAYOUTS["bert"]
    with safe_open(weights, "np") as file:
        graph = _PairGraph(file.get_tensor, config.get("layer_norm_eps", 1e-12))
        state = graph.embed_pair()
        for number in range(config[layout.depth]):
            state = graph.layer(state, f"{layout.layer}.{number}.", layout, config[layout.heads])
        return graph.scoring(state)


class _PairGraph(Graph):
    """The names model's layers, between a pair's embeddings and a head on the first token."""

    def embed_pair(self) -> str:
        words, places, sides = (
            self._tensor(f"bert.embeddings.{name}_embeddings.weight")
            for name in ("word", "position", "token_type")
        )
        self._width = words.shape[1]
        halves = self._node("Gather", words.astype(np.float16), "input_ids")
        length = self._node("Shape", "input_ids", start=1)
        summed = self._node(
            "Sum",
            self._node("Cast", halves, to=TensorProto.FLOAT),
            self._node("Slice", places, np.array([0], np.int64), length),
            self._node("Gather", sides, "token_type_ids"),
        )
        return self._norm(summed, "bert.embeddings.LayerNorm")

    def scoring(self, state: str) -> bytes:
        first = self._node("Gather", state, np.array(0, np.int64), axis=1)
        pooled = self._node("Tanh", self.linear(first, "bert.pooler.dense", exact=True))
        logits = self.linear(pooled, "classifier", exact=True)
        graph = helper.make_graph(
            self._nodes,
            "rerank",
            [helper.make_tensor_value_info(n, TensorProto.INT64, [1, "tokens"]) for n in _INPUTS],
            [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, "labels"])],
            self._tensors,
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return bytes(model.SerializeToString())
