"""Elementwise operators."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

from framework import Tensor
from framework import math as M
from framework.onnx.operators.entries import Scalar, define, dtype_of, operator

# ONNX's names for the math functions that do just the same.
_SAME_NAME = "Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Cos Cosh Exp"
_SAME_NAME += " Expm1 Floor Log Log1p Neg Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where"
_DIRECT = {name: name for name in _SAME_NAME.split()} | {
    "And": "BitwiseAnd",
    "Equal": "EQ",
    "Greater": "GT",
    "GreaterOrEqual": "GE",
    "Less": "LT",
    "LessOrEqual": "LE",
    "Mul": "EltwiseMult",
    "Not": "BitwiseNot",
    "Or": "BitwiseOr",
    "Relu": "ReLU",
    "Round": "RoundE",
    "Softplus": "SoftPlus",
    "Softsign": "SoftSign",
    "Xor": "BitwiseXor",
}


def _direct(function: Any) -> Callable[..., Tensor]:
    return lambda *inputs: function(*inputs)


def _folded(function: Any) -> Callable[..., Tensor]:
    return lambda *inputs: reduce(function, inputs)


for _name, _own in _DIRECT.items():
    define(_name, _direct(getattr(M, _own)), getattr(M, _own).description)
define("Max", _folded(M.Maximum), "Take the largest of several tensors, element by element.")
define("Min", _folded(M.Minimum), "Take the smallest of several tensors, element by element.")
define("Sum", _folded(M.Add), "Add several tensors.")
define("Mean", lambda *inputs: reduce(M.Add, inputs) / len(inputs), "Average several tensors.")
define("Erf", lambda x: M.Erf(x).to(x.dtype), M.Erf.description)
define("Identity", lambda x: x, "Pass a tensor on.")
define("IsNaN", lambda x: x != x, "Test for NaN.")
define("PRelu", lambda x, slope: M.LeakyReLU(x, slope).to(x.dtype), M.LeakyReLU.description)
define("Reciprocal", lambda x: 1 / x, "Take one over each element.")
define("Elu", lambda x, alpha=1.0: M.ELU(x, alpha), "Map negative elements to alpha * (exp(x) - 1).")
define("LeakyRelu", lambda x, alpha=0.01: M.LeakyReLU(x, alpha), "Multiply negative elements by alpha.")
define("ThresholdedRelu", lambda x, alpha=1.0: M.Where(x > alpha, x, 0), "Zero the elements up to alpha.")
define("HardSigmoid", lambda x, alpha=0.2, beta=0.5: M.HardTanh(x * alpha + beta, 0, 1), "Limit a line to [0, 1].")


@operator("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """Move the bits of x by y."""
    return (M.ShiftLeft if direction == "LEFT" else M.ShiftRight)(x, y)


@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Convert to another type. The other attributes concern only 8-bit floats."""
    return x.to(dtype_of(to))


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Convert to the type of another tensor. The attributes concern only 8-bit floats."""
    return x.to(like.dtype)


@operator("Clip")
def clip(x: Tensor, min: Scalar = None, max: Scalar = None) -> Tensor:
    """Limit the elements to a range."""
    x = x if min is None else M.ClampMin(x, min)
    return x if max is None else M.ClampMax(x, max)


@operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Divide. Integers round towards zero."""
    return (M.Div if a.dtype.is_floating_point else M.TruncDiv)(a, b)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """Scale each element by the normal distribution's mass below it."""
    return (M.GELUTanh if approximate == "tanh" else M.GELU)(x)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    """Test for infinities."""
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    """Take the remainder with the sign of b, or with `fmod` that of a."""
    return (M.Fmod if fmod else M.Remainder)(a, b)


@operator("Pow")
def power(x: Tensor, exponent: Scalar) -> Tensor:
    """Raise to a power. The result has the type of the base."""
    is_real = isinstance(exponent, float) or (isinstance(exponent, Tensor) and exponent.is_floating_point())
    return M.power(x.double() if is_real and not x.is_floating_point() else x, exponent).to(x.dtype)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Tensor:
    """Take a scaled Elu."""
    return M.ELU(x, alpha) * gamma


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    """Zero the elements within lambd of zero, and move the others towards it by bias."""
    return M.Where(x < -lambd, x + bias, M.Where(x > lambd, x - bias, 0)).to(x.dtype)
