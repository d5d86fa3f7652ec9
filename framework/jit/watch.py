"""Watches which lines of Python one call runs, and so which names it may have read or written."""

from __future__ import annotations

import dis
import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

PACKAGES = ("framework", "layers", "optim")
_MONITORING: Any = getattr(sys, "monitoring", None)  # from Python 3.12 on


class Trust(Enum):
    """How far the code of a module is known to depend on nothing but its arguments."""

    CORE = "wholly; nothing in it is watched"
    SUPPORT = "but for the attributes that it names"
    LIBRARY = "but for the attributes and globals that it names"
    NONE = "not at all: everything that it can reach is examined"


_TRUSTED = {
    Trust.LIBRARY: "framework.amp framework.autograd framework.devices.device framework.distributed "
    "framework.distributions framework.dtypes framework.linalg framework.module framework.onnx.model "
    "framework.tensors framework.value_info layers optim",
    Trust.CORE: "framework.autograd.engine framework.devices framework.dim framework.graph framework.jit "
    "framework.kernels framework.math framework.onnx ml_dtypes numpy",
    Trust.SUPPORT: "abc collections contextlib dataclasses enum functools numbers re typing weakref _collections_abc "
    "_weakrefset",
}
_TRUST = {module: trust for trust, modules in _TRUSTED.items() for module in modules.split()}


@lru_cache(1024)
def trust_in(module: str) -> Trust:
    """That of the nearest package in the table."""
    if module in _TRUST or not module:
        return _TRUST.get(module, Trust.NONE)
    return Trust.SUPPORT if module.startswith("namedtuple_") else trust_in(module.rpartition(".")[0])


def debugging() -> bool:
    """Whether a debugger or a coverage tool expects to see the lines run."""
    return sys.gettrace() is not None or (_MONITORING is not None and any(map(_MONITORING.get_tool, (0, 1))))


@dataclass
class Usage:
    """The names on some lines. `dynamic` code also uses names that it works out as it runs."""

    attributes: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)  # of enclosing functions
    globals: set[str] = field(default_factory=set)
    imports: bool = False
    dynamic: bool = False


@lru_cache(4096)
def _usage(code: CodeType, lines: frozenset[int]) -> Usage:
    usage = Usage()
    for instruction in dis.get_instructions(code):
        operation, line = instruction.opname, instruction.positions and instruction.positions.lineno
        if line is None or line in lines:
            if instruction.opcode in dis.hasfree or "DEREF" in operation:  # newer Pythons list LOAD_DEREF elsewhere
                usage.variables.add(instruction.argval)
            elif instruction.opcode in dis.hasname:
                is_global = "GLOBAL" in operation or "NAME" in operation
                (usage.globals if is_global else usage.attributes).add(instruction.argval)
            usage.imports |= operation == "IMPORT_NAME"
            usage.dynamic |= operation == "MATCH_CLASS"
    usage.dynamic |= not {"getattr", "hasattr"}.isdisjoint(usage.globals) or "format" in usage.attributes
    return usage


@dataclass
class Visit:
    """One function that ran."""

    code: CodeType
    globals: dict[str, Any]
    trust: Trust
    lines: set[int] = field(default_factory=set)

    @property
    def usage(self) -> Usage:
        return _usage(self.code, frozenset(self.lines))

    def trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        self.lines.add(frame.f_lineno)
        return self.trace


class Watch:
    """What has run in the calls that it watched. Calls into C do not show, so it is the guard that rules them out."""

    def __init__(self) -> None:
        self.visits: dict[tuple[int, int], Visit] = {}
        self.ran_backward = False

    @property
    def size(self) -> int:
        return self.ran_backward + sum(len(visit.lines) for visit in self.visits.values())

    def usage(self, *trusts: Trust) -> Usage:
        """That of all the code which is trusted so far."""
        total = Usage()
        for visit in self.visits.values():
            for name, value in vars(visit.usage).items() if visit.trust in trusts else ():
                setattr(total, name, getattr(total, name) | value)
        return total

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        enter, collecting = self._enter, gc.isenabled()
        gc.disable()  # or the finalizers of unrelated objects would seem to be part of the call
        sys.settrace(enter)
        try:
            return function(*args, **kwargs)
        finally:
            if sys.gettrace() is enter:  # or else a debugger has started meanwhile
                sys.settrace(None)
            if collecting:
                gc.enable()

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        trust = trust_in(module := str(frame.f_globals.get("__name__", "")))
        if trust is Trust.CORE:
            self.ran_backward |= module == "framework.autograd.engine"
            return None
        key = id(frame.f_code), id(frame.f_globals)
        if key not in self.visits:
            self.visits[key] = Visit(frame.f_code, frame.f_globals, trust)
        return self.visits[key].trace(frame, event, argument)
