"""The part of a guard that covers data: containers, objects' attributes and tensors.

Most objects must stay the very same ones. Tuples, the arguments' lists and dicts, and tensors other than weights and
optimizer state are variables: they may be swapped for others of the same form, by the caller or by the call itself.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from types import MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from framework.devices import Storage
from framework.jit import purity
from framework.jit.facts import Facts, Place
from framework.jit.purity import UnsafeError, is_constant
from framework.jit.watch import PACKAGES, Trust, Watch
from framework.math.operand import Operand
from framework.module import ROLES, Module

# What schedules move. The built-in updates hand these straight to a kernel, and ask at most whether they are zero.
SCHEDULED = ("lr", "betas", "momentum", "weight_decay")


class Held(NamedTuple):
    """A tensor, with the names that it and its Blob have in generated code."""

    tensor: Operand
    name: str
    blob: str
    fixed: bool
    path: str


def numbers_at(place: Place) -> dict[str, Any]:
    """The value, or the items of a tuple, by their source in generated code."""
    value = place.get()
    return {f"{place.source}[{at}]": x for at, x in enumerate(value)} if type(value) is tuple else {place.source: value}


class DataGuard(Facts):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self.tensors: dict[Storage, list[Held]] = defaultdict(list)
        self.variables: list[tuple[Place, Any]] = []  # where the call may put new values, and what is there now
        self.scheduled: list[Place] = []  # of optimizers' numbers that only reach kernels, and so are free to change
        self.loose = False  # whether some list or dict is not held to its identity
        self._visits = list(watch.visits.values())
        self._used, self._user = watch.usage(*Trust), watch.usage(Trust.NONE)
        self._used.attributes -= {"__doc__"} - self._user.attributes  # which contextlib copies about
        self._uses_grads = watch.ran_backward or self._user.dynamic or bool({"grad", "_grad"} & self._used.attributes)
        self._read: set[Any] = set()
        self._met_again: set[int] = set()
        self._groups: dict[int, list[Place]] = {}  # of built-in optimizers, with the places of what is SCHEDULED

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
        if type(value) is set and is_constant(members := frozenset(value)):
            self._require(f"{name} == {self.constant(members)}", path)
            return
        if type(value) not in (list, dict, OrderedDict, defaultdict):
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
            scheduled = id(value) in self._groups and type(key) is str and key in SCHEDULED
            if scheduled and all(type(x) in (float, np.float64) for x in numbers_at(place).values()):
                self._groups[id(value)].append(place)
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
        fixed = not isinstance(value, Module) and (fixed or not packages.isdisjoint(PACKAGES))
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
            self._groups.update(
                {id(group): [] for group in table.get("param_groups", ()) if id(group) not in self.names}
            )
        source = self.constant(table)
        same_names = [f"len({source}) == {len(table)}", *(f"{key!r} in {source}" for key in table if key not in names)]
        self._require(" and ".join([f"{name}.__dict__ is {source}", *same_names]), f"an attribute of {path}")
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
            if key == "_grad" and not self._uses_grads:
                self._require(f"'_grad' in {name}.__dict__", path)
            elif key == "_grad":
                grad = Place(f"{name}.__dict__['_grad']", f"{path}.grad", tensor if fixed else None, key, True)
                self.variables += [(grad, None)] * (fixed and tensor._grad is None)
                self._visit(tensor._grad, grad)
            elif key != "blob" and (key != "_base" or base is None):
                self._visit(table[key], Place(f"{name}.__dict__[{key!r}]", f"{path}.{key}"))

    def _free_scheduled(self) -> None:
        """Any code but a built-in update might branch on such a number."""
        exposed = self._user.dynamic or not self._user.attributes.isdisjoint({"param_groups", "state_dict"})
        others = [each.code for each in self._visits if each.trust is Trust.NONE or each.code.co_name != "update"]
        read = {constant for code in others for constant in code.co_consts if type(constant) is str}
        for group, places in self._groups.items():
            for place in places:
                if exposed or group in self._met_again or place.key in read:
                    self._visit(place.get(), place)
                    continue
                self.scheduled.append(place)
                if type(place.get()) is tuple:
                    self._require(f"type({place.source}) is tuple", place.path)
                    self._require(f"len({place.source}) == {len(place.get())}", place.path)
                for source, number in numbers_at(place).items():
                    zero = "" if place.key == "lr" else f" and {'' if number else 'not '}{source}"
                    self._require(f"type({source}) is {self.constant(type(number))}{zero}", place.path)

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
            self._write(f"{name} = None", "")
