"""Walks all that a watched call could reach, and writes the test that it is all still the same.

This part follows code: functions, classes, modules and the globals that they name.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from framework.dtypes import get_default_dtype
from framework.jit import purity
from framework.jit.data_guard import DataGuard
from framework.jit.facts import Place
from framework.jit.purity import UnsafeError, is_constant
from framework.jit.watch import PACKAGES, Trust, Watch, trust_in
from framework.math.operand import Operand

# Objects that only pass a call on, and where they keep its parts.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}


class Wrapper:
    """A compiled function, which inside another is just its `function`."""

    function: Callable[..., Any]


def _is_ours(module: Any) -> bool:
    return str(module).partition(".")[0] in PACKAGES


def _functions_in(value: Any) -> list[Any]:
    parts = [getattr(value, name) for name in _WRAPPERS.get(type(value), ())] or [value]
    return [part for part in parts if type(part) is FunctionType]


class Guard(DataGuard):
    def __init__(self, watch: Watch, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(watch)
        self._examined: set[int] = set()  # code
        self._ran = {id(visit.code) for visit in self._visits}
        self._visit(get_default_dtype(), Place(f"{self.constant(get_default_dtype)}()", "the default type"))
        self._visit(args, Place("args", "args"), loose=True)
        self._visit(kwargs, Place("kwargs", "kwargs"), loose=True)
        self._known(function, "the function")  # after the arguments, which differ most often
        self._visit_globals()
        self._free_scheduled()
        self._fix_aliasing()

    def _object(self, value: Any, name: str, path: str, fixed: bool) -> None:
        cls = type(value)
        if purity.is_pure(value):
            return
        if isinstance(value, type):
            self._class(value, name, path)
        elif cls is FunctionType:
            self._function(value, name, path)
        elif cls is ModuleType:
            self._namespace(value, path, self._user.attributes)
        elif isinstance(value, Wrapper):
            self._known(value.function, path)
        elif cls in _WRAPPERS:
            for part in _WRAPPERS[cls]:
                if isinstance(found := getattr(value, part), Operand | tuple):
                    self._visit(found, Place(self.constant(found), path))
                elif not is_constant(found):
                    self._known(found, path)
        else:
            super()._object(value, name, path, fixed)

    def _class(self, cls: type, name: str, path: str) -> None:
        trust, table = trust_in(cls.__module__), vars(cls)
        if purity.is_native(cls) or cls.__module__.startswith("numpy"):
            raise UnsafeError(f"it uses {path}, which is written in C")
        for base in (*cls.__bases__, type(cls)):
            if trust_in(base.__module__) is not Trust.SUPPORT:
                self._known(base, base.__name__)
        if trust is Trust.CORE:
            return
        source = f"table_{name}"  # a live view, which `replay` makes
        self._require(f"len({source}) == {len(table)}", f"an attribute of the class {cls.__name__}")
        for key, value in table.items():
            functions, special = _functions_in(value), key.startswith("__") and key.endswith("__")
            named = key in self._used.attributes or (self._user.dynamic and not special)
            if functions and not any(id(function.__code__) in self._ran for function in functions):
                wanted = key in self._user.attributes or (named and trust is Trust.NONE)
            else:  # Python calls special methods without naming them
                wanted = bool(functions) or named or (special and (callable(value) or type(value) in _WRAPPERS))
            if wanted and type(value) is not MemberDescriptorType and key not in ("__dict__", "__weakref__"):
                self._visit_member(value, Place(f"{source}[{key!r}]", f"{cls.__name__}.{key}"), key, trust)

    def _function(self, function: FunctionType, name: str, path: str) -> None:
        module, code = str(function.__globals__.get("__name__")), function.__code__
        trust = trust_in(module)
        if trust is Trust.CORE and module.startswith(("framework.devices", "framework.onnx", "numpy")):
            raise UnsafeError(f"it uses {path}, which may have effects of its own")
        if trust is Trust.NONE:
            self._require(f"len({name}.__dict__) == {len(vars(function))}", f"an attribute of {path}")
            for found, place in self._entries(vars(function), f"{name}.__dict__", self._named(vars(function)), path):
                self._visit(found, place._replace(path=f"{path}.{place.key}"))
        if id(code) not in self._ran:
            return
        self._examine(code)
        if trust is Trust.NONE:
            self._pin(code, Place(f"{name}.__code__", f"the code of {path}"))
            for part in ("__defaults__", "__kwdefaults__"):
                self._visit(getattr(function, part), Place(f"{name}.{part}", f"a default of {path}"))
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if (variable in self._used.variables or variable == "__class__") and id(cell) not in self._read:
                self._read.add(id(cell))
                place = Place(f"{self.constant(cell)}.cell_contents", variable, cell, "cell_contents", True)
                self._visit(cell.cell_contents, place)

    def _examine(self, code: CodeType) -> None:
        self._examined.add(id(code))
        for constant in code.co_consts:
            if type(constant) is CodeType:
                self._examine(constant)

    def _namespace(self, module: ModuleType, path: str, attributes: set[str]) -> None:
        table, ours = vars(module), _is_ours(module.__name__)
        names, source = table.keys() & attributes, self.constant(table)
        if not ours:
            self._require(f"len({source}) == {len(table)}", f"an attribute of {path}")
        if self._user.dynamic and not ours and module.__name__ != "math":
            raise UnsafeError(f"it uses computed names, and can reach the module {module.__name__}")
        if self._user.dynamic:  # a function of the library that ran may have been found by a computed name
            names |= {key for key, value in table.items() if type(value) is FunctionType and self._has_run(value)}
        for found, place in self._entries(table, source, names, path + "."):
            self._visit_member(found, place, place.key, Trust.LIBRARY if ours else Trust.NONE)

    def _follow(self, table: dict[str, Any], names: set[str], attributes: set[str], depth: int = 2) -> None:
        """Guard what the library reads from its own modules, as in `F.linear`."""
        for name in sorted(names & table.keys()):
            if type(module := table[name]) is ModuleType and _is_ours(module.__name__) and depth:
                self._namespace(module, name, attributes)
                self._follow(vars(module), attributes, attributes, depth - 1)

    def _has_run(self, function: FunctionType) -> bool:
        return id(function.__code__) in self._ran

    def _visit_member(self, value: Any, place: Place, key: str, trust: Trust) -> None:
        """What only the library names is trusted, unless someone may have put it there in place of the original."""
        origin = str(value.__name__ if type(value) is ModuleType else getattr(value, "__module__", ""))
        exposed = trust is Trust.NONE or key in self._user.attributes
        if _is_ours(origin) and hasattr(value, "cache_info"):
            self._pin(value, place)
        elif exposed or is_constant(value) or type(value) is dict or any(map(self._has_run, _functions_in(value))):
            self._visit(value, place)
        elif _is_ours(origin) and (type(value) is ModuleType or trust_in(origin) is not Trust.CORE):
            self._visit(value, place)
        elif callable(value) and trust_in(origin) is Trust.NONE:
            self._pin(value, place)

    def _visit_globals(self) -> None:
        for visit in self._visits:
            table, usage = visit.globals, visit.usage
            if visit.trust is Trust.SUPPORT:
                continue
            source, trusted = self.constant(table), visit.trust is Trust.LIBRARY
            refused = usage.attributes & (purity.EFFECTS if trusted else purity.UNGUARDED_ATTRIBUTES)
            if refused or (usage.imports and not trusted):
                raise UnsafeError(f"{visit.code.co_qualname} uses {min(refused, default='import')}")
            for found, place in self._entries(table, source, usage.globals & table.keys(), ""):
                self._visit_member(found, place, "", visit.trust)
            if trusted:
                self._follow(table, usage.globals, usage.attributes)
            for name in sorted(usage.globals - table.keys()) if not trusted else ():
                self._require(f"{name!r} not in {source}", name)
                self._visit(vars(builtins).get(name), Place(f"{self.constant(vars(builtins))}.get({name!r})", name))
        for visit in self._visits:
            if visit.trust is Trust.NONE and id(visit.code) not in self._examined:
                raise UnsafeError(f"it ran {visit.code.co_qualname}, which it does not reach by any plain path")
