"""Functions that work on each element by itself, with broadcasting."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from framework import dtypes
from framework import math as M
from framework.dim import varies
from framework.math.blends import AddProduct, AddQuotient, AddScaled, LogAddExp
from framework.tensors.arguments import Number, Out, Value, choose
from framework.tensors.conversion import cast, checked_number
from framework.tensors.creation import dtype_of_number, ones_like, zeros_like
from framework.tensors.fusing import fused
from framework.tensors.in_place import overwriting, store, updating
from framework.tensors.type_info import finfo

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "abs", "abs_", "absolute", "acos", "acosh", "add", "addcdiv", "addcmul", "allclose", "arccos", "arcsin", "arctan",
    "arctan2", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "clamp", "clamp_", "clamp_max", "clamp_min", "clip",
    "cos", "cosh", "deg2rad", "div", "divide", "eq", "equal", "erf", "exp", "exp2", "exp_", "expm1", "floor",
    "floor_divide", "fmod", "frac", "ge", "greater", "gt", "hypot", "isclose", "isfinite", "isinf", "isnan", "isneginf",
    "isposinf", "le", "lerp", "less", "log", "log10", "log1p", "log2", "log_", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logit", "lt", "maximum", "minimum", "mul", "multiply", "nan_to_num",
    "ne", "neg", "negative", "pow", "rad2deg", "reciprocal", "relu", "relu_", "remainder", "round", "rsqrt", "sigmoid",
    "sigmoid_", "sign", "sin", "sinh", "sqrt", "sqrt_", "square", "sub", "subtract", "tan", "tanh", "tanh_",
    "true_divide", "trunc", "xlogy",
]  # fmt: skip


def _unary(compute: Callable[[Any], Any]) -> Callable[..., Tensor]:
    def function(input: Value, *, out: Out = None) -> Tensor:
        return compute(input) if out is None else store(out, compute(input))

    function.__doc__ = compute.__doc__
    return function


def _binary(compute: Callable[[Any, Any], Any]) -> Callable[..., Tensor]:
    def function(input: Value, other: Value, *, out: Out = None) -> Tensor:
        return compute(input, other) if out is None else store(out, compute(input, other))

    function.__doc__ = compute.__doc__
    return function


def _pair(plan: Callable[..., tuple[Any, ...]]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """Make a function and its in-place form from `plan`, which picks a math function and its other operands."""

    @functools.wraps(plan)
    def function(input: Value, *args: Any, out: Out = None, **kwargs: Any) -> Tensor:
        compute, *operands = plan(input, *args, **kwargs)
        return compute(input, *operands) if out is None else store(out, compute(input, *operands))

    @functools.wraps(plan)
    def method(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        compute, *operands = plan(input, *args, **kwargs)
        M.update(compute, input, *operands)
        return input

    return function, method


def _unwidening(factor: Any, scaled: Any, *others: Any) -> tuple[Any, Any]:
    """A tensor and its factor, in types that leave the result's type to the tensors alone."""
    if not isinstance(scaled, M.Operand) or scaled.dtype.is_floating_point or isinstance(factor, M.Operand):
        return scaled, factor
    dtype = functools.reduce(dtypes.promote_types, map(dtype_of_number, (scaled, *others)))
    if dtype.is_floating_point:
        return cast(scaled, dtype), factor  # type: ignore[arg-type]
    if factor % 1:
        raise RuntimeError(f"integer tensors take a whole factor, got {factor}; call .float() first")
    return scaled, int(factor) if dtype.category else bool(factor)


def _bound(bound: Any, input: Tensor) -> Any:
    """A bound for clamping, unless it would wrap around in the type of `input`."""
    return checked_number(bound, input.dtype) if isinstance(bound, int) else bound


def _add(input: Value, other: Value, *, alpha: Number = 1) -> tuple[Any, ...]:
    """input + alpha * other."""
    return (M.Add, other) if type(alpha) is int and alpha == 1 else (AddScaled, *_unwidening(alpha, other, input))


def _addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Value = 1) -> tuple[Any, ...]:
    """input + value * tensor1 / tensor2."""
    return AddQuotient, tensor1, tensor2, value


def _addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Value = 1) -> tuple[Any, ...]:
    """input + value * tensor1 * tensor2."""
    tensor1, value = _unwidening(value, tensor1, input, tensor2)
    return AddProduct, tensor1, tensor2, value


def _clamp(input: Tensor, min: Value | None = None, max: Value | None = None) -> tuple[Any, ...]:
    """Raise elements to `min` and lower them to `max`."""
    if min is None and max is None:
        raise RuntimeError("clamp needs min, max or both")
    min, max = _bound(min, input), _bound(max, input)
    return (M.ClampMax, max) if min is None else (M.ClampMin, min) if max is None else (M.Clamp, min, max)


def _clamp_max(input: Tensor, max: Value) -> tuple[Any, ...]:
    """Lower elements to `max`."""
    return _clamp(input, None, max)


def _clamp_min(input: Tensor, min: Value) -> tuple[Any, ...]:
    """Raise elements to `min`."""
    return _clamp(input, min)


def _div(input: Value, other: Value, *, rounding_mode: str | None = None) -> tuple[Any, ...]:
    """input / other, as it is or rounded towards zero ("trunc") or down ("floor")."""
    return choose("div", "rounding_mode", rounding_mode, {None: M.Div, "trunc": M.TruncDiv, "floor": M.FloorDiv}), other


def _lerp(input: Tensor, end: Tensor, weight: Value) -> tuple[Any, ...]:
    """input + weight * (end - input)."""
    return M.Lerp, end, weight


def _sub(input: Value, other: Value, *, alpha: Number = 1) -> tuple[Any, ...]:
    """input - alpha * other."""
    return (M.Sub, other) if type(alpha) is int and alpha == 1 else (AddScaled, *_unwidening(-alpha, other, input))


@fused
def _hypot(input: Tensor, other: Tensor) -> Tensor:
    """sqrt(input ** 2 + other ** 2), scaled so that the squares neither overflow nor vanish."""
    larger = M.detach(M.Maximum(M.Abs(input), M.Abs(other)))
    scale = M.Where((larger > 0) & (larger < math.inf), larger, 1)
    length = M.Sqrt(M.Square(input / scale) + M.Square(other / scale)) * scale
    return M.Where(isinf(input) | isinf(other), math.inf, length)


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and the same elements."""
    may_match = input.shape == other.shape or varies((input.shape, other.shape))
    return may_match and bool((input == other).all())


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Where |input - other| <= atol + rtol * |other|."""
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose compares one element type, got {input.dtype.name} and {other.dtype.name}")
    dtype = None if input.dtype.is_floating_point else dtypes.get_default_dtype()
    left, right = cast(M.detach(input), dtype), cast(M.detach(other), dtype)
    gap = M.Abs(left - right)
    close = (input == other) | ((gap < math.inf) & (gap <= atol + rtol * M.Abs(right)))
    return close | (isnan(input) & isnan(other)) if equal_nan else close


def isfinite(input: Tensor) -> Tensor:
    """Where elements are neither infinite nor NaN."""
    return M.Abs(input) < math.inf if input.dtype.is_floating_point else ones_like(input, dtype=dtypes.bool_)


def isinf(input: Tensor) -> Tensor:
    """Where elements are plus or minus infinity."""
    return M.Abs(input) == math.inf if input.dtype.is_floating_point else zeros_like(input, dtype=dtypes.bool_)


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of the sigmoid, after clamping to [eps, 1 - eps]."""
    chance = input if eps is None else M.Clamp(input, eps, 1 - eps)
    return M.Log(chance / (1 - chance))


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities; by default with zero and the largest numbers of the element type."""
    if not input.dtype.is_floating_point:
        return input.clone()
    largest = finfo(input.dtype).max
    result = M.Where(input == math.inf, largest if posinf is None else posinf, input)
    result = M.Where(input == -math.inf, -largest if neginf is None else neginf, result)
    return M.Where(isnan(input), nan or 0.0, result)


def pow(input: Value, exponent: Value, *, out: Out = None) -> Tensor:
    """input ** exponent."""
    result: Any = input**exponent
    return store(out, result)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to a number of decimal places; halves go to the even neighbour."""
    if not operator.index(decimals):
        return M.RoundE(input)
    wide, scale = cast(input, dtypes.arithmetic_type(input.dtype)), 10.0**decimals  # 16 bits would overflow
    return cast(M.RoundE(wide * scale) / scale, input.dtype)


def xlogy(input: Tensor, other: Tensor) -> Tensor:
    """input * log(other), and zero where input is zero."""
    return input * M.Log(M.Where((input == 0) & ((other <= 0) | (other == math.inf)), 1, other))


add, add_ = _pair(_add)
addcdiv, addcdiv_ = _pair(_addcdiv)
addcmul, addcmul_ = _pair(_addcmul)
clamp, clamp_ = _pair(_clamp)
clamp_max, clamp_max_ = _pair(_clamp_max)
clamp_min, clamp_min_ = _pair(_clamp_min)
div, div_ = _pair(_div)
lerp, lerp_ = _pair(_lerp)
pow_ = overwriting(pow)
sub, sub_ = _pair(_sub)

abs, abs_ = _unary(M.Abs), updating(M.Abs)
acos = _unary(M.Acos)
acosh = _unary(M.Acosh)
asin = _unary(M.Asin)
asinh = _unary(M.Asinh)
atan = _unary(M.Atan)
atanh = _unary(M.Atanh)
bitwise_not = _unary(M.BitwiseNot)
ceil = _unary(M.Ceil)
cos = _unary(M.Cos)
cosh = _unary(M.Cosh)
deg2rad = _unary(lambda x: x * (math.pi / 180))
erf = _unary(M.Erf)
exp, exp_ = _unary(M.Exp), updating(M.Exp)
exp2 = _unary(lambda x: M.Pow(2.0, x))
expm1 = _unary(M.Expm1)
floor = _unary(M.Floor)
frac = _unary(lambda x: x - M.Trunc(x))
isnan = _unary(lambda x: x != x)
isneginf = _unary(lambda x: x == -math.inf)
isposinf = _unary(lambda x: x == math.inf)
log, log_ = _unary(M.Log), updating(M.Log)
log10 = _unary(M.Log10)
log1p = _unary(M.Log1p)
log2 = _unary(M.Log2)
logical_not = _unary(lambda x: x == 0)
neg = _unary(M.Neg)
rad2deg = _unary(lambda x: x * (180 / math.pi))
reciprocal = _unary(lambda x: 1 / x)
relu, relu_ = _unary(M.ReLU), updating(M.ReLU)
rsqrt = _unary(M.Rsqrt)
sigmoid, sigmoid_ = _unary(M.Sigmoid), updating(M.Sigmoid)
sign = _unary(M.Sign)
sin = _unary(M.Sin)
sinh = _unary(M.Sinh)
sqrt, sqrt_ = _unary(M.Sqrt), updating(M.Sqrt)
square = _unary(M.Square)
tan = _unary(M.Tan)
tanh, tanh_ = _unary(M.Tanh), updating(M.Tanh)
trunc = _unary(M.Trunc)

atan2 = _binary(M.Atan2)
bitwise_and = _binary(M.BitwiseAnd)
bitwise_left_shift = _binary(M.ShiftLeft)
bitwise_or = _binary(M.BitwiseOr)
bitwise_right_shift = _binary(M.ShiftRight)
bitwise_xor = _binary(M.BitwiseXor)
eq = _binary(M.EQ)
floor_divide = _binary(M.FloorDiv)
fmod = _binary(M.Fmod)
ge = _binary(M.GE)
gt = _binary(M.GT)
hypot = _binary(_hypot)
le = _binary(M.LE)
logaddexp = _binary(LogAddExp)
logical_and = _binary(lambda x, y: (x != 0) & (y != 0))
logical_or = _binary(lambda x, y: (x != 0) | (y != 0))
logical_xor = _binary(lambda x, y: (x != 0) ^ (y != 0))
lt = _binary(M.LT)
maximum = _binary(M.Maximum)
minimum = _binary(M.Minimum)
mul = _binary(M.EltwiseMult)
ne = _binary(M.NE)
remainder = _binary(M.Remainder)

absolute, arccos, arcsin, arctan, arctan2 = abs, acos, asin, atan, atan2
clip, divide, true_divide, multiply, subtract, negative, greater, less = clamp, div, div, mul, sub, neg, gt, lt
