"""What `fw.compile` returns."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from framework.jit.explain import describe
from framework.jit.guard import Wrapper
from framework.jit.programs import Programs
from framework.jit.recorder import Recorder
from framework.jit.skipping import Skipper
from framework.jit.watch import debugging
from framework.math.dispatch import local
from framework.math.operand import Operand
from framework.module import Module

MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class BackwardCompiler:
    """Marks the histories that a compiled call returns. A backward pass that reaches one is compiled from there on."""

    def __init__(self) -> None:
        self.programs = Programs()

    def __call__(self, rest_of_pass: Callable[[], None]) -> None:
        if self.programs.take_rest():
            rest_of_pass()
        else:
            Recorder(self.programs).call(rest_of_pass, (), {})

    def mark(self, result: Any, depth: int = 3) -> None:
        if isinstance(result, Operand):
            if result._node is not None:
                result._node.compiler = self
        elif isinstance(result, tuple | list | dict) and depth:
            for item in result.values() if isinstance(result, dict) else result:
                self.mark(item, depth - 1)
        elif hasattr(type(result), "__dataclass_fields__"):
            self.mark(getattr(result, "__dict__", None), depth)


class CompiledFunction(Wrapper):
    """Calls a function, and runs the math that it asks for as few native programs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.programs, self.backward = function, Programs(), BackwardCompiler()
        self._skippers = [Skipper(function, self.programs, self.backward.mark) for _ in (False, True)]
        self._latest: Skipper | str = "it has not been called yet"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        state = local.state
        if state.tape is not None:
            return self.function(*args, **kwargs)
        skipper = self._latest = self._skippers[state.grad_enabled]
        if state.listeners or debugging():
            self._latest = "autocast or an export is on around it" if state.listeners else "a debugger is on"
            if self.programs.take_rest():
                return self.function(*args, **kwargs)
            return skipper.record(Recorder(self.programs), self.function, args, kwargs)
        for replay in skipper.replays:
            outcome = replay.run(args, kwargs)
            if type(outcome) is tuple:
                skipper.hits += 1
                skipper.used, replay.misses = replay, 0
                return outcome[0]
            skipper.note_miss(replay, outcome)
        return skipper.call(args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None or not hasattr(self.function, "__get__") else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """A copy starts with no programs. One that has replaced its function in a module is found there by name."""
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        return self.__qualname__ if found is self else (CompiledFunction, (self.function,))  # type: ignore[attr-defined]

    @property
    def skipped_python(self) -> bool:
        """Whether the latest call was replayed."""
        return isinstance(self._latest, Skipper) and self._latest.used is not None

    def explain(self) -> str:
        """Describe the latest call: its kernels with their times, what split it, and whether its Python was skipped."""
        latest = self._latest
        if isinstance(latest, Skipper) and latest.used is not None:
            return describe(latest.used.runs, self.backward.programs.latest, "Python is skipped.")
        reason = latest.why_not() if isinstance(latest, Skipper) else latest
        return describe(self.programs.latest, self.backward.programs.latest, f"Python is not skipped: {reason}.")


def _compile_module(module: Module) -> Module:
    """A twin that shares all the module's attributes, and so its weights, modes and hooks. Only calling it differs."""
    kind, compiled = type(module), CompiledFunction(module)
    members = {
        "__module__": kind.__module__,
        "__call__": staticmethod(compiled.__call__),
        "__new__": lambda _, *args, **kwargs: kind(*args, **kwargs),  # a slice of a Sequential is another model
        "__copy__": lambda _: _compile_module(copy.copy(module)),
        "__reduce_ex__": lambda *_: (compile, (module,)),
        "_orig_mod": module,
        "explain": getattr(kind, "explain", staticmethod(compiled.explain)),
    }
    twin: Module = object.__new__(type(kind)(kind.__name__, (kind,), members))  # type: ignore[misc]
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """Make a function or a Module faster without changing what it does. It also serves as a decorator.

    `fullgraph`, `dynamic`, `mode` and `options` are PyTorch's hints on speed, and change nothing: any Python compiles,
    and changing shapes are noticed. `disable`, or the backend "eager", returns `model` as it is.
    """
    if backend not in ("inductor", "eager", "aot_eager") or mode not in MODES:
        raise ValueError(
            f'compile takes the backend "inductor", "eager" or "aot_eager" and a mode in {MODES}, got {backend!r} and '
            f"{mode!r}; leave them out"
        )
    if model is None:
        return functools.partial(compile, disable=disable, backend=backend)
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"compile takes a function or a Module, got {model!r:.80}")
    if disable or backend != "inductor" or isinstance(getattr(type(model), "_orig_mod", None), Module):
        return model
    return _compile_module(model) if isinstance(model, Module) else CompiledFunction(model)
