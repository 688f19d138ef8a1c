"""The `onnx` package's own cases of single operators, and ftrain's verdict on each."""

import importlib
import pkgutil
import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.case.test_case import TestCase

import ftrain
from ftrain.ir.functions import PRIMITIVES

MANUAL = Path(__file__).parents[2] / "docs" / "onnx.md"
PASSED = ("right", "refused")


def named_operators() -> set[str]:
    """Those of the manual's table, and all that a formula may use."""
    rows = [line for line in MANUAL.read_text().splitlines() if line.startswith("|")]
    words = {*re.findall(r"`([A-Z]\w+)`", "\n".join(rows)), *PRIMITIVES}
    return set(filter(onnx.defs.has, words))


def cases(operators: Collection[str]) -> Iterator[TestCase]:
    """The cases are made when their module is imported, so only these operators' are."""
    wanted = {"batchnorm", *(name.lower() for name in operators)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    for case in node_cases._NodeTestCases:
        if "_expanded" not in case.name and case.model.graph.node[-1].op_type in operators:
            yield case


def _array(value: np.ndarray | onnx.TensorProto) -> np.ndarray:
    is_proto = isinstance(value, onnx.TensorProto)
    return numpy_helper.to_array(value) if is_proto else np.asarray(value)


def verdict(case: TestCase, folder: Path) -> tuple[str, str]:
    """One of right, refused, wrong, malformed and crashed, with the details."""
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, ((x, *constants), (expected, *_)) = proto.graph, case.data_sets[0]
    for value, constant in zip(graph.input[1:], constants, strict=True):
        graph.initializer.append(numpy_helper.from_array(_array(constant), value.name))
    del graph.input[1:], graph.output[1:]
    onnx.save(proto, folder / "case.onnx")
    try:
        model = ftrain.load_model(folder / "case.onnx")
        x = _array(x).astype(np.float32)
        outputs = ftrain.predict(model, x, backend="ref", bits="float").outputs
    except ftrain.FtrainError as error:
        cause = " ".join(str(error).partition("case.onnx")[2].split()) or str(error)
        return "malformed" if re.search("malformed|damaged", cause) else "refused", cause
    except Exception as error:
        return "crashed", repr(error)
    node, expected = graph.node[-1], _array(expected).astype(np.float64)
    if "training" in case.name and node.op_type in ("Dropout", "BatchNormalization"):
        expected = _in_inference(node, x, [_array(constant) for constant in constants])
    if outputs.shape != expected.shape and outputs.shape != (*expected.shape, 1):
        return "wrong", f"its shape is {outputs.shape}, not {expected.shape}"
    actual = _after_the_loss(node, outputs.reshape(expected.shape))
    if np.allclose(actual, expected, rtol=2e-3, atol=1e-4):
        return "right", ""
    return "wrong", f"it is off by up to {np.abs(actual - expected).max():.3g}"


def _in_inference(node: onnx.NodeProto, x: np.ndarray, constants: list[np.ndarray]) -> np.ndarray:
    """What `predict` must give for a node that was exported in training mode."""
    if node.op_type == "Dropout":
        return x
    scale, shift, mean, variance = (values[:, None, None] for values in constants)
    eps = next((attribute.f for attribute in node.attribute if attribute.name == "epsilon"), 1e-5)
    return (x - mean) / np.sqrt(variance + eps) * scale + shift


def _after_the_loss(node: onnx.NodeProto, outputs: np.ndarray) -> np.ndarray:
    """ftrain leaves a last softmax or sigmoid to the loss."""
    if node.op_type == "Sigmoid":
        return 1 / (1 + np.exp(-outputs))
    if node.op_type in ("Softmax", "LogSoftmax"):
        axis = next((attribute.i for attribute in node.attribute), -1)
        logs = outputs - np.logaddexp.reduce(outputs.astype(np.float64), axis, keepdims=True)
        return np.exp(logs) if node.op_type == "Softmax" else logs
    return outputs
