"""Every layer and loss of the registry exports with variable sizes, and ONNX Runtime agrees with it at other sizes."""

import numpy as np
import onnx
import pytest

import framework as fw
import layers as nn
from framework.onnx.tracing import tensors_in, with_tensors
from tests.layers.samples import FIRST, SAMPLES
from tests.onnx.runtime import assert_runs_alike


class Caller(nn.Module):
    """Takes a sample's tensors as one flat list."""

    def __init__(self, sample):
        super().__init__()
        self.inner, self.arguments = sample.build(fw, nn), sample.arguments(fw)[:2]

    def forward(self, *tensors):
        args, kwargs = with_tensors(self.arguments, iter(tensors))
        return self.inner(*args, **kwargs)


def resized(arrays, old, new):
    """The arrays with every axis of size `old` cut or repeated to `new`."""
    return [x[np.ix_(*(np.arange(new if n == old else n) % n for n in x.shape))] if x.ndim else x for x in arrays]


def accepts(model, arrays):
    try:
        model(*map(fw.tensor, arrays))
    except (RuntimeError, ValueError, IndexError):
        return False
    return True


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_layer_exports(sample, tmp_path):
    """The first axis varies wherever the layer allows it: that is the batch, or for some layers the sequence."""
    model, path = Caller(sample).eval(), tmp_path / "layer.onnx"
    arrays = [x.detach().numpy() for x in tensors_in(model.arguments)]
    axis = int("proj_size" in sample.kwargs)  # With a projection, only the batch can vary.
    size = arrays[0].shape[axis] if arrays[0].ndim else 1
    other = resized(arrays, size, size + 5)
    varies = size > 1 and accepts(model, other)
    tensors = [fw.tensor(x) for x in arrays]
    types = [fw.TensorType(x.dtype, ["n" if n == size and varies else n for n in x.shape]) for x in tensors]
    fw.onnx.export(model, tensors, path, [fw.ValueInfo(f"x{at}", each) for at, each in enumerate(types)])
    onnx.checker.check_model(path, full_check=True)
    inputs = other if varies else arrays
    assert_runs_alike(model, path, *inputs, tolerance=2e-5)
    if sample is FIRST[sample.name]:
        assert_runs_alike(fw.onnx.load(path), path, *inputs, tolerance=2e-5)
