"""Square brackets: `x[index]` and `x[index] = value`.

Integers, slices, None and the ellipsis make a view. Tensors, arrays and lists then pick elements from that view: their
axes are merged into one, so that a single index tensor does the work.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.devices.blob import MOST_AXES, Layout
from framework.dim import Dim, slice_range
from framework.math.dispatch import is_tracked, local
from framework.math.pointwise import broadcast_shapes
from framework.math.records import View
from framework.math.views import Window, replaced
from framework.tensors.conversion import cast, checked_number, moved
from framework.tensors.creation import tensor
from framework.tensors.fusing import fused
from framework.tensors.selection import checked_index, masked_fill, true_places
from framework.tensors.views import flatten

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

_BASIC = {int, slice, type(None), type(Ellipsis)}

Cut = tuple[int, int, int]  # an axis, and the count and step of what is kept along it
Run = tuple[int, int]  # the first axis that an index tensor picks from, and how many a mask covers (0 for integers)


def _cut_layout(in1: Layout, *, cuts: tuple[Cut, ...], shape: tuple[int, ...]) -> Window:
    for axis, count, step in cuts:
        in1, _ = M.Slice.definition(in1, axis=axis, start=0, count=count, step=step)
    return M.Reshape.definition(in1, shape=shape)


_Cut = View(_cut_layout, "Cut")


def _window(input: Tensor, cuts: tuple[Cut, ...], starts: Sequence[int], shape: tuple[int, ...]) -> Tensor:
    """Slice and reshape. Where nothing follows the steps, they are one call that serves every start."""
    state = local.state
    if state.listeners or (state.grad_enabled and M.needs_grad(input)):
        for (axis, count, step), start in zip(cuts, starts, strict=True):
            input = M.Slice(input, axis, start, count, step)
        return input if cuts and shape == input.blob.layout.shape else M.Reshape(input, shape)
    view, strides = _Cut.dispatch((input, cuts, shape)), input.blob.layout.strides
    for place, start in enumerate(starts if view.blob.layout.numel else ()):
        view.blob.offset += start * strides[cuts[place][0]]
    return view


def _item(item: Any, input: Tensor) -> Any:
    """One part of an index as an int, a slice, None, an ellipsis, a tensor of integers or a mask."""
    if type(item) in _BASIC or (isinstance(item, Dim) and isinstance(item, int)):
        return item
    if isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)):
        untyped = isinstance(item, (list, tuple, range)) and not item
        item = tensor(item, dtype=dtypes.int64 if untyped else None, device=input.device)
    elif not isinstance(item, M.Operand) and hasattr(item, "__index__"):
        return operator.index(item)
    if not isinstance(item, M.Operand) or item.dtype.is_floating_point:
        found = item.dtype.name if isinstance(item, M.Operand) else type(item).__name__
        raise IndexError(f"an index is made of integers, slices, None, ... and integer or bool tensors, got {found}")
    if item.dtype.kind == "i":
        # One integer makes a view, so its value is needed now.
        return moved(item, input.device) if item.ndim else M.download(item).item()  # type: ignore[arg-type]
    return cast(moved(item, input.device), dtypes.bool_)  # type: ignore[arg-type]


def _width(item: Any) -> int:
    """How many axes a part of an index uses up."""
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, M.Operand) and item.dtype is dtypes.bool_ else 1


def _apply_basic(input: Tensor, index: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the basic parts of an index make, and the tensors of the index by their first axis in it."""
    sizes = input.blob.layout.shape
    if type(index) is int and sizes and 0 <= index < sizes[0]:  # how data sets are read
        return _window(input, ((0, 1, 1),), (index,), sizes[1:]), {}
    items = index if isinstance(index, tuple) else (index,)
    if not _BASIC.issuperset(map(type, items)):
        items = tuple([_item(item, input) for item in items])
    axis, spare = 0, len(sizes) - sum(map(_width, items))
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of shape {sizes}")
    cuts, starts, shape, tensors = [], [], [], {}
    for item in items:
        if isinstance(item, int):
            if not -sizes[axis] <= item < sizes[axis]:
                raise IndexError(f"index {item} is out of bounds for dim {axis} with size {sizes[axis]}")
            cuts.append((axis, 1, 1))
            starts.append(item % sizes[axis])
            axis += 1
        elif type(item) is slice:
            if local.state.listeners:  # ONNX export, whose sizes may be Dims
                start, count, step = slice_range(item, sizes[axis])
            else:
                start, stop, step = item.indices(sizes[axis])
                count = len(range(start, stop, step))
            if step < 0:
                raise ValueError(f"a slice needs a positive step, got {step}; use flip to reverse a dim")
            shape.append(count)
            if count != sizes[axis]:
                cuts.append((axis, count, step))
                starts.append(start)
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
    return input if tensors and final == sizes and not cuts else _window(input, tuple(cuts), starts, final), tensors


def _counted(tensors: dict[int, Tensor]) -> tuple[list[Tensor], tuple[Run, ...]]:
    """Index tensors, with the places where it is true for each mask, and the axes that they pick from."""
    indices, runs = [], []
    for first, item in tensors.items():
        is_mask = item.dtype is dtypes.bool_
        indices.append(true_places(item) if is_mask else item)
        runs.append((first, item.ndim if is_mask else 0))
    return indices, tuple(runs)


def _merged(view: Tensor, indices: Sequence[Tensor], runs: Sequence[Run]) -> tuple[Tensor, Tensor, int, Tensor]:
    """The view with the picked axes side by side; that with them merged into one; that axis; and an index along it."""
    try:
        broadcast_shapes("an index", *(each.blob.layout.shape for each in indices))
    except RuntimeError as error:
        raise IndexError(error) from None
    sizes, axes, index = view.blob.layout.shape, list[int](), indices[0]
    for part, (first, width) in zip(indices, runs, strict=True):
        part = part if width else checked_index(part, view, first, from_end=True)
        index = index * math.prod(sizes[first : first + (width or 1)]) + part if axes else part
        axes += range(first, first + (width or 1))
    start = axes[0]
    if axes[-1] - start >= len(axes):  # index tensors that are not neighbours put their result first
        view, start = M.Permute(view, (*axes, *(axis for axis in range(len(sizes)) if axis not in axes))), 0
    return view, flatten(view, start, start + len(axes) - 1) if len(axes) > 1 else view, start, index


@fused
def _pick(view: Tensor, *indices: Tensor, runs: tuple[Run, ...]) -> Tensor:
    _, merged, axis, index = _merged(view, indices, runs)
    return M.Take(merged, index, axis)


@fused
def _put(view: Tensor, value: Tensor, *indices: Tensor, runs: tuple[Run, ...], mode: str) -> None:
    view, target, axis, index = _merged(view, indices, runs)
    merged, count = target.blob.layout.shape, index.numel()
    shape = replaced(merged, axis, *index.shape)
    source = M.reshape(M.Expand(_fitted(value, view, len(shape)), shape), replaced(merged, axis, count))
    places = M.reshape(index, replaced((1,) * len(merged), axis, count))
    if target.blob.storage is view.blob.storage and not (local.state.listeners or is_tracked(target, source)):
        M.ScatterInto(target, places, source, axis, mode)  # costs what is written, not what is there
    else:
        M.assign(view, M.reshape(M.Scatter(target, places, source, axis, mode), view.blob.layout.shape))


def _fitted(value: Any, view: Tensor, rank: int) -> Tensor:
    """A value to assign, with the type and device of `view`, and without leading 1s beyond `rank` dims."""
    if isinstance(value, (int, float)):
        return M.Set(checked_number(value, view.dtype), (), view.dtype, view.device)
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
    indices, runs = _counted(tensors)
    _put(view, _fitted(value, view, MOST_AXES), *indices, runs=runs, mode=mode)


def get_item(input: Tensor, index: Any) -> Tensor:
    """`input[index]`: a view, or a copy if the index holds tensors, arrays or lists."""
    view, tensors = _apply_basic(input, index)
    if not tensors:
        return view
    indices, runs = _counted(tensors)
    return _pick(view, *indices, runs=runs)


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
