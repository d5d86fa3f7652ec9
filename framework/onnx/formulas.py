"""Write elementwise functions. One without an ONNX name is spelled out from the expression of its kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from math import log, pi
from numbers import Integral
from typing import Any

import numpy as np
from onnx import defs

from framework.dtypes import DType, arithmetic_type, bool_, float64, int32, int64
from framework.kernels import functions
from framework.kernels.expr import Expr, Instruction, Listing, trace_formula
from framework.math.pointwise import Elementwise, common_type
from framework.onnx.errors import ExportError
from framework.onnx.writer import OPSET, Value, Writer

_SAME = "abs acos acosh add asin asinh atan atanh ceil cos cosh div erf exp floor log mul neg pow sigmoid sin sinh sqrt"
_OPERATORS = {name: name.title() for name in f"{_SAME} sub tan tanh".split()}
_OPERATORS |= {"eq": "Equal", "le": "LessOrEqual", "lt": "Less", "rint": "Round"}
# Kernels compute these from the bits of a float, which ONNX cannot reach.
_INLINED = (functions.erf, functions.exp, functions.expm1, functions.log, functions.sigmoid, functions.tanh)


def widened(dtype: DType) -> DType:
    """ONNX and its runtimes have little arithmetic on bools and small integers."""
    return int32 if not dtype.is_floating_point and dtype.itemsize < 4 else dtype


class _Extended(Listing):
    """A Formula's instructions, to look up other expressions among. An Expr "at" stands for one of them."""

    def translate(self, expr: Expr, args: tuple[int, ...]) -> int:
        return expr.detail if expr.op == "at" else super().translate(expr, args)


@cache
def _instructions(formula: Any) -> list[Instruction]:
    """With one instruction in place of each run of them that computes one of _INLINED."""
    listing, found = _Extended(), list(formula.instructions)
    listing.positions = {instruction: position for position, instruction in enumerate(found)}
    for position, instruction in enumerate(formula.instructions):
        for function in _INLINED if instruction.dtype.is_floating_point else ():
            if (end := listing.add(function(Expr("at", (), instruction.dtype, position)))) < len(found):
                found[end] = Instruction(function.__name__, (position,), instruction.dtype, None)
    return found


def _spelled(w: Writer, name: str, formula: Any, inputs: Sequence[str]) -> str:
    instructions = _instructions(formula)

    @cache
    def value(position: int) -> str:
        op, args, dtype, detail = instructions[position]
        op, names = detail if op == "library" else op, list(map(value, args))
        source = instructions[args[0]].dtype if args else dtype
        if op in _OPERATORS:
            return w.op(_OPERATORS[op], *names)
        if op in ("and", "or", "xor"):
            return w.op(op.title() if dtype is bool_ else f"Bitwise{op.title()}", *names)
        special: dict[str, Callable[..., str]] = {
            "apply": lambda *operands: _spelled(w, name, detail, operands),
            "atan2": lambda y, x: _angle(w, y, x, dtype),
            "cast": lambda x: w.cast(x, source, dtype),
            "const": lambda: w.constant(detail, dtype),
            "expm1": lambda x: _expm1(w, x, dtype),
            "fma": lambda a, b, c: w.op("Add", w.op("Mul", a, b), c),
            "fmod": lambda a, b: w.op("Mod", a, b, fmod=1),
            "input": lambda: inputs[detail],
            "log10": lambda x: w.op("Div", w.op("Log", x), w.constant(log(10), dtype)),
            "log2": lambda x: w.op("Div", w.op("Log", x), w.constant(log(2), dtype)),
            "narrow": lambda x: w.cast(w.cast(x, dtype, detail), detail, dtype),
            "ne": lambda a, b: w.op("Not", w.op("Equal", a, b)),
            "rem": lambda a, b: w.op("Sub", a, w.op("Mul", w.op("Div", a, b), b)),
            "select": lambda test, *sides: _where(w, test, sides, dtype),
            "trunc": lambda x: w.op("Mul", w.op("Sign", x), w.op("Floor", w.op("Abs", x))),
        }
        if op not in special:
            raise ExportError(f"{name} has no ONNX name, and its formula uses '{op}', which ONNX lacks")
        return special[op](*names)

    return value(formula.result)


def _where(w: Writer, test: str, sides: Sequence[str], dtype: DType) -> str:
    wide = widened(dtype)
    return w.cast(w.op("Where", test, *(w.cast(side, dtype, wide) for side in sides)), wide, dtype)


def _expm1(w: Writer, x: str, dtype: DType) -> str:
    """tanh(x / 2) * (exp(x) + 1), which keeps its precision near zero."""
    half = w.op("Tanh", w.op("Mul", x, w.constant(0.5, dtype)))
    return w.op("Mul", half, w.op("Add", w.op("Exp", x), w.constant(1, dtype)))


def _angle(w: Writer, y: str, x: str, dtype: DType) -> str:
    zero = w.constant(0, dtype)
    angle = w.op("Atan", w.op("Where", w.op("Equal", y, zero), zero, w.op("Div", y, x)))
    turn = w.op("Where", w.op("Less", y, zero), w.constant(-pi, dtype), w.constant(pi, dtype))
    return w.op("Where", w.op("Less", x, zero), w.op("Add", angle, turn), angle)


def _typed_like(operand: Any) -> Any:
    if isinstance(operand, Value):
        return operand
    dtype = bool_ if isinstance(operand, bool | np.bool_) else int64 if isinstance(operand, Integral) else float64
    return Value(dtype, (), weak=True)


def _standard(function: Elementwise, operands: Sequence[Any], dtype: DType) -> tuple[str | None, int, dict[str, Any]]:
    """The ONNX operator for this call if there is one, how many of the operands it takes, and its attributes."""
    name, count, is_real = function.name, len(operands), dtype.is_floating_point
    if name in ("ELU", "LeakyReLU") and type(operands[1]) in (int, float):
        return "Elu" if name == "ELU" else "LeakyRelu", 1, {"alpha": float(operands[1])}
    if name in ("Clamp", "HardTanh") and not any(isinstance(x, Value) and x.shape for x in operands[1:]):
        return "Clip", count, {}
    if name == "GELUTanh":
        return "Gelu", count, {"approximate": "tanh"}
    if name == "Remainder" and not is_real:
        return "Mod", count, {}
    constraints = defs.get_schema(function.onnx, OPSET).type_constraints if function.onnx else []
    takes_type = is_real or any("tensor(int32)" in each.allowed_type_strs for each in constraints)
    return function.onnx if takes_type else None, count, {}


def write_elementwise(w: Writer, function: Elementwise, out: Value, operands: Sequence[Any]) -> str:
    tests, compares = function.conditions, function.result == "bool"
    dtype = common_type([_typed_like(x) for x in operands[tests:]]) if compares else out.dtype
    op, count, attributes = _standard(function, operands, dtype)
    # A formula on bools is logic, which ONNX has.
    work = widened(dtype) if op else dtype if dtype is bool_ else widened(arithmetic_type(dtype))
    types = (bool_,) * tests + (work,) * (count - tests)
    names = [w.typed(x, wanted) for x, wanted in zip(operands, types, strict=False)]
    result = (
        w.op(op, *names, **attributes)
        if op
        else _spelled(w, function.name, trace_formula(function.formula, types), names)
    )
    return result if compares else w.cast(result, work, out.dtype)
