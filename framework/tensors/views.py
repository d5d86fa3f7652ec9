"""Functions that look at the same memory under another shape."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from framework import math as M
from framework.dim import as_int, larger, smaller
from framework.math.pointwise import broadcast_shapes as common_shape
from framework.math.views import replaced
from framework.tensors.arguments import Ints, axes_of, axis_of, ints, new_shape, tensor_list, unpacked
from framework.tensors.conversion import view_or_copy
from framework.tensors.size import Size

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "as_strided", "broadcast_shapes", "broadcast_tensors", "broadcast_to", "chunk", "diagonal", "flatten", "meshgrid",
    "moveaxis", "movedim", "narrow", "permute", "ravel", "reshape", "select", "split", "squeeze", "swapaxes", "t",
    "tensor_split", "transpose", "unbind", "unflatten", "unsqueeze",
]  # fmt: skip


def _resolved(shape: tuple[int, ...], count: int) -> tuple[int, ...]:
    """Replace the -1 in a shape by the size that makes it hold `count` elements."""
    if -1 not in shape:
        return shape
    known = -math.prod(shape)
    if known <= 0 or count % known:
        raise RuntimeError(f"shape {shape} is invalid for {count} elements: no one size can stand for the -1")
    return replaced(shape, shape.index(-1), count // known)


def along(function: Callable[..., Any], input: Tensor, dim: int, *attributes: Any) -> Tensor:
    """Call a math function that works along one axis, taking a 0-d tensor as one element long."""
    rank = input.ndim
    axis = axis_of(dim, rank)
    if rank:
        return function(input, axis, *attributes)
    return M.Reshape(function(M.Reshape(input, (1,)), axis, *attributes), ())


def as_strided(input: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None) -> Tensor:
    """View the storage with any sizes and strides, counted in elements."""
    offset = 0 if storage_offset is None else operator.index(storage_offset) - input.blob.offset
    return M.AsStrided(input, new_shape((size,)), new_shape((stride,)), offset)


def broadcast_shapes(*shapes: Sequence[int]) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    return Size(common_shape("broadcast_shapes", (), *[new_shape((shape,)) for shape in shapes]))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Expand tensors to their common shape."""
    shape = broadcast_shapes(*(each.shape for each in tensors and tensor_list("broadcast_tensors", tensors)))
    return tuple(expand(each, shape) for each in tensors)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Split into at most `chunks` equal pieces; the last may be smaller."""
    if operator.index(chunks) < 1:
        raise RuntimeError(f"chunk needs at least one chunk, got {chunks}")
    length = input.size(dim)
    return split(input, -(-length // chunks) if length else [0] * chunks, dim)


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Replace two dims by a last one that runs along their diagonal, `offset` places above the main one."""
    shape, strides = input.shape, input.stride()
    row, column = axis_of(dim1, len(shape)), axis_of(dim2, len(shape))
    if row == column:
        raise RuntimeError(f"diagonal needs two different dims, got {dim1} and {dim2} of shape {tuple(shape)}")
    down, right = ints((max(-offset, 0), max(offset, 0)))
    length = larger(smaller(shape[row] - down, shape[column] - right), 0)
    others = [axis for axis in range(len(shape)) if axis not in (row, column)]
    return M.AsStrided(
        input,
        (*(shape[axis] for axis in others), length),
        (*(strides[axis] for axis in others), strides[row] + strides[column]),
        as_int(down * strides[row] + right * strides[column]) if length else 0,
    )


def expand(input: Tensor, *sizes: Ints, size: Ints | None = None) -> Tensor:
    """Repeat dims of size 1, and add leading dims, without copying. -1 keeps a size."""
    wanted, shape = ints(sizes, size), input.blob.layout.shape
    added = len(wanted) - len(shape)
    if added < 0 or any(length < (0 if axis < added else -1) for axis, length in enumerate(wanted)):
        raise RuntimeError(f"cannot expand shape {shape} to {wanted}: give a size, or -1 to keep one, for every dim")
    return M.Expand(input, tuple(shape[axis - added] if n == -1 else n for axis, n in enumerate(wanted)))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Expand to the shape of `other`."""
    return expand(input, other.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a run of dims into one."""
    shape = input.blob.layout.shape
    start, stop = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape)) + 1
    if start >= stop:
        raise RuntimeError(f"flatten needs start_dim {start_dim} to come no later than end_dim {end_dim}")
    return view_or_copy(input, M.reshape(input, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])))


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Expand vectors to a grid with one dim for each. "xy" indexing swaps the first two dims."""
    vectors = unpacked("meshgrid", tensors)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f'meshgrid takes indexing "ij" or "xy", got {indexing!r}')
    if any(vector.ndim > 1 for vector in vectors):
        raise RuntimeError(f"meshgrid takes vectors, got shapes {[tuple(vector.shape) for vector in vectors]}")
    ones = (1,) * len(vectors)
    grids = broadcast_tensors(*(view(x, replaced(ones, axis, x.numel())) for axis, x in enumerate(vectors)))
    return tuple(transpose(grid, 0, 1) for grid in grids) if indexing == "xy" and len(grids) > 1 else grids


def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move dims to new places, and keep the order of the others."""
    sources, places = ([axis_of(dim, input.ndim) for dim in ints((dims,))] for dims in (source, destination))
    if not len(sources) == len(set(sources)) == len(set(places)) == len(places):
        raise RuntimeError(f"movedim needs as many different sources as destinations, got {source} and {destination}")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(input.ndim) if axis not in sources)
    return M.Permute(input, tuple(moved[axis] if axis in moved else next(others) for axis in range(input.ndim)))


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Keep `length` elements of a dim, from `start` on."""
    (start, length), size = ints((start, length)), input.size(dim)
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise RuntimeError(f"narrow cannot take {length} elements from index {start} of a dim of size {size}")
    return M.Slice(input, axis_of(dim, input.ndim), first, length, 1)


def permute(input: Tensor, *order: Ints, dims: Ints | None = None) -> Tensor:
    """Put the dims in another order."""
    rank, given = input.ndim, ints(order, dims)
    axes = tuple([axis_of(dim, rank) for dim in given])
    if not len(axes) == len(set(axes)) == rank:
        raise RuntimeError(f"permute needs each of the tensor's {rank} dims once, got {given}")
    return M.Permute(input, axes)


def ravel(input: Tensor) -> Tensor:
    """All elements in one contiguous dim."""
    return flatten(input.contiguous())


def reshape(input: Tensor, *sizes: Ints, shape: Ints | None = None) -> Tensor:
    """The same elements under another shape: a view where strides allow it, and otherwise a copy."""
    layout = input.blob.layout
    wanted = _resolved(ints(sizes, shape), layout.numel)
    return M.Reshape(input, wanted) if layout.is_contiguous else view_or_copy(input, M.reshape(input, wanted))


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """Reshape to the shape of `other`."""
    return reshape(input, other.shape)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """Take one index of a dim, and drop that dim."""
    return input[(slice(None),) * axis_of(dim, input.ndim) + (as_int(index),)]


def split(tensor: Tensor, split_size_or_sections: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Split into pieces of one size (the last may be smaller), or of the listed sizes."""
    length, sizes = tensor.size(dim), ints((split_size_or_sections,))
    if not isinstance(split_size_or_sections, (list, tuple)) and sizes[0] > 0:
        whole, rest = divmod(length, sizes[0])
        sizes = sizes * whole + (rest,) * (rest > 0 or not whole)
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise RuntimeError(f"cannot split a dim of size {length} into pieces of size {split_size_or_sections}")
    return M.Split(tensor, axis_of(dim, tensor.ndim), sizes)


def split_method(input: Tensor, split_size: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """`split`, whose size has another name in PyTorch's method."""
    return split(input, split_size, dim)


def squeeze(input: Tensor, dim: Ints | None = None, *dims: int) -> Tensor:
    """Drop the given dims, or all dims, where their size is 1."""
    shape = input.blob.layout.shape
    axes = () if dim in ((), []) else axes_of(ints((dim, *dims)) if dims else dim, len(shape))
    return M.Reshape(input, tuple([size for axis, size in enumerate(shape) if axis not in axes or int(size) != 1]))


def t(input: Tensor) -> Tensor:
    """Transpose a matrix, and leave a vector as it is."""
    if input.ndim > 2:
        raise RuntimeError(f"t() takes at most 2 dims, got shape {tuple(input.shape)}; use transpose or permute")
    return transpose(input, 0, -1)


def tensor_split(input: Tensor, indices_or_sections: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Split into exactly this many pieces of nearly equal size, or at the listed indices."""
    if isinstance(indices_or_sections, (list, tuple)) or getattr(indices_or_sections, "shape", ()) != ():
        before = (slice(None),) * axis_of(dim, input.ndim)
        edges = itertools.pairwise((None, *ints((indices_or_sections,)), None))
        return tuple(input[(*before, slice(start, stop))] for start, stop in edges)
    (count,) = ints((indices_or_sections,))
    if count < 1:
        raise RuntimeError(f"tensor_split needs at least one section, got {count}")
    length = input.size(dim)
    return split(input, [(length + later) // count for later in reversed(range(count))], dim)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dims."""
    rank = len(input.blob.layout.shape)
    first, second, order = axis_of(dim0, rank), axis_of(dim1, rank), list(range(rank))
    if rank:
        order[first], order[second] = second, first
    return M.Permute(input, tuple(order))


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All slices along a dim, each without that dim."""
    length, axis = input.size(dim), axis_of(dim, input.ndim)
    shape = replaced(input.blob.layout.shape, axis)
    return tuple([M.Reshape(piece, shape) for piece in M.Split(input, axis, (1,) * length)]) if length else ()


def unflatten(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    """Spread one dim over several."""
    parts = _resolved(ints((sizes,)), input.size(dim))
    return M.Reshape(input, replaced(input.blob.layout.shape, axis_of(dim, input.ndim), *parts))


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Sliding windows along a dim. A new last dim runs inside each window."""
    if not input.ndim:
        return unfold(flatten(input), dimension, size, step)[0]
    length = input.size(dimension)
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(f"unfold needs a size up to {length} and a positive step, got size {size} and step {step}")
    return M.Windows(input, axis_of(dimension, input.ndim), *ints((size, step)), 1)


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dim of size 1."""
    shape = input.blob.layout.shape
    axis = axis_of(dim, len(shape) + 1)
    return M.Reshape(input, (*shape[:axis], 1, *shape[axis:]))


def view(input: Tensor, *sizes: Ints, size: Ints | None = None) -> Tensor:
    """The same memory under another shape, or an error where strides do not allow it."""
    return M.Reshape(input, _resolved(ints(sizes, size), input.blob.layout.numel))


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """View with the shape of `other`."""
    return view(input, other.shape)


broadcast_to = expand
moveaxis = movedim
swapaxes = transpose
