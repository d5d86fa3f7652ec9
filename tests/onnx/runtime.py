"""ONNX Runtime as the independent answer, and small models written by hand."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest

import framework as fw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

onnxruntime = pytest.importorskip("onnxruntime")


def run(model, *arrays, rewritten=True):
    """ONNX Runtime's outputs for a path or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not rewritten:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return session.run(None, {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)})


def flattened(result):
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in flattened(part)]
    return [] if result is None else [result]


def assert_same(result, expected, tolerance=1e-5):
    for got, wanted in zip(flattened(result), expected, strict=True):
        got = got.detach().cpu().numpy()
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def assert_runs_alike(model, source, *arrays, tolerance=1e-5):
    with fw.no_grad():
        assert_same(model(*map(fw.tensor, arrays)), run(source, *arrays), tolerance)


def parsed(text, opset=20, functions="", **weights):
    """A model from ONNX's text syntax, with arrays as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> {text} {functions}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def real(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}
