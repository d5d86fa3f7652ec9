"""Square brackets: `x[index]` and `x[index] = value`.

Integers, slices, None and the ellipsis make a view. Tensors, arrays and lists then pick elements from that view: their
axes are merged into one, so that a single index tensor does the work.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.math.pointwise import broadcast_shapes
from framework.math.views import replaced
from framework.tensors.conversion import cast, checked_number, moved
from framework.tensors.creation import tensor
from framework.tensors.selection import argwhere, checked_index, masked_fill
from framework.tensors.views import flatten

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

_BASIC = {int, slice, type(None), type(Ellipsis)}


@dataclass
class _Picked:
    """What index tensors pick: the places `index` along `axis` of `view`, once that is reshaped to `merged`."""

    view: Tensor
    merged: tuple[int, ...]
    axis: int
    index: Tensor


def _item(item: Any, input: Tensor) -> Any:
    """One part of an index as an int, a slice, None, an ellipsis, a tensor of integers or a mask."""
    if type(item) in _BASIC:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)):
        untyped = isinstance(item, (list, tuple, range)) and not item
        item = tensor(item, dtype=dtypes.int64 if untyped else None, device=input.device)
    elif not isinstance(item, M.Operand) and hasattr(item, "__index__"):
        return operator.index(item)
    if not isinstance(item, M.Operand) or item.dtype.is_floating_point:
        found = item.dtype.name if isinstance(item, M.Operand) else type(item).__name__
        raise IndexError(f"an index is made of integers, slices, None, ... and integer or bool tensors, got {found}")
    if item.dtype.kind == "i":
        return item if item.ndim else M.download(item).item()  # one integer makes a view, so its value is needed now
    return cast(moved(item, input.device), dtypes.bool_)  # type: ignore[arg-type]


def _width(item: Any) -> int:
    """How many axes a part of an index uses up."""
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, M.Operand) and item.dtype is dtypes.bool_ else 1


def _apply_basic(input: Tensor, index: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the basic parts of an index make, and the tensors of the index by their first axis in it."""
    items = index if type(index) is tuple else tuple(index) if isinstance(index, tuple) else (index,)
    if not _BASIC.issuperset(map(type, items)):
        items = tuple([_item(item, input) for item in items])
    sizes, view, axis = input.blob.layout.shape, input, 0
    spare = len(sizes) - sum(map(_width, items))
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of shape {sizes}")
    shape: list[int] = []
    tensors: dict[int, Tensor] = {}
    for item in items:
        if type(item) is int:
            if not -sizes[axis] <= item < sizes[axis]:
                raise IndexError(f"index {item} is out of bounds for dim {axis} with size {sizes[axis]}")
            view, axis = M.Slice(view, axis, item % sizes[axis], 1, 1), axis + 1
        elif type(item) is slice:
            start, stop, step = item.indices(sizes[axis])
            if step < 0:
                raise ValueError(f"a slice needs a positive step, got {step}; use flip to reverse a dim")
            shape.append(len(range(start, stop, step)))
            if shape[-1] != sizes[axis]:
                view = M.Slice(view, axis, start, shape[-1], step)
            axis += 1
        elif item is None:
            shape.append(1)
        elif item is Ellipsis:
            shape += sizes[axis : axis + spare]
            axis, spare = axis + spare, 0
        else:
            covered = sizes[axis : axis + _width(item)]
            if item.dtype is dtypes.bool_ and item.shape != covered:
                raise IndexError(f"a mask of shape {tuple(item.shape)} does not fit dim {axis} on of shape {sizes}")
            tensors[len(shape)] = item if covered else flatten(item)  # a lone bool masks a new axis of size 1
            shape += covered or (1,)
            axis += len(covered)
    final = (*shape, *sizes[axis:])
    if final != view.blob.layout.shape or (view is input and not tensors):
        view = M.Reshape(view, final)
    return view, tensors


def _apply_tensors(view: Tensor, tensors: dict[int, Tensor]) -> _Picked:
    """Combine index tensors and masks into one index along one axis."""
    indices: dict[int, Tensor] = {}
    for first, item in tensors.items():
        if item.dtype is dtypes.bool_:
            indices.update(enumerate(argwhere(item).unbind(1), first))
        else:
            indices[first] = checked_index(item, view, first, from_end=True)
    axes, sizes = list(indices), view.blob.layout.shape
    start, index = axes[0], indices[axes[0]]
    try:
        broadcast_shapes("an index", *(each.blob.layout.shape for each in indices.values()))
    except RuntimeError as error:
        raise IndexError(error) from None
    for axis in axes[1:]:
        index = index * sizes[axis] + indices[axis]
    if axes[-1] - start >= len(axes):  # index tensors that are not neighbours put their result first
        view, start = M.Permute(view, (*axes, *(axis for axis in range(len(sizes)) if axis not in indices))), 0
    shape, stop = view.blob.layout.shape, start + len(axes)
    return _Picked(view, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]), start, index)


def _merged(picked: _Picked) -> Tensor:
    return picked.view if picked.view.shape == picked.merged else M.reshape(picked.view, picked.merged)


def _fitted(value: Any, view: Tensor, rank: int) -> Tensor:
    """A value to assign, with the type and device of `view`, and without leading 1s beyond `rank` dims."""
    if not isinstance(value, M.Operand):
        value = tensor(value, dtype=view.dtype, device=view.device)
    shape = value.blob.layout.shape
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return cast(moved(value if len(shape) == value.ndim else M.Reshape(value, shape), view.device), view.dtype)


def _write(input: Tensor, index: Any, value: Any, mode: str) -> None:
    view, tensors = _apply_basic(input, index)
    is_number = isinstance(value, (int, float))
    if not tensors:
        value = checked_number(value, view.dtype) if is_number else _fitted(value, view, view.ndim)
        return M.assign(view, value) if mode == "set" else M.update(M.Add, view, value)
    (first, mask), *others = tensors.items()
    if mode == "set" and not others and mask.dtype is dtypes.bool_ and math.prod(getattr(value, "shape", ())) == 1:
        if not isinstance(value, (list, tuple)):  # one value needs no count of the mask, so nothing is read
            mask = M.Reshape(mask, (*mask.shape, *(1,) * (view.ndim - first - mask.ndim)))
            return M.assign(view, masked_fill(view, mask, value if is_number else _fitted(value, view, 0)))
    picked = _apply_tensors(view, tensors)
    axis, count = picked.axis, picked.index.numel()
    shape = replaced(picked.merged, axis, *picked.index.shape)
    source = M.reshape(M.Expand(_fitted(value, view, len(shape)), shape), replaced(picked.merged, axis, count))
    places = M.reshape(picked.index, replaced((1,) * len(picked.merged), axis, count))
    target, state = _merged(picked), M.state()
    watched = state.listeners or (state.grad_enabled and (target.requires_grad or source.requires_grad))
    if target.blob.storage is view.blob.storage and not watched:
        return M.ScatterInto(target, places, source, axis, mode)  # costs what is written, not what is there
    result = M.Scatter(target, places, source, axis, mode)
    return M.assign(picked.view, M.reshape(result, picked.view.blob.layout.shape))


def get_item(input: Tensor, index: Any) -> Tensor:
    """`input[index]`: a view, or a copy if the index holds tensors, arrays or lists."""
    view, tensors = _apply_basic(input, index)
    if not tensors:
        return view
    picked = _apply_tensors(view, tensors)
    return M.Take(_merged(picked), picked.index, picked.axis)


def index_put(input: Tensor, indices: tuple[Tensor, ...], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)


def index_put_(input: Tensor, indices: tuple[Tensor, ...], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`; or, with `accumulate`, add, so that repeated indices sum."""
    _write(input, tuple(indices), values, "add" if accumulate else "set")
    return input


def set_item(input: Tensor, index: Any, value: Any) -> None:
    """`input[index] = value`."""
    _write(input, index, value, "set")
