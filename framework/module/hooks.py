"""Functions that run around a module's calls, in the forward and the backward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import framework as fw
from framework import math as M
from framework.tensors.tensor import Tensor


@dataclass(eq=False)
class ModuleHook:
    """A function that runs around a module's calls, until `remove()` or the end of a `with` block."""

    hooks: list["ModuleHook"]
    event: str
    function: Callable[..., Any]
    with_kwargs: bool

    def remove(self) -> None:
        if self in self.hooks:
            self.hooks.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _hooks_for(module: Any, *events: str) -> list[ModuleHook]:
    return [hook for hook in module._call_hooks if hook.event in events]


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `module.forward` between its hooks."""

    def finish(output: Any, *events: str) -> Any:
        for hook in _hooks_for(module, *events):
            changed = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
            output = output if changed is None else changed
        return output

    try:
        for hook in _hooks_for(module, "before"):
            if hook.with_kwargs:
                args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
            elif (changed := hook.function(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        watch = _BackwardWatch(module) if _hooks_for(module, "before backward", "after backward") else None
        if watch:
            args = watch.around_inputs(args)
        output = module.forward(*args, **kwargs)
    except Exception:
        finish(None, "always")
        raise
    output = finish(output, "after", "always")
    return watch.around_output(output) if watch else output


class _BackwardWatch:
    """Runs the backward hooks for one call of a module, from identity nodes around its inputs and its output."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.grad_output: tuple[Any, ...] = ()
        self.constant_inputs: tuple[None, ...] | None = None

    def around_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        watched = _Intercept.around(args, self.leave)
        if watched is args:  # No gradient will reach the inputs, so the hooks run when the output's arrives.
            self.constant_inputs = (None,) * len(args)
        return watched

    def around_output(self, output: Any) -> Any:
        if not isinstance(output, tuple):
            return _Intercept.around((output,), self.enter)[0]
        return getattr(output, "_make", tuple)(_Intercept.around(output, self.enter))

    def enter(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        self.grad_output = grads = self.run("before backward", grads)
        if self.constant_inputs is not None:
            self.leave(self.constant_inputs)
        return grads

    def leave(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.run("after backward", grads, self.grad_output)

    def run(self, event: str, grads: tuple[Any, ...], *more: Any) -> tuple[Any, ...]:
        for hook in _hooks_for(self.module, event):
            changed = hook.function(self.module, grads, *more)
            if changed is not None and (not isinstance(changed, tuple | list) or len(changed) != len(grads)):
                raise RuntimeError(f"a backward hook must return None or a tuple of {len(grads)} gradients")
            grads = grads if changed is None else tuple(changed)
        return grads


class _Intercept(M.Node):
    """An identity on several tensors that passes their gradients through a function."""

    name = "ModuleBackwardHook"
    places: list[int]
    count: int
    function: Callable[[tuple[Any, ...]], tuple[Any, ...]]

    @classmethod
    def around(cls, values: tuple[Any, ...], function: Any) -> tuple[Any, ...]:
        tensors = {i: value for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad}
        if not tensors or not fw.is_grad_enabled():
            return values
        node = cls()
        node.places, node.count, node.function = list(tensors), len(values), function
        aliases = {i: tensor.detach() for i, tensor in tensors.items()}
        M.attach(node, list(tensors.values()), list(aliases.values()))
        return tuple(aliases.get(i, value) for i, value in enumerate(values))

    def backward(self, grads: list[Any], needs: tuple[bool, ...]) -> list[Any]:
        by_place = dict(zip(self.places, grads, strict=True))
        changed = self.function(tuple(by_place.get(i) for i in range(self.count)))
        return [changed[i] for i in self.places]
