"""Pooling: reductions over windows of a channels-last copy."""

from __future__ import annotations

from math import prod
from typing import Any

from framework.dtypes import int32, uint8
from framework.kernels.expr import identity
from framework.math.arithmetic import Clamp, Maximum, Where
from framework.math.convolution import Sizes, channels_last, check_window, windows
from framework.math.copies import CastCopy, Iota, Widths
from framework.math.operand import Operand
from framework.math.records import composite
from framework.math.reductions import Max, Min, Sum, positions
from framework.math.views import Reshape, Slice, move_axis, replaced, reshape, squeeze, unsqueeze


def _pooled(x: Operand, axes: tuple[int, ...]) -> Any:
    return move_axis(squeeze(x, *axes), -1, 1)


def _window_axes(x: Operand, kernel: Sizes, stride: Sizes, padding: Widths, dilation: Sizes) -> tuple[int, ...]:
    check_window("pooling", x, kernel, stride, padding, dilation)
    return tuple(range(x.ndim, x.ndim + len(kernel)))


def _first_inside(pooled: Operand, kernel: Sizes, stride: Sizes, padding: Widths, dilation: Sizes) -> Any:
    """The first position in each window of (N, *places, ...) that is not in the margin."""
    tap: Any = 0
    for axis, (k, s, (before, _), d) in enumerate(zip(kernel, stride, padding, dilation, strict=True), 1):
        tap = tap * k + Clamp((before + d - 1 - positions(pooled, axis) * s) // d, 0, k - 1)
    return tap


@composite
def MaxPool(x: Operand, *, kernel: Sizes, stride: Sizes, padding: Widths, dilation: Sizes) -> Any:
    """Take the largest element of each window of (N, C, *space), and its row-major position in the window."""
    axes, count = _window_axes(x, kernel, stride, padding, dilation), prod(kernel)
    found = windows(channels_last(x, padding, identity("max", x.dtype)), kernel, stride, dilation)
    best = Max(found, axes)
    taps = Reshape(CastCopy(Iota(count, x.device), int32), kernel)
    tap = Min(Where((found == best) | (found != found), taps, count), axes)
    if any(before for before, _ in padding):  # the margin would win a window that holds only minus infinity
        tap = Maximum(tap, _first_inside(tap, kernel, stride, padding, dilation))
    return _pooled(best, axes), _pooled(CastCopy(tap, uint8) if count < 255 else tap, axes)


@composite
def SumPool(x: Operand, *, kernel: Sizes, stride: Sizes, padding: Widths) -> Any:
    """Add up each window of (N, C, *space)."""
    dilation = (1,) * len(kernel)
    axes = _window_axes(x, kernel, stride, padding, dilation)
    return _pooled(Sum(windows(channels_last(x, padding), kernel, stride, dilation), axes), axes)


def _spread(
    g: Operand, tap: Operand | None, size: Sizes, kernel: Sizes, stride: Sizes, padding: Widths, dilation: Sizes
) -> Any:
    """Each input gathers from the windows that hold it, so nothing is added out of order.

    Along an axis, input `cell * stride + rest` lies at `back * stride + rest` in window `cell - back`. The work is
    done on the axes (N, cell, rest, ..., C, back, ...).
    """
    rank = len(kernel)
    backs = tuple([(k - 1) * d // s + 1 for k, s, d in zip(kernel, stride, dilation, strict=True)])
    cells = [-(-(n + pad[0]) // s) for n, s, pad in zip(size, stride, padding, strict=True)]
    halo = tuple([(back - 1, count - extent) for back, count, extent in zip(backs, cells, g.shape[2:], strict=True)])

    def gathered(x: Operand) -> Any:
        return unsqueeze(windows(channels_last(x, halo), backs, (1,) * rank, (1,) * rank), *range(2, 2 * rank + 1, 2))

    slopes, ones = gathered(g), (1,) * (3 * rank + 2)
    own_tap: Any = 0
    inside: Any = True
    for axis, (k, s, d, back) in enumerate(zip(kernel, stride, dilation, backs, strict=True)):
        place = Reshape(Iota(s, g.device), replaced(ones, 2 * axis + 2, s))
        place = place + (back - 1 - Reshape(Iota(back, g.device), replaced(ones, 2 * rank + 2 + axis, back))) * s
        own_tap, inside = own_tap * k + place // d, (place % d == 0) & (place < k * d) & inside
    chosen = inside if tap is None else gathered(tap) == CastCopy(Where(inside, own_tap, prod(kernel)), tap.dtype)
    result = Sum(Where(chosen, slopes, 0), tuple(range(2 * rank + 2, 3 * rank + 2)))
    result = reshape(result, (g.shape[0], *(count * s for count, s in zip(cells, stride, strict=True)), g.shape[1]))
    for axis, (extent, (before, _)) in enumerate(zip(size, padding, strict=True), 1):
        result = Slice(result, axis, before, extent)
    return move_axis(result, -1, 1)


MaxPool.differentiate(
    lambda g, out2, kernel, stride, padding, dilation, layouts: _spread(
        g, out2, layouts[0].shape[2:], kernel, stride, padding, dilation
    )
)
SumPool.differentiate(
    lambda g, kernel, stride, padding, layouts: _spread(
        g, None, layouts[0].shape[2:], kernel, stride, padding, (1,) * len(kernel)
    )
)
