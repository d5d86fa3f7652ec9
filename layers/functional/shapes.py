"""The checks on types, ranks and per-axis arguments that the functional forms share."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, wraps
from numbers import Integral
from typing import Any, Concatenate, ParamSpec, TypeVar

from framework import Tensor
from framework.dim import as_int

Sizes = int | Sequence[int]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def check_tensors(name: str, *operands: object, optional: tuple[object, ...] = ()) -> None:
    """Refuse arrays and lists before their shape or type is asked for."""
    for operand in operands:
        if not isinstance(operand, Tensor):
            raise TypeError(f"{name} takes Tensors, got {type(operand).__name__}; convert it with fw.tensor()")
    for operand in optional:
        if operand is not None and not isinstance(operand, Tensor):
            check_tensors(name, operand)


def per_axis(value: Sizes, rank: int, name: str, least: int | None = 1) -> tuple[int, ...]:
    """Spread an argument that is one integer, or one for each axis, over `rank` axes."""
    if isinstance(value, list | tuple):
        return _checked_sizes(rank, name, least, *value)
    return _checked_sizes(rank, name, least, value)


@lru_cache(maxsize=1024, typed=True)
def _checked_sizes(rank: int, name: str, least: int | None, *sizes: Any) -> tuple[int, ...]:
    shown = sizes[0] if len(sizes) == 1 else sizes
    if any(isinstance(size, bool) or not isinstance(size, Integral) for size in sizes):
        raise TypeError(f"{name} must be an integer or a tuple of integers, got {shown!r}")
    if len(sizes) not in (1, rank):
        raise ValueError(f"{name} must be one integer, or a tuple of {rank}, got {shown}")
    if least is not None and min(sizes) < least:
        raise ValueError(f"{name} must be at least {least}, got {shown}")
    return tuple(map(as_int, sizes)) * (rank // len(sizes))


def for_each_rank(function: Callable[Concatenate[int, str, Arguments], Result]) -> list[Callable[Arguments, Result]]:
    """Make `conv1d`, `conv2d` and `conv3d` from `_conv`, which is told its number of spatial axes and its name."""

    def form_for(rank: int, name: str) -> Callable[Arguments, Result]:
        @wraps(function)
        def form(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return function(rank, name, *args, **kwargs)

        form.__name__ = form.__qualname__ = name
        vars(form)["__signature__"] = inspect.signature(partial(function, rank, name))
        return form

    function.__qualname__ = function.__name__[1:]  # Python names it in the error for a wrong call
    return [form_for(rank, f"{function.__qualname__}{rank}d") for rank in (1, 2, 3)]


def is_batched(input: Tensor, rank: int, name: str) -> bool:
    """Tell whether an input with channels and `rank` spatial axes also has a batch axis."""
    check_tensors(name, input)
    spare = input.ndim - rank
    if spare not in (1, 2):
        axes = ", ".join("L" if rank == 1 else "DHW"[-rank:])
        raise RuntimeError(f"{name} expects shape (N, C, {axes}) or (C, {axes}), got {tuple(input.shape)}")
    return spare == 2


def along(values: Tensor, axis: int, ndim: int) -> Tensor:
    """Shape a vector so that it broadcasts along one axis of a tensor with `ndim` axes."""
    return values.reshape(-1, *[1] * (ndim - axis - 1))
