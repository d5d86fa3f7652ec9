"""Each kind of kernel on awkward sizes, built for run-time shapes and for fixed ones.

The operands are small whole numbers, so that sums are exact in any order and one wrong element shows.
"""

import numpy as np
import pytest

import framework as fw
from framework import math as M
from tests.math import references as ref
from tests.math.checks import values


def each(name, found):
    return pytest.mark.parametrize(name, found, ids=lambda value: str(getattr(value, "name", value)).replace(" ", ""))


def numbers(*shape, most=3):
    return np.random.randint(-most, most + 1, shape).astype(float)


def check(function, expected, *arrays, dtype=fw.float32, tolerance=0):
    """Both in eager code and in a compiled step."""
    for run in (function, fw.compile(function)):
        found = run(*(fw.tensor(x, dtype=dtype if x.dtype.kind == "f" else None) for x in arrays))
        pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
        for result, wanted in pairs:
            assert result.shape == wanted.shape
            np.testing.assert_allclose(values(result).astype(float), wanted, 0, tolerance, equal_nan=False)


@each("size", [0, 1, 3, 16, 17, 127, 4099, 70_001])
@each("dtype", [fw.float32, fw.float64, fw.int8, fw.bfloat16])
def test_map(size, dtype):
    a, b = numbers(size), numbers(size)
    check(lambda a, b: a * b + a, a * b + a, a, b, dtype=dtype)


@each("shapes", [((5, 1), (1, 37)), ((131, 3), (3,)), ((7, 1, 19), (11, 1)), ((3, 4099), (3, 1)), ((2, 0, 3), (1, 3))])
def test_broadcast(shapes):
    a, b = (numbers(*shape) for shape in shapes)
    check(M.Sub, a - b, a, b)


def test_strided_reads_and_writes():
    def function(a, b):
        a[1::3, 2::2] += M.Slice(b, 1, 36, 18, -2)[::2]
        return a

    a, b = numbers(11, 37), numbers(7, 37)
    expected = a.copy()
    expected[1::3, 2::2] += b[::2, 36:0:-2]
    check(function, expected, a, b)


@each("shape", [(1, 9), (3, 5), (16, 16), (17, 33), (131, 67), (5, 19, 23), (2, 64, 3)])
@each("dtype", [fw.float32, fw.float64, fw.int16, fw.bool])
def test_transpose(shape, dtype):
    a = numbers(*shape) % 2 if dtype is fw.bool else numbers(*shape, most=999)
    check(lambda a: M.Transform(a.mT), a.swapaxes(-1, -2), a, dtype=dtype)


REDUCTIONS = [
    ((1,), (0,)),
    ((13,), (0,)),
    ((512,), (0,)),
    ((100_003,), (0,)),
    ((7, 131), (1,)),
    ((131, 7), (0,)),
    ((131, 3), (1,)),
    ((1201, 67), (0,)),
    ((3, 40_009), (1,)),
    ((5, 19, 23), (0, 2)),
    ((37, 64, 31), (0, 2)),
    ((5, 19, 64), (1,)),
]


@each("case", REDUCTIONS)
def test_reduce(case):
    shape, axes = case
    a = numbers(*shape, most=50)
    expected = a.sum(axes, keepdims=True), (a - 99).max(axes, keepdims=True), (a + 99).min(axes, keepdims=True)
    check(lambda a: (M.Sum(a, axes), M.Max(a - 99, axes), M.Min(a + 99, axes)), expected, a)


@each("dtype", [fw.float64, fw.float16, fw.int8, fw.uint8, fw.int64, fw.bool])
def test_reduce_in_other_types(dtype):
    a = (numbers(37, 67) > 1).astype(float)
    total = a.max if dtype is fw.bool else a.sum
    expected = total(1, keepdims=True), a.max(0, keepdims=True), a.prod(1, keepdims=True)
    check(lambda a: (M.Sum(a, (1,)), M.Max(a, (0,)), M.Prod(a, (1,))), expected, a, dtype=dtype)


def test_empty_reductions():
    check(lambda a: (M.Sum(a, (1,)), M.Prod(a, (1,))), (np.zeros((3, 1)), np.ones((3, 1))), numbers(3, 0))


def test_a_long_sum_keeps_its_precision():
    a = np.full(3_000_017, np.float32(0.1), float)
    check(M.Sum, a.sum(keepdims=True), a, tolerance=1e-5 * a.sum())


@each("place", [0, 15, 16, 66])
def test_nan_wins_wherever_it_is(place):
    a = fw.arange(67.0)
    a[place] = np.nan
    assert M.Max(a).isnan() and M.Min(a).isnan() and M.ArgMax(a).item() == place


@each("case", [((7, 131), 1), ((131, 7), 0), ((3, 1), 1), ((2, 40_009), 1), ((5, 19, 3), 1)])
def test_reductions_in_stages(case):
    shape, axis = case
    a = numbers(*shape)
    expected = ref.softmax(a, axis), a.argmax(axis, keepdims=True)
    check(lambda a: (M.SoftMax(a, axis), M.ArgMax(a, axis)), expected, a, tolerance=1e-6)


@each("case", [((1,), 0), ((4099,), 0), ((7, 131), 1), ((131, 37), 0), ((5, 19, 23), 1), ((3, 0), 1)])
def test_scan(case):
    shape, axis = case
    a = numbers(*shape)
    signs = np.where(a < 0, -1.0, 1.0)
    check(lambda a, b: (M.CumSum(a, axis), M.CumProd(b, axis)), (a.cumsum(axis), signs.cumprod(axis)), a, signs)


INDEXED = [
    ((7,), (131,), 0),
    ((5, 37), (67, 1), 0),
    ((5, 37), (19, 37), 0),
    ((37, 5), (37, 19), 1),
    ((1, 3), (4, 3), 0),
]


@each("case", INDEXED)
def test_gather(case):
    shape, index_shape, axis = case
    a, index = numbers(*shape, most=99), np.random.randint(0, shape[axis], index_shape)
    check(lambda a, index: M.Gather(a, index, axis), np.take_along_axis(a, index, axis), a, index)


@each("case", INDEXED)
@each("mode", ["set", "add", "max"])
def test_scatter(case, mode):
    shape, index_shape, axis = case
    a, index = numbers(*shape), np.random.randint(0, shape[axis], index_shape)
    source = numbers(*np.take_along_axis(a, index, axis).shape, most=99)
    check(lambda *args: M.Scatter(*args, axis, mode), ref.scatter(a, index, source, axis, mode), a, index, source)


def test_wild_indices_stay_inside_their_tensor():
    index, a = np.array([-(2**62), -1, 5, 2**62] * 5), np.arange(5.0)
    expected = a[index.clip(0, 4)], a + [10, 0, 0, 0, 10]
    check(lambda a, index: (M.Gather(a, index, 0), M.Scatter(a, index, 1, 0, "add")), expected, a, index)


PRODUCTS = [
    (1, 1, 1),
    (1, 131, 1),
    (1, 67, 131),
    (131, 67, 1),
    (3, 0, 5),
    (2, 3, 5),
    (13, 17, 19),
    (67, 31, 131),
    (97, 1, 65),
    (7, 20_011, 23),  # the sum is split into parts
    (259, 2053, 263),  # the sum takes several passes
    (263, 256, 256),  # the operand is packed into panels
]


@each("sizes", PRODUCTS)
def test_matmul_and_its_gradients(sizes):
    rows, depth, columns = sizes
    a, b, g = numbers(rows, depth), numbers(depth, columns), numbers(rows, columns)

    def function(a, b, g):
        product = M.MatMul(a.requires_grad_(), b.requires_grad_())
        return product, *fw.autograd.grad(product, (a, b), g)

    check(function, (a @ b, g @ b.T, a.T @ g), a, b, g)


@each("dtype", [fw.float32, fw.float64, fw.float16, fw.bfloat16, fw.int32])
def test_batched_product_with_an_epilogue(dtype):
    a, weight, bias = numbers(3, 7, 19, most=1), numbers(37, 19), numbers(37)
    check(lambda *args: M.ReLU(M.Linear(*args)), np.maximum(a @ weight.T + bias, 0), a, weight, bias, dtype=dtype)


def test_batch_axes_broadcast():
    a, b = numbers(3, 1, 11, 7), numbers(5, 7, 29)
    check(M.MatMul, a @ b, a, b)


# The shapes of the input and of the weight, then stride, padding, dilation and groups.
CONVOLUTIONS = [
    ((2, 3, 11, 13), (19, 3, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
    ((3, 32, 8, 8), (32, 32, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
    ((5, 35, 7, 9), (67, 35, 3, 3), (1, 1), ((1, 1), (0, 2)), (1, 1), 1),
    ((2, 17, 9, 10), (5, 17, 3, 2), (2, 3), ((0, 1), (2, 0)), (2, 1), 1),
    ((1, 23, 7, 5), (37, 23, 1, 1), (2, 2), ((0, 0), (0, 0)), (1, 1), 1),
    ((2, 19, 6, 7), (19, 1, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 19),
    ((3, 6, 131), (21, 2, 5), (2,), ((4, 0),), (2,), 3),
    ((1, 2, 5, 4, 7), (3, 2, 2, 3, 3), (1, 1, 2), ((0, 0), (1, 1), (1, 1)), (1, 1, 1), 1),
    ((37, 1, 28, 28), (7, 1, 5, 5), (1, 1), ((0, 0), (0, 0)), (1, 1), 1),
]


# Large 3x3 ones go through Winograd's change of basis, which rounds. One wrong product is still an error of 1.
LARGE_CONVOLUTIONS = [
    ((16, 16, 8, 8), (32, 16, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
    ((7, 19, 15, 13), (17, 19, 3, 3), (1, 1), ((0, 2), (0, 0)), (1, 1), 1),
]


@each("case", CONVOLUTIONS + LARGE_CONVOLUTIONS)
def test_convolution_and_its_gradients(case):
    shape, weight_shape, *options = case
    x, weight, bias = numbers(*shape), numbers(*weight_shape), numbers(weight_shape[0])
    out = ref.conv(x, weight, bias, *options)
    g = numbers(*out.shape)
    of_x = ref.conv_transpose(g, weight, None, *options, shape[2:])

    def function(x, weight, bias, g):
        out = M.Conv(x.requires_grad_(), weight.requires_grad_(), bias, *options)
        return out, *fw.autograd.grad(out, (x, weight), g)

    expected = out, of_x, ref.conv_weight_gradient(x, g, *options, weight_shape[2:])
    check(function, expected, x, weight, bias, g, tolerance=2e-3 if case in LARGE_CONVOLUTIONS else 0)


@pytest.mark.parametrize("dtype", [fw.bfloat16, fw.int8, fw.uint8, fw.int16], ids=str)
def test_a_last_vector_of_one_element_writes_only_that(dtype):
    out, x = fw.ones(3, 32, dtype=dtype), fw.zeros(3, 17)
    fw.compile(lambda: out[:, :17].copy_(x * 2))()
    assert out.float().sum(1).tolist() == [15] * 3


def test_a_margin_never_takes_the_gradient_of_a_maximum():
    x = fw.full((1, 1, 3, 3), -np.inf, requires_grad=True)
    M.MaxPool(x, (3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1))[0].sum().backward()
    assert x.grad[0, 0].tolist() == [[4, 2, 0], [2, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("dtype", [fw.float32, fw.bfloat16, fw.int64, fw.bool], ids=str)
@pytest.mark.parametrize("run", [lambda function: function, fw.compile], ids=["eager", "compiled"])
def test_vectors_are_read_backwards(dtype, run):
    x = (fw.arange(300 * 49).view(300, 49) % 7).to(dtype)
    expected = x.float().numpy()[:, ::-1]
    flipped, totals = run(lambda x: (x.flip(1), (x.flip(1).float() * fw.arange(49)).sum(1)))(x)
    np.testing.assert_array_equal(flipped.float().numpy(), expected)
    np.testing.assert_array_equal(totals.numpy(), expected @ np.arange(49))
