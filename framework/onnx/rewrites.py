"""Math functions that ONNX lacks, written for export in ones that it has."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

from framework import math as M
from framework.devices.blob import memory_order
from framework.dtypes import int64
from framework.math.operand import Operand
from framework.math.products import transposed
from framework.math.reductions import positions
from framework.math.views import move_axis, unsqueeze
from framework.onnx.errors import ExportError


def _as_strided(x: Operand, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    layout = x.blob.layout
    if not layout.is_dense:
        raise ExportError("diagonal and as_strided can be exported only on a tensor without gaps; call contiguous()")
    memory = x if layout.is_contiguous else M.Permute(x, tuple(memory_order(layout.shape, layout.strides)))
    places = M.Set(offset, (), int64, x.device)
    for size, stride in zip(shape, strides, strict=True):
        places = unsqueeze(places, places.ndim) + M.Iota(size, x.device) * stride
    return M.Take(M.reshape(memory, (layout.numel,)), places, 0)


def _attention(query: Operand, key: Operand, value: Operand, mask: Any, scale: Any, causal: bool) -> Any:
    scores, last = M.MatMul(query, transposed(key)) * scale, max(query.ndim, key.ndim) - 1
    if causal:
        scores = M.Where(positions(scores, last) <= positions(scores, last - 1), scores, -inf)
    if mask is None:
        weights = M.SoftMax(scores, last)
    else:
        scores = scores + mask
        weights = M.Where(M.Max(scores, (scores.ndim - 1,)) == -inf, 0, M.SoftMax(scores, scores.ndim - 1))
    return M.MatMul(weights, value), weights


def _windows(x: Operand, axis: int, size: int, step: int, dilation: int) -> Any:
    count = (x.shape[axis] - dilation * (size - 1) - 1) // step + 1
    places = unsqueeze(M.Iota(count, x.device), 1) * step + M.Iota(size, x.device) * dilation
    return move_axis(M.Take(x, places, axis), axis + 1, -1)


REWRITES: dict[str, Callable[..., Any]] = {
    "AsStrided": _as_strided,
    "Attention": _attention,
    "ScatterInto": lambda x, *operands, **attributes: M.Assign(x, M.Scatter(x, *operands, **attributes)),
    "SiLU": lambda x: x * M.Sigmoid(x),
    "Windows": _windows,
}
