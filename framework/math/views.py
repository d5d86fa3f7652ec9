"""Views: other windows on the same memory. They compute nothing, but have gradients."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

from framework import math as M
from framework.devices import Layout
from framework.math.operand import Operand
from framework.math.records import view

Window = tuple[Layout, int]  # with its offset


def replaced(values: Sequence[int], axis: int, *new: int) -> tuple[int, ...]:
    """`values` with any number of others in the place of one."""
    return (*values[:axis], *new, *values[axis + 1 :])


def _reshaped_strides(layout: Layout, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Strides that show the same elements in the same order, if there are any."""
    runs = [[extent, stride] for extent, stride in zip(layout.shape, layout.strides, strict=True) if extent != 1]
    strides, left, step = [], 1, 1
    for extent in reversed(shape):
        if left == 1 and extent != 1:
            left, step = runs.pop()
        while left % extent:
            if not runs or runs[-1][1] != left * step:
                return None
            left *= runs.pop()[0]
        strides.append(step)
        left, step = left // extent, step * extent
    return tuple(reversed(strides))


class NeedsCopyError(RuntimeError):
    """No strides can show these elements in that shape."""


@view
def AsStrided(in1: Layout, *, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Window:
    """Look at the memory of in1 through any strides, from `offset` elements past its first."""
    if len(shape) != len(strides):
        raise RuntimeError(f"AsStrided needs a stride for each size, got shape {shape} and strides {strides}")
    result = in1.view(shape, strides)
    (low, high), (first, end) = result.reach, in1.reach
    if result.numel and not (first <= offset + low and offset + high <= end):
        raise RuntimeError(f"shape {shape} with strides {strides} and offset {offset} reaches outside its tensor")
    return result, offset


@view
def Expand(in1: Layout, *, shape: tuple[int, ...]) -> Window:
    """Repeat in1 along new leading axes, and along those of size 1."""
    extra = len(shape) - len(in1.shape)
    if extra < 0 or any(old not in (1, new) for old, new in zip(in1.shape, shape[extra:], strict=True)):
        raise RuntimeError(f"cannot expand shape {in1.shape} to {shape}: only a size of 1 can grow")
    kept = [stride * (old == new) for stride, old, new in zip(in1.strides, in1.shape, shape[extra:], strict=True)]
    return in1.view(shape, [0] * extra + kept), 0


@view
def Permute(in1: Layout, *, order: tuple[int, ...]) -> Window:
    """Put the axes in this order."""
    if sorted(order) != list(range(len(in1.shape))):
        raise RuntimeError(f"{order} does not name each axis of a tensor of shape {in1.shape} once")
    return in1.view([in1.shape[axis] for axis in order], [in1.strides[axis] for axis in order]), 0


@view
def Reshape(in1: Layout, *, shape: tuple[int, ...]) -> Window:
    """Show the same elements, in row-major order, in another shape."""
    if prod(shape) != in1.numel or any(extent < 0 for extent in shape):
        raise RuntimeError(
            f"shape {shape} is invalid for a tensor of shape {in1.shape}, which has {in1.numel} elements"
        )
    if in1.is_contiguous:
        return in1.view(shape), 0
    strides = _reshaped_strides(in1, shape)
    if strides is None:
        raise NeedsCopyError(
            f"no view of shape {in1.shape} with strides {in1.strides} has shape {shape}; use reshape()"
        )
    return in1.view(shape, strides), 0


@view
def Slice(in1: Layout, *, axis: int, start: int, count: int, step: int = 1) -> Window:
    """Take `count` elements along an axis, `step` apart."""
    if step == 0 or (
        count and not (0 <= start < in1.shape[axis] and 0 <= start + (count - 1) * step < in1.shape[axis])
    ):
        raise IndexError(f"{count} elements from {start}, {step} apart, do not fit axis {axis} of shape {in1.shape}")
    stride = in1.strides[axis]
    result = in1.view(
        replaced(in1.shape, axis, count), replaced(in1.strides, axis, stride * step if count > 1 else stride)
    )
    return result, start * stride if count else 0


@view
def Split(in1: Layout, *, axis: int, sizes: tuple[int, ...]) -> list[Window]:
    """Cut an axis into pieces of these sizes."""
    if sum(sizes) != in1.shape[axis]:
        raise RuntimeError(f"sizes {sizes} do not add up to axis {axis} of shape {in1.shape}")
    starts = accumulate(sizes, initial=0)
    return [
        Slice.definition(in1, axis=axis, start=start, count=size) for start, size in zip(starts, sizes, strict=False)
    ]


@view
def Windows(in1: Layout, *, axis: int, size: int, step: int, dilation: int = 1) -> Window:
    """Slide a window along an axis. That axis counts the windows, and a new last one runs through each."""
    room, stride = in1.shape[axis] - dilation * (size - 1) - 1, in1.strides[axis]
    if room < 0 or min(size + 1, step, dilation) < 1:
        raise RuntimeError(
            f"a window of {size} (step {step}, dilation {dilation}) does not fit a size of {in1.shape[axis]}"
        )
    shape, strides = replaced(in1.shape, axis, room // step + 1), replaced(in1.strides, axis, stride * step)
    return in1.view((*shape, size), (*strides, stride * dilation)), 0


def reshape(x: Operand, shape: Sequence[int]) -> Any:
    """`Reshape`, on a copy if the strides of `x` do not allow it."""
    layout, shape = x.blob.layout, tuple(shape)
    if (
        not layout.is_contiguous
        and prod(shape) == layout.numel
        and all(extent >= 0 for extent in shape)
        and _reshaped_strides(layout, shape) is None
    ):
        x = M.Transform(x)
    return Reshape(x, shape)


def unsqueeze(x: Operand, *axes: int) -> Any:
    """`x` with a size of 1 at each of these places in the result."""
    sizes = iter(x.shape)
    return Reshape(x, tuple([1 if axis in axes else next(sizes) for axis in range(x.ndim + len(axes))]))


def squeeze(x: Operand, *axes: int) -> Any:
    return Reshape(x, tuple([extent for axis, extent in enumerate(x.shape) if axis not in axes]))


def move_axis(x: Operand, source: int, place: int) -> Any:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(place % x.ndim, source % x.ndim)
    return Permute(x, tuple(order))


def flip(x: Operand, axis: int) -> Any:
    return Slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


Expand.differentiate(lambda g: g)
Permute.differentiate(lambda g, order: Permute(g, tuple(sorted(range(len(order)), key=order.__getitem__))))
Reshape.differentiate(lambda g, layouts: reshape(g, layouts[0].shape))
