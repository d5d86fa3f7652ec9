"""Small programs that between them need every kind of GPU kernel, and every operation of the renderer.

Each takes a device and returns tensors. The cpu device, which shares no renderer or schedule with GPUs, is the judge.
"""

import numpy as np

import framework as fw
import layers.functional as F
from framework import math as M

PROGRAMS = {}
EDGES = [0.0, -0.0, 1.0, -1.5, 2.5, 1e-6, 65519.0, 65520.0, -3e38, np.inf, -np.inf, np.nan]


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def floats(device, *shape, dtype=fw.float32):
    return fw.tensor(np.random.default_rng(shape).uniform(-1, 1, shape), dtype=dtype, device=device)


def integers(device, high, *shape):
    return fw.tensor(np.random.default_rng(shape).integers(0, high, shape), device=device)


def with_gradients(result, *leaves):
    return result, *fw.autograd.grad(result, leaves, floats(result.device, *result.shape, dtype=result.dtype))


@program
def strided_map(device):
    x = floats(device, 5, 9, 7)
    return x.permute(2, 0, 1)[1:, :, ::2] * floats(device, 5, 1) + 0.5, x.flip(1)


@program
def float_functions(device):
    x = fw.tensor(EDGES[:6] + EDGES[-3:], device=device)
    return x.exp(), x.log(), x.erf(), x.sin(), x.abs().sqrt(), x.round(), fw.fmod(x, 0.75), -x.floor(), 2.0**x


@program
def double_functions(device):
    x = floats(device, 9, dtype=fw.float64)
    return (x * 1e-3).expm1(), x.erf(), (x * 1e12).long(), x.float()


@program
def integer_arithmetic_wraps(device):
    small = fw.tensor([-128, -7, 0, 5, 127], dtype=fw.int8, device=device)
    large = fw.tensor([-(2**63), -7, 0, 5, 2**63 - 1], device=device)
    return small * small, small // -1, small.to(fw.uint8) >> 1, large + 1, large % 3, (large << 1 < 0) ^ (small > 0)


@program
def sixteen_bit_rounding(device):
    x = fw.tensor([*EDGES, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8], device=device)
    return x.half(), x.bfloat16(), x.half() * 3 - 1


@program
def random_numbers(device):
    state = fw.tensor([-(2**40) - 7, 3], device=device)
    return M.RandomBits(state, (5, 7)), M.Gaussian(state, 1.0, 2.0, (33,), fw.float32), state


@program
def reductions_along_rows(device):
    return floats(device, 3, 1100).sum(1), floats(device, 11, 150).amax(1), (floats(device, 37, 40) > 0.95).any(1)


@program
def reductions_across_rows(device):
    return floats(device, 150, 11).sum(0), floats(device, 9, 5, 3, 6).amin((0, 2)), floats(device, 3, 300).prod(0)


@program
def stages(device):
    x, weight = floats(device, 11, 150).requires_grad_(), floats(device, 150).requires_grad_()
    return *with_gradients(F.layer_norm(x, (150,), weight).softmax(1), x, weight), x.argmax(1)


@program
def row_values_in_place(device):
    x, mean, variance = floats(device, 70, 5), floats(device, 5), floats(device, 5).abs()
    x.sub_(x.mean(0) * mean)
    return F.batch_norm(x, mean, variance, training=True), x, mean, variance


@program
def scans(device):
    return floats(device, 2, 301).cumsum(1), integers(device, 9, 70, 3).cumsum(0), floats(device, 300, 3).cumprod(1)


@program
def scatters(device):
    index, source = integers(device, 7, 130), floats(device, 130)
    table = floats(device, 7, 5).requires_grad_()
    scattered = [M.Scatter(floats(device, 7), index, source, 0, mode) for mode in ("set", "add", "max")]
    return *scattered, *with_gradients(F.embedding(index, table), table)


@program
def sorting(device):
    x = fw.tensor([[2, np.nan, 1, 2, -np.inf, 0, -0.0, np.nan, 1, 7, 2]] * 2, device=device)
    return x.argsort(dim=1, stable=True), x.T.argsort(dim=0, descending=True, stable=True), x[:1].argsort(dim=0)


@program
def ragged_matmul(device):
    a, b = floats(device, 37, 19).requires_grad_(), floats(device, 19, 70).requires_grad_()
    return with_gradients(a @ b, a, b)


@program
def largest_tiles(device):
    return (F.linear(floats(device, 123, 5), floats(device, 126, 5), floats(device, 126)).relu(),)


@program
def batched_matmul_in_other_types(device):
    types = fw.float16, fw.bfloat16, fw.float64
    return [floats(device, 2, 5, 20, dtype=dtype) @ floats(device, 2, 20, 18, dtype=dtype) for dtype in types]


@program
def convolution(device):
    x, weight = floats(device, 2, 4, 6, 5).requires_grad_(), floats(device, 6, 2, 3, 2).requires_grad_()
    return with_gradients(F.conv2d(x, weight, padding=1, groups=2), x, weight)


@program
def checked_update(device):
    table, labels = floats(device, 6, 4), integers(device, 4, 6)
    table.sub_(F.cross_entropy(table, labels) * table[labels + 1].sum(1, keepdim=True))
    return (table,)


@program
def recurrence(device):
    weights = floats(device, 3, 4), floats(device, 3, 3)
    return M.RNN(floats(device, 4, 2, 4), floats(device, 2, 3), *weights, None, None, None, True, "tanh")[:2]


def assert_agrees(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if not ours.is_floating_point():
            np.testing.assert_array_equal(M.download(ours), M.download(theirs))
            continue
        # Sums are added in another order. Rounding to 16 bits hides that, and must itself be exact.
        tolerance = 1e-13 if ours.dtype is fw.float64 else 1e-5
        np.testing.assert_allclose(*(M.download(x).astype(float) for x in (ours, theirs)), tolerance, tolerance)
