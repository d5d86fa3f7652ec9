"""Named functions that read or write the elements which an index tensor or a mask picks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.dim import Dim
from framework.math.dispatch import is_tracked
from framework.math.views import replaced
from framework.tensors.arguments import Number, Out, Value, axis_of, choose
from framework.tensors.conversion import cast, checked_number, moved
from framework.tensors.fusing import fused
from framework.tensors.in_place import store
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
    if isinstance(value, Dim):
        return M.Set(value, (), input.dtype, input.device)
    return (bool, int, float)[input.dtype.category](checked_number(value, input.dtype))


def _scatter(function: str, input: Tensor, dim: int, index: Tensor, source: Any, mode: str, out: Out = None) -> Tensor:
    if not input.ndim:
        source = flatten(source) if isinstance(source, M.Operand) else source  # type: ignore[arg-type]
        return store(out, _scatter(function, flatten(input), dim, flatten(index), source, mode).view(()))
    axis = axis_of(dim, input.ndim)
    if not isinstance(source, M.Operand):
        source = input.new_full((), source)
    elif source.dtype is not input.dtype:
        raise RuntimeError(f"{function} needs a source of type {input.dtype.name}, got {source.dtype.name}")
    source = _corner(function, source, index, None) if source.ndim else expand(source, index.shape)
    part, places = _corner(function, input, index, axis), checked_index(index, input, axis)
    if out is input and not (M.state().listeners or is_tracked(input, source)):
        M.ScatterInto(part, places, source, axis, mode)  # costs what is written, not what is there
        return input
    result = scattered = M.Scatter(part, places, source, axis, mode)
    if part is not input:
        result = input.clone()
        M.assign(_corner(function, result, index, axis), scattered)
    return store(out, result)


def _scatter_slices(function: str, input: Tensor, dim: int, index: Tensor, source: Any, mode: str, out: Out) -> Tensor:
    """Scatter whole slices: `index` is a vector with one place along `dim` for each slice of `source`."""
    if not input.ndim:
        return store(out, _scatter_slices(function, flatten(input), dim, index, source, mode, None).view(()))
    axis = axis_of(dim, input.ndim)
    shape = replaced(input.blob.layout.shape, axis, index.numel())
    if index.ndim > 1 or getattr(source, "shape", ()) not in ((), shape):
        raise RuntimeError(
            f"{function} needs a vector of indices and a source of shape {shape}, "
            f"got shapes {tuple(index.shape)} and {tuple(getattr(source, 'shape', ()))}"
        )
    spread = M.Expand(M.reshape(index, replaced((1,) * input.ndim, axis, index.numel())), shape)
    return _scatter(function, input, axis, spread, source, mode, out)


@fused
def _checked_pick(input: Tensor, index: Tensor, *, axis: int, pick: Any, from_end: bool) -> Tensor:
    return pick(input, checked_index(index, input, axis, from_end=from_end), axis)


def _pick(pick: Any, input: Tensor, index: Tensor, dim: int, from_end: bool = False) -> Tensor:
    """`Gather` or `Take` by an index that has not been checked."""
    return _checked_pick(input, moved(index, input.device), axis=axis_of(dim, input.ndim), pick=pick, from_end=from_end)


def true_places(mask: Tensor) -> Tensor:
    """Where the flattened mask is true."""
    return M.upload(np.flatnonzero(M.download(mask)), mask.device)


def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero. The result's size depends on the values."""
    places = np.flatnonzero(M.download(input).astype(bool, copy=False))
    coordinates = np.empty((len(places), input.ndim), np.int64)
    for axis, size in reversed(list(enumerate(input.shape))):  # NumPy is far quicker at this than at its own argwhere
        outer = places // (size or 1)
        coordinates[:, axis], places = places - outer * size, outer
    return M.upload(coordinates, input.device)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Pick along a dim: for dim 1, result[i, j] = input[i, index[i, j]]."""
    if not input.ndim or not index.ndim:
        return gather(flatten(input) if input.ndim < 2 else input, dim, flatten(index)).view(index.shape)
    return _pick(M.Gather, _corner("gather", input, index, axis_of(dim, input.ndim)), index, dim)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1, out: Out = None) -> Tensor:
    """Add the slices of `source`, times alpha, at the listed indices. Repeated indices accumulate."""
    return _scatter_slices("index_add", input, dim, index, source if alpha == 1 else source * alpha, "add", out)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Out = None) -> Tensor:
    """Put the slices of `source` at the listed indices."""
    return _scatter_slices("index_copy", input, dim, index, source, "set", out)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Value, *, out: Out = None) -> Tensor:
    """Fill the slices at the listed indices with one value."""
    index = checked_index(index, input if input.ndim else flatten(input), axis_of(dim, input.ndim), from_end=True)
    return _scatter_slices("index_fill", input, dim, index, _filler(value, input), "set", out)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices at the listed indices."""
    if index.ndim > 1:
        raise IndexError(f"index_select takes a vector of indices, got shape {tuple(index.shape)}")
    if not input.ndim:
        return index_select(flatten(input), dim, index).view(())
    return _pick(M.Take, input, index if index.ndim else flatten(index), dim)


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
    return M.Take(flatten(input), true_places(mask), 0)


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
    out: Out = None,
) -> Tensor:
    """Write along a dim: for dim 1, result[i, index[i, j]] = src[i, j]."""
    if (src is None) == (value is None):
        raise TypeError("scatter takes either src or value")
    mode = choose("scatter", "reduce", reduce, {None: "set", "add": "add"})
    return _scatter("scatter", input, dim, index, value if src is None else src, mode, out)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Out = None) -> Tensor:
    """Like `scatter`, but add to what is there. Repeated indices accumulate."""
    return _scatter("scatter_add", input, dim, index, src, "add", out)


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
    return _pick(M.Take, flatten(input), index, 0, from_end=True)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, where the other dims broadcast."""
    if dim is None:
        input, indices, dim = flatten(input), flatten(indices), 0
    if indices.ndim != input.ndim:
        raise RuntimeError(f"take_along_dim needs indices with {input.ndim} dims, got shape {tuple(indices.shape)}")
    return _pick(M.Gather, input, indices, dim, from_end=True) if input.ndim else gather(input, dim, indices)


def where(condition: Tensor, input: Value | None = None, other: Value | None = None) -> Any:
    """`input` where the condition holds and `other` elsewhere. Alone, the condition gives its coordinates."""
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    if input is None or other is None:
        raise TypeError("where takes a condition alone, or with both input and other")
    return M.Where(_checked_mask("where", condition), input, other)


def where_method(input: Tensor, condition: Tensor, other: Value) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return where(condition, input, other)
