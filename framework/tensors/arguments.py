"""Turn the many ways in which PyTorch lets one write sizes, dims and devices into the math layer's one way."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

from framework.devices import Device, get_default_device
from framework.dim import as_int
from framework.math import Operand

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

Number: TypeAlias = bool | int | float
Value: TypeAlias = "Tensor | Number"
Out: TypeAlias = "Tensor | None"
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
DeviceLike: TypeAlias = Device | str | int | None


def ints(given: Sequence[Any], named: Ints | None = None) -> tuple[int, ...]:
    """Read the integers of `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`, from `*given` and the keyword `named`."""
    if named is not None:
        if given:
            raise TypeError(f"got integers both by position, {given}, and by name, {named}; give them once")
        given = (named,)
    if len(given) == 1 and (isinstance(given[0], (tuple, list, range)) or getattr(given[0], "ndim", 0) == 1):
        given = given[0]
    try:
        for size in given:
            if type(size) is not int:
                return tuple(map(as_int, given))
        return tuple(given)
    except TypeError:
        raise TypeError(f"sizes and dims must be integers, got {given!r}") from None


def new_shape(given: Sequence[Any], named: Ints | None = None) -> tuple[int, ...]:
    """Read the shape of a tensor that is about to be made."""
    shape = ints(given, named)
    if shape and min(shape) < 0:
        raise RuntimeError(f"cannot make a tensor of shape {shape}: no size may be negative")
    return shape


def axis_of(dim: SupportsIndex, rank: int) -> int:
    """Count `dim` from the front. A 0-d tensor answers to dims 0 and -1."""
    axis, rank = operator.index(dim), rank or 1
    if -rank <= axis < rank:
        return axis % rank
    raise IndexError(f"dim {axis} is out of range: expected a dim from {-rank} to {rank - 1}")


def axes_of(dims: Ints | None, rank: int) -> tuple[int, ...]:
    """The sorted axes that `dims` names. None and the empty list name them all."""
    if type(dims) is int and -rank <= dims < rank:
        return (dims % rank,)
    listed = () if dims is None else ints((dims,))
    axes = {axis_of(dim, rank) for dim in listed}
    if len(axes) < len(listed):
        raise RuntimeError(f"dims {listed} name an axis twice; list each once")
    return tuple(sorted(axes) if axes and rank else range(rank))


def device_of(device: DeviceLike, otherwise: Device | None = None) -> Device:
    """The device that an argument names; for None, `otherwise` or the default. A bare number is a CUDA index."""
    if device is None:
        return otherwise or get_default_device()
    if isinstance(device, Device):
        return device
    return Device("cuda", device) if isinstance(device, int) else Device(device)


def choose(function: str, argument: str, given: Any, choices: dict[Any, Any]) -> Any:
    """Look an option up in a table, and list the table's keys when it is not there."""
    if given not in choices:
        raise ValueError(f"{function} takes {argument} from {list(choices)}, got {given!r}")
    return choices[given]


def tensor_list(function: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """An argument that must be a list of one tensor or more."""
    if not isinstance(tensors, (list, tuple)) or not all(isinstance(each, Operand) for each in tensors):
        found = [type(each).__name__ for each in tensors] if isinstance(tensors, (list, tuple)) else type(tensors)
        raise TypeError(f"{function} takes a list or a tuple of tensors, got {found}")
    if not tensors:
        raise ValueError(f"{function} needs at least one tensor, got none")
    return tensors


def unpacked(function: str, given: Sequence[Any]) -> Sequence[Tensor]:
    """Read the tensors of `f(x, y)` or `f([x, y])` from `*given`."""
    return tensor_list(function, given[0] if len(given) == 1 and isinstance(given[0], (list, tuple)) else given)
