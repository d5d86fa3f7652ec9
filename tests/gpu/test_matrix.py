"""The cases, math functions, layers, losses and optimizers of the other suites, on each GPU device.

`make test` runs a fixed sample of each, and `make test-devices` all of them.
"""

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from tests import cases
from tests.gpu.machines import some
from tests.layers.samples import FIRST, SAMPLES
from tests.math import checks
from tests.math.samples import SAMPLES as FUNCTIONS
from tests.optim.settings import OPTIMIZERS


def assert_close(found, expected):
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True, err_msg=f"value {position}")


def on_cpu_and(device, function):
    results = []
    for default in (device, "cpu"):
        fw.set_default_device(default)
        fw.manual_seed(0)
        results.append(function())
    return results


@pytest.mark.parametrize("name", some(cases.CASES, 10))
def test_case(device, name):
    assert_close(*on_cpu_and(device, lambda: cases.CASES[name](fw, nn, F, optim)))


@pytest.mark.parametrize("sample", some(FUNCTIONS, 30), ids=lambda sample: sample.name)
def test_function(device, sample):
    checks.check_values(sample, device)
    checks.check_blobs(sample, device)


@pytest.mark.parametrize("sample", some(FUNCTIONS, 8), ids=lambda sample: sample.name)
def test_function_in_float64_with_gradients_and_compiled(device, sample):
    checks.check_values(sample, device, fw.float64)
    if checks.is_differentiable(sample):
        checks.check_gradients(sample, device)
    checks.check_compiled(sample, device)


def run_layer(sample, device, wrap=lambda step: step):
    def seeded(step):
        fw.manual_seed(0)
        return wrap(step)

    return sample.run(fw, nn, device=device, wrap=seeded)


@pytest.mark.parametrize("sample", some(SAMPLES, 8), ids=str)
def test_layer(device, sample):
    assert_close(run_layer(sample, device), run_layer(sample, "cpu"))


@pytest.mark.parametrize("sample", some(FIRST.values(), 10), ids=str)
def test_compiled_layer(device, sample):
    assert_close(run_layer(sample, device, fw.compile), run_layer(sample, "cpu"))


@pytest.mark.parametrize("name", some(OPTIMIZERS, 2))
def test_optimizer(device, name):
    def train():
        weight = cases.leaf(fw, cases.rand(0, 4, 3))
        optimizer = getattr(optim, name)([weight], **OPTIMIZERS[name][-1])

        def closure():
            optimizer.zero_grad()
            loss = (weight**4).sum()
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        return cases.arrays(weight)

    assert_close(*on_cpu_and(device, train))
