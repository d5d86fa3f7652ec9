"""Norms of vectors and matrices, under the names of `torch.linalg`."""

from __future__ import annotations

import math
import sys
from typing import Any

from framework.dtypes import DType
from framework.math.views import squeeze
from framework.tensors import Tensor
from framework.tensors.arguments import Ints, axes_of, choose, ints
from framework.tensors.products import matmul
from framework.tensors.public import publish
from framework.tensors.reductions import vector_norm

__all__ = ["matmul", "matrix_norm", "norm", "vector_norm"]


def matrix_norm(
    input: Tensor, ord: Any = "fro", dim: Ints = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The Frobenius norm; or the largest (for a negative order, smallest) sum of a column (1) or a row (infinity)."""
    rows, columns = ints((dim,))
    axes = axes_of(dim, input.ndim)
    summed = choose("matrix_norm", "ord", ord, {"fro": None, 1: rows, -1: rows, math.inf: columns, -math.inf: columns})
    if summed is None:
        return vector_norm(input, 2, axes, keepdim, dtype=dtype)
    sums = vector_norm(input, 1, summed, True, dtype=dtype)
    extreme = sums.amax(axes, True) if ord > 0 else sums.amin(axes, True)
    return extreme if keepdim else squeeze(extreme, *axes)


def norm(
    input: Tensor, ord: Any = None, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """A vector norm over one dim, or a matrix norm over two. With no order, the 2-norm of the elements."""
    axes = tuple(range(input.ndim)) if dim is None else ints((dim,))
    if ord is None or len(axes) == 1:
        return vector_norm(input, 2 if ord is None else ord, axes, keepdim, dtype=dtype)
    if len(axes) != 2:
        raise RuntimeError(f"a norm of order {ord} runs over one or two dims, got {len(axes)}; use vector_norm")
    return matrix_norm(input, ord, axes, keepdim, dtype=dtype)


publish(sys.modules[__name__])
