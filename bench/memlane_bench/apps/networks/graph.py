"""Writes an ONNX graph, one operator at a time."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[Any]
Weights = Callable[[str, tuple[int, ...]], Tensor]
"""A parameter by its name in the published checkpoint, and its shape."""
INPUT = "pixels"


def seeded_weights() -> Weights:
    """He's initialisation, which keeps activations in the range of a trained network's."""
    random = np.random.default_rng(0)

    def weights(name: str, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 1:
            return np.full(shape, name.endswith(("weight", "var")), np.float32)
        return random.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[1:]))

    return weights


class Graph:
    """Values are named by strings. An array among an operator's inputs becomes a constant."""

    def __init__(self, weights: Weights, quantised: bool) -> None:
        self.weights = weights
        self._quantised = quantised
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: str | Tensor, output: str = "", **attributes: Any) -> str:
        from onnx import helper

        output = output or f"value{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def linear(self, value: str, name: str, inputs: int, outputs: int) -> str:
        matrix = self.weights(f"{name}.weight", (outputs, inputs)).T
        bias = self.weights(f"{name}.bias", (outputs,))
        if not self._quantised:
            return self.add("Add", self.add("MatMul", value, matrix), bias)
        # Seven bits, because eight overflow the products of a processor without VNNI.
        step = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / 63
        steps = np.rint(matrix / step).astype(np.int8)
        return self.add(
            "DynamicQuantizeMatMul", value, steps, step, "", bias, domain="com.microsoft"
        )

    def save(self, path: Path, side: int, outputs: Mapping[str, str]) -> None:
        """`outputs` gives each output's name its value."""
        import onnx
        from onnx import helper

        def declare(name: str, shape: list[Any] | None = None) -> Any:
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        results = [declare(self.add("Identity", outputs[name], output=name)) for name in outputs]
        pixels = declare(INPUT, ["batch", 3, side, side])
        graph = helper.make_graph(self._nodes, path.stem, [pixels], results, self._constants)
        operators = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=operators, ir_version=9), path)

    def _constant(self, array: Tensor) -> str:
        from onnx import numpy_helper

        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
