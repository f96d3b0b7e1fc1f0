"""MobileNetV2 (Sandler and others, 2018), with the parameter names of timm's checkpoint."""

import numpy as np

from . import CLASSES
from .graph import INPUT, Graph
from .photos import Pixels
from .runtime import Network

EMBEDDING = 1280
# After the first block: channels, blocks, and the stride of the first.
STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
EXPANSION = 6


def define(graph: Graph) -> dict[str, str]:
    def convolve(
        value: str, name: str, norm: str, shape: tuple[int, int, int], stride: int = 1
    ) -> str:
        """`shape` is the outputs, the inputs of each, and the kernel's side."""
        outputs, inputs, side = shape
        kernel = graph.weights(f"{name}.weight", (outputs, inputs, side, side))
        groups = outputs if inputs == 1 else 1
        value = graph.add(
            "Conv", value, kernel, strides=[stride] * 2, pads=[side // 2] * 4, group=groups
        )
        parts = ("weight", "bias", "running_mean", "running_var")
        statistics = (graph.weights(f"{norm}.{part}", (outputs,)) for part in parts)
        return graph.add("BatchNormalization", value, *statistics)

    def relu6(value: str) -> str:
        return graph.add("Clip", value, np.array(0, np.float32), np.array(6, np.float32))

    value = relu6(convolve(INPUT, "conv_stem", "bn1", (32, 3, 3), stride=2))
    value = relu6(convolve(value, "blocks.0.0.conv_dw", "blocks.0.0.bn1", (32, 1, 3)))
    value = convolve(value, "blocks.0.0.conv_pw", "blocks.0.0.bn2", (16, 32, 1))
    width = 16
    for stage, (channels, blocks, stride) in enumerate(STAGES, 1):
        for block in range(blocks):
            at, wide, step = f"blocks.{stage}.{block}", EXPANSION * width, 1 if block else stride
            inner = relu6(convolve(value, f"{at}.conv_pw", f"{at}.bn1", (wide, width, 1)))
            inner = relu6(convolve(inner, f"{at}.conv_dw", f"{at}.bn2", (wide, 1, 3), step))
            inner = convolve(inner, f"{at}.conv_pwl", f"{at}.bn3", (channels, wide, 1))
            value, width = graph.add("Add", value, inner) if block else inner, channels
    value = relu6(convolve(value, "conv_head", "bn2", (EMBEDDING, width, 1)))
    embedding = graph.add("Flatten", graph.add("GlobalAveragePool", value))
    logits = graph.linear(embedding, "classifier", EMBEDDING, CLASSES)
    return {"logits": logits, "embedding": embedding}


NETWORK = Network(
    "timm/mobilenetv2_100.ra_in1k",
    define,
    Pixels(224, mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)),
    quantised_on_cpu=False,
)
