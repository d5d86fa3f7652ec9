"""Functions that depend on the order of values: sorting, ranks, searching and counting."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.dim import as_int
from framework.math.statistics import SearchSorted
from framework.tensors.arguments import axis_of, choose, ints
from framework.tensors.conversion import cast
from framework.tensors.creation import tensor, zeros
from framework.tensors.fusing import fused
from framework.tensors.reductions import Selected, argmax, pick
from framework.tensors.views import along, flatten, movedim, narrow, reshape

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "argsort", "bincount", "bucketize", "kthvalue", "median", "quantile", "searchsorted", "sort", "topk", "unique",
]  # fmt: skip

_GROUP = 16  # neighbours, which fill a vector or two


def _length(input: Tensor, dim: int) -> int:
    """The size of a dim, where a 0-d tensor is one element long."""
    return (input.blob.layout.shape or (1,))[axis_of(dim, input.ndim)]


def _largest_places(input: Tensor, axis: int, count: int) -> Tensor:
    """`ArgSort` of the largest few. They lie in as many groups with the largest maxima, so only those are sorted."""
    rows = movedim(input, axis, -1)
    last, length = rows.ndim - 1, rows.shape[-1]
    grouped = length - length % _GROUP
    maxima = rows[..., :grouped].unflatten(-1, (grouped // _GROUP, _GROUP)).amax(-1)
    best = M.ArgSort(maxima, last, True, count)
    starts = M.Gather(best, M.ArgSort(best, last, False), last) * _GROUP  # in order, so that ties keep theirs
    places = flatten(starts[..., None] + M.Iota(_GROUP, input.device), -2)
    rest = (M.Iota(length - grouped, input.device) + grouped).expand(*rows.shape[:-1], -1)
    places = M.Concat([places, rest], last)
    return movedim(M.Gather(places, M.ArgSort(M.Gather(rows, places, last), last, True, count), last), -1, axis)


@fused
def _first_in_order(input: Tensor, *, dim: int, descending: bool, count: int | None) -> Selected:
    if count == 1 and descending:
        places = argmax(input, dim, True)
    elif count and descending and _length(input, dim) >= 4 * _GROUP * count and not M.state().listeners:
        places = _largest_places(M.detach(input), axis_of(dim, input.ndim), count)
    else:
        places = along(M.ArgSort, input, dim, descending, count if input.ndim else None)
    return pick(input, places, dim, True)


def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort a dim. Equal elements always keep their order, and NaN counts as largest."""
    return along(M.ArgSort, input, dim, bool(descending))


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 up occurs, or the sum of its weights."""
    if input.ndim != 1 or input.dtype.kind not in "iu" or operator.index(minlength) < 0:
        raise RuntimeError(f"bincount takes a vector of integers, got {input.dtype.name} of shape {tuple(input.shape)}")
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount needs one weight for each of {len(input)} numbers, got {tuple(weights.shape)}")
    bins, length = cast(input, dtypes.int64), max(int(input.max()) + 1 if len(input) else 0, minlength)
    if weights is None or not len(input):
        weights = bins.new_ones(1)
    elif weights.dtype is not dtypes.float32:
        weights = cast(weights, dtypes.float64)
    counts = zeros(length, dtype=weights.dtype, device=input.device)
    M.check_range(bins, 0, length, RuntimeError, "bincount takes no negative numbers, got {}")
    return M.Scatter(counts, bins, weights.expand(len(input)), 0, "add")


def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The index of the bucket between sorted `boundaries` that each element falls in."""
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selected:
    """The k-th smallest element, counting from 1, and its index."""
    if not 1 <= as_int(k) <= _length(input, dim):
        raise RuntimeError(f"kthvalue needs k from 1 to {_length(input, dim)}, got {k}")
    order = argsort(input, dim)
    return pick(input, narrow(order, dim, k - 1, 1) if input.ndim else order, dim, keepdim)


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower middle element; along a dim, with its index. NaN if there is one."""
    if dim is None:
        is_nan = not input.numel() and input.dtype.is_floating_point
        return input.sum() * math.nan if is_nan else median(flatten(input), 0).values
    middle, missing = kthvalue(input, (_length(input, dim) + 1) // 2, dim, True).indices, input != input
    return pick(input, M.Where(missing.any(dim, True), argmax(missing.int(), dim, True), middle), dim, keepdim)


def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value below which a fraction `q` of the elements lie. A vector of fractions adds a first dim."""
    fractions = q if isinstance(q, M.Operand) else tensor(q, dtype=input.dtype, device=input.device)
    if not input.dtype.is_floating_point or input.numel() == 0 or fractions.ndim > 1:
        raise RuntimeError("quantile takes a non-empty floating-point tensor, and a fraction or a vector of them")
    outside = cast(~((fractions >= 0) & (fractions <= 1)), dtypes.int64)
    M.check_range(outside, 0, 1, RuntimeError, "quantile takes fractions from 0 to 1")
    rows = sort(flatten(input) if dim is None or not input.ndim else movedim(input, dim, -1)).values
    rounders = {"linear": M.Floor, "midpoint": M.Floor, "lower": M.Floor, "higher": M.Ceil, "nearest": M.RoundE}
    rank = fractions * (rows.shape[-1] - 1)
    below = choose("quantile", "interpolation", interpolation, rounders)(rank)
    result = rows[..., below.long().reshape(-1)]
    if interpolation in ("linear", "midpoint"):
        weight = rank - below if interpolation == "linear" else 0.5
        result = M.Lerp(result, rows[..., M.Ceil(rank).long().reshape(-1)], weight)
    result = movedim(M.Where(rows[..., -1:].isnan(), rows[..., -1:], result), -1, 0)
    axes = range(input.ndim) if dim is None else (axis_of(dim, input.ndim),)
    kept = [1 if axis in axes else size for axis, size in enumerate(input.shape) if keepdim or axis not in axes]
    return reshape(result, (*fractions.shape, *kept))


def searchsorted(
    sorted_sequence: Tensor, input: Any, *, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Tensor:
    """Where to insert each element into its sorted row (or the only row), left or right of equal ones."""
    right = choose("searchsorted", "side", side, {None: right, "left": False, "right": True})
    values = input if isinstance(input, M.Operand) else tensor(input, device=sorted_sequence.device)
    if sorted_sequence.ndim != 1 and (not values.ndim or sorted_sequence.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            f"searchsorted needs one sorted row, or one for each row of values; got shapes "
            f"{tuple(sorted_sequence.shape)} and {tuple(values.shape)}"
        )
    rows = flatten(M.detach(values)) if sorted_sequence.ndim == 1 else M.detach(values)
    found = SearchSorted(M.detach(sorted_sequence), rows, right=bool(right))
    return cast(reshape(found, values.shape), dtypes.int32 if out_int32 else None)


def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Selected:
    """The elements in order along a dim, and where they came from."""
    return Selected(*_first_in_order(input, dim=operator.index(dim), descending=bool(descending), count=None))


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selected:
    """The k largest (or smallest) elements along a dim, in order, and where they came from."""
    k, dim = ints((k, dim))
    if not 0 <= k <= _length(input, dim):
        raise RuntimeError(f"topk cannot take {k} elements from a dim of size {_length(input, dim)}")
    return Selected(*_first_in_order(input, dim=dim, descending=bool(largest), count=k))


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The different elements, or slices along a dim, in order. The result's size depends on the values."""
    axis = None if dim is None else axis_of(dim, input.ndim)
    values = M.download(input).astype(dtypes.arithmetic_type(input.dtype).numpy, copy=False)
    # Asking for counts makes NumPy sort, which is quicker than its hash table.
    found = np.unique(values, False, bool(return_inverse), True, axis, equal_nan=False)  # type: ignore[call-overload]
    inverse = [found[1].reshape(input.shape if dim is None else -1)] if return_inverse else []
    arrays = [found[0].astype(input.dtype.numpy), *inverse] + [found[-1]] * bool(return_counts)
    results = tuple([M.upload(array, input.device) for array in arrays])
    return results if len(results) > 1 else results[0]
