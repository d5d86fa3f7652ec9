"""Functions that depend on the order of values: sorting, ranks, searching and counting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.math.statistics import SearchSorted
from framework.tensors.arguments import axis_of, choose, numpy_names
from framework.tensors.conversion import cast
from framework.tensors.creation import tensor, zeros
from framework.tensors.reductions import Selected, argmax, pick
from framework.tensors.views import along, flatten, movedim, narrow, reshape

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "argsort", "bincount", "bucketize", "kthvalue", "median", "quantile", "searchsorted", "sort", "topk", "unique",
]  # fmt: skip


@numpy_names
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort a dim. Equal elements always keep their order, and NaN counts as largest."""
    return along(M.ArgSort, input, dim, bool(descending))


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 up occurs, or the sum of its weights."""
    if input.ndim != 1 or input.dtype.kind not in "iu" or minlength < 0:
        raise RuntimeError(f"bincount takes a vector of integers, got {input.dtype.name} of shape {tuple(input.shape)}")
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount needs one weight for each of {len(input)} numbers, got {tuple(weights.shape)}")
    bins, length = cast(input, dtypes.int64), max(int(input.max()) + 1 if len(input) else 0, minlength)
    M.check_range(bins, 0, length, RuntimeError, "bincount takes no negative numbers, got {}")
    if weights is None:
        weights = bins.new_ones(1)
    elif weights.dtype is not dtypes.float32:
        weights = cast(weights, dtypes.float64)
    counts = zeros(length, dtype=weights.dtype, device=input.device)
    return M.Scatter(counts, bins, weights.expand(len(input)), 0, "add")


def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The index of the bucket between sorted `boundaries` that each element falls in."""
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@numpy_names
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selected:
    """The k-th smallest element, counting from 1, and its index."""
    if not 1 <= k <= input.size(dim):
        raise RuntimeError(f"kthvalue needs k from 1 to {input.size(dim)}, got {k}")
    return pick(input, narrow(argsort(input, dim), dim, k - 1, 1), dim, keepdim)


@numpy_names
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower middle element; along a dim, with its index. NaN if there is one."""
    if dim is None:
        return median(flatten(input), 0).values
    middle, missing = kthvalue(input, (input.size(dim) + 1) // 2, dim, True).indices, input != input
    return pick(input, M.Where(missing.any(dim, True), argmax(missing.int(), dim, True), middle), dim, keepdim)


@numpy_names
def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value below which a fraction `q` of the elements lie. A vector of fractions adds a first dim."""
    fractions = q if isinstance(q, M.Operand) else tensor(q, dtype=input.dtype, device=input.device)
    if not input.dtype.is_floating_point or input.numel() == 0 or fractions.ndim > 1:
        raise RuntimeError("quantile takes a non-empty floating-point tensor, and a fraction or a vector of them")
    outside = cast(~((fractions >= 0) & (fractions <= 1)), dtypes.int64)
    M.check_range(outside, 0, 1, RuntimeError, "quantile takes fractions from 0 to 1")
    rows = sort(flatten(input) if dim is None else movedim(input, dim, -1)).values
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


@numpy_names
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Selected:
    """The elements in order along a dim, and where they came from."""
    return pick(input, argsort(input, dim, descending), dim, True)


@numpy_names
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selected:
    """The k largest (or smallest) elements along a dim, in order, and where they came from."""
    length = input.size(dim) if input.ndim else 1
    if not 0 <= k <= length:
        raise RuntimeError(f"topk cannot take {k} elements from a dim of size {length}")
    if k == 1 and (largest or not input.ndim):
        return pick(input, argmax(input, dim, True), dim, True)
    return pick(input, along(M.ArgSort, input, dim, bool(largest), k), dim, True)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The different elements, or slices along a dim, in order. The result's size depends on the values."""
    axis = None if dim is None else axis_of(dim, input.ndim)
    values, inverse, counts = np.unique(
        M.download(input), return_inverse=True, return_counts=True, axis=axis, equal_nan=False
    )
    inverse = inverse.reshape(input.shape if dim is None else -1)
    wanted = [values] + [inverse] * return_inverse + [counts] * return_counts
    results = tuple(tensor(array, device=input.device) for array in wanted)
    return results if len(results) > 1 else results[0]
