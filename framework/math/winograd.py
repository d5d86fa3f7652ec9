"""3x3 convolution by Winograd's F(4x4, 3x3): 36 products for each 4x4 tile of outputs, in place of 144.

Tiles of the image and the filters are moved to a basis where convolution is elementwise, so that summing over the
channels is 36 matrix products. The basis evaluates polynomials at 0, ±5/8, ±3/2 and infinity, which keeps the
rounding error within a few times that of the direct sum.
"""

from __future__ import annotations

from functools import cache
from math import prod
from typing import Any

import numpy as np

from framework.devices import Layout
from framework.dtypes import float32
from framework.graph.builder import Ref
from framework.graph.lower import Lowering
from framework.graph.templates import Matrix, separable_transform
from framework.math.copies import Pad, Transform, Widths
from framework.math.dispatch import Call
from framework.math.operand import Operand
from framework.math.products import Contract
from framework.math.records import Primitive
from framework.math.views import Permute, Reshape, Slice, Windows, move_axis, reshape, unsqueeze

TILE, TAPS, SIDE = 4, 3, 6
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)


@cache
def _matrices() -> dict[str, Matrix]:
    """Toom-Cook's: for a 1-D signal, `output @ ((filter @ taps) * (input @ samples))` is the correlation."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])

    others = [[other for other in _POINTS if other != point] for point in _POINTS]
    scales = [prod(point - other for other in rest) for point, rest in zip(_POINTS, others, strict=True)]
    samples = [np.pad(np.poly(roots)[::-1], (0, SIDE - 1 - len(roots))) for roots in (*others, _POINTS)]
    taps = powers(TAPS) / np.array([*scales, 1])[:, None]
    found = {
        "input": np.array(samples),
        "filter": taps,
        "output": powers(TILE).T,
        "slope": powers(TILE),
        "taps": taps.T,
    }
    return {name: tuple(map(tuple, matrix.tolist())) for name, matrix in found.items()}


def _layout(x: Layout, *, matrix: str, order: tuple[int, ...]) -> Layout:
    """(..., a, a, C) gives (..., b, b, C), with those axes then put in `order`."""
    side = len(_matrices()[matrix])
    shape = (*x.shape[:-3], side, side, x.shape[-1])
    return x.view([shape[axis] for axis in order])


_Change = Primitive(_layout, "Winograd")


@_Change.lowers
def _lower_change(graph: Lowering, call: Call, x: Ref) -> Ref:
    matrix, order = call.attributes
    result = graph.new(x.dtype, call.outputs[0].shape)
    separable_transform(graph, _matrices()[matrix], x, result.pick([order.index(axis) for axis in range(len(order))]))
    return result


def _tiles(extent: int) -> int:
    return -(-extent // TILE)


def suits(
    x: Operand, channels: int, size: tuple[int, ...], kernel: Any, stride: Any, dilation: Any, groups: int
) -> bool:
    """Whether the products that are saved outweigh the changes of basis. `channels` and `size` are the output's."""
    lanes = x.blob.layout.ctx.traits.vector_bytes // 4
    plain = (tuple(kernel), stride, dilation, groups) == ((TAPS, TAPS), (1, 1), (1, 1), 1) and x.dtype is float32
    if not (plain and lanes) or min(x.shape[1], channels) < 16 or min(size) < 1:
        return False
    tiles = _tiles(size[0]) * _tiles(size[1])
    return x.shape[0] * tiles >= 64 and prod(size) >= 0.7 * tiles * TILE * TILE


def _padded(x: Operand, padding: Widths, size: tuple[int, ...]) -> Any:
    """Channels last, with room for whole tiles."""
    widths = [
        (before, _tiles(n) * TILE + 2 - before - extent)
        for (before, _), n, extent in zip(padding, size, x.shape[2:], strict=True)
    ]
    return Pad(move_axis(x, 1, -1), 0, ((0, 0), *widths, (0, 0)))


def _changed_tiles(image: Operand, side: int, matrix: str) -> Any:
    """(N, height, width, C) as (N, tiles, 36, C)."""
    tiles = move_axis(Windows(Windows(image, 1, side, TILE), 2, side, TILE), 3, -1)
    return Reshape(
        _Change(tiles, matrix, tuple(range(6))),
        (image.shape[0], tiles.shape[1] * tiles.shape[2], SIDE * SIDE, image.shape[3]),
    )


def correlate(x: Operand, taps: Operand, padding: Widths, size: tuple[int, ...]) -> Any:
    """(N, in, height, width) with taps (3, 3, in, out) gives (N, *size, out)."""
    batch, (inputs, outputs) = x.shape[0], taps.shape[2:]
    filters = _Change(Transform(move_axis(taps, 2, 0)), "filter", (1, 2, 0, 3))
    samples = _changed_tiles(_padded(x, padding, size), SIDE, "input")
    sums = Contract(unsqueeze(samples, 4), Reshape(filters, (1, 1, SIDE * SIDE, inputs, outputs)), (3,))
    rows, columns = map(_tiles, size)
    result = _Change(reshape(sums, (batch, rows, columns, SIDE, SIDE, outputs)), "output", (0, 1, 3, 2, 4, 5))
    result = Reshape(result, (batch, rows * TILE, columns * TILE, outputs))
    return Slice(Slice(result, 1, 0, size[0]), 2, 0, size[1])


def weight_gradient(x: Operand, grad: Operand, padding: Widths) -> Any:
    """(out, in, 3, 3)."""
    size = tuple(grad.shape[2:])
    # This halo is the one that the input's gradient needs, so that one padded copy serves both.
    slopes = _padded(grad, ((1, 1), (1, 1)), size)
    for axis, extent in enumerate(size, 1):
        slopes = Slice(slopes, axis, 1, _tiles(extent) * TILE)
    samples, slopes = _changed_tiles(_padded(x, padding, size), SIDE, "input"), _changed_tiles(slopes, TILE, "slope")
    sums = Contract(unsqueeze(samples, 4), unsqueeze(slopes, 3), (0, 1))
    sums = move_axis(reshape(sums, (SIDE, SIDE, x.shape[1], grad.shape[1])), 2, 0)
    return Permute(_Change(sums, "taps", (0, 1, 2, 3)), (3, 0, 1, 2))
