"""Functions that make tensors, or copy and arrange their elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from framework.devices import Device, Layout
from framework.dtypes import DType, int64
from framework.graph.builder import Domain, GraphBuilder, Ref, leading_order, same_value
from framework.math.dispatch import Call
from framework.math.operand import Operand
from framework.math.pointwise import layout_like
from framework.math.records import Primitive, primitive
from framework.math.views import Slice, Split, replaced

Widths = tuple[tuple[int, int], ...]


@primitive
def CastCopy(in1: Layout, *, dtype: DType) -> Layout:
    """Copy the elements into a new tensor of this type, in the same memory order."""
    return layout_like([in1], dtype, in1.shape)


@primitive
def Concat(*ins: Layout, axis: int) -> Layout:
    """Join tensors along an axis."""
    first = ins[0]
    for other in ins:
        if len(other.shape) != len(first.shape) or replaced(other.shape, axis) != replaced(first.shape, axis):
            raise RuntimeError(
                f"sizes of tensors must match except along axis {axis}, got {first.shape} and {other.shape}"
            )
        if other.dtype is not first.dtype:
            raise RuntimeError(f"Concat expects one type, got {first.dtype.name} and {other.dtype.name}")
    return Layout(first.ctx, first.dtype, replaced(first.shape, axis, sum(other.shape[axis] for other in ins)))


@primitive
def Empty(*, shape: tuple[int, ...], dtype: DType, device: Device) -> Layout:
    """Make a tensor whose elements are not set."""
    return Layout(Device(device).ctx, dtype, shape)


@primitive
def Iota(*, count: int, device: Device) -> Layout:
    """Count from 0 up to, but not including, `count`."""
    return Layout(Device(device).ctx, int64, (count,))


@primitive
def Pad(in1: Layout, v: Layout, *, widths: Widths) -> Layout:
    """Put the number v before and after in1 along each axis, as often as `widths` says. A negative width crops."""
    if len(widths) != len(in1.shape) or v.shape:
        raise RuntimeError(f"Pad needs one number, and two widths for each axis of shape {in1.shape}; got {widths}")
    shape = [extent + before + after for extent, (before, after) in zip(in1.shape, widths, strict=True)]
    return Layout(in1.ctx, in1.dtype, shape)


@primitive
def Set(v: Layout, *, shape: tuple[int, ...], dtype: DType, device: Device) -> Layout:
    """Make a tensor whose elements are all v."""
    if v.shape:
        raise RuntimeError(f"Set takes one number, got shape {v.shape}")
    return Layout(v.ctx, dtype, shape)


@primitive
def Transform(in1: Layout) -> Layout:
    """Copy the elements into row-major order."""
    return Layout(in1.ctx, in1.dtype, in1.shape)


def _number(v: Layout, *, device: Device) -> Layout:
    return v


Number = Primitive(_number, "Number")  # a Python number as a tensor that still promotes like one
Number.lowers(lambda graph, call, v: v)

CastCopy.lowers(lambda graph, call, in1: graph.convert(in1, call.outputs[0].dtype))
Empty.lowers(lambda graph, call: None)
Set.lowers(lambda graph, call, v: graph.map(same_value, [v], call.outputs[0].dtype, call.outputs[0].shape))
Transform.lowers(lambda graph, call, in1: graph.arrange(in1))


@Concat.lowers
def _lower_concat(graph: GraphBuilder, call: Call, *pieces: Ref) -> Ref:
    (axis,), (layout,) = call.attributes, call.outputs
    result = graph.new(layout.dtype, layout.shape, leading_order(pieces))
    for piece, start in zip(pieces, accumulate([piece.shape[axis] for piece in pieces], initial=0), strict=False):
        graph.copy(piece, result.narrow(axis, start, piece.shape[axis]))
    return result


@Iota.lowers
def _lower_iota(graph: GraphBuilder, call: Call) -> Ref:
    domain = Domain(call.outputs[0].shape)
    return graph.state(domain, graph.new(int64, domain.shape), domain.index(0, (1,)))


@Pad.lowers
def _lower_pad(graph: GraphBuilder, call: Call, source: Ref, v: Ref) -> Ref:
    """Always row-major, like Transform: windows over the result need its halo where Python's strides say."""
    (widths,), (layout,) = call.attributes, call.outputs

    def pad() -> Ref:
        result = inside = graph.new(layout.dtype, layout.shape)
        kept = source
        for axis, (before, _) in enumerate(widths):
            extent = layout.shape[axis]
            start = min(max(before, 0), extent)
            count = max(min(before + source.shape[axis], extent) - start, 0)
            end, stride = start + count, inside.strides[axis]
            if start == extent - end:  # both borders in one statement
                graph.copy(v, inside.with_axis(axis, (2, start), (end * stride, stride)))
            else:
                graph.copy(v, inside.narrow(axis, 0, start))
                graph.copy(v, inside.narrow(axis, end, extent - end))
            inside, kept = inside.narrow(axis, start, count), kept.narrow(axis, max(-before, 0), count)
        graph.copy(kept, inside)
        return result

    return graph.remember((widths, v), source, pad)


def zeros(shape: Sequence[int], like: Operand) -> Any:
    return Set(0, tuple(shape), like.dtype, like.device)


def pad_axis(x: Operand, axis: int, before: int, after: int) -> Any:
    return Pad(x, 0, tuple([(before, after) if each == axis else (0, 0) for each in range(x.ndim)]))


def _unsplit(grads: Sequence[Any], axis: int, sizes: tuple[int, ...]) -> Any:
    some = next(grad for grad in grads if grad is not None)
    pairs = zip(grads, sizes, strict=True)
    return Concat(
        [zeros(replaced(some.shape, axis, size), some) if grad is None else grad for grad, size in pairs], axis
    )


def _unpad(g: Operand, widths: Widths) -> Any:
    if any(width < 0 for pair in widths for width in pair):
        return Pad(g, 0, tuple([(-before, -after) for before, after in widths]))
    for axis, (before, after) in enumerate(widths):
        g = Slice(g, axis, before, g.shape[axis] - before - after)
    return g


CastCopy.differentiate(lambda g: g)
Concat.differentiate(lambda g, axis, layouts: Split(g, axis, tuple([layout.shape[axis] for layout in layouts])))
Pad.differentiate((_unpad, lambda g, widths, layouts: g * Pad(zeros(layouts[0].shape, g), 1, widths)))
Set.differentiate(lambda g: g)
Split.differentiate(_unsplit, tracked_outputs=None)
Transform.differentiate(lambda g: g)
