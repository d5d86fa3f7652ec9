"""Scalar expressions: what a kernel computes for one element."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from framework.dtypes import DType, arithmetic_type, bool_


def _operator(op: str, *, swap: bool = False, compares: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    def method(self: Expr, other: Expr | float) -> Expr:
        args = (self, like(self, other))
        return Expr(op, args[::-1] if swap else args, bool_ if compares else self.dtype)

    return method


class Expr:
    """An operation on other expressions. Operands of arithmetic have one type; a Python number takes its partner's.

    Leaves are `const`, `input` (of a Formula), `load` and `index`. `div` and `rem` truncate on integers, where the
    divisor must not be 0 or -1. Equality is `eq` and `ne`, so that expressions stay hashable.
    """

    __slots__ = ("args", "detail", "dtype", "op")

    def __init__(self, op: str, args: tuple[Expr, ...], dtype: DType, detail: Any = None) -> None:
        self.op, self.args, self.dtype, self.detail = op, args, dtype, detail

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt", compares=True), _operator("lt", swap=True, compares=True)
    __le__, __ge__ = _operator("le", compares=True), _operator("le", swap=True, compares=True)
    eq, ne = _operator("eq", compares=True), _operator("ne", compares=True)

    def __neg__(self) -> Expr:
        return unary("neg", self) if self.dtype.is_floating_point else 0 - self

    def __invert__(self) -> Expr:
        return self ^ (True if self.dtype is bool_ else -1)

    def __abs__(self) -> Expr:
        return unary("abs", self) if self.dtype.is_floating_point else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a kernel expression has no truth value; use select(condition, a, b)")


def const(value: float, dtype: DType) -> Expr:
    return Expr("const", (), dtype, float(value) if dtype.is_floating_point else int(value))


def like(model: Expr, value: Expr | float) -> Expr:
    """`value` as an expression of `model`'s type."""
    return cast(value, model.dtype) if isinstance(value, Expr) else const(value, model.dtype)


def unary(op: str, x: Expr) -> Expr:
    """One of neg, abs, sqrt, floor, ceil, trunc and rint, on a float."""
    return Expr(op, (x,), x.dtype)


def library(name: str, *args: Expr) -> Expr:
    """A function of C's math library, for what need not vectorize."""
    return Expr("library", args, args[0].dtype, name)


def fma(a: Expr, b: Expr | float, c: Expr | float) -> Expr:
    return Expr("fma", (a, like(a, b), like(a, c)), a.dtype)


def select(condition: Expr, a: Expr | float, b: Expr | float) -> Expr:
    model = a if isinstance(a, Expr) else b
    assert isinstance(model, Expr)
    return Expr("select", (condition, like(model, a), like(model, b)), model.dtype)


def cast(x: Expr, dtype: DType) -> Expr:
    """Convert by value. A 16-bit float stays a float32, rounded to the nearest value that it can hold."""
    wide = arithmetic_type(dtype)
    if x.dtype is not wide:
        x = x.ne(0) if wide is bool_ else Expr("cast", (x,), wide)
    return x if wide is dtype else Expr("narrow", (x,), wide, dtype)


def bitcast(x: Expr, dtype: DType) -> Expr:
    return Expr("bitcast", (x,), dtype)


def maximum(a: Expr, b: Expr) -> Expr:
    """The larger, or NaN if either is."""
    return a | b if a.dtype is bool_ else select((a > b) | a.ne(a), a, b)


def minimum(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype is bool_ else select((a < b) | a.ne(a), a, b)


def clamp(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    """Limit `x`, which may be NaN, to bounds that are not."""
    x = select(x < low, low, x)
    return select(x > high, high, x)


class Instruction(NamedTuple):
    """An Expr in a flat list, where `args` are the positions of earlier instructions."""

    op: str
    args: tuple[int, ...]
    dtype: DType
    detail: Any


class Listing:
    """Flattens expressions into instructions, each distinct one once."""

    def __init__(self) -> None:
        self.positions: dict[Instruction, int] = {}
        self._seen: dict[Expr, int] = {}

    def add(self, expr: Expr) -> int:
        position = self._seen.get(expr)
        if position is None:
            position = self._seen[expr] = self.translate(expr, tuple([self.add(arg) for arg in expr.args]))
        return position

    def forget(self) -> None:
        """Translate expressions anew from here on, because what their loads stand for may have changed."""
        self._seen.clear()

    def translate(self, expr: Expr, args: tuple[int, ...]) -> int:
        return self.append(Instruction(expr.op, args, expr.dtype, expr.detail))

    def append(self, instruction: Instruction) -> int:
        return self.positions.setdefault(instruction, len(self.positions))


class Formula:
    """A scalar function traced for one list of types. Graph passes move it around as a single operation."""

    def __init__(self, function: Callable[..., Expr], dtypes: tuple[DType, ...]) -> None:
        listing = Listing()
        result = function(*(Expr("input", (), dtype, position) for position, dtype in enumerate(dtypes)))
        self.result = listing.add(result)
        self.dtype = result.dtype
        self.instructions = tuple(listing.positions)
        self.cost = sum(_COSTS.get(instruction.op, 1) for instruction in self.instructions)
        self._digest = hashlib.sha256(repr((self.instructions, self.result)).encode()).hexdigest()

    def __repr__(self) -> str:
        return self._digest


_COSTS = {"input": 0, "const": 0, "div": 6, "rem": 6, "sqrt": 6, "library": 200}  # roughly, in vector instructions
trace_formula = cache(Formula)


def apply(function: Callable[..., Expr], *args: Expr) -> Expr:
    """`function(*args)` as one operation."""
    formula = trace_formula(function, tuple([arg.dtype for arg in args]))
    return Expr("apply", args, formula.dtype, formula)


def add(a: Expr, b: Expr) -> Expr:
    return a | b if a.dtype is bool_ else a + b


def multiply(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype is bool_ else a * b


COMBINERS = {"add": add, "mul": multiply, "max": maximum, "min": minimum}


def identity(combine: str, dtype: DType) -> float:
    """The value that a reduction starts from."""
    if combine in ("add", "mul"):
        return int(combine == "mul")
    if dtype.is_floating_point:
        return float("-inf" if combine == "max" else "inf")
    count = 2 if dtype is bool_ else 256**dtype.itemsize
    lowest = -count // 2 if dtype.is_signed else 0
    return lowest if combine == "max" else lowest + count - 1
