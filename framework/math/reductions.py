"""Reductions, which keep their axes as size 1, and scans."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framework.devices import Layout
from framework.dim import varies
from framework.dtypes import arithmetic_type, int32, int64
from framework.graph.builder import Domain, GraphBuilder, Ref, leading_order, same_value
from framework.graph.sorting import host_order, sorting_order
from framework.math.arithmetic import Where
from framework.math.copies import CastCopy, Iota
from framework.math.dispatch import Call
from framework.math.operand import Operand, detach
from framework.math.records import Primitive, composite, primitive, publish
from framework.math.views import Expand, Reshape, flip, replaced


def reduced_shape(layout: Layout, axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([1 if axis in axes else extent for axis, extent in enumerate(layout.shape)])


def _reduction(name: str, description: str, combine: str, gradient: Callable[..., Any]) -> Primitive:
    def definition(in1: Layout, *, axes: tuple[int, ...]) -> Layout:
        shape = reduced_shape(in1, axes)
        if combine in ("max", "min") and any(in1.shape[axis] == 0 for axis in axes):
            raise RuntimeError(f"{name} has no answer along an empty axis; got shape {in1.shape} and axes {axes}")
        return Layout(in1.ctx, in1.dtype, shape)

    function = Primitive(definition, name, description)
    function.lowers(
        lambda graph, call, x: graph.convert(graph.reduce(combine, same_value, [x], call.attributes[0]), x.dtype)
    )
    function.differentiate(gradient)
    return publish(function)


def _scan(name: str, description: str, combine: str, gradient: Callable[..., Any]) -> Primitive:
    def definition(in1: Layout, *, axis: int) -> Layout:
        return Layout(in1.ctx, in1.dtype, in1.shape)

    def lower(graph: GraphBuilder, call: Call, x: Ref) -> Ref:
        domain, result = Domain(x.shape), graph.new(x.dtype, x.shape, leading_order([x]))
        return graph.state(domain, result, domain.load(x), call.attributes, kind="scan", combine=combine)

    function = Primitive(definition, name, description)
    function.lowers(lower)
    function.differentiate(gradient)
    return publish(function)


def positions(x: Operand, axis: int) -> Any:
    """0, 1, 2, ... along one axis of `x`, ready to broadcast. In 32 bits if they do: twice as many fit a vector."""
    counted = Iota(x.shape[axis], x.device)
    counted = CastCopy(counted, int32) if not varies(x.shape[axis]) and x.shape[axis] < 2**31 else counted
    return Reshape(counted, replaced((1,) * x.ndim, axis, x.shape[axis]))


def _matches(x: Operand, extreme: Operand) -> Any:
    return (x == extreme) | (x != x)


def _first_match(x: Operand, extreme: Operand, axis: int) -> Any:
    return CastCopy(Min(Where(_matches(x, extreme), positions(x, axis), x.shape[axis]), (axis,)), int64)


def _extreme_gradient(g: Operand, in1: Operand, out: Operand, axes: tuple[int, ...]) -> Any:
    ties = _matches(detach(in1), detach(out))
    return Where(ties, g / Sum(CastCopy(ties, arithmetic_type(g.dtype)), axes), 0)


def _product_gradient(g: Operand, in1: Operand, axes: tuple[int, ...]) -> Any:
    """The product of the others: that of the non-zero ones, times the only other zero if there is just one."""
    zero = in1 == 0
    safe, zeros = Where(zero, 1, in1), Where(zero, in1, 0)
    others = Sum(CastCopy(zero, int64), axes) - CastCopy(zero, int64)
    return g * Prod(safe, axes) / safe * Where(others == 0, 1, Where(others == 1, Sum(zeros, axes) - zeros, 0))


def _sum_to_end(x: Operand, axis: int) -> Any:
    return flip(CumSum(flip(x, axis), axis), axis)


def _running_product_gradient(g: Operand, in1: Operand, out: Operand, axis: int) -> Any:
    zero = in1 == 0
    first_zero = zero & (CumSum(CastCopy(zero, int64), axis) == 1)
    without_it = CumProd(Where(first_zero, 1, in1), axis)
    return Where(first_zero, _sum_to_end(g * without_it, axis), _sum_to_end(g * out, axis) / Where(zero, 1, in1))


@composite
def ArgMax(in1: Operand, *, axis: int) -> Any:
    """Find the first of the largest elements along an axis. NaN counts as largest."""
    return _first_match(in1, Max(in1, (axis,)), axis)


@composite
def ArgMin(in1: Operand, *, axis: int) -> Any:
    """Find the first of the smallest elements along an axis. NaN counts as smallest."""
    return _first_match(in1, Min(in1, (axis,)), axis)


@primitive
def ArgSort(in1: Layout, *, axis: int, descending: bool, count: int | None = None) -> Layout:
    """Find the order that sorts an axis, or its first `count`. Ties keep theirs, and NaN is largest."""
    if count is not None and not 0 <= count <= in1.shape[axis]:
        raise RuntimeError(f"cannot take {count} elements from an axis of size {in1.shape[axis]}")
    return Layout(in1.ctx, int64, in1.shape if count is None else replaced(in1.shape, axis, count))


CumProd = _scan("CumProd", "Take the running product along an axis.", "mul", _running_product_gradient)
CumSum = _scan("CumSum", "Take the running sum along an axis.", "add", lambda g, axis: _sum_to_end(g, axis))
Max = _reduction("Max", "Take the largest element over some axes. Ties share the gradient.", "max", _extreme_gradient)
Min = _reduction("Min", "Take the smallest element over some axes. Ties share the gradient.", "min", _extreme_gradient)
Prod = _reduction("Prod", "Multiply the elements over some axes.", "mul", _product_gradient)
Sum = _reduction("Sum", "Add the elements over some axes.", "add", lambda g, layouts: Expand(g, layouts[0].shape))

ArgMax.differentiable = ArgMin.differentiable = False


@ArgSort.lowers
def _lower_sort(graph: GraphBuilder, call: Call, x: Ref) -> Ref:
    axis, descending, _ = call.attributes
    count = call.outputs[0].shape[axis]
    if call.ctx.device.type == "cpu":
        return host_order(graph, x, axis, descending, count)
    return sorting_order(graph, x, axis, descending).narrow(axis, 0, count)


def fit_gradient(grad: Operand, layout: Layout) -> Any:
    """A gradient, summed over what was broadcast and cast to the operand's type."""
    if grad.shape != layout.shape:
        wanted = (1,) * (grad.ndim - len(layout.shape)) + layout.shape
        grad = Reshape(
            Sum(grad, tuple([axis for axis, size in enumerate(wanted) if size != grad.shape[axis]])), layout.shape
        )
    return grad if grad.dtype is layout.dtype else CastCopy(grad, layout.dtype)
