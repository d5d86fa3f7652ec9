"""Writes the function that stands in for a recorded call: its guard, its program, and the objects that it left."""

from __future__ import annotations

import dataclasses
import gc
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from framework.devices import Blob, Layout, Storage
from framework.devices.interrupts import Interrupts
from framework.devices.launch import HostStep
from framework.dtypes import uint8
from framework.graph.lower import CheckFailedError
from framework.jit.data_guard import Held, numbers_at
from framework.jit.facts import Place
from framework.jit.guard import Guard
from framework.jit.pieces import function_of
from framework.jit.programs import Programs, Run
from framework.jit.purity import UnsafeError, is_constant, same
from framework.jit.recorder import Journal
from framework.math.dispatch import Call, Function
from framework.math.history import Node, next_sequence
from framework.math.operand import Operand
from framework.math.records import CallNode
from framework.math.writes import AssignBackward

FACTS_PER_CALL = 300  # a longer guard would cost about as much as recording
FACTS_PER_STATEMENT = 50
_LASTING = (type, Call, Function, FunctionType, Layout, ModuleType, Programs)
_NODE_CONSTANTS = ("call", "plan", "compiler", "base", "window", "value")


def _sole_references() -> int:
    """What `getrefcount` says of an attribute that one variable holds too. Of a variable, Pythons differ."""
    holder = SimpleNamespace(value=(_held := []))  # type: ignore[var-annotated]
    return sys.getrefcount(holder.value)


_SOLE = _sole_references()
_TOOLS = {
    "same": same,
    "new": object.__new__,
    "refs": sys.getrefcount,
    "weak_refs": weakref.getweakrefcount,
    "next_sequence": next_sequence,
    "Blob": Blob,
    "Storage": Storage,
    "CheckFailedError": CheckFailedError,
}


@dataclasses.dataclass
class Replay:
    """`run(args, kwargs)` gives the result in a tuple, or else the number of the path that has changed."""

    run: Callable[..., Any]
    paths: list[str]
    runs: list[Run]
    misses: int = 0  # in a row
    reason: int = 0  # for the latest


@dataclasses.dataclass
class Trial:
    """A recorded call that changed nothing in its guard but the variables at `changes`."""

    guard: Guard
    journal: Journal
    runs: list[Run]
    versions: dict[Storage, int]  # before the call
    result: Any = None
    changes: list[tuple[Place, Any, Any]] = dataclasses.field(default_factory=list)  # with the old value and the new


def _uninterrupted(run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with Interrupts():
        return run(args, kwargs)


class Writer:
    """Users' names reach the source only as quoted strings."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.guard, self.constant = trial, trial.guard, trial.guard.constant
        self.tape, self.alive = trial.journal.tape, trial.journal.alive
        self.names = dict(self.guard.names)
        self.paths = [fact.path for fact in self.guard.facts]
        self.lines: list[str] = []  # each a whole statement
        self._recycled: list[Place] = []  # gradients whose memory the program may write over
        self._unfilled: list[Any] = []
        self._nodes: list[Node] = []
        self._late: list[str] = []  # lines that need every tensor filled
        self._outputs: dict[Storage, str] = {}
        self._unclaimed = set(self.alive.values())
        self._replaced = self._replaced_gradients()
        self._result_blob: Any = trial.result.blob if isinstance(trial.result, Operand) else None

    def write(self) -> Replay:
        guard, runs = self.guard, self.trial.runs
        program = runs[0].program
        assert program is not None
        late_steps = [step for step in program.plan.steps[program.plan.first_write :] if isinstance(step, HostStep)]
        if any(step.guards for step in late_steps):
            raise UnsafeError("it checks indices after it has changed state")
        if len(guard.facts) > FACTS_PER_CALL * (len(self.tape.entries) + 2):
            raise UnsafeError("it reaches so many objects that recording is quicker than checking them")
        unexpected = f"except (AttributeError, LookupError, TypeError, ValueError): {self._miss('its state')}"
        for start in range(0, len(guard.facts), FACTS_PER_STATEMENT):
            facts = guard.facts[start : start + FACTS_PER_STATEMENT]
            self.lines.append("\n".join(["try:", *(f"    {fact.line}" for fact in facts), unexpected]))
        blobs = [self._found(blob, ~position in self.tape.written) for position, blob in enumerate(self.tape.found)]
        blobs += map(self._output, self.alive.values())
        for storage, version in self.trial.versions.items():
            if storage.version != version:
                self.lines.append(f"{self._storage(storage)}.version += {storage.version - version}")
        scheduled = {id(x): source for place in guard.scheduled for source, x in numbers_at(place).items()}
        names = {key: self._bind(source) for key, source in scheduled.items()}
        numbers = [names.get(id(number)) or self.constant(number) for number in self.tape.numbers]
        spoiled = "".join(f"{place.source} = None; " for place in self._recycled)
        self.lines.append(
            f"try: {self.constant(program.executable.run)}([{', '.join(blobs)}], [{', '.join(numbers)}])\n"
            f"except CheckFailedError: {self._miss('the range of an index')}\n"
            f"except BaseException: {spoiled}raise"
        )
        self._leave_objects()
        values = {f"c{number}": value for number, value in enumerate(guard.constants)}
        values |= {f"table_{name}": vars(value) for name, value in values.items() if isinstance(value, type)}
        values |= _TOOLS | {"fixed": guard.fixed_storages, "provide": runs[0].ctx.provide}
        run = function_of(self.lines, values)
        # Ctrl-C cannot part the writes of one native call, nor the stores that follow one another here.
        stores = len(self.trial.changes) > len(self._recycled) and (program.plan.writes_state or self._recycled)
        return Replay(partial(_uninterrupted, run) if stores or late_steps else run, self.paths, runs)

    def _miss(self, path: str) -> str:
        self.paths.append(path)
        return f"return {len(self.paths) - 1}"

    def _bind(self, source: str) -> str:
        name = f"w{len(self.lines)}"
        self.lines.append(f"{name} = {source}")
        return name

    # ---- memory ----

    def _held(self, storage: Storage) -> Held:
        if storage not in self.guard.tensors:
            raise UnsafeError("it uses a tensor that it does not reach by any plain path")
        return self.guard.tensors[storage][0]

    def _storage(self, storage: Storage) -> str:
        held = self._held(storage)
        return self.constant(storage) if held.fixed else f"{held.blob}.storage"

    def _found(self, blob: Blob, written: bool) -> str:
        journal = self.trial.journal
        if blob.storage in journal.constants and not written:
            return self.constant(blob)
        # With no Python in between, shared memory can be read where it is, if nothing shared is written.
        blob = journal.copies.get(blob.storage, blob)
        storage = self._storage(blob.storage)
        miss = self._miss(f"who else uses {self._held(blob.storage).path}")
        self.lines.append(f"if {storage}.tape is not None{f' or {storage}.shared' * written}: {miss}")
        return self._blob(blob)

    def _blob(self, blob: Blob) -> str:
        layout = blob.layout
        if blob.storage in self._outputs:
            self._unclaimed.discard(blob.storage)
            if blob is self._result_blob and not blob.offset and blob.storage not in self._replaced:
                return self._outputs[blob.storage]
            return f"Blob({self._outputs[blob.storage]}.storage, {self.constant(layout)}, {blob.offset})"
        held = self._held(blob.storage)
        distance = blob.offset - held.tensor.blob.offset
        if held.fixed or (layout is held.tensor.blob.layout and not distance):
            return self.constant(blob) if held.fixed else held.blob
        if layout.itemsize != held.tensor.blob.layout.itemsize:
            raise UnsafeError(f"it views {held.path} as another type")
        return f"Blob({held.blob}.storage, {self.constant(layout)}, {held.blob}.offset + {distance})"

    def _output(self, storage: Storage) -> str:
        """New memory; or, for a gradient, that of the old one, if nothing else can reach that or will miss it."""
        fresh = f"provide(Storage({storage.nbytes}))"
        if storage in self._replaced:
            place, old, new = self._replaced[storage]
            self._recycled.append(place)
            return self._recycle(place, self._held(old.blob.storage), new, fresh)
        # A program needs only to know where a storage starts, so the result's layout serves as well as any.
        is_result = self._result_blob is not None and self._result_blob.storage is storage
        whole = self._result_blob.layout if is_result else Layout(self.trial.runs[0].ctx, uint8, ())
        self._outputs[storage] = self._bind(f"Blob({fresh}, {self.constant(whole)})")
        return self._outputs[storage]

    def _replaced_gradients(self) -> dict[Storage, tuple[Place, Any, Any]]:
        """By the new one's storage: plain gradients that take the place of a like one, which the step never needs."""
        journal, found = self.trial.journal, {}
        needed = {blob.storage for blob in (*self.tape.found, *journal.copies.values())}
        needed |= {old.blob.storage for old in journal.outlasting if old is not None}
        for place, old, new in self.trial.changes:
            if place.is_grad and old is not None and new is not None and id(new) not in self.names:
                layout, held = new.blob.layout, self._held(old.blob.storage)
                plain = len(vars(new)) == len(vars(old)) == 1 and type(new) is Operand.result_type
                whole = layout.is_dense and layout.nbytes == new.blob.storage.nbytes and not new.blob.offset
                free = held.tensor is old and not held.fixed and old.blob.storage not in needed
                if plain and whole and free and old.blob.layout is layout:
                    found[new.blob.storage] = place, old, new
        return found

    def _recycle(self, place: Place, old: Held, new: Operand, fresh: str) -> str:
        storage, blob = self._bind(f"{old.blob}.storage"), f"b{len(self.lines)}"
        tensor, self._outputs[new.blob.storage] = f"t{len(self.lines)}", blob
        self.names[id(new)] = tensor
        self._unclaimed.discard(new.blob.storage)
        alone = f"refs({place.source}) == refs({old.name}.blob) == refs({old.blob}.storage) == {_SOLE}"
        self.lines.append(
            f"if {alone} and not (weak_refs({old.name}) or {storage}.shared or {storage}.tape or {old.blob}.offset):\n"
            f"    {tensor}, {blob} = {old.name}, {old.blob}\n"
            "else:\n"
            f"    {tensor} = new({self.constant(type(new))})\n"
            f"    {tensor}.blob = {blob} = Blob({fresh}, {self.constant(new.blob.layout)})"
        )
        return blob

    # ---- objects ----

    def _leave_objects(self) -> None:
        """Tensors and nodes are made empty and filled afterwards, since histories are long and may loop."""
        result = self._copy(self.trial.result)
        stores = [f"{place.source} = {self._copy(new)}" for place, _, new in self.trial.changes]
        while self._unfilled:
            value = self._unfilled.pop()
            (self._fill_node if isinstance(value, Node) else self._fill)(value, self.names[id(value)])
        if self._unclaimed:
            raise UnsafeError("it leaves a tensor in a place that no plain path leads to")
        for node in sorted(self._nodes, key=lambda node: node.sequence):
            self.lines.append(f"{self.names[id(node)]}.sequence = next_sequence()")
        self.lines += [*self._late, *stores, f"return {result},"]

    def _copy(self, value: Any) -> str:
        """An expression for this call's counterpart of something that the recorded call left."""
        cls = type(value)
        if is_constant(value):
            return self.constant(value)
        if id(value) not in self.names:
            if isinstance(value, Operand | Node) or (dataclasses.is_dataclass(value) and self._is_plain(value)):
                self._unfilled.append(value)
                source = f"new({self.constant(cls)})"
            elif cls in (dict, OrderedDict):
                pairs = "".join(f"({self._copy(key)}, {self._copy(item)}), " for key, item in value.items())
                source = f"{self.constant(cls)}([{pairs}])"
            elif cls is list or (isinstance(value, tuple) and not getattr(value, "__dict__", None)):
                items = "".join(f"{self._copy(item)}, " for item in value)
                forms: dict[type, str] = {list: f"[{items}]", tuple: f"({items})"}
                source = forms.get(cls) or f"tuple.__new__({self.constant(cls)}, ({items}))"
            else:
                raise UnsafeError(f"it makes an object of type {cls.__name__} that outlives it")
            self.names[id(value)] = self._bind(source)
        return self.names[id(value)]

    def _is_plain(self, value: Any) -> bool:
        return hasattr(value, "__dict__") and type(value).__mro__[1:] == (object,)

    def _fill(self, value: Any, name: str) -> None:
        for key, item in vars(value).items():
            if isinstance(value, Operand) and key in ("blob", "_node", "_index", "_requires_grad"):
                self.lines.append(f"{name}.{key} = {self._blob(item) if key == 'blob' else self._copy(item)}")
            else:
                self.lines.append(f"{name}.__dict__[{key!r}] = {self._base(item) or self._copy(item)}")

    def _base(self, value: Any) -> str | None:
        """The name of a tensor that the call met only as the base of a view."""
        if isinstance(value, Operand) and id(value) not in self.names:
            views = self.guard.tensors.get(value.blob.storage, ())
            return next((f"{held.name}._base" for held in views if held.tensor._base is value), None)
        return None

    def _fill_node(self, node: Any, name: str) -> None:
        self._nodes.append(node)
        state = vars(node)
        spent = state.get("kept", ()) is None or state.get("saved", ()) is None
        if node.hooks or not (spent or type(node) in (CallNode, AssignBackward)):
            raise UnsafeError(f"it returns a history with Python in it, at {node.name}")
        # A spent node can only raise an error, so it may keep the recorded call's edges.
        shared = {key: item for key, item in state.items() if spent or key in _NODE_CONSTANTS or is_constant(item)}
        self.lines.append(f"{name}.__dict__ = {self.constant(shared)}.copy()")
        for key in sorted(state.keys() - shared.keys() - {"versions"}):
            self.lines.append(f"{name}.{key} = {self._copy(state[key])}")
        if spent:
            self._unclaimed -= self._storages_behind(node)
        if not spent and "versions" in state:
            saved = [(self._copy(x), storage.version - version) for x, storage, version in node.versions]
            entries = [f"({x}, {x}.blob.storage, {x}.blob.storage.version - {since})" for x, since in saved]
            self._late.append(f"{name}.versions = [{', '.join(entries)}]")

    def _storages_behind(self, node: Node) -> set[Storage]:
        """Those that a history keeps alive through objects that the call made."""
        seen: dict[int, Any] = {}
        stack = [node]
        while stack:
            for found in gc.get_referents(stack.pop()):
                if id(found) not in seen and id(found) not in self.guard.names and not isinstance(found, _LASTING):
                    seen[id(found)] = found
                    stack.append(found)
        return {found for found in seen.values() if isinstance(found, Storage)}
