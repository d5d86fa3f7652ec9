"""Functions that combine the elements along dims: sums, extremes, statistics, norms, scans and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from framework import dtypes
from framework import math as M
from framework.dtypes import DType
from framework.math.statistics import CountNonzero, LogSumExp, Mean, Variance, VectorNorm
from framework.math.views import squeeze
from framework.tensors.arguments import Ints, axes_of, axis_of
from framework.tensors.conversion import cast
from framework.tensors.fusing import fused
from framework.tensors.pointwise import maximum, minimum
from framework.tensors.views import along, flatten

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "log_softmax", "logsumexp",
    "max", "mean", "min", "nanmean", "nansum", "norm", "prod", "softmax", "std", "std_mean", "sum", "var", "var_mean",
]  # fmt: skip


class Selected(NamedTuple):
    """Elements that were picked along a dim, and where they were."""

    values: Tensor
    indices: Tensor


def _reduce(function: Callable[..., Any], input: Tensor, dim: Ints | None, keepdim: bool, *attributes: Any) -> Tensor:
    rank = len(input.blob.layout.shape)
    if dim is None and not keepdim:
        return M.Reshape(function(input, tuple(range(rank)), *attributes), ())
    axes = axes_of(dim, rank)
    result = function(input, axes, *attributes)
    return result if keepdim else squeeze(result, *axes)


def _accumulated(input: Tensor, dtype: DType | None) -> Tensor:
    """Sums and products of bools and small integers are taken in int64."""
    if dtype is None and input.blob.layout.dtype.is_floating_point:
        return input
    return cast(input, dtype or dtypes.int64)


@fused
def _wide_sum(input: Tensor, *, axes: tuple[int, ...], dtype: DType | None) -> Tensor:
    """One program, so that no widened copy is stored."""
    return M.Sum(_accumulated(input, dtype), axes)


def _floating(function: str, input: Tensor, dtype: DType | None = None) -> Tensor:
    input = input if dtype is None else cast(input, dtype)
    if not input.blob.layout.dtype.is_floating_point:
        raise RuntimeError(f"{function} needs floating-point elements, got {input.dtype.name}; call .float() first")
    return input


def _truth(answer: Tensor, input: Tensor) -> Tensor:
    """As in PyTorch, a question about bytes is answered in bytes."""
    return cast(answer, dtypes.uint8) if input.dtype is dtypes.uint8 else answer


def _position(function: Callable[..., Any], input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        return M.Reshape(function(flatten(input), 0), (1,) * input.ndim if keepdim else ())
    found = along(function, input, dim)
    return found if keepdim else squeeze(found, axis_of(dim, input.ndim))


def pick(input: Tensor, indices: Tensor, dim: int, keepdim: bool) -> Selected:
    """The elements at `indices`, which has size 1 along `dim`."""
    if not input.ndim:
        return Selected(input.clone(), indices)
    axis = axis_of(dim, input.ndim)
    values = M.Gather(input, indices, axis)
    return Selected(values, indices) if keepdim else Selected(squeeze(values, axis), squeeze(indices, axis))


def _extreme(
    whole: Callable[..., Any], position: Callable[..., Any], pairwise: Callable[..., Any]
) -> Callable[..., Any]:
    def function(input: Tensor, dim: Any = None, keepdim: bool = False, **pair: Tensor) -> Any:
        """The extreme of all elements; or (values, indices) along a dim; or, given a second tensor, of each pair."""
        if isinstance(dim, M.Operand):
            return pairwise(input, dim, **pair)
        if pair:
            return pairwise(input, **pair)
        if dim is None:
            return _reduce(whole, input, None, keepdim)
        return pick(input, along(position, input, dim), dim, keepdim)

    return function


def _spread(name: str, root: bool) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        dim: Ints | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Tensor:
        """The variance or standard deviation, whose divisor is the count less `correction` (1 unless told)."""
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        if correction is None:
            correction = 1 if unbiased is None else int(unbiased)
        elif unbiased is not None:
            raise TypeError(f"{name} takes unbiased or correction, not both")
        return _reduce(Variance, _floating(name, input), dim, keepdim, correction, root)

    return function


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def function(
        input: Tensor, dim: Ints | None = None, unbiased: bool | None = None, keepdim: bool = False, **correction: float
    ) -> tuple[Tensor, Tensor]:
        """The variance or standard deviation, and the mean."""
        centre = mean(input, None if isinstance(dim, bool) else dim, keepdim)
        return spread(input, dim, unbiased, keepdim, **correction), centre

    return function


def all(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether every element is true."""
    return _truth(_reduce(CountNonzero, input == 0, dim, keepdim) == 0, input)


def amax(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The largest element. Ties share its gradient."""
    return _reduce(M.Max, input, dim, keepdim)


def amin(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The smallest element. Ties share its gradient."""
    return _reduce(M.Min, input, dim, keepdim)


def any(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether some element is true."""
    return _truth(_reduce(CountNonzero, input, dim, keepdim) != 0, input)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element."""
    return _position(M.ArgMax, input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element."""
    return _position(M.ArgMin, input, dim, keepdim)


def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    """The number of elements that are not zero."""
    return _reduce(CountNonzero, input, dim, False)


def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product."""
    return along(M.CumProd, _accumulated(input, dtype), dim)


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum."""
    return along(M.CumSum, _accumulated(input, dtype), dim)


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The logarithm of the softmax."""
    return along(M.LogSoftMax, _floating("log_softmax", input, dtype), dim)


def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """The logarithm of the sum of exponentials, without overflow."""
    return _reduce(LogSumExp, input if input.dtype.is_floating_point else input * 1.0, dim, keepdim)


def mean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The average."""
    return _reduce(Mean, _floating("mean", input, dtype), dim, keepdim)


def nanmean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The average of the elements that are not NaN."""
    return nansum(_floating("nanmean", input, dtype), dim, keepdim) / sum(input == input, dim, keepdim)


def nansum(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return sum(M.Where(input == input, input, 0), dim, keepdim, dtype=dtype)


def norm(
    input: Tensor, p: Any = "fro", dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The p-norm of the elements, taken as one vector."""
    if p == "nuc":
        raise NotImplementedError('the "nuc" norm needs singular values, which are not available')
    return vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


def prod(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product."""
    return _reduce(M.Prod, _accumulated(input, dtype), dim, keepdim)


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Exponentials, scaled to sum to one along a dim."""
    return along(M.SoftMax, _floating("softmax", input, dtype), dim)


def sum(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum."""
    if dtype is None and input.blob.layout.dtype.is_floating_point:
        return _reduce(M.Sum, input, dim, keepdim)
    return _reduce(lambda x, axes: _wide_sum(x, axes=axes, dtype=dtype), input, dim, keepdim)


def vector_norm(
    x: Tensor, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The norm of order `ord`: 0 counts, and the infinities give the largest and the smallest magnitude."""
    if math.isnan(order := float(ord)):
        raise ValueError("the order of a norm must be a number or an infinity, got NaN")
    return _reduce(VectorNorm, _floating("a norm", x, dtype), dim, keepdim, order)


max = _extreme(M.Max, M.ArgMax, maximum)
min = _extreme(M.Min, M.ArgMin, minimum)
std = _spread("std", root=True)
var = _spread("var", root=False)
std_mean = _with_mean(std)
var_mean = _with_mean(var)
