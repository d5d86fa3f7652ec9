"""Every entry of the math registry: its values, its form on Blobs, its gradients, and its compiled form."""

import pytest

import framework as fw
from tests.math import checks
from tests.math.samples import SAMPLES

DEPEND_ON_STRIDES = ("AsStrided", "Reshape")

each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
pytestmark = pytest.mark.parametrize("device", ["cpu"])


def test_every_entry_has_a_sample(device):
    assert set(fw.Registry.get("math").names()) == {sample.name for sample in SAMPLES}


@each_sample
@pytest.mark.parametrize("dtype", [fw.float32, fw.float64], ids=["float32", "float64"])
def test_values(sample, device, dtype):
    checks.check_values(sample, device, dtype)


@each_sample
def test_narrow_floats(sample, device):
    checks.check_narrow(sample, device, fw.bfloat16)


@pytest.mark.parametrize("sample", [x for x in SAMPLES if x.name not in DEPEND_ON_STRIDES], ids=lambda x: x.name)
def test_strided_operands(sample, device):
    checks.check_strided(sample, device)


@each_sample
def test_blobs(sample, device):
    checks.check_blobs(sample, device)


@each_sample
def test_gradients(sample, device):
    if checks.is_differentiable(sample):
        checks.check_gradients(sample, device)
    else:
        operands = sample.tensors(device)
        takes_floats = any(isinstance(x, fw.Tensor) and x.is_floating_point() for x in operands)
        assert not (takes_floats and any(x.is_floating_point() for x in sample.call(operands, device)))


@each_sample
def test_compiled(sample, device):
    checks.check_compiled(sample, device)
