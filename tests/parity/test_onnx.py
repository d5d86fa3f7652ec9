"""The six workloads: what PyTorch exports loads and matches it, and what we export matches in ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch

import framework as fw
import layers as nn
import layers.functional as F
import optim
from benchmarks.workloads import WORKLOADS
from tests.onnx.runtime import assert_runs_alike, assert_same


def workload(name, *modules):
    model, _, (inputs, _) = WORKLOADS[name](*modules, np.random.default_rng(0))
    return model.eval(), inputs


@pytest.mark.filterwarnings("ignore")  # PyTorch's exporters warn of their own affairs.
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_pytorchs_export_loads_and_matches(name, dynamo, tmp_path):
    if dynamo:
        pytest.importorskip("onnxscript")
    theirs, inputs = workload(name, torch, torch.nn, torch.nn.functional, torch.optim)
    path, options = tmp_path / "model.onnx", {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(theirs, (torch.tensor(inputs[:2]),), path, dynamo=dynamo, **options)
    model, batch = fw.onnx.load(path), inputs[:3]
    expected = [theirs(torch.tensor(batch)).detach().numpy()]
    compiled = fw.compile(model)
    result = compiled(fw.tensor(batch))
    assert_same(result, expected, 1e-4)
    assert "ran as 1 program" in compiled.explain()
    result.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    fw.onnx.export(model, fw.tensor(batch), tmp_path / "again.onnx")
    assert_runs_alike(model, tmp_path / "again.onnx", inputs[:5], tolerance=1e-4)


class ShapeArithmetic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.start = torch.nn.Parameter(torch.randn(1, 1, 8))
        self.core = torch.nn.GRU(8, 4, batch_first=True, bidirectional=True)

    def forward(self, x):
        x = torch.cat([self.start.expand(x.shape[0], -1, -1), x], 1)
        x = x + torch.arange(x.shape[1]).unsqueeze(1) / x.shape[1]
        heads = x.reshape(*x.shape[:2], 2, 4).transpose(1, 2)
        x = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        x = x.transpose(1, 2).flatten(2)
        return self.core(torch.nn.functional.pad(x, (0, 0, 1, 2))[:, : x.shape[1] // 2].repeat(1, 2, 1))[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [14, 17, 20])
def test_shape_arithmetic_stays_on_the_host_and_variable(opset, tmp_path):
    theirs, path, x = ShapeArithmetic().eval(), tmp_path / "model.onnx", torch.randn(3, 9, 8)
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "length"}}}
    torch.onnx.export(theirs, (x[:1, :5],), path, dynamo=False, opset_version=opset, **options)
    model = fw.compile(fw.onnx.load(path))
    assert_same(model(fw.tensor(x.numpy())), [theirs(x).detach().numpy()], 1e-4)
    assert "ran as 1 program" in model.explain()
    fw.onnx.export(model, fw.tensor(x.numpy()[:2, :4]), path)
    assert_runs_alike(model, path, x.numpy(), tolerance=1e-4)


@pytest.mark.parametrize("name", WORKLOADS)
def test_our_export_matches_at_other_sizes(name, tmp_path):
    (model, inputs), path = workload(name, fw, nn, F, optim), tmp_path / "model.onnx"
    example, is_text = fw.tensor(inputs), name in ("gpt", "lstm")
    shape = ("batch", "length") if is_text else ("batch", *inputs.shape[1:])
    fw.onnx.export(model, example, path, [fw.ValueInfo("x", fw.TensorType(example.dtype, shape))])
    onnx.checker.check_model(path, full_check=True)
    assert_runs_alike(model, path, inputs[:3, :11] if is_text else inputs[:3], tolerance=1e-4)
