"""The one point that every computation passes: it finds the call, has it run or recorded, and notes its history."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any
from weakref import WeakSet

import numpy as np

from framework import dtypes
from framework import math as M
from framework.devices import Blob, Context, Device, Layout, Storage
from framework.graph import tape as tapes
from framework.graph.lower import CheckFailedError
from framework.graph.program import Program
from framework.math.arguments import check_arguments
from framework.math.history import needs_grad
from framework.math.operand import Operand, wrap

MOST_CALLS = 2048  # kept for each function

Listener = Callable[["Function", tuple[Any, ...]], Any]


class State:
    """One thread's modes. The last listener gets every call, and is off the stack while it runs."""

    __slots__ = ("grad_enabled", "listeners", "tape")

    def __init__(self) -> None:
        self.grad_enabled = True
        self.tape: Any = None  # takes the calls, in place of running them
        self.listeners: list[Listener] = []


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = State()


local = _Local()


def state() -> State:
    return local.state


@contextmanager
def modes(**changes: Any) -> Iterator[None]:
    """Set attributes of this thread's State for a block."""
    current = local.state
    before = {name: getattr(current, name) for name in changes}
    try:
        for name, value in changes.items():
            setattr(current, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(current, name, value)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    with modes(listeners=[*local.state.listeners, listener]):
        yield


def is_tracked(*operands: Any) -> bool:
    """Whether a call on these operands would get a history."""
    if local.state.grad_enabled:
        for x in operands:
            if isinstance(x, Operand) and needs_grad(x):
                return True
    return False


def placeholder(layout: Layout) -> Blob:
    """A Blob with no memory, to trace with."""
    return Blob(Storage(0), layout)


class Call(tapes.Call):
    """`results` says what the function returns, unless that is just its outputs: for each value, None, the position of
    an output, or a view of an operand as (position, layout, offset)."""

    function: Function

    def __init__(
        self, function: Function, attributes: tuple[Any, ...], inputs: Sequence[Layout | None], ctx: Context
    ) -> None:
        super().__init__(function, attributes, inputs)
        self.ctx = ctx
        self.results: list[Any] | None = None
        self.returns_tuple = False
        self.computes = True
        self.plans: dict[tuple[bool, ...], Any] = {}  # for the backward pass, by which operands need a gradient
        self.program: Program | None = None

    def run(self, values: Sequence[Any]) -> list[Blob]:
        """Compute now, as a program of this one call."""
        blobs, numbers = [], []
        for value in values:
            if type(value) is Blob:
                if value.storage.tape is not None:
                    value.storage.settle()
                blobs.append(value)
            elif value is not None:
                numbers.append(value)
        program = self.program or self._build(values)
        outputs = []
        for layout in self.outputs:
            outputs.append(Blob(self.ctx.provide(Storage(layout.nbytes)), layout))
        try:
            program.run(blobs + outputs, numbers)
        except CheckFailedError as failure:
            raise failure.error from None
        except struct.error:
            raise OverflowError(f"{self.function.name} got a number that does not fit in 64 bits: {numbers}") from None
        return outputs

    def _build(self, values: Sequence[Any]) -> Program:
        tape = tapes.Tape()
        tape.append(self, [placeholder(value.layout) if type(value) is Blob else value for value in values])
        self.program = Program(self.ctx, tape, range(len(self.outputs)), fixed=False)
        return self.program


class Function:
    """A math function. It is called with its operands, then its attributes; a variadic one takes a list of operands."""

    instances: WeakSet[Function] = WeakSet()
    gradient: Any = None
    differentiable = True
    hints: dict[str, Any] = {}  # the declared types of its arguments

    def __init__(
        self, name: str, description: str, operands: Sequence[str], attributes: Sequence[str], variadic: bool = False
    ) -> None:
        self.name = self.__name__ = name
        self.description = self.__doc__ = description
        self.operands, self.attributes, self.variadic = tuple(operands), tuple(attributes), variadic
        self.defaults: dict[str, Any] = {}
        self.onnx: str | None = None
        self.calls: dict[tuple[Any, ...], Call] = {}
        self._arity = len(operands) + len(attributes)
        self._attribute_count = len(attributes)
        Function.instances.add(self)

    def __repr__(self) -> str:
        return f"<math function {self.name}({', '.join(self.operands + self.attributes)})>"

    def trace(self, call: Call) -> None:
        """Check a new call, and fill in what it makes and writes."""
        raise NotImplementedError

    def lower(self, graph: Any, call: Any, *operands: Any) -> Any:
        raise NotImplementedError

    def track(self, call: Call, args: tuple[Any, ...], values: list[Any]) -> Any:
        """Make a call whose gradient may be wanted."""
        raise NotImplementedError

    def __call__(self, *args: Any, **named: Any) -> Any:
        if named or len(args) != self._arity:
            args = self.bind(args, named)
        if self.variadic:
            args = (*args[0], *args[1:])
        if local.state.listeners:
            listeners = local.state.listeners
            with modes(listeners=listeners[:-1]):
                return listeners[-1](self, args)
        return self.dispatch(args)

    def dispatch(self, args: tuple[Any, ...]) -> Any:
        """Call with a flat tuple of all the arguments, past the listeners."""
        key, values, tracked = list(args), [], False
        for position in range(len(args) - self._attribute_count):
            value = args[position]
            if isinstance(value, Operand):
                if value._requires_grad or (value._base is not None and needs_grad(value)):
                    tracked = True
                value = value.blob
                key[position] = value.layout
            elif value is not None:
                key[position] = type(value)
            values.append(value)
        try:
            call = self.calls[tuple(key)]
        except (KeyError, TypeError):
            call = None
        if call is None:  # outside the handler, or every error would seem to come from a KeyError
            if (moved := self._with_scalars_moved(args, key)) is not None:
                return self.dispatch(moved)
            call = self.prepare(key)
        if tracked and self.differentiable and local.state.grad_enabled:
            return self.track(call, args, values)
        return self.perform(call, args, values)

    def _with_scalars_moved(self, args: tuple[Any, ...], key: list[Any]) -> tuple[Any, ...] | None:
        """0-d cpu tensors join the other operands on their device, unless they are written. None if none does."""
        layouts = {at: found for at, found in enumerate(key) if type(found) is Layout}
        scalars = [at for at, found in layouts.items() if not found.shape and found.ctx.device.type == "cpu"]
        ctx = next((found.ctx for found in layouts.values() if found.ctx.device.type != "cpu"), None)
        if ctx is None or not scalars:
            return None
        moved_key = [Layout(ctx, found.dtype, ()) if at in scalars else found for at, found in enumerate(key)]
        if not set(scalars).isdisjoint(self.prepare(moved_key).writes):
            return None
        return tuple([M.Transfer(x, ctx.device) if at in scalars else x for at, x in enumerate(args)])

    def perform(self, call: Call, args: tuple[Any, ...], values: list[Any]) -> Any:
        """Run or record a call, with no history."""
        if call.writes:
            _prepare_writes(call, args, values)
        tape = local.state.tape
        blobs = [] if not call.computes else call.run(values) if tape is None else tape.append(call, values)
        if call.results is None:
            return tuple(map(wrap, blobs)) if call.returns_tuple else wrap(blobs[0]) if blobs else None
        results = []
        for found in call.results:
            if type(found) is tuple:
                source = values[found[0]]
                results.append(wrap(Blob(source.storage, found[1], source.offset + found[2])))
            else:
                results.append(None if found is None else wrap(blobs[found]))
        return tuple(results) if call.returns_tuple else results[0]

    def bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments by position."""
        names = self.operands + self.attributes
        rest, known = names[len(args) :], self.defaults | named
        if "axes" in rest or "axis" in rest:
            rank = getattr(args[0] if args else named.get(names[0]), "ndim", 0)
            known = {"axes": tuple(range(rank)), "axis": rank - 1} | known
        if len(args) > len(names) or not named.keys() <= set(rest) <= known.keys():
            raise TypeError(
                f"{self.name} takes ({', '.join(names)}); got {len(args)} values and the names {list(named)}"
            )
        return (*args, *map(known.__getitem__, rest))

    def prepare(self, key: list[Any]) -> Call:
        """The call for operands of these layouts or Python types, followed by attributes."""
        count = len(key) - self._attribute_count
        attributes = tuple(map(_frozen, key[count:]))
        check_arguments(self, key[:count], attributes)
        frozen_key = (*key[:count], *attributes)
        if frozen_key in self.calls:
            return self.calls[frozen_key]
        contexts = {found.ctx for found in key[:count] if type(found) is Layout}
        if "device" in self.attributes:
            contexts.add(Device(attributes[self.attributes.index("device")]).ctx)
        if len(contexts) > 1:
            names = " and ".join(sorted(str(ctx.device) for ctx in contexts))
            raise RuntimeError(f"{self.name} expects all tensors on the same device, got {names}; move them with .to()")
        if not contexts:
            raise TypeError(f"{self.name} needs a Tensor among its operands")
        ctx = contexts.pop()
        call = Call(self, attributes, [_layout(found, ctx) for found in key[:count]], ctx)
        self.trace(call)
        for position in call.writes:
            layout = call.inputs[position]
            if layout is None or layout.weak or layout.overlaps_itself:
                raise RuntimeError(
                    f"{self.name} cannot write to a tensor whose elements share memory; clone() it first"
                )
        if len(self.calls) >= MOST_CALLS:
            self.calls = dict(list(self.calls.items())[: MOST_CALLS // 2])  # the oldest are the fixed shapes of a model
        self.calls[frozen_key] = call
        return call


def _layout(found: Any, ctx: Context) -> Layout | None:
    if found is None or type(found) is Layout:
        return found
    dtype = dtypes.int64 if issubclass(found, Integral) else ctx.traits.widest_float
    return Layout(ctx, dtypes.bool_ if found in (bool, np.bool_) else dtype, (), weak=True)


def _frozen(attribute: Any) -> Any:
    if isinstance(attribute, list | tuple):
        return tuple(map(_frozen, attribute))
    return attribute.item() if isinstance(attribute, np.generic) else attribute


def _prepare_writes(call: Call, args: tuple[Any, ...], values: list[Any]) -> None:
    """Count the writes, and copy any other operand that they might change before it is read."""
    storages = [value.storage for value in values if type(value) is Blob]
    for position in call.writes:
        storage = values[position].storage
        if not args[position]._uncounted:
            storage.version += 1
        if storage.shared or storages.count(storage) > 1:
            for at, other in enumerate(values):
                if type(other) is Blob and at not in call.writes and (other.storage is storage or other.storage.shared):
                    values[at] = snapshot(other)


def snapshot(blob: Blob) -> Blob:
    """A Blob of the same layout on a copy of the memory."""
    low, high = blob.layout.reach
    flat = wrap(Blob(blob.storage, blob.layout.view((high - low,)), blob.offset + low))
    return Blob(M.Transform.dispatch((flat,)).blob.storage, blob.layout, -low)


def set_default_dtype(dtype: dtypes.DType) -> None:
    """Set the type that Python floats take."""
    dtypes.store_default_dtype(dtype)
    for function in list(Function.instances):
        function.calls = {}
