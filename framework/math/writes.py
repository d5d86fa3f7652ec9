"""Writing to tensors in place, and what that does to the history of a tensor and of its views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from framework.devices import Blob, Layout
from framework.graph.builder import GraphBuilder, Ref, same_value
from framework.math.copies import CastCopy, Empty
from framework.math.dispatch import Call, is_tracked, local, modes
from framework.math.history import Node, attach, carry_retained, needs_grad
from framework.math.operand import Operand, wrap
from framework.math.records import Record, primitive
from framework.math.reductions import fit_gradient
from framework.math.views import AsStrided, Expand, Slice


@primitive
def Assign(target: Layout, source: Layout) -> None:
    """Overwrite the target with the source, broadcast and cast. It keeps no history: `assign` does."""
    found, shape = source.shape, target.shape
    extra = max(len(found) - len(shape), 0)
    fits = all(size in (1, wanted) for size, wanted in zip(reversed(found), reversed(shape), strict=False))
    if not fits or any(size != 1 for size in found[:extra]):
        raise RuntimeError(f"a value of shape {found} cannot be broadcast to its destination's shape {shape}")


Assign.writes, Assign.replaces = (0,), True


@Assign.lowers
def _lower_assign(graph: GraphBuilder, call: Call, _: None, value: Ref) -> Ref:
    target = call.inputs[0]
    assert target is not None
    value = value.pick(range(max(len(value.shape) - len(target.shape), 0), len(value.shape)))
    if value.shape == target.shape:
        return graph.convert(value, target.dtype)
    return graph.map(same_value, [value], target.dtype, target.shape)


class AssignBackward(Node):
    """The base's elements in `window` (None for all of them) were overwritten by a value of layout `value`."""

    name = "CopyBackward"

    def __init__(self, base: Layout, window: tuple[Layout, int] | None, value: Layout | None) -> None:
        self.base, self.window, self.value = base, window, value

    def backward(self, grads: list[Any], needs: tuple[bool, ...]) -> Sequence[Any]:
        rest, part = None, grads[0]
        if self.window is not None:
            layout, offset = self.window
            rest = strided_copy(part, self.base)
            window = AsStrided(rest, layout.shape, layout.strides, offset)
            part = CastCopy(window, layout.dtype) if needs[1] else None
            if needs[0]:
                assign(window, 0)
        if not needs[1] or self.value is None:
            return rest, None
        part = Expand(part, (1,) * (len(self.value.shape) - part.ndim) + tuple(part.shape))
        return rest, fit_gradient(part, self.value)


def strided_copy(x: Any, layout: Layout) -> Any:
    """A copy of a tensor or number with the strides of `layout`."""
    low, high = layout.reach
    memory = Empty((high - low,), layout.dtype, layout.ctx.device)
    result = wrap(Blob(memory.blob.storage, layout, -low))
    assign(result, x)
    return result


def assign(target: Operand, value: Any) -> None:
    """Overwrite `target` with a tensor or a number, broadcast and cast."""
    layout = target.blob.layout
    if not layout.is_contiguous and not isinstance(value, Operand) and layout.overlaps_itself:
        _fill_in_parts(target, value)
        return
    if not is_tracked(target, value) or not target.dtype.is_floating_point:
        Assign(target, value)
        return
    base = target._base if target._base is not None and target._base.blob.storage is target.blob.storage else target
    if any(each._requires_grad and each._node is None for each in (base, target)):
        raise RuntimeError(
            "a leaf tensor that requires grad, or a view of one, cannot be changed in place; "
            "do it under fw.no_grad(), or on a clone()"
        )
    window = None if base is target else (layout, target.blob.offset - base.blob.offset)
    node = AssignBackward(base.blob.layout, window, value.blob.layout if isinstance(value, Operand) else None)
    if isinstance(value, Operand):
        needs_grad(value)  # brings a view's history up to date before its base's changes
    Assign(target, value)
    old = base._node, base._index
    attach(node, (None if window is None else base, value), (base,))
    carry_retained(base, *old)
    if target._node is not None and target._node.hooks:
        needs_grad(target)  # a view's retained gradient follows too


def _fill_in_parts(target: Operand, number: Any) -> None:
    """Elements that share memory can all take one number, but no single kernel may write a place twice."""
    layout = target.blob.layout
    counts = {axis: extent if layout.strides[axis] else 1 for axis, extent in enumerate(layout.shape) if extent > 1}
    axis = min(counts, key=counts.__getitem__)
    for start in range(counts[axis]):
        assign(Slice(target, axis, start, 1, 1), number)


def store_result(target: Operand, result: Operand, name: str) -> None:
    if result.shape != target.shape:
        raise RuntimeError(
            f"the result of {name} has shape {tuple(result.shape)}, so it cannot replace shape {tuple(target.shape)}"
        )
    if result.dtype.category > target.dtype.category:
        raise RuntimeError(
            f"the result of {name} is {result.dtype.name}, which can't be cast to {target.dtype.name} in place"
        )
    assign(target, result)


def update(function: Record, target: Operand, *rest: Any, **named: Any) -> None:
    """`target = function(target, *rest)`, in place."""
    if not is_tracked(target, *rest) and not local.state.listeners and not function.checks_numbers:
        function.in_place(target, *rest, **named)
        return
    operands = [target, *rest]
    for position, operand in enumerate(operands):
        if isinstance(operand, Operand) and operand.blob.storage is target.blob.storage and function.keeps(position):
            operands[position] = CastCopy(operand, operand.dtype)  # the gradient needs it as it is now
    store_result(target, function(*operands, **named), function.name)


def view_again(base: Operand, blob: Blob) -> Any:
    """`blob` as a view of `base`, with a history that leads to the base's present one."""
    with modes(grad_enabled=True, listeners=[]):
        return AsStrided(base, blob.layout.shape, blob.layout.strides, blob.offset - base.blob.offset)
