"""ViT-B/16 (Dosovitskiy and others, 2021). It takes 384 pixels a side, and resizes them to 224."""

import numpy as np

from . import CLASSES
from .graph import INPUT, Graph
from .photos import Pixels
from .runtime import Network

SIDE, PATCH = 224, 16
LAYERS, WIDTH, HEADS = 12, 768, 12


def define(graph: Graph) -> dict[str, str]:
    value = _embed(graph)
    for layer in range(LAYERS):
        at = f"vit.encoder.layer.{layer}"
        inner = _attend(graph, _normalise(graph, value, f"{at}.layernorm_before"), at)
        value = graph.add("Add", value, inner)
        inner = _normalise(graph, value, f"{at}.layernorm_after")
        inner = graph.add("Gelu", graph.linear(inner, f"{at}.intermediate.dense", WIDTH, 4 * WIDTH))
        value = graph.add("Add", value, graph.linear(inner, f"{at}.output.dense", 4 * WIDTH, WIDTH))
    summary = _normalise(graph, graph.add("Gather", value, np.array(0), axis=1), "vit.layernorm")
    return {"logits": graph.linear(summary, "classifier", WIDTH, CLASSES)}


def _embed(graph: Graph) -> str:
    at = "vit.embeddings"
    sides = np.array([SIDE, SIDE])
    value = graph.add("Resize", INPUT, "", "", sides, axes=[2, 3], mode="linear", antialias=1)
    kernel = graph.weights(f"{at}.patch_embeddings.projection.weight", (WIDTH, 3, PATCH, PATCH))
    bias = graph.weights(f"{at}.patch_embeddings.projection.bias", (WIDTH,))
    value = graph.add("Conv", value, kernel, bias, strides=[PATCH, PATCH])
    value = graph.add("Reshape", value, np.array([0, WIDTH, -1]))
    value = graph.add("Transpose", value, perm=[0, 2, 1])
    # The class token is a row of zeros in front, whose value comes with the positions.
    value = graph.add("Pad", value, np.array([0, 1, 0, 0, 0, 0]))
    tokens = 1 + (SIDE // PATCH) ** 2
    positions = graph.weights(f"{at}.position_embeddings", (1, tokens, WIDTH)).copy()
    positions[:, :1] += graph.weights(f"{at}.cls_token", (1, 1, WIDTH))
    return graph.add("Add", value, positions)


def _attend(graph: Graph, value: str, layer: str) -> str:
    query, key, content = (
        graph.linear(value, f"{layer}.attention.attention.{part}", WIDTH, WIDTH)
        for part in ("query", "key", "value")
    )
    mixed = graph.add(
        "MultiHeadAttention", query, key, content, num_heads=HEADS, domain="com.microsoft"
    )
    return graph.linear(mixed, f"{layer}.attention.output.dense", WIDTH, WIDTH)


def _normalise(graph: Graph, value: str, name: str) -> str:
    scale, bias = (graph.weights(f"{name}.{part}", (WIDTH,)) for part in ("weight", "bias"))
    return graph.add("LayerNormalization", value, scale, bias, epsilon=1e-12)


NETWORK = Network(
    "google/vit-base-patch16-224",
    define,
    Pixels(384, mean=(0.5, 0.5, 0.5), deviation=(0.5, 0.5, 0.5)),
    quantised_on_cpu=True,
)
