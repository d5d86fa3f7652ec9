"""Turn the recording of history on and off, for a `with` block or for a function. Each thread has its own mode."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from framework import math as M

F = TypeVar("F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether results are remembering how they were computed."""
    return M.state().grad_enabled


def _in_mode(enabled: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    state = M.state()
    before, state.grad_enabled = state.grad_enabled, enabled
    try:
        return function(*args, **kwargs)
    finally:
        state.grad_enabled = before


def _generate_in_mode(enabled: bool, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Run a generator's own code in a mode, and leave the mode alone while its consumer runs."""
    resume: Callable[[Any], Any] = generator.send
    message = None
    while True:
        try:
            item = _in_mode(enabled, resume, message)
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = generator.send, (yield item)
        except BaseException as error:  # closing too: the generator gets to clean up
            resume, message = generator.throw, error


class _GradMode:
    """A context manager and decorator that sets the mode to `enabled`."""

    enabled: bool
    _outer: tuple[bool, ...] = ()  # the modes to go back to; one object may be entered again inside itself

    def __new__(cls, mode: Any = None) -> Any:
        made = object.__new__(cls)
        return made(mode) if callable(mode) else made  # a decorator without parentheses

    def __init__(self, function: Any = None) -> None:
        if function is not None:
            raise TypeError(f"{type(self).__name__} takes no mode, got {function!r}; use set_grad_enabled")

    def __enter__(self) -> None:
        state = M.state()
        self._outer += (state.grad_enabled,)
        state.grad_enabled = self.enabled

    def __exit__(self, *exception: object) -> None:
        M.state().grad_enabled, self._outer = self._outer[-1], self._outer[:-1]

    def __call__(self, function: F) -> F:
        enabled = self.enabled

        def call(*args: Any, **kwargs: Any) -> Any:
            return _in_mode(enabled, function, *args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from _generate_in_mode(enabled, function(*args, **kwargs)))

        return cast(F, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class no_grad(_GradMode):  # noqa: N801
    """Compute without recording history."""

    enabled = False


class enable_grad(_GradMode):  # noqa: N801
    """Record history, even inside `no_grad`."""

    enabled = True


class inference_mode(_GradMode):  # noqa: N801
    """`no_grad`; or, with a mode of False, `enable_grad`."""

    enabled = False

    def __init__(self, mode: Any = True) -> None:
        self.enabled = not mode


class set_grad_enabled(_GradMode):  # noqa: N801
    """Set the mode at once. As a context manager or a decorator, set it only for that block or function."""

    def __init__(self, mode: bool) -> None:
        self.enabled = bool(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)
