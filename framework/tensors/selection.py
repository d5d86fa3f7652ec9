"""Named functions that read or write the elements which an index tensor or a mask picks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.math.views import replaced
from framework.tensors.arguments import Number, Value, axis_of, choose, numpy_names
from framework.tensors.conversion import cast, checked_number, moved
from framework.tensors.creation import tensor
from framework.tensors.type_info import iinfo
from framework.tensors.views import broadcast_tensors, expand, flatten

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "argwhere", "gather", "index_add", "index_copy", "index_fill", "index_select", "masked_fill", "masked_scatter",
    "masked_select", "nonzero", "scatter", "scatter_add", "scatter_reduce", "take", "take_along_dim", "where",
]  # fmt: skip


def checked_index(index: Tensor, input: Tensor, axis: int, *, from_end: bool = False) -> Tensor:
    """An index for an axis of `input` as int64 in [0, size). With `from_end`, negative ones count backwards."""
    if not isinstance(index, M.Operand) or index.dtype.kind != "i":
        raise IndexError(f"an index must be a tensor of integers, got {getattr(index, 'dtype', type(index))}")
    size, index = input.blob.layout.shape[axis], cast(moved(index, input.device), dtypes.int64)
    message = f"index {{}} is out of bounds for dim {axis} with size {size}"
    M.check_range(index, -size if from_end else 0, size, IndexError, message)
    return M.Remainder(index, size) if from_end and size else index


def _checked_mask(function: str, mask: Tensor) -> Tensor:
    if not isinstance(mask, M.Operand) or mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"{function} takes a mask of bools, got {getattr(mask, 'dtype', type(mask))}; use .bool()")
    return mask


def _corner(function: str, whole: Tensor, index: Tensor, spared: int | None) -> Tensor:
    """The part of `whole` that has the shape of `index`, along every axis but the spared one."""
    shape, wanted = whole.blob.layout.shape, index.blob.layout.shape
    if len(shape) != len(wanted) or any(n > shape[axis] for axis, n in enumerate(wanted) if axis != spared):
        raise RuntimeError(f"{function} got an index of shape {wanted}, which does not fit in shape {shape}")
    for axis, size in enumerate(wanted):
        if axis != spared and size != shape[axis]:
            whole = M.Slice(whole, axis, 0, size, 1)
    return whole


def _filler(value: Any, input: Tensor) -> Any:
    """A number or a tensor in the element type of `input`, so that it does not widen the result."""
    if isinstance(value, M.Operand):
        return cast(moved(value, input.device), input.dtype)  # type: ignore[arg-type]
    return (bool, int, float)[input.dtype.category](checked_number(value, input.dtype))


def _scatter(function: str, input: Tensor, dim: int, index: Tensor, source: Any, mode: str) -> Tensor:
    if not input.ndim:
        source = flatten(source) if isinstance(source, M.Operand) else source  # type: ignore[arg-type]
        return _scatter(function, flatten(input), dim, flatten(index), source, mode).view(())
    axis = axis_of(dim, input.ndim)
    if not isinstance(source, M.Operand):
        source = input.new_full((), source)
    elif source.dtype is not input.dtype:
        raise RuntimeError(f"{function} needs a source of type {input.dtype.name}, got {source.dtype.name}")
    source = _corner(function, source, index, None) if source.ndim else expand(source, index.shape)
    part = _corner(function, input, index, axis)
    scattered = M.Scatter(part, checked_index(index, input, axis), source, axis, mode)
    if part is input:
        return scattered
    result = input.clone()
    M.assign(_corner(function, result, index, axis), scattered)
    return result


def _scatter_slices(function: str, input: Tensor, dim: int, index: Tensor, source: Any, mode: str) -> Tensor:
    """Scatter whole slices: `index` is a vector with one place along `dim` for each slice of `source`."""
    axis = axis_of(dim, input.ndim)
    shape = replaced(input.blob.layout.shape, axis, index.numel())
    if index.ndim > 1 or getattr(source, "shape", ()) not in ((), shape):
        raise RuntimeError(
            f"{function} needs a vector of indices and a source of shape {shape}, "
            f"got shapes {tuple(index.shape)} and {tuple(getattr(source, 'shape', ()))}"
        )
    spread = M.Expand(M.reshape(index, replaced((1,) * input.ndim, axis, index.numel())), shape)
    return _scatter(function, input, axis, spread, source, mode)


def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero. The result's size depends on the values."""
    return tensor(np.argwhere(M.download(input)), device=input.device)


@numpy_names
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Pick along a dim: for dim 1, result[i, j] = input[i, index[i, j]]."""
    if not input.ndim or not index.ndim:
        return gather(flatten(input) if input.ndim < 2 else input, dim, flatten(index)).view(index.shape)
    axis = axis_of(dim, input.ndim)
    return M.Gather(_corner("gather", input, index, axis), checked_index(index, input, axis), axis)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """Add the slices of `source`, times alpha, at the listed indices. Repeated indices accumulate."""
    return _scatter_slices("index_add", input, dim, index, source if alpha == 1 else source * alpha, "add")


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Put the slices of `source` at the listed indices."""
    return _scatter_slices("index_copy", input, dim, index, source, "set")


def index_fill(input: Tensor, dim: int, index: Tensor, value: Value) -> Tensor:
    """Fill the slices at the listed indices with one value."""
    index = checked_index(index, input, axis_of(dim, input.ndim), from_end=True)
    return _scatter_slices("index_fill", input, dim, index, _filler(value, input), "set")


@numpy_names
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices at the listed indices."""
    if index.ndim > 1:
        raise IndexError(f"index_select takes a vector of indices, got shape {tuple(index.shape)}")
    input.size(dim)  # refuses a 0-d tensor
    axis = axis_of(dim, input.ndim)
    return M.Take(input, checked_index(index if index.ndim else flatten(index), input, axis), axis)


def masked_fill(input: Tensor, mask: Tensor, value: Value) -> Tensor:
    """Put one value wherever the mask is true."""
    if getattr(value, "ndim", 0):
        raise RuntimeError("masked_fill takes a number or a 0-d tensor as its value; use where for a whole tensor")
    return M.Where(_checked_mask("masked_fill", mask), _filler(value, input), input)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Put the elements of `source`, one after another, where the mask is true."""
    input, mask = broadcast_tensors(input, _checked_mask("masked_scatter", mask))
    message = f"masked_scatter needs {{}} elements, but its source has {source.numel()}"
    M.check_range(mask.sum(), 0, source.numel() + 1, RuntimeError, message)
    if not source.numel():
        return input.clone()
    places = (flatten(mask).cumsum(0) - 1).clamp(min=0).view(input.shape)
    return M.Where(mask, M.Take(flatten(_filler(source, input)), places, 0), input)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the mask is true. Its size depends on the values."""
    input, mask = broadcast_tensors(input, _checked_mask("masked_select", mask))
    return M.Take(flatten(input), flatten(argwhere(flatten(mask))), 0)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """`argwhere`; or, with `as_tuple`, a vector of coordinates for each dim."""
    return argwhere(input if input.ndim else flatten(input)).unbind(1) if as_tuple else argwhere(input)


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Value | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Write along a dim: for dim 1, result[i, index[i, j]] = src[i, j]."""
    if (src is None) == (value is None):
        raise TypeError("scatter takes either src or value")
    mode = choose("scatter", "reduce", reduce, {None: "set", "add": "add"})
    return _scatter("scatter", input, dim, index, value if src is None else src, mode)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Like `scatter`, but add to what is there. Repeated indices accumulate."""
    return _scatter("scatter_add", input, dim, index, src, "add")


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `scatter`, but combine all that meets in one place by "sum", "mean", "amax" or "amin"."""
    mode = choose("scatter_reduce", "reduce", reduce, {"sum": "add", "mean": "add", "amax": "max", "amin": "min"})
    if not include_self:
        limits = None if input.dtype.is_floating_point else iinfo(input.dtype)
        lowest, highest = (-math.inf, math.inf) if limits is None else (limits.min, limits.max)
        input = scatter(input, dim, index, {"add": 0, "max": lowest, "min": highest}[mode])
    result = _scatter("scatter_reduce", input, dim, index, src, mode)
    if reduce != "mean":
        return result
    counts = _scatter("scatter_reduce", input.new_full(input.shape, int(include_self)), dim, index, 1, "add")
    return result.div(counts.clamp(min=1), rounding_mode=None if input.dtype.is_floating_point else "floor")


def take(input: Tensor, index: Tensor) -> Tensor:
    """Pick from the flattened tensor; the result has the shape of `index`."""
    flat = flatten(input)
    return M.Take(flat, checked_index(index, flat, 0, from_end=True), 0)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, where the other dims broadcast."""
    if dim is None:
        input, indices, dim = flatten(input), flatten(indices), 0
    if indices.ndim != input.ndim:
        raise RuntimeError(f"take_along_dim needs indices with {input.ndim} dims, got shape {tuple(indices.shape)}")
    axis = axis_of(dim, input.ndim)
    return M.Gather(input, checked_index(indices, input, axis, from_end=True), axis)


def where(condition: Tensor, input: Value | None = None, other: Value | None = None) -> Any:
    """`input` where the condition holds and `other` elsewhere. Alone, the condition gives its coordinates."""
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    if input is None or other is None:
        raise TypeError("where takes a condition alone, or with both input and other")
    return M.Where(_checked_mask("where", condition), input, other)
