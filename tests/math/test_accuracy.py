"""Elementwise functions over their whole range and in every type, and the random bits."""

import numpy as np
import pytest

import framework as fw
from framework import dtypes
from framework import math as M
from framework.kernels.functions import philox
from framework.math.pointwise import Elementwise
from tests.gpu.machines import usable
from tests.math import references as ref
from tests.math.checks import values
from tests.math.samples import BINARY, BITWISE, COMPARISONS, SHIFTS, UNARY

INTEGERS = [fw.uint8, fw.int8, fw.int16, fw.int32, fw.int64]
FLOATS = [fw.float16, fw.bfloat16, fw.float32, fw.float64]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 7.0, np.inf, -np.inf, np.nan]
# The functions that are written as kernel expressions, with the most error allowed, in units of the last place.
ULPS = {"Erf": 4, "Exp": 2, "Expm1": 3, "Log": 3, "Log1p": 4, "Sigmoid": 4, "SoftPlus": 5, "Tanh": 5}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def each(name, found):
    return pytest.mark.parametrize(name, found, ids=lambda value: getattr(value, "name", value))


def whole_range(dtype):
    """Every binade of both signs, and more points where the functions bend or overflow."""
    info, random = np.finfo(dtype.numpy), np.random.default_rng(0)
    sizes = np.exp2(random.uniform(info.minexp, info.maxexp, 20_000))
    top = np.log(float(info.max))
    near = [np.linspace(0, 6, 5000), np.linspace(0, 1.1 * top, 10_000), top + np.linspace(-1, 1, 1000)]
    points = np.concatenate([sizes, *near, 1 + np.linspace(-1e-3, 1e-3, 1000), [info.max, info.tiny]])
    return np.concatenate([points, -points]).astype(dtype.numpy)


@each("dtype", [fw.float32, fw.float64])
@each("name", list(ULPS))
def test_error_over_the_whole_range(name, dtype):
    x, info = whole_range(dtype), np.finfo(dtype.numpy)
    reference = (lambda x: 1 / (1 + np.exp(-x))) if name == "Sigmoid" else UNARY[name][0]
    exact = reference(x.astype(np.longdouble)).astype(dtype.numpy)
    # Results below the normal range are flushed to zero.
    np.testing.assert_allclose(values(getattr(M, name)(fw.tensor(x))), exact, ULPS[name] * info.eps, 2 * info.tiny)


@each("dtype", [fw.float32, fw.float64])
def test_logarithm_of_denormals(dtype):
    x = np.finfo(dtype.numpy).smallest_subnormal * np.array([1, 2, 3, 1000], dtype.numpy)
    np.testing.assert_allclose(values(M.Log(fw.tensor(x))), np.log(x), rtol=3 * np.finfo(dtype.numpy).eps)


def assert_rounds_to(result, exact, dtype):
    assert result.dtype is dtype
    tolerance = {fw.float16: 2**-10, fw.bfloat16: 2**-7, fw.float32: 1e-6, fw.float64: 1e-14}[dtype]
    np.testing.assert_allclose(values(result), exact, rtol=tolerance, atol=tolerance / 4)


@each("dtype", FLOATS)
def test_special_values_of_one_operand(dtype):
    names, x = [name for name in UNARY if name != "BitwiseNot"], fw.tensor(SPECIAL, dtype=dtype)
    results = fw.compile(lambda: [getattr(M, name)(x) for name in names])()
    for name, result in zip(names, results, strict=True):
        assert_rounds_to(result, UNARY[name][0](np.array(SPECIAL)), dtype)


@each("dtype", [fw.float32, fw.float64])
@each("name", ["Add", "Atan2", "Div", "FloorDiv", "Fmod", "LogAddExp", "Maximum", "Minimum", "Pow", "Remainder"])
def test_special_values_of_two_operands(name, dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    result = getattr(M, name)(fw.tensor(a, dtype=dtype), fw.tensor(b, dtype=dtype))
    assert_rounds_to(result, BINARY[name][0](a, b), dtype)


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@each("dtype", [fw.float32, fw.float64])
def test_a_zero_keeps_its_sign(dtype, device):
    names = "Asin Asinh Atan Atanh Ceil Erf Expm1 Floor GELU Log1p Round RoundE SiLU Sin Sinh Sqrt Tan Tanh".split()
    x = fw.tensor([0.0, -0.0], dtype=dtype, device=usable(device))
    results = fw.compile(lambda: {name: getattr(M, name)(x) for name in names} | {"FloorDiv": x // 3})()
    assert [name for name, result in results.items() if repr(result.tolist()) != "[0.0, -0.0]"] == []


@each("dtype", [fw.float32, fw.float64])
def test_the_logarithm_of_a_power_of_its_base_is_whole(dtype):
    assert M.Log2(fw.tensor([2.0**k for k in range(-126, 128)], dtype=dtype)).tolist() == list(range(-126, 128))
    assert M.Log10(fw.tensor([10.0**k for k in range(11)], dtype=dtype)).tolist() == list(range(11))


def test_float32_powers_are_right_to_the_last_bit():
    random = np.random.default_rng(0)
    base = np.concatenate([whole_range(fw.float32), np.repeat([-3, 2, 10], 200)]).astype(np.float32)
    scaled = random.uniform(-90, 90, len(base)) / np.log(abs(base))
    for exponent in (scaled, scaled.round(), random.integers(-9, 9, len(base)), random.choice(base, len(base))):
        exponent = exponent.astype(np.float32)
        exact = np.power(base, exponent, dtype=float).astype(np.float32)
        np.testing.assert_allclose(values(M.Pow(fw.tensor(base), fw.tensor(exponent))), exact, 2**-23, 2**-125)


@pytest.mark.parametrize("exponent", [0, 1, 2, 7, 128, 200, 2**40 + 1, 2**63 - 1])
def test_integer_powers_wrap(exponent):
    bases = [-3, -2, -1, 0, 1, 2, 3, 2**40 + 1]
    assert [x % 2**64 for x in (fw.tensor(bases) ** exponent).tolist()] == [pow(x, exponent, 2**64) for x in bases]


def test_an_exponent_must_fit_the_type_of_its_base():
    with pytest.raises(RuntimeError, match="256 does not fit in uint8"):
        fw.tensor([2], dtype=fw.uint8) ** 256


@each("dtype", INTEGERS)
def test_integers_at_their_limits(dtype):
    info = np.iinfo(dtype.numpy)
    edges = np.array([info.min, info.min + 1, -7, -1, 0, 1, 2, 7, 64, info.max - 1, info.max]).astype(dtype.numpy)
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    seconds = dict.fromkeys(["FloorDiv", "Fmod", "Remainder"], np.where(b == 0, 3, b))  # they refuse 0
    names = ["Add", "EltwiseMult", "FloorDiv", "Fmod", "Maximum", "Minimum", "Remainder", "Sub"]
    references = {name: BINARY[name][0] for name in names} | COMPARISONS | BITWISE | SHIFTS
    # An exponent below 0 leaves a fraction, which is 0 unless the base is 1 or -1.
    references["Pow"] = lambda a, b: np.where(b < 0, (abs(a) == 1) * a ** (b & 1), a ** np.maximum(b, 0))
    references |= {name: UNARY[name][0] for name in ("Abs", "BitwiseNot", "Neg", "ReLU", "Sign", "Square")}
    arrays = {name: (a,) if name in UNARY else (a, seconds.get(name, b)) for name in references}
    operands = {name: [fw.tensor(array) for array in arrays[name]] for name in references}
    results = fw.compile(lambda: {name: getattr(M, name)(*operands[name]) for name in references})()
    for name, result in results.items():
        assert result.dtype is (fw.bool if name in COMPARISONS else dtype)
        np.testing.assert_array_equal(values(result), references[name](*arrays[name]), name)


@each("source", list(dtypes.BY_NAME.values()))
def test_casts_between_all_types(source):
    start = np.array([0, 1, 2.5, 3.75, 100, 127, 0.25] * 3).astype(source.numpy)
    x = M.upload(start, fw.device("cpu"))
    for result in fw.compile(lambda: [M.CastCopy(x, dtype) for dtype in dtypes.BY_NAME.values()])():
        np.testing.assert_array_equal(M.download(result), start.astype(float).astype(result.dtype.numpy))


@each("dtype", [fw.float16, fw.bfloat16])
def test_narrow_floats_round_to_even(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype.numpy).astype(np.float32)
    x = np.concatenate([every, every[1:] / 2 + every[:-1] / 2, whole_range(fw.float32)])
    np.testing.assert_array_equal(values(M.CastCopy(fw.tensor(x), dtype)), x.astype(dtype.numpy).astype(np.float32))


def test_log_add_exp_of_unsigned_integers():
    a, b = np.array([[1, 200, 7], [3, 0, 7]], np.uint8)
    np.testing.assert_allclose(values(M.LogAddExp(fw.tensor(a), fw.tensor(b))), np.logaddexp(a * 1.0, b), rtol=1e-6)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_takes_nan_as_largest(side):
    row, x = np.array([1, 2, np.inf, np.nan, np.nan]), np.array([0, 1.5, 2, np.inf, np.nan])
    assert M.SearchSorted(fw.tensor(row), fw.tensor(x), side == "right").tolist() == row.searchsorted(x, side).tolist()


def test_halves():
    x = fw.tensor([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609.0])
    assert M.Round(x).tolist() == [-3, -2, -1, 0, 1, 2, 3, 8388609]
    assert M.RoundE(x).tolist() == [-2, -2, 0, 0, 0, 2, 2, 8388609]


# Counter, key and result, from the known-answer tests of Salmon and others' Random123 library.
PHILOX_VECTORS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize(("counter", "key", "result"), PHILOX_VECTORS)
def test_philox_gives_the_published_bits(counter, key, result):
    def joined(words):
        return fw.tensor(np.array(words, np.uint32).view(np.int64))

    assert ref.philox(counter, key) == result
    kernel = Elementwise("Philox", "", philox, "integer", 0)
    assert kernel(joined(key), joined(counter[2:]), joined(counter[:2])).item() == joined(result[:2]).item()


def test_each_draw_takes_one_offset():
    state = fw.tensor([5, 9])
    first, second = M.RandomBits(state, (4,)), M.RandomBits(state, (4,))
    assert state.tolist() == [5, 11]
    assert [first.tolist(), second.tolist()] == [(ref.random_bits([5, at], (4,)) % 2**63).tolist() for at in (9, 10)]


def test_an_ignored_label_is_compared_in_64_bits():
    losses = M.SoftmaxCrossEntropy(fw.zeros(2, 2), fw.tensor([0, 2**45]), 2**45, "none")[0]
    np.testing.assert_allclose(losses.numpy(), [np.log(2), 0], rtol=1e-6)
