"""The kind of record that applies a scalar formula to each element, with broadcasting and PyTorch's promotion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Literal

from framework import dtypes
from framework import math as M
from framework.devices import Layout
from framework.devices.blob import dense_strides, memory_order
from framework.dim import broadcast_sizes, varies
from framework.dtypes import DType
from framework.graph.builder import GraphBuilder, Ref
from framework.kernels.expr import Expr, apply, cast
from framework.math.dispatch import Call
from framework.math.operand import Operand
from framework.math.records import Primitive, publish

Result = Literal["same", "number", "float", "integer", "bool"]


def broadcast_shapes(name: str, *shapes: Sequence[int]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        if len(others := set(sizes) - {1}) > 1 and len(others := broadcast_sizes(sizes)) > 1:
            found = " and ".join(str(tuple(shape)) for shape in shapes)
            raise RuntimeError(
                f"{name} cannot broadcast shapes {found}: counted from the end, sizes must match or be 1"
            )
        result.append(others.pop() if others else 1)
    return tuple(result)


def common_type(layouts: Sequence[Layout]) -> DType:
    """Tensors with axes decide; a 0-d tensor, and then a Python number, counts only if its category is higher."""
    result = None
    for rank in range(3):
        found = [layout.dtype for layout in layouts if (2 if layout.weak else 0 if layout.shape else 1) == rank]
        if found:
            dtype = reduce(dtypes.promote_types, found)
            if result is None or dtype.category > result.category:
                result = dtypes.get_default_dtype() if rank == 2 and dtype.is_floating_point else dtype
    assert result is not None
    return result


def layout_like(layouts: Sequence[Layout], dtype: DType, shape: tuple[int, ...]) -> Layout:
    """Dense, in the memory order of the first operand that has this shape and is not expanded."""
    for layout in layouts:
        if layout.shape == shape and all(
            stride or extent == 1 for stride, extent in zip(layout.strides, shape, strict=True)
        ):
            order = None if layout.is_contiguous else memory_order(shape, layout.strides)
            return Layout(layout.ctx, dtype, shape, dense_strides(shape, order))
    return Layout(layouts[0].ctx, dtype, shape)


class Elementwise(Primitive):
    """The first `conditions` operands are bools, which take no part in promotion."""

    is_elementwise = True

    def __init__(
        self, name: str, description: str, formula: Callable[..., Expr], result: Result, conditions: int
    ) -> None:
        super().__init__(formula, name, description)
        self.formula, self.result, self.conditions = formula, result, conditions
        self.operands = tuple([f"in{at + 1}" for at in range(len(self.operands))])
        self.hints = dict.fromkeys(self.operands, Operand)

    def _computed_type(self, layouts: Sequence[Any]) -> DType:
        if all(layout.weak for layout in layouts):  # arithmetic on Python numbers keeps their precision
            dtype = reduce(dtypes.promote_types, [layout.dtype for layout in layouts[self.conditions :]])
            return layouts[0].ctx.traits.widest_float if self.result == "float" else dtype  # type: ignore[no-any-return]
        dtype = common_type(layouts[self.conditions :])
        return dtypes.get_default_dtype() if self.result == "float" and not dtype.is_floating_point else dtype

    def trace(self, call: Call) -> None:
        layouts: Sequence[Any] = call.inputs
        if any(layout.dtype is not dtypes.bool_ for layout in layouts[: self.conditions]):
            raise RuntimeError(f"{self.name} expects a bool condition, got {layouts[0].dtype.name}")
        dtype = self._computed_type(layouts)
        if (self.result == "number" and dtype is dtypes.bool_) or (
            self.result == "integer" and dtype.is_floating_point
        ):
            raise RuntimeError(f"{self.name} is not defined for {dtype.name} tensors; convert them with .to()")
        shape = broadcast_shapes(self.name, *(layout.shape for layout in layouts))
        dtype = dtypes.bool_ if self.result == "bool" else dtype
        weak = all(layout.weak for layout in layouts)
        call.outputs = (Layout(call.ctx, dtype, (), weak=True) if weak else layout_like(layouts, dtype, shape),)

    def lower(self, graph: GraphBuilder, call: Call, *operands: Ref) -> Ref:
        dtype = self._computed_type(call.inputs)
        # A comparison must see a number as the tensor's type would hold it; arithmetic may keep it wider.
        dtype = dtype if self.result == "bool" else dtypes.arithmetic_type(dtype)

        def compute(*values: Expr) -> Expr:
            return apply(self.formula, *values[: self.conditions], *(cast(x, dtype) for x in values[self.conditions :]))

        return graph.map(compute, operands, call.outputs[0].dtype, call.outputs[0].shape)


class Division(Elementwise):
    """Refuses an integer divisor of zero: a Python number at once, and a tensor the way that indices are checked."""

    checks_numbers = True

    def dispatch(self, args: tuple[Any, ...]) -> Any:
        result, divisor = super().dispatch(args), args[1]
        dtype = result.dtype
        if not dtype.is_floating_point and result.blob.layout.numel:
            message = f"ZeroDivisionError: {self.name} got an integer divisor of 0; use floats to get inf or NaN"
            if isinstance(divisor, Operand):
                divisor = divisor if divisor.dtype is dtype else M.CastCopy(divisor, dtype)
                M.check_range(divisor == 0, 0, 1, RuntimeError, message)
            elif not varies(divisor) and int(divisor) % 256**dtype.itemsize == 0:  # as the result's type holds it
                raise RuntimeError(message)
        return result


def elementwise(
    name: str,
    description: str,
    formula: Callable[..., Expr],
    *,
    gradient: Any = None,
    result: Result = "same",
    onnx: str | None = None,
    conditions: int = 0,
    kind: type[Elementwise] = Elementwise,
) -> Elementwise:
    """Define an elementwise function. `formula` maps a kernel expression for each of in1, in2, ... to one.

    `gradient` is a rule, or a tuple with one for each operand, such as `lambda g, out: g * out`. `result` is "same" as
    the promoted operands, or that for a "number" (no bools) or an "integer" (no floats), or "float", or "bool".
    """
    function = kind(name, description, formula, result, conditions)
    function.onnx = onnx
    if gradient is not None:
        function.differentiate(gradient)
    return publish(function)
