"""Functions that see, or replace, a tensor's gradient during the backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from framework import math as M
from framework.math.history import RETAIN

if TYPE_CHECKING:
    from framework.tensors import Tensor


class RemovableHandle:
    """Takes a hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: dict[Any, Any]) -> None:
        self.hooks, self.key = hooks, object()

    def remove(self) -> None:
        self.hooks.pop(self.key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _hooks_of(tensor: Tensor) -> dict[Any, Any]:
    if not M.needs_grad(tensor):
        raise RuntimeError("this tensor does not require grad, so no gradient will reach it")
    return M.hooks_of(tensor)


def register(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Add a hook after those that the tensor has."""
    if not callable(hook):
        raise TypeError(f"a hook is a function of the gradient, got {type(hook).__name__}")
    hooks = _hooks_of(tensor)
    handle = RemovableHandle(hooks)
    hooks[handle.key] = hook
    if RETAIN in hooks:
        hooks[RETAIN] = hooks.pop(RETAIN)  # stays last, to keep what the other hooks make of the gradient
    return handle


def retain_grad(tensor: Tensor) -> None:
    """Have backward passes fill the `.grad` of this tensor even though it is not a leaf."""
    hooks, reference = _hooks_of(tensor), weakref.ref(tensor)

    def keep(grad: Tensor) -> None:
        if (owner := reference()) is not None:
            owner._grad = grad.clone() if owner._grad is None else owner._grad + grad

    if not tensor.is_leaf:
        hooks.setdefault(RETAIN, keep)
