"""The elementwise functions, one record each."""

# Gradients name records that the alphabet puts later.
# mypy: disable-error-code="has-type"

from __future__ import annotations

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any

from framework.dtypes import bool_
from framework.kernels import expr
from framework.kernels.expr import Expr, cast, library, select, unary
from framework.kernels.functions import erf, exp, expm1, log, log1p, sigmoid, tanh
from framework.math.operand import Operand
from framework.math.pointwise import Division, Elementwise, elementwise

_ROOT_HALF, _GELU_SCALE, _GELU_CUBE = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715
_MOST_MULTIPLIED_POWER = 8


def _rounded(op: str, x: Expr) -> Expr:
    return unary(op, x) if x.dtype.is_floating_point else x


def _safe_divisor(b: Expr) -> Expr:
    """Dividing by 0, or the lowest integer by -1, would trap."""
    return select(b.eq(0) | b.eq(-1) if b.dtype.is_signed else b.eq(0), 1, b)


def _fmod(a: Expr, b: Expr) -> Expr:
    return library("fmod", a, b) if a.dtype.is_floating_point else a % _safe_divisor(b)


def _trunc_div(a: Expr, b: Expr) -> Expr:
    if a.dtype.is_floating_point:
        return unary("trunc", a / b)
    quotient = select(b.eq(0), 0, a / _safe_divisor(b))
    return select(b.eq(-1), -a, quotient) if b.dtype.is_signed else quotient


def _wraps(rest: Expr, b: Expr) -> Expr:
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Expr, b: Expr) -> Expr:
    rest = _fmod(a, b)
    return select(_wraps(rest, b), rest + b, rest)


def _floor_div(a: Expr, b: Expr) -> Expr:
    rest = _fmod(a, b)
    if not a.dtype.is_floating_point:
        return _trunc_div(a, b) - cast(_wraps(rest, b), a.dtype)
    whole = unary("rint", (a - rest) / b) - cast(_wraps(rest, b), a.dtype)
    return select(b.eq(0), a / b, select(whole.eq(0), a / b * 0, whole))  # a zero has the quotient's sign


def _pow(a: Expr, b: Expr) -> Expr:
    if a.dtype.is_floating_point:
        return library("pow", a, b)
    result, square = expr.const(1, a.dtype), a
    for bit in range(8 * a.dtype.itemsize - a.dtype.is_signed):
        result, square = select(((b >> bit) & 1).ne(0), result * square, result), square * square
    return select((b < 0) & abs(a).ne(1), 0, result)


def _round_away(x: Expr) -> Expr:
    whole = _rounded("trunc", x)
    return select(abs(x - whole) * 2 >= 1, whole + _sign(x), whole)


def _shift_left(a: Expr, b: Expr) -> Expr:
    bits = 8 * a.dtype.itemsize
    return select((b < 0) | (b >= bits), 0, a << (b & (bits - 1)))


def _shift_right(a: Expr, b: Expr) -> Expr:
    last = 8 * a.dtype.itemsize - 1
    return select((b < 0) | (b > last), (a >> last) >> 1, a >> (b & last))


def _sign(x: Expr) -> Expr:
    return x if x.dtype is bool_ else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def _zero(g: Operand) -> Any:
    return Where(False, g, 0)


def _shared(g: Operand, wins: Operand, ties: Operand) -> Any:
    return Where(ties, g * 0.5, Where(wins, g, 0))


def _gelu_slope(g: Operand, in1: Operand) -> Any:
    return g * ((1 + Erf(in1 * _ROOT_HALF)) * 0.5 + in1 * Exp(in1 * in1 * -0.5) * (_GELU_SCALE / 2))


def _gelu_tanh_slope(g: Operand, in1: Operand) -> Any:
    gate = Sigmoid(in1 * (in1 * in1 * _GELU_CUBE + 1) * (2 * _GELU_SCALE))
    return g * gate * (1 + in1 * (1 - gate) * (in1 * in1 * (3 * _GELU_CUBE) + 1) * (2 * _GELU_SCALE))


def _silu_slope(g: Operand, in1: Operand) -> Any:
    gate = Sigmoid(in1)
    return g * gate * (1 + in1 * (1 - gate))


def _pow_base_slope(g: Operand, in1: Operand, in2: Operand) -> Any:
    return g * in2 * Pow(in1, Where(in2 == 0, 1, in2) - 1)


def _pow_exponent_slope(g: Operand, in1: Operand, in2: Operand, out: Operand) -> Any:
    return g * out * Log(Where((in1 == 0) & (in2 >= 0), 1, in1))


def _from_library(name: str, description: str, gradient: Any) -> Elementwise:
    """A function that C's library and ONNX both have under this name."""
    return elementwise(
        name, description, lambda in1: library(name.lower(), in1), gradient=gradient, result="float", onnx=name
    )


def power(x: Operand, exponent: Any) -> Any:
    """`Pow`, by multiplication or roots where the exponent is a number that allows it."""
    if isinstance(exponent, Operand):
        return Pow(x, exponent)
    is_whole = x.dtype.kind in "iu" and isinstance(exponent, Integral)
    if is_whole and exponent < 0:
        raise RuntimeError("integers cannot be raised to a negative integer power; convert them to floats first")
    if is_whole and exponent > expr.identity("min", x.dtype):
        raise RuntimeError(f"the exponent {exponent} does not fit in {x.dtype.name}; convert the base with .long()")
    if x.dtype.is_floating_point and exponent in (0.5, -0.5):
        return Sqrt(x) if exponent > 0 else Rsqrt(x)
    if x.dtype.is_floating_point and exponent in (-1, -2):
        return 1 / (x if exponent == -1 else Square(x))
    if (is_whole or x.dtype.is_floating_point) and exponent in range(2, _MOST_MULTIPLIED_POWER + 1):
        square = Square(x if exponent < 4 else power(x, exponent // 2))
        return square * x if exponent % 2 else square
    return Pow(x, exponent)


Abs = elementwise(
    "Abs",
    "Take the magnitude of each element.",
    abs,
    gradient=lambda g, in1: g * Sign(in1),
    result="number",
    onnx="Abs",
)
Acos = _from_library("Acos", "Take the inverse cosine.", lambda g, in1: -g * Rsqrt(1 - in1 * in1))
Acosh = _from_library("Acosh", "Take the inverse hyperbolic cosine.", lambda g, in1: g * Rsqrt(in1 * in1 - 1))
Add = elementwise("Add", "Add two operands.", expr.add, gradient=lambda g: (g, g), onnx="Add")
Asin = _from_library("Asin", "Take the inverse sine.", lambda g, in1: g * Rsqrt(1 - in1 * in1))
Asinh = _from_library("Asinh", "Take the inverse hyperbolic sine.", lambda g, in1: g * Rsqrt(in1 * in1 + 1))
Atan = _from_library("Atan", "Take the inverse tangent.", lambda g, in1: g / (in1 * in1 + 1))
Atan2 = elementwise(
    "Atan2",
    "Take the angle of the point whose y is in1 and whose x is in2.",
    lambda in1, in2: library("atan2", in1, in2),
    gradient=(
        lambda g, in1, in2: g * in2 / (in1 * in1 + in2 * in2),
        lambda g, in1, in2: -g * in1 / (in1 * in1 + in2 * in2),
    ),
    result="float",
)
Atanh = _from_library("Atanh", "Take the inverse hyperbolic tangent.", lambda g, in1: g / (1 - in1 * in1))
BitwiseAnd = elementwise("BitwiseAnd", "Keep the bits that both have.", lambda in1, in2: in1 & in2, result="integer")
BitwiseNot = elementwise("BitwiseNot", "Flip every bit.", lambda in1: ~in1, result="integer")
BitwiseOr = elementwise("BitwiseOr", "Keep the bits that either has.", lambda in1, in2: in1 | in2, result="integer")
BitwiseXor = elementwise("BitwiseXor", "Keep the bits that only one has.", lambda in1, in2: in1 ^ in2, result="integer")
Ceil = elementwise("Ceil", "Round up.", lambda in1: _rounded("ceil", in1), gradient=_zero, onnx="Ceil")
Clamp = elementwise(
    "Clamp",
    "Limit in1 to the range from in2 to in3.",
    lambda in1, in2, in3: expr.minimum(expr.maximum(in1, in2), in3),
    gradient=(
        lambda g, in1, in2, in3: Where((in1 >= in2) & (in1 <= in3), g, 0),
        lambda g, in1, in2, in3: Where((in1 < in2) & (in2 < in3), g, 0),
        lambda g, in1, in2, in3: Where((in1 > in3) | (in3 < in2), g, 0),
    ),
)
ClampMax = elementwise(
    "ClampMax",
    "Limit in1 to at most in2. On a tie, in1 gets the whole gradient.",
    expr.minimum,
    gradient=(lambda g, in1, in2: Where(in1 <= in2, g, 0), lambda g, in1, in2: Where(in1 > in2, g, 0)),
    onnx="Min",
)
ClampMin = elementwise(
    "ClampMin",
    "Limit in1 to at least in2. On a tie, in1 gets the whole gradient.",
    expr.maximum,
    gradient=(lambda g, in1, in2: Where(in1 >= in2, g, 0), lambda g, in1, in2: Where(in1 < in2, g, 0)),
    onnx="Max",
)
Cos = _from_library("Cos", "Take the cosine.", lambda g, in1: -g * Sin(in1))
Cosh = _from_library("Cosh", "Take the hyperbolic cosine.", lambda g, in1: g * Sinh(in1))
Div = elementwise(
    "Div",
    "Divide in1 by in2.",
    lambda in1, in2: in1 / in2,
    gradient=(lambda g, in2: g / in2, lambda g, in1, in2: -g * (in1 / in2 / in2)),
    result="float",
    onnx="Div",
)
EltwiseMult = elementwise(
    "EltwiseMult",
    "Multiply two operands.",
    expr.multiply,
    gradient=(lambda g, in2: g * in2, lambda g, in1: g * in1),
    onnx="Mul",
)
EQ = elementwise("EQ", "Test whether in1 equals in2.", lambda in1, in2: in1.eq(in2), result="bool", onnx="Equal")
Erf = elementwise(
    "Erf",
    "Take the error function.",
    erf,
    gradient=lambda g, in1: g * Exp(-in1 * in1) * (2 / math.sqrt(math.pi)),
    result="float",
    onnx="Erf",
)
Exp = elementwise("Exp", "Raise e to each element.", exp, gradient=lambda g, out: g * out, result="float", onnx="Exp")
Expm1 = elementwise(
    "Expm1", "Take exp(x) - 1, precisely for small x too.", expm1, gradient=lambda g, out: g * (out + 1), result="float"
)
Floor = elementwise("Floor", "Round down.", lambda in1: _rounded("floor", in1), gradient=_zero, onnx="Floor")
FloorDiv = elementwise(
    "FloorDiv", "Divide and round down.", _floor_div, gradient=(_zero, _zero), result="number", kind=Division
)
Fmod = elementwise(
    "Fmod",
    "Take the remainder that has the sign of in1.",
    _fmod,
    gradient=(lambda g: g, lambda g, in1, in2: -g * TruncDiv(in1, in2)),
    result="number",
    kind=Division,
)
GE = elementwise(
    "GE", "Test whether in1 is at least in2.", lambda in1, in2: in1 >= in2, result="bool", onnx="GreaterOrEqual"
)
GELU = elementwise(
    "GELU",
    "Scale each element by the normal distribution's mass below it.",
    lambda in1: in1 * 0.5 * (1 + erf(in1 * _ROOT_HALF)),
    gradient=_gelu_slope,
    result="float",
    onnx="Gelu",
)
GELUTanh = elementwise(
    "GELUTanh",
    "Take GELU's approximation by tanh.",
    lambda in1: in1 * sigmoid(in1 * (in1 * in1 * _GELU_CUBE + 1) * (2 * _GELU_SCALE)),
    gradient=_gelu_tanh_slope,
    result="float",
)
GT = elementwise("GT", "Test whether in1 is above in2.", lambda in1, in2: in1 > in2, result="bool", onnx="Greater")
LE = elementwise(
    "LE", "Test whether in1 is at most in2.", lambda in1, in2: in1 <= in2, result="bool", onnx="LessOrEqual"
)
Lerp = elementwise(
    "Lerp",
    "Go the fraction in3 of the way from in1 to in2.",
    lambda in1, in2, in3: select(abs(in3) < 0.5, in1 + in3 * (in2 - in1), in2 - (in2 - in1) * (1 - in3)),
    gradient=(lambda g, in3: g * (1 - in3), lambda g, in3: g * in3, lambda g, in1, in2: g * (in2 - in1)),
    result="float",
)
Log = elementwise(
    "Log", "Take the natural logarithm.", log, gradient=lambda g, in1: g / in1, result="float", onnx="Log"
)
Log10 = elementwise(
    "Log10",
    "Take the logarithm to base 10.",
    lambda in1: library("log10", in1),
    gradient=lambda g, in1: g / (in1 * math.log(10)),
    result="float",
)
Log1p = elementwise(
    "Log1p", "Take log(1 + x), precisely for small x too.", log1p, gradient=lambda g, in1: g / (in1 + 1), result="float"
)
Log2 = elementwise(
    "Log2",
    "Take the logarithm to base 2.",
    lambda in1: library("log2", in1),
    gradient=lambda g, in1: g / (in1 * math.log(2)),
    result="float",
)
LT = elementwise("LT", "Test whether in1 is below in2.", lambda in1, in2: in1 < in2, result="bool", onnx="Less")
Maximum = elementwise(
    "Maximum",
    "Take the larger operand. Ties share the gradient.",
    expr.maximum,
    gradient=(
        lambda g, in1, in2: _shared(g, ~(in1 < in2), in1 == in2),
        lambda g, in1, in2: _shared(g, ~(in1 > in2), in1 == in2),
    ),
    onnx="Max",
)
Minimum = elementwise(
    "Minimum",
    "Take the smaller operand. Ties share the gradient.",
    expr.minimum,
    gradient=(
        lambda g, in1, in2: _shared(g, ~(in1 > in2), in1 == in2),
        lambda g, in1, in2: _shared(g, ~(in1 < in2), in1 == in2),
    ),
    onnx="Min",
)
NE = elementwise("NE", "Test whether in1 differs from in2.", lambda in1, in2: in1.ne(in2), result="bool")
Neg = elementwise("Neg", "Flip the sign.", lambda in1: -in1, gradient=lambda g: -g, result="number", onnx="Neg")
Pow = elementwise(
    "Pow",
    "Raise in1 to the power in2.",
    _pow,
    gradient=(_pow_base_slope, _pow_exponent_slope),
    result="number",
    onnx="Pow",
)
ReLU = elementwise(
    "ReLU",
    "Replace negative elements with zero.",
    lambda in1: select(in1 < 0, 0, in1),
    gradient=lambda g, out: ReLUBackward(g, out),
    result="number",
    onnx="Relu",
)
ReLUBackward = elementwise(
    "ReLUBackward",
    "Pass the gradient in1 where ReLU's input or output in2 is positive.",
    lambda in1, in2: select(in2 <= 0, 0, in1),
    gradient=(lambda g, in2: ReLUBackward(g, in2), _zero),
    result="number",
)
Remainder = elementwise(
    "Remainder",
    "Take the remainder that has the sign of in2.",
    _remainder,
    gradient=(lambda g: g, lambda g, in1, in2: -g * FloorDiv(in1, in2)),
    result="number",
    kind=Division,
)
Round = elementwise(
    "Round", "Round to the nearest integer, halves away from zero.", _round_away, gradient=_zero, result="number"
)
RoundE = elementwise(
    "RoundE",
    "Round to the nearest integer, halves to even.",
    lambda in1: _rounded("rint", in1),
    gradient=_zero,
    onnx="Round",
)
Rsqrt = elementwise(
    "Rsqrt",
    "Take one over the square root.",
    lambda in1: 1 / unary("sqrt", in1),
    gradient=lambda g, out: g * -0.5 * out * out * out,
    result="float",
)
ShiftLeft = elementwise("ShiftLeft", "Move the bits of in1 up by in2.", _shift_left, result="integer")
ShiftRight = elementwise(
    "ShiftRight", "Move the bits of in1 down by in2, keeping its sign.", _shift_right, result="integer"
)
Sigmoid = elementwise(
    "Sigmoid",
    "Take 1 / (1 + exp(-x)).",
    sigmoid,
    gradient=lambda g, out: g * (1 - out) * out,
    result="float",
    onnx="Sigmoid",
)
Sign = elementwise("Sign", "Give -1, 0 or 1.", _sign, gradient=_zero, onnx="Sign")
SiLU = elementwise(
    "SiLU",
    "Scale each element by its sigmoid.",
    lambda in1: in1 / (1 + exp(-in1)),
    gradient=_silu_slope,
    result="float",
)
Sin = _from_library("Sin", "Take the sine.", lambda g, in1: g * Cos(in1))
Sinh = _from_library("Sinh", "Take the hyperbolic sine.", lambda g, in1: g * Cosh(in1))
SoftPlus = elementwise(
    "SoftPlus",
    "Take log(1 + exp(x)), without overflow.",
    lambda in1: select(in1 < 0, 0, in1) + log1p(exp(-abs(in1))),
    gradient=lambda g, in1: g * Sigmoid(in1),
    result="float",
    onnx="Softplus",
)
SoftSign = elementwise(
    "SoftSign",
    "Take x / (1 + |x|).",
    lambda in1: in1 / (1 + abs(in1)),
    gradient=lambda g, in1: g / Square(1 + Abs(in1)),
    result="float",
    onnx="Softsign",
)
Sqrt = elementwise(
    "Sqrt",
    "Take the square root.",
    lambda in1: unary("sqrt", in1),
    gradient=lambda g, out: g / (2 * out),
    result="float",
    onnx="Sqrt",
)
Square = elementwise(
    "Square",
    "Multiply each element by itself.",
    lambda in1: expr.multiply(in1, in1),
    gradient=lambda g, in1: g * (2 * in1),
)
Sub = elementwise(
    "Sub",
    "Subtract in2 from in1.",
    lambda in1, in2: in1 - in2,
    gradient=(lambda g: g, lambda g: -g),
    result="number",
    onnx="Sub",
)
Tan = _from_library("Tan", "Take the tangent.", lambda g, out: g * (1 + out * out))
Tanh = elementwise(
    "Tanh",
    "Take the hyperbolic tangent.",
    tanh,
    gradient=lambda g, out: g * (1 - out * out),
    result="float",
    onnx="Tanh",
)
Trunc = elementwise("Trunc", "Round towards zero.", lambda in1: _rounded("trunc", in1), gradient=_zero)
TruncDiv = elementwise(
    "TruncDiv", "Divide and round towards zero.", _trunc_div, gradient=(_zero, _zero), result="number", kind=Division
)
Where = elementwise(
    "Where",
    "Take in2 where in1 is true, and in3 elsewhere.",
    select,
    gradient=(None, lambda g, in1: Where(in1, g, 0), lambda g, in1: Where(in1, 0, g)),
    conditions=1,
    onnx="Where",
)

if not TYPE_CHECKING:  # which would take a list that is computed for an empty one
    __all__ = ["power", *(name for name, value in globals().items() if isinstance(value, Elementwise))]
