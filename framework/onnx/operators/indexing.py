"""Operators that read or write at places that a tensor names."""

from math import prod, trunc
from typing import Any, Literal

import framework as fw
from framework import Tensor
from framework import math as M
from framework.math.reductions import positions
from framework.math.views import replaced
from framework.onnx.operators.entries import Host, define, operator, single
from framework.tensors.arguments import axis_of
from framework.tensors.selection import checked_index

Reduction = Literal["none", "add", "max", "min"]

define("NonZero", lambda x: fw.argwhere(x).T, "List the places of the elements that are not zero.")


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """Keep the slices along an axis, or the elements, for which the condition holds."""
    return gather(x.flatten() if axis is None else x, fw.argwhere(condition).flatten(), axis=axis or 0)


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Pick whole slices along an axis."""
    axis = axis_of(axis, x.ndim)
    return M.Take(x, checked_index(indices, x, axis, from_end=True), axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Pick single elements along an axis."""
    return x.gather(axis, checked_index(indices, x, axis_of(axis, x.ndim), from_end=True))


def _rows(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Tensor, Tensor]:
    """`x` as (batch, row, rest), and as (batch, count, 1) the rows that the tuples in `indices` name."""
    end, batch = batch_dims + indices.shape[-1], prod(x.shape[:batch_dims])
    row = indices.new_zeros(indices.shape[:-1], dtype=fw.int64)
    for axis, index in enumerate(indices.unbind(-1), batch_dims):
        row = row * x.shape[axis] + checked_index(index, x, axis, from_end=True)
    table = x.reshape(batch, prod(x.shape[batch_dims:end]), prod(x.shape[end:]))
    return table, row.reshape(batch, prod(row.shape[batch_dims:]), 1)


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Pick the slices that tuples of indices name."""
    picked = M.Gather(*_rows(x, indices, batch_dims), 1)
    return picked.reshape((*indices.shape[:-1], *x.shape[batch_dims + indices.shape[-1] :]))


@operator("OneHot")
def one_hot(indices: Tensor, depth: Host, values: Tensor, *, axis: int = -1) -> Tensor:
    """Add an axis that has values[1] at each index, and values[0] elsewhere."""
    count, axis = trunc(single(depth)), axis_of(axis, indices.ndim + 1)
    index = indices.long().unsqueeze(axis)
    classes = M.Iota(count, index.device).reshape(replaced((1,) * index.ndim, axis, count))
    return M.Where(M.Where(index < 0, index + count, index) == classes, values[1], values[0])


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    """Reverse the start of each sequence of a batch."""
    M.check_range(lengths, 0, x.shape[time_axis] + 1, IndexError, "a sequence length of {} is out of range")
    time, lengths = positions(x, time_axis), lengths.reshape(replaced((1,) * x.ndim, batch_axis, lengths.numel()))
    return M.Gather(x, M.Where(time < lengths, lengths - 1 - time, time), time_axis)


@operator("Scatter", "ScatterElements")
def scatter(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none") -> Any:
    """Write single elements along an axis, into a copy."""
    index = checked_index(indices, x, axis_of(axis, x.ndim), from_end=True)
    if reduction == "none":
        return x.scatter(axis, index, updates)
    return x.scatter_reduce(axis, index, updates, {"add": "sum", "max": "amax", "min": "amin"}[reduction])


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    """Write the slices that tuples of indices name, into a copy."""
    table, rows = _rows(x, indices, 0)
    source = updates.reshape(1, rows.shape[1], table.shape[2])
    return M.Scatter(table, rows, source, 1, "set" if reduction == "none" else reduction).reshape(x.shape)


@operator("TensorScatter")
def update_cache(
    cache: Tensor, update: Tensor, starts: Any = None, *, axis: int = -2, mode: Literal["linear", "circular"] = "linear"
) -> Tensor:
    """Write a run of each sample's sequence, into a copy."""
    axis = axis_of(axis, cache.ndim)
    index = positions(update, axis) + (0 if starts is None else starts.reshape(-1, *[1] * (cache.ndim - 1)))
    index = checked_index(index % cache.shape[axis] if mode == "circular" else index, cache, axis)
    return M.Scatter(cache, index, update, axis, "set")
