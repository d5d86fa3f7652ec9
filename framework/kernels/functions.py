"""exp, log, tanh, erf and random bits as kernel expressions, so that they vectorize and agree on every device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from framework.dtypes import DType, float32, float64, int16, int32, int64
from framework.kernels.expr import Expr, bitcast, cast, clamp, const, fma, select, unary

INF, NAN = math.inf, math.nan
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-6  # ln 2 in two parts; multiples of the first are exact


@dataclass(frozen=True)
class _Format:
    bits: DType
    fraction: int  # bits after the point
    bias: int
    exp_terms: int  # of the series, for an error below the last bit
    log_terms: int


_FORMATS = {float32: _Format(int32, 23, 127, 7, 5), float64: _Format(int64, 52, 1023, 13, 11)}

# Minimax fits of -log(erfc(x)) / x, weighted for erf's relative error, each up to a point where erf has rounded to 1.
_ERF = {
    float32: (4, (
        1.12837921, 0.636616497, 0.10281441, -0.0193217143, 2.05713725e-4, 1.25174827e-3, -3.81001211e-4, 4.07080026e-5,
    )),
    float64: (6, (
        1.1283791670955126, 0.6366197723676118, 0.10277260330004763, -0.019128446962789314, -2.0919523347516188e-4,
        1.6962105520807037e-3, -5.901469151366377e-4, 2.5955536868796972e-5, 6.428923326954141e-5,
        -2.9322163418281018e-5, 2.7940034462735254e-6, 3.5666353848526275e-6, -2.431395837085331e-6,
        8.547444006047719e-7, -1.746150646480034e-7, 8.578405558068636e-9, 7.718331315438545e-9, -3.1378436894303196e-9,
        6.783502630685843e-10, -9.51233524188115e-11, 8.688845839059577e-12, -4.737152090621115e-13,
        1.1755098450297532e-14,
    )),
}  # fmt: skip


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The lowest power comes first."""
    total = const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """A power of two and a small `rest`, where exp(x) = 2 * half * (1 + rest). Results near the denormals are 0.

    Just below overflow, the whole power would already be infinite.
    """
    form = _FORMATS[x.dtype]
    x = clamp(x, (1 - form.bias) * math.log(2), (form.bias + 1.4) * math.log(2))
    shifter = 1.5 * 2**form.fraction + form.bias - 1  # adding it rounds, and leaves half's exponent in the low bits
    shifted = fma(x, 1 / math.log(2), shifter)
    whole = shifted - shifter
    small = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))
    series = polynomial(small, [1 / math.factorial(power) for power in range(1, form.exp_terms + 1)])
    return bitcast(bitcast(shifted, form.bits) << form.fraction, x.dtype), series * small


def exp(x: Expr) -> Expr:
    half, rest = _exp_parts(x)
    return fma(half, rest, half) * 2


def expm1(x: Expr) -> Expr:
    half, rest = _exp_parts(x)
    return fma(half, rest, -(0.5 - half)) * 2  # adding -0 keeps the sign of a zero


def log(x: Expr) -> Expr:
    form = _FORMATS[x.dtype]
    denormal = x < 2.0 ** (1 - form.bias)
    bits = bitcast(select(denormal, x * 2.0**form.fraction, x), form.bits)
    exponent = (bits - bitcast(const(math.sqrt(0.5), x.dtype), form.bits)) >> form.fraction
    mantissa = bitcast(bits - (exponent << form.fraction), x.dtype)  # within a factor sqrt(2) of 1
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * polynomial(ratio * ratio, [2 / (2 * term + 1) for term in range(form.log_terms)])
    whole = cast(cast(exponent, int32), x.dtype)
    result = fma(select(denormal, whole - form.fraction, whole), math.log(2), series)
    return select(x > 0, select(x < INF, result, INF), select(x.eq(0), const(-INF, x.dtype), NAN))


def log1p(x: Expr) -> Expr:
    rounded = x + 1
    lost = select((rounded > 0) & (rounded < INF), (x - (rounded - 1)) / rounded, 0)
    return select(x.eq(0), x, log(rounded) + lost)


def tanh(x: Expr) -> Expr:
    grown = expm1(clamp(x, -20, 20) * 2)
    return grown / (grown + 2)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def _has_minus_sign(x: Expr) -> Expr:
    return bitcast(x, _FORMATS[x.dtype].bits) < 0


def erf(x: Expr) -> Expr:
    end, coefficients = _ERF[x.dtype]
    size = select(abs(x) > end, end, abs(x))
    negative = expm1(-size * polynomial(size, coefficients))
    return select(_has_minus_sign(x), negative, -negative)


def cos_half_turns(x: Expr) -> Expr:
    """cos(pi * x) for x in [0, 1]."""
    angle = (0.5 - x) * math.pi
    terms = 6 if x.dtype is float32 else 11
    return angle * polynomial(angle * angle, [(-1) ** term / math.factorial(2 * term + 1) for term in range(terms)])


def _inverse_pi_pieces() -> list[float]:
    """1 / pi in pieces of 28 bits, so that a float32 times one is exact in a float64. Pi is from Machin's formula."""
    one = 1 << 256

    def arccot(n: int) -> int:
        return sum((-1) ** term * (one // n ** (2 * term + 1)) // (2 * term + 1) for term in range(60))

    inverse = one * one // (16 * arccot(5) - 4 * arccot(239))
    return [(inverse >> 256 - bits & (1 << 28) - 1) / 2**bits for bits in range(28, 200, 28)]


def _sine(x: Expr, shift: float) -> Expr:
    """sin(x + shift * pi) for a float32 of any size: whole turns are dropped from each exact piece of x / pi."""
    wide = cast(x, float64)
    turns = const(shift / 2, float64)
    for piece in _inverse_pi_pieces():
        part = wide * (piece / 2)
        turns = turns + (part - unary("rint", part))
    halves = unary("rint", turns * 2)
    angle = cast(fma(turns, 2, -halves) * math.pi, float32)
    series = polynomial(angle * angle, [(-1) ** term / math.factorial(2 * term + 1) for term in range(1, 7)])
    value = fma(angle * angle * angle, series, angle)
    return select((cast(halves, int32) & 1).ne(0), -value, value)


def sin(x: Expr) -> Expr:
    return select(x.eq(0), x, _sine(x, 0))


def cos(x: Expr) -> Expr:
    return _sine(x, 0.5)


def power(x: Expr, y: Expr) -> Expr:
    """C's `powf`. Through float64, the logarithm's error stays far below the result's last bit."""
    size = cast(exp(cast(y, float64) * log(cast(abs(x), float64))), float32)
    size = select(y.eq(0) | abs(x).eq(1), 1, size)
    whole = unary("trunc", y).eq(y)
    odd = whole & (unary("trunc", y * 0.5) * 2).ne(y)
    return select((x < 0) & (x > -INF) & ~whole, NAN, select(odd & _has_minus_sign(x), -size, size))


# The C library's float32 functions in a form that vectorizes. They need float64 inside, so GPUs keep to their own.
VECTORIZED: dict[str, Callable[..., Expr]] = {
    "cos": cos,
    "log10": lambda x: cast(log(cast(x, float64)) * (1 / math.log(10)), float32),
    "log2": lambda x: cast(log(cast(x, float64)) * (1 / math.log(2)), float32),
    "pow": power,
    "sin": sin,
}


def bfloat16_bits(x: Expr) -> Expr:
    """The upper half of a float32, rounded to even."""
    bits = bitcast(x, int32)
    return cast(select(x.ne(x), 0x7FC0, (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16), int16)


def from_bfloat16_bits(bits: Expr) -> Expr:
    return bitcast(cast(bits, int32) << 16, float32)


def philox(seed: Expr, offset: Expr, index: Expr) -> Expr:
    """The first 64 bits of Philox4x32-10 with key `seed` and counter (index, offset). Integer arithmetic wraps."""
    low = 0xFFFFFFFF
    words = [index & low, (index >> 32) & low, offset & low, (offset >> 32) & low]
    for turn in range(10):
        keys = (seed + turn * 0x9E3779B9) & low, ((seed >> 32) + turn * 0xBB67AE85) & low
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [
            ((second >> 32) ^ words[1] ^ keys[0]) & low,
            second & low,
            ((first >> 32) ^ words[3] ^ keys[1]) & low,
            first & low,
        ]
    return words[0] | (words[1] << 32)
