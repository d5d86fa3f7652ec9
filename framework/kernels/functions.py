"""exp, log, tanh, erf and random bits as kernel expressions, so that they vectorize and agree on every device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from framework.dtypes import DType, float32, float64, int16, int32, int64
from framework.kernels.expr import Expr, bitcast, cast, clamp, const, fma, library, select, unary

INF, NAN = math.inf, math.nan
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4  # ln 2 in two parts; multiples of the first are exact


@dataclass(frozen=True)
class _Format:
    bits: DType
    fraction: int  # bits after the point
    bias: int
    exp_terms: int  # of the series, for an error below the last bit
    log_terms: int


_FORMATS = {float32: _Format(int32, 23, 127, 7, 5), float64: _Format(int64, 52, 1023, 13, 11)}

# A minimax fit of -log(erfc(x)) / x on [0, 4], weighted for erf's relative error (4e-8).
_ERF = (1.12837921, 0.636616497, 0.10281441, -0.0193217143, 2.05713725e-4, 1.25174827e-3, -3.81001211e-4, 4.07080026e-5)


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
    return fma(half, rest, half - 0.5) * 2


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
    return log(rounded) + lost


def tanh(x: Expr) -> Expr:
    grown = expm1(clamp(x, -20, 20) * 2)
    return grown / (grown + 2)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def erf(x: Expr) -> Expr:
    if x.dtype is float64:
        return library("erf", x)
    size = abs(x)
    size = select(size > 4, 4, size)
    negative = expm1(-size * polynomial(size, _ERF))
    return select(x < 0, negative, 0 - negative)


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
