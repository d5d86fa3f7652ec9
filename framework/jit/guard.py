"""Walks all that a watched call could reach, and writes the test that it is all still the same.

Most objects must stay the very same ones. Tuples, the arguments' lists and dicts, and tensors other than weights and
optimizer state are variables: they may be swapped for others of the same form, by the caller or by the call itself.
"""

from __future__ import annotations

import builtins
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from framework.devices import Storage
from framework.dtypes import get_default_dtype
from framework.jit import purity
from framework.jit.purity import UnsafeError, is_constant, same
from framework.jit.watch import Trust, Usage, Watch, trust_in
from framework.math.operand import Operand
from framework.module import ROLES, Module

MOST_FACTS = 100_000
_PACKAGES = ("framework", "layers", "optim")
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


class Place(NamedTuple):
    """Where a value is kept: as `source` in generated code, and as `path` for people."""

    source: str
    path: str
    holder: Any = None
    key: Any = None
    is_attribute: bool = False

    @property
    def is_grad(self) -> bool:
        return self.is_attribute and self.key == "_grad"

    def get(self) -> Any:
        return getattr(self.holder, self.key) if self.is_attribute else self.holder[self.key]

    def put(self, value: Any) -> None:
        if self.is_attribute:
            setattr(self.holder, self.key, value)
        else:
            self.holder[self.key] = value


class Fact(NamedTuple):
    line: str
    path: str
    constants: int  # how many there are up to this line


class Held(NamedTuple):
    """A tensor, with the names that it and its Blob have in generated code."""

    tensor: Operand
    name: str
    blob: str
    fixed: bool
    path: str


def _is_ours(module: Any) -> bool:
    return str(module).partition(".")[0] in _PACKAGES


def _functions_in(value: Any) -> list[Any]:
    parts = [getattr(value, name) for name in _WRAPPERS.get(type(value), ())] or [value]
    return [part for part in parts if type(part) is FunctionType]


class Guard:
    """`facts` are lines of Python over `args`, `kwargs` and `constants`, which return their number if they fail."""

    def __init__(self, watch: Watch, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.facts: list[Fact] = []
        self.constants: list[Any] = []
        self.names: dict[int, str] = {}  # of the objects met, by id
        self.tensors: dict[Storage, list[Held]] = defaultdict(list)
        self.variables: list[tuple[Place, Any]] = []  # where the call may put new values, and what is there now
        self.rates: dict[str, Place] = {}  # learning rates that only reach kernels, and so are free to change
        self.loose = False  # whether some list or dict is not held to its identity
        self._met: list[Any] = []  # keeps the ids in `names` apart
        self._read: set[Any] = set()
        self._met_again: set[int] = set()
        self._groups: dict[int, Place | None] = {}  # of built-in optimizers
        self._examined: set[int] = set()  # code
        self._visits = watch.visits
        self._ran = {id(visit.code) for visit in watch.visits.values()}
        self._used, self._user = Usage(), Usage()
        for visit in watch.visits.values():
            for usage in (self._used, self._user)[: 1 + (visit.trust is Trust.NONE)]:
                usage.add(visit.usage)
        self._used.attributes -= {"__doc__"} - self._user.attributes  # which contextlib copies about
        self._visit(get_default_dtype(), Place(f"{self.constant(get_default_dtype)}()", "the default type"))
        self._visit(args, Place("args", "args"), loose=True)
        self._visit(kwargs, Place("kwargs", "kwargs"), loose=True)
        self._known(function, "the function")  # after the arguments, which differ most often
        self._visit_globals()
        self._free_rates()
        self._fix_aliasing()

    def difference(self, other: Guard) -> str | None:
        """The path of the first thing that differs."""
        start = 0
        for ours, theirs in zip(self.facts, other.facts, strict=False):
            span, start = slice(start, ours.constants), ours.constants
            if ours.line != theirs.line or not all(map(same, self.constants[span], other.constants[span])):
                return ours.path
        swapped = any(ours is not theirs for ours, theirs in zip(self._met, other._met, strict=False))
        return "which tensors its state or arguments hold" if swapped or len(self.facts) != len(other.facts) else None

    # ---- writing ----

    def constant(self, value: Any) -> str:
        """Its name in generated code."""
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def _write(self, line: str, path: str) -> None:
        if len(self.facts) >= MOST_FACTS:
            raise UnsafeError("it reaches too many objects")
        self.facts.append(Fact(line, path, len(self.constants)))

    def _require(self, condition: str, path: str) -> None:
        self._write(f"if not ({condition}): return {len(self.facts)}", path)

    def _bind(self, source: str, path: str) -> str:
        name = f"v{len(self.facts)}"
        self._write(f"{name} = {source}", path)
        return name

    def _name(self, value: Any, name: str) -> str:
        self.names[id(value)] = name
        self._met.append(value)
        return name

    def _pin(self, value: Any, place: Place) -> str:
        name = self.constant(value)
        self._require(f"{place.source} is {name}", place.path)
        return name

    # ---- walking ----

    def _visit(self, value: Any, place: Place, *, fixed: bool = False, loose: bool = False) -> None:
        """Tensors within `fixed` values keep their identity. Lists and dicts within `loose` ones need not."""
        if is_constant(value):
            name = self.constant(value)
            equal = "" if value is None or type(value) is bool else f" or same({place.source}, {name})"
            self._require(f"{place.source} is {name}{equal}", place.path)
            return
        if isinstance(value, Operand | tuple) and place.holder is not None and not fixed:
            self.variables.append((place, value))
        if id(value) in self.names:
            self._met_again.add(id(value))
            self._require(f"{place.source} is {self.names[id(value)]}", place.path)
        elif isinstance(value, Operand):
            self._tensor(value, place, fixed or value._requires_grad)
        elif isinstance(value, tuple) or (loose and type(value) in (list, dict)):
            name = self._name(value, self._bind(place.source, place.path))
            self.loose |= not isinstance(value, tuple) and place.source != "kwargs"
            if place.source not in ("args", "kwargs"):
                self._typed(value, name, place.path)
            self._contents(value, name, place.path, fixed, loose)
        else:
            self._object(value, self._name(value, self._pin(value, place)), place.path, fixed)

    def _typed(self, value: Any, name: str, path: str) -> None:
        cls = type(value)
        if purity.hides_state(cls):
            raise UnsafeError(f"it uses {path}, whose type {cls.__name__} hides its state")
        self._require(f"type({name}) is {self._known(cls, cls.__name__)}", path)

    def _known(self, value: Any, path: str) -> str:
        """Walk an object whose identity is already certain."""
        if id(value) not in self.names:
            self._object(value, self._name(value, self.constant(value)), path, False)
        return self.names[id(value)]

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
        elif cls is set and is_constant(members := frozenset(value)):
            self._require(f"{name} == {self.constant(members)}", path)
        else:
            if cls not in (list, dict, OrderedDict, defaultdict):
                self._typed(value, name, path)
                self._instance(value, name, path, fixed)
            self._contents(value, name, path, fixed, False)

    def _contents(self, value: Any, name: str, path: str, fixed: bool, loose: bool) -> None:
        if not isinstance(value, tuple | list | dict):
            return
        keys = list(value) if isinstance(value, dict) else range(len(value))
        sources = [repr(key) if type(key) in (str, int) else self.constant(key) for key in keys]
        if isinstance(value, dict) and keys and all(type(key) is str for key in keys):
            self._require(f"(*{name},) == {tuple(keys)!r}", path)
        elif isinstance(value, dict) and keys:
            names = [f"k{len(self.facts)}_{position}" for position in range(len(keys))]
            self._write(f"{', '.join(names)}, = {name}", path)
            for key, key_name in zip(keys, names, strict=True):
                self._visit(key, Place(key_name, f"a key of {path}"), fixed=True)
        else:
            self._require(f"len({name}) == {len(keys)}", path)
        holder = None if loose or isinstance(value, tuple) else value
        for position, (key, source) in enumerate(zip(keys, sources, strict=True)):
            place = Place(f"{name}[{source}]", f"{path}[{repr(key) if is_constant(key) else position}]", holder, key)
            if id(value) in self._groups and source == "'lr'" and type(value[key]) is float:
                self._groups[id(value)] = place
            else:
                self._visit(value[key], place, fixed=fixed, loose=loose)
        if isinstance(value, defaultdict):
            self._visit(value.default_factory, Place(f"{name}.default_factory", path))

    def _entries(self, table: Any, source: str, names: Iterable[str], prefix: str) -> Iterable[tuple[Any, Place]]:
        """The values under some names in an object's or a module's table, each only once."""
        for name in sorted(names):
            if (id(table), name) not in self._read:
                self._read.add((id(table), name))
                yield table[name], Place(f"{source}[{name!r}]", prefix + name, table, name)

    def _named(self, table: Any, whole: bool = False) -> set[str]:
        names = {name for name in table if type(name) is str}
        return names if whole or self._user.dynamic else names & self._used.attributes

    def _instance(self, value: Any, name: str, path: str, fixed: bool) -> None:
        """The library reads its own objects by computed names too, so those are taken whole."""
        packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
        fixed = not isinstance(value, Module) and (fixed or not packages.isdisjoint(_PACKAGES))
        for base in type(value).__mro__[:-1]:
            for slot in sorted(self._named(vars(base))):
                if type(vars(base)[slot]) is MemberDescriptorType and not purity.is_native(base):
                    source, found = f"getattr({name}, {slot!r}, ...)", getattr(value, slot, ...)
                    self._visit(found, Place(source, f"{path}.{slot}"), fixed=True)
        if not type(value).__dictoffset__:
            return
        table = vars(value)
        names = self._named(table, whole="framework" in packages and not isinstance(value, Module))
        if isinstance(value, Module):
            names |= {*ROLES, "_hooks", *(member for role in ROLES for member in getattr(value, role))} & table.keys()
        elif type(value).__module__.startswith("optim."):
            self._groups.update(dict.fromkeys(map(id, table.get("param_groups", ()))))
        source = self.constant(table)
        self._require(f"{name}.__dict__ is {source} and (*{source},) == {tuple(table)!r}", f"an attribute of {path}")
        for found, place in self._entries(table, source, names, path + "."):
            self._visit(found, place, fixed=fixed)

    def _tensor(self, tensor: Operand, place: Place, fixed: bool) -> None:
        path, table, base = place.path, vars(tensor), tensor._base
        if tensor._node is not None or (base is not None and base._node is not None):
            raise UnsafeError(f"{path} has a history from before the call")
        name = self._name(tensor, self._pin(tensor, place) if fixed else self._bind(place.source, path))
        self._typed(tensor, name, path)
        if fixed:
            blob = self._pin(tensor.blob, Place(f"{name}.blob", path))
        else:
            blob = self._bind(f"{name}.blob", path)
            self._require(f"{blob}.layout is {self.constant(tensor.blob.layout)}", f"the shape or type of {path}")
        self._met.append(tensor.blob)
        self.tensors[tensor.blob.storage].append(Held(tensor, name, blob, fixed, path))
        # Each entry is looked up below, so there is no room for another; the rest have the class's defaults.
        self._require(f"len({name}.__dict__) == {len(table)}", path)
        if base is not None:
            self._require(f"{name}._base._node is None", path)
        for key in table:
            if key == "_grad":
                grad = Place(f"{name}.__dict__['_grad']", f"{path}.grad", tensor if fixed else None, key, True)
                self.variables += [(grad, None)] * (fixed and tensor._grad is None)
                self._visit(tensor._grad, grad)
            elif key != "blob" and (key != "_base" or base is None):
                self._visit(table[key], Place(f"{name}.__dict__[{key!r}]", f"{path}.{key}"))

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
        for visit in self._visits.values():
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
        for visit in self._visits.values():
            if visit.trust is Trust.NONE and id(visit.code) not in self._examined:
                raise UnsafeError(f"it ran {visit.code.co_qualname}, which it does not reach by any plain path")

    def _free_rates(self) -> None:
        """The built-in updates hand a group's rate straight to a kernel. Any other code might branch on it."""
        readers = {visit.code.co_name for visit in self._visits.values() if "lr" in visit.code.co_consts}
        users = [visit for visit in self._visits.values() if visit.trust is Trust.NONE]
        private = readers <= {"update"} and not any("lr" in visit.code.co_consts for visit in users)
        private &= not self._user.dynamic and self._user.attributes.isdisjoint({"param_groups", "state_dict"})
        for group, place in self._groups.items():
            if place and private and group not in self._met_again:
                name = self._bind(place.source, place.path)
                self._require(f"type({name}) is float", place.path)
                self.rates[name] = place
            elif place:
                self._visit(place.get(), place)

    def _fix_aliasing(self) -> None:
        """Tensors must share memory just as they do now."""
        apart, known = [], []
        for storage, group in self.tensors.items():
            group.sort(key=lambda held: not held.fixed)
            first = group[0]
            if first.fixed:
                known.append(storage)
            else:
                apart.append(f"{first.blob}.storage")
            for position, held in enumerate(group):
                if position and not held.fixed:
                    distance = held.tensor.blob.offset - first.tensor.blob.offset
                    conditions = [f"{held.name} is not {other.name}" for other in group[:position]]
                    conditions.append(f"{held.blob}.storage is {first.blob}.storage")
                    conditions.append(f"{held.blob}.offset - {first.blob}.offset == {distance}")
                    self._require(" and ".join(conditions), f"the memory of {held.path}")
        self.fixed_storages = frozenset(known)
        if apart:
            name = self._bind(f"{{{', '.join(apart)}}}", "")
            self._require(f"len({name}) == {len(apart)} and {name}.isdisjoint(fixed)", "which tensors share memory")
            self._write(f"del {name}", "")
