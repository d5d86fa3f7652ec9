"""Turn the many ways in which PyTorch lets one write sizes, dims and devices into the math layer's one way."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias, TypeVar, cast

from framework.devices import Device, get_default_device

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

Number: TypeAlias = bool | int | float
Value: TypeAlias = "Tensor | Number"
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
DeviceLike: TypeAlias = Device | str | int | None
F = TypeVar("F", bound=Callable[..., Any])

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def ints(given: Sequence[Any], named: Ints | None = None) -> tuple[int, ...]:
    """Read the integers of `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`, from `*given` and the keyword `named`."""
    if named is not None:
        if given:
            raise TypeError(f"got integers both by position, {given}, and by name, {named}; give them once")
        given = (named,)
    if len(given) == 1 and (isinstance(given[0], (tuple, list, range)) or getattr(given[0], "ndim", 0) == 1):
        given = given[0]
    try:
        return tuple(map(operator.index, given))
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


def numpy_names(function: F) -> F:
    """Let a function take NumPy's `axis` and `keepdims` for `dim` and `keepdim`, as PyTorch's do."""

    @functools.wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        if "axis" in kwargs or "keepdims" in kwargs:
            renamed = {_NUMPY_NAMES[name]: kwargs.pop(name) for name in _NUMPY_NAMES if name in kwargs}
            return function(*args, **kwargs, **renamed)
        return function(*args, **kwargs)

    return cast(F, renaming)


def name_functions(namespace: dict[str, Any]) -> None:
    """Name the functions that factories made after their place in a module, so that errors and pickle can find them."""
    for name, function in namespace.items():
        if isinstance(function, FunctionType) and ("<locals>" in function.__qualname__ or function.__name__[0] == "_"):
            function.__name__ = function.__qualname__ = name
            function.__module__ = namespace["__name__"]
