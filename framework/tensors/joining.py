"""Functions that lay elements out in a new tensor: joining, repeating, shifting, and triangles and diagonals."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from framework import dtypes
from framework import math as M
from framework.dim import as_int, larger
from framework.math.views import flip as reversed_view
from framework.math.views import replaced
from framework.tensors.arguments import Ints, axes_of, axis_of, ints, new_shape, tensor_list
from framework.tensors.conversion import cast
from framework.tensors.sorting import searchsorted
from framework.tensors.views import diagonal, expand, flatten, narrow, unsqueeze

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "cat", "column_stack", "concat", "concatenate", "diag", "diag_embed", "diff", "flip", "hstack", "repeat_interleave",
    "roll", "rot90", "stack", "tile", "trace", "tril", "triu", "vstack",
]  # fmt: skip


def _at_least(input: Tensor, rank: int) -> Tensor:
    return input if input.ndim >= rank else M.Reshape(input, (1,) * (rank - input.ndim) + input.blob.layout.shape)


def _above_diagonal(function: str, input: Tensor) -> Tensor:
    """For each place in a matrix, how many places it lies above the main diagonal."""
    if input.ndim < 2:
        raise RuntimeError(f"{function} needs at least 2 dims, got shape {tuple(input.shape)}")
    rows, columns = input.shape[-2:]
    return M.Iota(columns, input.device) - M.Reshape(M.Iota(rows, input.device), (rows, 1))


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dim. An empty vector joins with anything."""
    layouts = {each.blob.layout for each in tensor_list("cat", tensors)}
    parts = tensors
    if len(layouts) > 1:
        dtype = functools.reduce(dtypes.promote_types, [layout.dtype for layout in layouts])
        parts = [cast(each, dtype) for each in [each for each in tensors if each.blob.layout.shape != (0,)] or tensors]
    if not parts[0].ndim:
        raise RuntimeError("cat cannot join 0-d tensors; use stack")
    return M.Concat(parts, 0 if parts[0].blob.layout.shape == (0,) else axis_of(dim, parts[0].ndim))


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dim 1, taking vectors as columns."""
    parts = tensor_list("column_stack", tensors)
    return cat([each if each.ndim > 1 else each.reshape(each.numel(), 1) for each in parts], 1)


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on its diagonal, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag takes a vector or a matrix, got shape {tuple(input.shape)}")
    return diag_embed(input, diagonal) if input.ndim == 1 else M.Transform(input.diagonal(diagonal))


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Lay the last dim along the diagonal of two new ones."""
    widths = ((0, 0),) * (input.ndim - 1) + (ints((max(offset, 0), max(-offset, 0))),)
    row = unsqueeze(M.Pad(input, 0, widths), -2)
    square = expand(row, replaced(row.shape, row.ndim - 2, row.shape[-1]))
    return M.Where(_above_diagonal("diag_embed", square) == offset, square, False).movedim((-2, -1), (dim1, dim2))


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Differences between neighbours along a dim, taken `n` times."""
    if operator.index(n) < 0:
        raise RuntimeError(f"diff cannot be taken {n} times")
    result = cat([each for each in (prepend, input, append) if each is not None] if n else [input], dim)
    subtract = operator.xor if result.dtype is dtypes.bool_ else operator.sub
    for _ in range(min(n, result.size(dim))):
        length = result.size(dim) - 1
        result = subtract(narrow(result, dim, 1, length), narrow(result, dim, 0, length))
    return result


def flip(input: Tensor, *axes: Ints, dims: Ints | None = None) -> Tensor:
    """A copy with the given dims reversed."""
    listed = ints(axes, dims)
    for axis in axes_of(listed, input.ndim) if listed else ():
        input = reversed_view(input, axis)
    return M.Transform(input)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dim 1, or vectors along their only dim."""
    parts = [_at_least(each, 1) for each in tensor_list("hstack", tensors)]
    return cat(parts, min(parts[0].ndim - 1, 1))


def repeat(input: Tensor, *counts: Ints, repeats: Ints | None = None) -> Tensor:
    """Repeat the whole tensor along each dim, and along new leading dims."""
    times = new_shape(counts, repeats)
    if len(times) < input.ndim:
        raise RuntimeError(f"repeat needs a count for each dim of shape {tuple(input.shape)}, got {times}")
    pairs = list(zip(times, _at_least(input, len(times)).shape, strict=True))
    spaced = M.Reshape(input, tuple(length for _, size in pairs for length in (1, size)))
    copies = M.Transform(M.Expand(spaced, tuple(length for pair in pairs for length in pair)))
    return M.Reshape(copies, tuple(count * size for count, size in pairs))


def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each slice along a dim. With a tensor of counts, `output_size` saves reading their sum."""
    if repeats is None:
        input, repeats = cast(M.Iota(len(input), input.device), input.dtype), input
    if dim is None:
        input, dim = flatten(input), 0
    axis, length, shape = axis_of(dim, input.ndim), input.size(dim), input.blob.layout.shape
    if not isinstance(repeats, M.Operand):
        (count,) = new_shape((repeats,))
        if output_size not in (None, count * length):
            raise RuntimeError(f"repeat_interleave makes {count * length} slices, but output_size is {output_size}")
        copies = M.Transform(M.Expand(unsqueeze(input, axis + 1), replaced(shape, axis, length, count)))
        return M.Reshape(copies, replaced(shape, axis, length * count))
    if repeats.dtype.kind != "i":
        raise RuntimeError(f"repeat_interleave takes integer counts, got {repeats.dtype.name}")
    counts = cast(expand(repeats, length), dtypes.int64)  # type: ignore[arg-type]
    M.check_range(counts, 0, 2**62, RuntimeError, "repeat_interleave cannot repeat a slice {} times")
    total = int(counts.sum()) if output_size is None else output_size
    places = M.Iota(total, input.device)
    M.check_range(counts.sum(), total, total + 1, RuntimeError, f"output_size is {total}, but the counts sum to {{}}")
    return M.Take(input, searchsorted(counts.cumsum(0), places, right=True), axis)


def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Shift elements along dims, or along the flattened tensor; what leaves one end enters at the other."""
    if dims is None:
        return roll(flatten(input), shifts, 0).view(input.shape)
    amounts, axes = ints((shifts,)), ints((dims,))
    if len(amounts) != len(axes) or not axes:
        raise RuntimeError(f"roll needs one shift for each dim, got shifts {amounts} and dims {axes}")
    for amount, axis in zip(amounts, axes, strict=True):
        length = input.size(axis)
        wrapped = amount % larger(length, 1)
        input = cat(input.split([length - wrapped, wrapped], axis)[::-1], axis)
    return input


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turn the plane of two dims by k quarter turns, from the first dim towards the second."""
    first, second = ints((dims,))
    axes_of(dims, input.ndim)  # refuses dims that are out of range, or the same
    flipped = flip(input, [(), (second,), (first, second), (first,)][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dim."""
    shapes = dict.fromkeys(each.blob.layout.shape for each in tensor_list("stack", tensors))
    shape = tensors[0].blob.layout.shape
    if any(other != shape for other in shapes):
        raise RuntimeError(f"stack needs tensors of one shape, got {' and '.join(map(str, shapes))}")
    axis = axis_of(dim, len(shape) + 1)
    if axis == len(shape):
        return cat([M.Reshape(each, (*shape[:axis], 1, *shape[axis:])) for each in tensors], axis)
    return M.Reshape(cat(tensors, axis), (*shape[:axis], len(tensors), *shape[axis:]))


def tile(input: Tensor, *counts: Ints, dims: Ints | None = None) -> Tensor:
    """`repeat`, where leading dims without a count stay as they are."""
    times = ints(counts, dims)
    return repeat(input, (1,) * (input.ndim - len(times)) + times)


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace takes a matrix, got shape {tuple(input.shape)}")
    return diagonal(input).sum()


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal."""
    return M.Where(_above_diagonal("tril", input) <= as_int(diagonal), input, False)  # False widens no type


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal."""
    return M.Where(_above_diagonal("triu", input) >= as_int(diagonal), input, False)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dim 0, taking vectors as rows."""
    return cat([_at_least(each, 2) for each in tensor_list("vstack", tensors)])


concat = concatenate = cat
