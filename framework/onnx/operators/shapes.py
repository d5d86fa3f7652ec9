"""Operators that measure, make, reshape, cut and join tensors."""

import math
from typing import Any, Literal

import numpy as np

import framework as fw
from framework import Tensor
from framework import math as M
from framework.devices import Device
from framework.dim import larger, slice_range, smaller
from framework.dtypes import from_numpy
from framework.math.views import unsqueeze
from framework.onnx.operators.entries import Host, HostArray, Ints, Scalar, define, dtype_of, operator, single
from framework.onnx.shape_math import type_of
from framework.tensors.arguments import axes_of, axis_of

Order = Literal["DCR", "CRD"]

# Where position i of a padded axis of n elements reads.
_BORDERS = {
    "edge": lambda i, n: M.Clamp(i, 0, n - 1),
    "reflect": lambda i, n: n - 1 - M.Abs(i % larger(2 * n - 2, 1) - (n - 1)),
    "wrap": lambda i, n: i % n,
}

define("Concat", lambda *inputs, axis: M.Concat(inputs, axis_of(axis, inputs[0].ndim)), M.Concat.description)
define("Size", lambda x, *, device: M.Set(x.numel(), (), fw.int64, device), "Count the elements.")


@operator("ConstantOfShape")
def constant_of_shape(shape: Host, *, value: np.ndarray | None = None, device: Device) -> Tensor:
    """Make a tensor that holds one value."""
    value = np.zeros((), np.float32) if value is None else value
    return M.Set(value.item(), tuple(shape), from_numpy(value.dtype), device)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Order = "DCR") -> Tensor:
    """Spread channels over blocks of an image."""
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    parts, order = ((*block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (0, 1, 4, 2, 5, 3))
    blocks = x.reshape(batch, *parts, height, width).permute(order)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@operator("Expand")
def expand(x: Tensor, shape: Host) -> Tensor:
    """Broadcast a tensor and a shape together."""
    return x.expand(fw.broadcast_shapes(x.shape, shape))


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    """Make a matrix with ones on its k-th diagonal."""
    rows, columns = (M.Iota(size, x.device) for size in x.shape)
    return (rows.unsqueeze(1) + k == columns).to(x.dtype if dtype is None else dtype_of(dtype))


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    """Merge the axes before `axis` into rows, and the rest into columns."""
    return M.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Pad")
def pad(
    x: Tensor,
    pads: Host,
    value: Scalar = None,
    axes: Host = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    """Add margins, or crop where they are negative."""
    axes = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in axes]
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    if mode == "constant":
        fill = 0 if value is None else value.reshape(()) if isinstance(value, Tensor) else value
        return M.Pad(x, fill, tuple(widths.get(axis, (0, 0)) for axis in range(x.ndim)))
    for axis, (before, after) in widths.items():
        if before or after:
            size = x.shape[axis] + smaller(before, 0) + smaller(after, 0)
            places = M.Iota(x.shape[axis] + before + after, x.device) - larger(before, 0)
            x = M.Take(x, _BORDERS[mode](places, size) + larger(-before, 0), axis)
    return x


@operator("Range")
def count(start: HostArray, limit: Host, delta: Host, *, stash_type: Literal[1] = 1, device: Device) -> Tensor:
    """Count from start up to limit, in steps of delta."""
    dtype, (first, limit, delta) = from_numpy(type_of(start)), map(single, (start.tolist(), limit, delta))
    if delta == 0:
        raise ValueError(f"Range cannot go from {first} to {limit} in steps of 0")
    counted = M.Iota(larger(math.ceil((limit - first) / delta), 0), device)
    return ((counted.double() if dtype is fw.float64 else counted) * delta + first).to(dtype)


@operator("Reshape")
def reshape(x: Tensor, shape: Host, *, allowzero: int = 0) -> Tensor:
    """Give the elements another shape. -1 stands for what is left, and without `allowzero`, 0 keeps a size."""
    if 0 in shape and not allowzero:
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return x.reshape(shape)


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None, device: Device) -> Tensor:
    """Give the sizes of a run of axes."""
    sizes = [M.Set(size, (1,), fw.int64, device) for size in x.shape[start:end]]  # no upload in a compiled step
    return M.Concat(sizes, 0) if sizes else M.Iota(0, device)


@operator("Slice")
def take_slice(x: Tensor, starts: Host, ends: Host, axes: Host = None, steps: Host = None) -> Tensor:
    """Take a range of each of some axes."""
    bounds = zip(starts, ends, steps or [1] * len(starts), strict=True)
    for axis, (start, end, step) in zip(axes or range(len(starts)), bounds, strict=True):
        axis = axis_of(axis, x.ndim)
        size = x.shape[axis]
        start = larger(start, -size)  # A start before the first element is the first.
        x = M.Slice(x, axis, *slice_range(slice(start, end, step), size))
    return x


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Order = "DCR") -> Tensor:
    """Gather blocks of an image into channels."""
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    return blocks.permute((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)).flatten(1, 3)


@operator("Split")
def cut(x: Tensor, split: Host = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int) -> Any:
    """Cut an axis into pieces of given sizes, or into equal ones of which the last may be smaller."""
    if not split:
        size, pieces = x.size(axis), outputs
        each = -(-size // pieces)
        split = [smaller(each, larger(size - piece * each, 0)) for piece in range(pieces)]
    if len(split) != outputs:
        raise ValueError(f"Split has {outputs} outputs, but the sizes {split}")
    return x.split(split, axis)


@operator("Squeeze")
def squeeze(x: Tensor, axes: Host = None) -> Tensor:
    """Drop some axes of size 1, or all of them."""
    if axes and any(x.shape[axis] != 1 for axis in axes_of(axes, x.ndim)):
        raise ValueError(f"Squeeze can only drop sizes of 1, got axes {axes} of shape {tuple(x.shape)}")
    return x.squeeze(axes)


@operator("Tile")
def tile(x: Tensor, repeats: Host) -> Tensor:
    """Repeat a tensor along each axis."""
    return x.repeat(repeats)


@operator("Transpose")
def transpose(x: Tensor, *, perm: Ints = None) -> Tensor:
    """Put the axes in another order, by default the reverse one."""
    return M.Permute(x, tuple(perm or reversed(range(x.ndim))))


@operator("Trilu")
def triangle(x: Tensor, k: Host = None, *, upper: int = 1) -> Tensor:
    """Keep the elements on one side of the k-th diagonal."""
    return (fw.triu if upper else fw.tril)(x, single(k or 0))


@operator("Unsqueeze")
def add_axes(x: Tensor, axes: Host) -> Tensor:
    """Insert axes of size 1."""
    return x if axes == [] else unsqueeze(x, *axes_of(axes, x.ndim + np.size(axes)))
