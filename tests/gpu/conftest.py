"""A test that takes `device` runs on each kind of GPU that the machine has, and is skipped for the others."""

import pytest

import framework as fw
from tests.gpu.machines import usable


@pytest.fixture(params=["opencl", "cuda"])
def device(request):
    yield usable(request.param)
    fw.set_default_device("cpu")
