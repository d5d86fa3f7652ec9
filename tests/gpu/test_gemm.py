"""The contractions that go to cuBLAS. Without it, NumPy does each call as BLAS defines it, which checks the arguments
that are worked out for it and the epilogues, but not the call itself."""

import numpy as np
import pytest

import framework as fw
import layers.functional as F
from framework.devices.gpu import Segment
from framework.devices.opencl import OpenCLContext
from framework.dtypes import arithmetic_type
from framework.kernels.gpu import gemm
from tests.gpu.kernels import assert_agrees, floats, integers, with_gradients
from tests.gpu.machines import opencl_with, usable


class WithBLAS(OpenCLContext):
    has_blas = True

    def submit(self, segment, words, blocks):
        for command, function in zip(segment.commands, segment.functions, strict=True):
            if isinstance(command.kernel, gemm.Gemm):
                addresses = words[command.start : command.end].reshape(3, -1)
                self.multiply(command.kernel, addresses, [blocks[slot] for slot in command.slots])
            else:
                super().submit(Segment([command], [function], table=segment.table), words, blocks)

    def multiply(self, call, addresses, buffers):
        assert not (addresses % gemm.ALIGNMENT).any() and not call.C.transposed
        copies = [np.empty(buffer.size, np.uint8) for buffer in buffers]
        for copy, buffer in zip(copies, buffers, strict=True):
            self.cl.enqueue_copy(self.queue, copy, buffer)

        def matrix(copy, address, found, shape, dtype):
            shape = shape[::-1] if found.transposed else shape
            assert found.ld >= shape[0]
            stored = np.ndarray(shape, dtype.numpy, copy, address, (dtype.itemsize, found.ld * dtype.itemsize))
            return stored.T if found.transposed else stored

        for a, b, c in addresses.T:
            left = matrix(copies[0], a, call.A, (call.m, call.k), call.dtype).astype(float)
            right = matrix(copies[1], b, call.B, (call.k, call.n), call.dtype).astype(float)
            matrix(copies[2], c, call.C, (call.m, call.n), arithmetic_type(call.dtype))[...] = left @ right
        self.cl.enqueue_copy(self.queue, buffers[2], copies[2])


@pytest.fixture(params=["numpy", "cuda"])
def device(request, monkeypatch):
    monkeypatch.setattr(gemm, "LEAST_PRODUCTS", 1)
    return usable("cuda") if request.param == "cuda" else opencl_with(WithBLAS)


def dense_layer(device):
    leaves = [floats(device, *shape).requires_grad_() for shape in ((2, 20, 36), (44, 36), (44,))]
    return with_gradients(F.linear(*leaves).tanh(), *leaves)


def heads(device):
    x = floats(device, 2, 32, 3, 40).transpose(1, 2)
    return (x @ floats(device, 3, 40, 36),)


def halves(device):
    return ((floats(device, 32, 40) * 4).round().half() @ (floats(device, 40, 48) * 4).round().half(),)


def after_a_check(device):
    x = floats(device, 32, 32)
    x[0] = x[integers(device, 9, 1) + 1][0]
    return (x @ floats(device, 32, 36),)


@pytest.mark.parametrize(("program", "calls"), [(dense_layer, 3), (heads, 1), (halves, 1), (after_a_check, 1)])
def test_products_go_to_the_library(device, program, calls, monkeypatch):
    sent, submit = [], device.ctx.submit
    monkeypatch.setattr(device.ctx, "submit", lambda *args: sent.extend(args[0].commands) or submit(*args))
    step = fw.compile(program)
    for _ in range(3):
        assert_agrees(step(device), program("cpu"))
    assert sum(isinstance(command.kernel, gemm.Gemm) for command in sent) == 3 * calls


def test_an_address_that_is_not_aligned_goes_to_the_tiles(device):
    step = fw.compile(lambda x: x @ x)
    for start in (0, 1, 4):
        found, expected = (step(floats(on, 1100)[start : start + 1024].view(32, 32)) for on in (device, "cpu"))
        assert_agrees([found], [expected])
