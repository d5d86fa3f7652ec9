"""Write to a tensor's own memory, and derive `add_` and its kin from the functions that return a new tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from framework import math as M
from framework.math.dispatch import is_tracked
from framework.math.writes import store_result
from framework.tensors.arguments import Out, Value
from framework.tensors.conversion import checked_number, clone, moved
from framework.tensors.public import public

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor


def copy_(input: Tensor, src: Value, non_blocking: bool = False) -> Tensor:
    """Overwrite every element with those of `src`, which may have another type or device and is broadcast."""
    M.assign(input, moved(src, input.device) if isinstance(src, M.Operand) else checked_number(src, input.dtype))
    return input


def fill_(input: Tensor, value: Value) -> Tensor:
    """Set every element to one value."""
    if isinstance(value, M.Operand) and value.ndim:
        raise RuntimeError(f"fill_ takes a number or a 0-d tensor, got shape {tuple(value.shape)}; use copy_")
    return copy_(input, value)


def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return copy_(input, 0)


def store(out: Out, result: Tensor) -> Tensor:
    """Write a result where `out=` or an in-place method wants it, if anywhere."""
    if out is None:
        return result
    if not isinstance(out, M.Operand):
        raise TypeError(f"out must be a Tensor, got {type(out).__name__}")
    store_result(out, result, "the function")
    return out


def into_input(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The in-place form of a function that takes `out`, and whose gradient does not need its first argument."""
    return functools.wraps(function)(lambda input, *args, **kwargs: function(input, *args, **kwargs, out=input))


def updating(function: Any) -> Callable[..., Tensor]:
    """The in-place form of a math function."""

    def method(input: Tensor, *operands: Value, other: Value | None = None) -> Tensor:
        M.update(function, input, *(operands if other is None else (*operands, other)))
        return input

    return method


def overwriting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The in-place form of any function whose result has the shape of its first argument."""

    function = public(function)

    def method(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        gradient_may_need_old_values = is_tracked(input, *args, *kwargs.values())
        return store(input, function(clone(input) if gradient_may_need_old_values else input, *args, **kwargs))

    method.__doc__ = f"`{function.__name__}` in place."
    return method


def reshaping(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The in-place form of a view, such as `transpose_`: the tensor becomes that view of its former self."""

    view = public(view)

    def method(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not is_tracked(input):
            input.blob = view(input, *args, **kwargs).blob
        elif input.is_leaf:
            raise RuntimeError(f"a leaf that requires grad cannot be changed in place; use {view.__name__}")
        else:
            result = view(input, *args, **kwargs)
            input.blob, input._node, input._index = result.blob, M.history_of(result), result._index
        input.blob.storage.version += 1  # a backward pass that saved it must not read it under the new shape
        return input

    method.__doc__ = f"`{view.__name__}` in place."
    return method
