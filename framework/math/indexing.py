"""Reading and writing at computed places. Kernels clamp every index, so `check_range` is what reports a bad one."""

from __future__ import annotations

from math import prod
from typing import Any

from framework.devices import Blob, Layout
from framework.dtypes import int64
from framework.graph.builder import Domain, GraphBuilder, Ref, same_value
from framework.graph.lower import Lowering
from framework.kernels.expr import Expr, apply, cast, clamp, select
from framework.math.arithmetic import Where
from framework.math.copies import CastCopy, Iota, Transform, pad_axis, zeros
from framework.math.dispatch import Call, local
from framework.math.operand import Operand, detach
from framework.math.pointwise import broadcast_shapes
from framework.math.records import ByAttribute, Primitive, composite, primitive
from framework.math.views import AsStrided, Reshape, Slice, Windows, flip, move_axis, replaced, reshape
from framework.math.writes import assign

_LOWEST = -(2**63)
_COMBINES = {"set": None, "add": "add", "max": "max", "min": "min"}


def _indexed_shape(name: str, x: Layout, index: Layout, axis: int) -> tuple[int, ...]:
    if index.dtype.kind not in "iu" or len(index.shape) != len(x.shape):
        raise RuntimeError(
            f"{name} needs an integer index of {len(x.shape)} axes, got {index.dtype.name} of shape {index.shape}"
        )
    return broadcast_shapes(name, replaced(x.shape, axis, 1), index.shape)


def _displacement(index: Expr, last: Expr, stride: Expr) -> Expr:
    return clamp(cast(index, int64), 0, last) * stride


def _indexed(domain: Domain, x: Ref, index: Ref, axis: int) -> tuple[Ref, Expr]:
    """`x` without its steps along `axis`, and the steps that `index` takes instead."""
    steps = apply(_displacement, domain.load(index), domain.index(x.shape[axis] - 1), domain.index(x.strides[axis]))
    return x.with_axis(axis, (1,), (0,)), steps


@primitive
def Gather(in1: Layout, in2: Layout, *, axis: int) -> Layout:
    """Pick the elements of in1 that in2 names along an axis. The other axes broadcast."""
    return Layout(in1.ctx, in1.dtype, _indexed_shape("Gather", in1, in2, axis))


@composite
def Scatter(in1: Operand, in2: Operand, in3: Operand, *, axis: int, mode: str) -> Any:
    """Copy in1, then "set", "add", "max" or "min" in3 into the places that in2 names along an axis, in order."""
    result = Transform(in1)
    ScatterInto(result, in2, in3, axis, mode)
    return result


@primitive
def ScatterInto(target: Layout, index: Layout, source: Layout, *, axis: int, mode: str) -> None:
    """Scatter in place. It keeps no history."""
    shape, whole = (
        broadcast_shapes("Scatter", _indexed_shape("Scatter", target, index, axis), source.shape),
        target.shape,
    )
    if mode not in _COMBINES or len(shape) != len(whole) or replaced(shape, axis) != replaced(whole, axis):
        raise RuntimeError(
            f"cannot scatter ({mode}) shape {source.shape} by an index of shape {index.shape} into {whole}"
        )


@composite
def Take(in1: Operand, in2: Operand, *, axis: int) -> Any:
    """Pick whole slices of in1 along an axis, which the shape of the index in2 replaces."""
    return Reshape(Gather(in1, _along(in2, axis, in1.ndim), axis), replaced(in1.shape, axis, *in2.shape))


ScatterInto.writes = (0,)


def _along(index: Operand, axis: int, rank: int) -> Any:
    return reshape(index, replaced((1,) * rank, axis, prod(index.shape)))


@Gather.lowers
def _lower_gather(graph: GraphBuilder, call: Call, x: Ref, index: Ref) -> Ref:
    (axis,), domain = call.attributes, Domain(call.outputs[0].shape)
    result = graph.new(x.dtype, domain.shape)
    if x.shape[axis] == 0:  # every index is wrong, as its check will say
        return graph.copy(graph.constant(0, int64), result)
    return graph.state(domain, result, domain.load(*_indexed(domain, x, index, axis)))


@ScatterInto.lowers
def _lower_scatter(graph: GraphBuilder, call: Call, x: Ref, index: Ref, source: Ref) -> None:
    axis, mode = call.attributes
    domain = Domain(broadcast_shapes("Scatter", replaced(x.shape, axis, 1), index.shape, source.shape))
    if x.shape[axis]:
        target, steps = _indexed(domain, x, index, axis)
        graph.state(
            domain, target, domain.load(source), [axis], kind="scatter", combine=_COMBINES[mode], position=steps
        )


def _gather_gradient(g: Operand, in2: Operand, axis: int, layouts: Any) -> Any:
    return Scatter(zeros(replaced(g.shape, axis, layouts[0].shape[axis]), g), in2, g, axis, "add")


def _take_gradient(g: Operand, in2: Operand, axis: int, layouts: Any) -> Any:
    shape = layouts[0].shape
    rows = reshape(g, replaced(shape, axis, prod(in2.shape)))
    return Scatter(zeros(shape, g), _along(in2, axis, len(shape)), rows, axis, "add")


def _scatter_gradient(g: Operand, in2: Operand, axis: int, mode: str) -> Any:
    return Scatter(g, in2, 0, axis, "set") if mode == "set" else g, None, Gather(g, in2, axis)


def _extreme_gradient(g: Operand, in1: Operand, in2: Operand, in3: Operand, out: Operand, axis: int) -> Any:
    """Those that tie for a place share its gradient."""
    kept, won = detach(in1) == out, detach(in3) == Gather(detach(out), in2, axis)
    share = g / Scatter(CastCopy(kept, g.dtype), in2, CastCopy(won, g.dtype), axis, "add")
    return Where(kept, share, 0), None, Where(won, Gather(share, in2, axis), 0)


def _strided_gradient(g: Operand, shape: tuple[int, ...], strides: tuple[int, ...], offset: int, layouts: Any) -> Any:
    """Lay the gradient into a zeroed copy of the memory. Where elements share a place, add them there."""
    source = layouts[0]
    low, high = source.reach
    memory = zeros((high - low,), g)
    if source.view(shape, strides).overlaps_itself:
        places = AsStrided(Iota(high - low, g.device), shape, strides, offset - low)
        memory = Scatter(memory, reshape(places, (prod(shape),)), reshape(g, (prod(shape),)), 0, "add")
    else:
        assign(AsStrided(memory, shape, strides, offset - low), g)
    sharers = prod(extent for extent, stride in zip(source.shape, source.strides, strict=True) if not stride)
    return AsStrided(memory / sharers if sharers > 1 else memory, source.shape, source.strides, -low)


def _slice_gradient(g: Operand, axis: int, start: int, count: int, step: int, layouts: Any) -> Any:
    if step < 0 and count:
        g, start, step = flip(g, axis), start + (count - 1) * step, -step
    if step == 1 or count == 0:
        return pad_axis(g, axis, start * bool(count), layouts[0].shape[axis] - start * bool(count) - count)
    result = zeros(layouts[0].shape, g)
    assign(Slice(result, axis, start, count, step), g)
    return result


def _windows_gradient(g: Operand, axis: int, size: int, step: int, dilation: int, layouts: Any) -> Any:
    shape = layouts[0].shape
    places = Windows(Iota(shape[axis], g.device), 0, size, step, dilation)
    return _take_gradient(move_axis(g, -1, axis + 1), places, axis, layouts)


Gather.differentiate((_gather_gradient,))
Scatter.differentiate(
    ByAttribute("mode", set=_scatter_gradient, add=_scatter_gradient, max=_extreme_gradient, min=_extreme_gradient)
)
Take.differentiate((_take_gradient,))
AsStrided.differentiate(_strided_gradient)
Slice.differentiate(_slice_gradient)
Windows.differentiate(_windows_gradient)


def _check_range(in1: Layout, *, low: int, high: int, error: type[Exception], message: str, ignore: int | None) -> None:
    """The shape rule of a check, which makes nothing."""


CheckRange = Primitive(_check_range, "CheckRange")


def _offender(x: Expr, low: Expr, high: Expr, ignore: Expr) -> Expr:
    x = cast(x, int64)
    return select(((x < low) | (x >= high)) & x.ne(ignore), select(x.eq(_LOWEST), _LOWEST + 1, x), _LOWEST)


@CheckRange.lowers
def _lower_check(graph: Lowering, call: Call, index: Ref) -> None:
    low, high, error, message, ignore = call.attributes
    # With nothing to ignore, excuse a value that is in range; if none is, one that no index will have.
    ignore = ignore if ignore is not None else low if low < high else _LOWEST + 2
    limits = [graph.constant(limit, int64) for limit in (low, high, ignore)]
    offenders = graph.map(lambda *values: apply(_offender, *values), [index, *limits], int64, index.shape)

    def judge(worst: Blob) -> None:
        if (value := call.ctx.read(worst).item()) != _LOWEST:
            raise error(message.format(value))

    graph.check(graph.reduce("max", same_value, [offenders], range(len(index.shape))), judge)


def check_range(
    index: Operand, low: int, high: int, error: type[Exception], message: str, ignore: int | None = None
) -> None:
    """Raise `error(message.format(value))` if `index` has a value outside [low, high) other than `ignore`.

    While a step is recorded, values that exist are checked now, and the others before the step writes any state.
    """
    args, tape = (index, low, high, error, message, ignore), local.state.tape
    if tape is not None:
        tape.before_check(index.blob, lambda: CheckRange.dispatch(args))
    CheckRange.dispatch(args)


def _check_index(x: Operand, index: Operand, *others: Operand, axis: int, mode: str = "set") -> None:
    check_range(index, 0, x.shape[axis], IndexError, f"index {{}} is outside axis {axis} of shape {tuple(x.shape)}")


Gather.check_operands = Scatter.check_operands = ScatterInto.check_operands = Take.check_operands = _check_index
