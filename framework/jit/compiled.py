"""What `fw.compile` returns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from framework.jit.programs import Programs
from framework.jit.recorder import Recorder
from framework.math.dispatch import local


class CompiledFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.programs = function, Programs()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        state = local.state
        if state.tape is not None:
            return self.function(*args, **kwargs)
        self.programs.runs = []
        recorder = state.tape = Recorder(self.programs)
        try:
            return self.function(*args, **kwargs)
        finally:
            state.tape = None
            recorder.flush(None)


def compile(function: Callable[..., Any]) -> Any:
    """Make a function faster without changing what it does."""
    return CompiledFunction(function)
