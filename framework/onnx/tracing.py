"""Call a model once without computing anything, and note its math calls as steps that never write in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from framework import math as M
from framework.devices import Blob, Layout, Storage
from framework.dim import varies
from framework.math.copies import Number
from framework.math.dispatch import Call, listening, modes
from framework.math.operand import Operand, wrap
from framework.math.records import Composite, View
from framework.math.source_lines import Line, users_line
from framework.module import Parameter
from framework.onnx.errors import ExportError
from framework.onnx.forms import FIRST_RESULT_ONLY, has_form
from framework.onnx.rewrites import REWRITES
from framework.onnx.sizes import key_of
from framework.onnx.writer import Value, same

CHANGES_STATE = (
    "the model changes {} in place, which an ONNX graph cannot do. Running statistics and random numbers are such "
    "state: export the model in evaluation mode, and pass any noise or other state as an input"
)


@dataclass(eq=False)
class Step:
    """A math call on Values, numbers and Nones. Without a function, it brings in a weight or a constant."""

    function: Any
    operands: list[Any]
    attributes: dict[str, Any]
    results: list[Value]
    line: Line


@dataclass(eq=False)
class Trace:
    inputs: list[Value]
    steps: list[Step] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    written: set[Storage] = field(default_factory=set)  # of tensors that no math call made

    def __eq__(self, other: Any) -> bool:
        return self._outline() == other._outline()  # type: ignore[no-any-return]

    def _outline(self) -> Any:
        values = [*self.inputs, *(result for step in self.steps for result in step.results)]
        places = {value: (at, value.dtype, *map(key_of, value.shape)) for at, value in enumerate(values)}

        def outline(part: Any) -> Any:
            if isinstance(part, tuple | list):
                return list(map(outline, part))
            if isinstance(part, np.ndarray):
                return part.tobytes()
            return places[part] if isinstance(part, Value) else key_of(part) if part == part else "NaN"

        steps = [(step.function, step.operands, [*step.attributes.values()]) for step in self.steps]
        return outline([steps, self.outputs])


def _value_of(blob: Blob) -> Value:
    return Value(blob.layout.dtype, blob.layout.shape, blob.layout.weak)


def _follows_inputs(part: Any) -> bool:
    if isinstance(part, Blob):
        return part.storage.tape is _Unknown or _follows_inputs((part.layout.shape, part.layout.strides, part.offset))
    return any(map(_follows_inputs, part)) if isinstance(part, tuple | list) else varies(part)


class _Unknown:
    """Stands as the tape of every storage whose content depends on the inputs."""

    @staticmethod
    def flush() -> NoReturn:
        raise ExportError(
            "the model reads a value that depends on its inputs (`if tensor`, item(), indexing by a mask, ...), and "
            "the graph would hold only this example's choice; express the choice with fw.where"
        )


class _Deferred:
    """The tape while tracing. It runs the calls that do not depend on the inputs, and only if a result is read."""

    def __init__(self) -> None:
        self.waiting: list[tuple[Call, Sequence[Any], list[Blob]]] = []
        self.touched: set[Storage] = set()
        self.sharing: dict[Storage, set[Storage]] = {}  # with those that are the same memory at some sizes

    def may_share(self, source: Storage, copy: Storage) -> None:
        self.sharing[copy] = self.sharing.setdefault(source, {source})
        self.sharing[copy].add(copy)

    def append(self, call: Call, operands: Sequence[Any]) -> list[Blob]:
        tape = _Unknown if _follows_inputs((operands, call.attributes)) else self
        results = [Blob(Storage(layout.nbytes), layout) for layout in call.outputs]
        for blob in (*results, *(operands[position] for position in call.writes)):
            blob.storage.tape = tape
            self.touched.add(blob.storage)
        if tape is self:
            self.waiting.append((call, operands, results))
        return results

    def flush(self) -> None:
        unknown = [storage for storage in self.touched if storage.tape is _Unknown]
        for storage in self.touched:
            storage.tape = None
        for call, operands, results in self.waiting:
            for result, computed in zip(results, call.run(operands), strict=True):
                computed.storage.move_to(result.storage)
        self.waiting = []
        for storage in unknown:
            storage.tape = _Unknown

    def notice(self, event: str, constant: Any = None) -> None:
        """Uploads become constants, and reads announce themselves through `flush`."""

    def before_check(self, index: Blob, check: Callable[[], None]) -> None:
        """Runtimes check indices themselves."""


def tensors_in(value: Any) -> Iterator[Any]:
    """The tensors in nested tuples, lists and dicts, in order."""
    if isinstance(value, Operand):
        yield value
    elif isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)


def with_tensors(value: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(value, dict):
        return {key: with_tensors(part, tensors) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([with_tensors(part, tensors) for part in value])
    return next(tensors) if isinstance(value, Operand) else value


def trace(model: Callable[..., Any], args: Any, shapes: Sequence[Any], weights: dict[str, Any]) -> Trace:
    """Trace `model(*args)` with the tensors of `args` in these shapes. `weights` has its parameters and buffers."""
    layouts = [Layout(x.device.ctx, x.dtype, shape) for x, shape in zip(tensors_in(args), shapes, strict=True)]
    inputs = [wrap(Blob(Storage(layout.nbytes, _Unknown), layout)) for layout in layouts]
    tracer = _Tracer(inputs, weights)
    try:
        with modes(tape=tracer.tape, grad_enabled=False, listeners=[tracer]):
            returned = model(*with_tensors(args, iter(inputs)))
            tracer.trace.outputs = [tracer.result_of(x.blob) for x in tensors_in(returned)]
    finally:
        for storage in tracer.trace.written:
            storage.tape = None
    needed, kept = set(tracer.trace.outputs), []
    for step in reversed(tracer.trace.steps):
        if needed.intersection(step.results):
            needed.update(x for x in step.operands if isinstance(x, Value))
            kept.append(step)
    tracer.trace.steps = kept[::-1]
    return tracer.trace


@dataclass
class _Viewing:
    """How a view was made: it is result `index` of `function(parent, *attributes)`."""

    function: Any
    parent: Blob
    attributes: tuple[Any, ...]
    index: int

    def of(self, x: Operand) -> Any:
        found = (M.reshape if self.function is M.Reshape else self.function)(x, *self.attributes)
        return found[self.index] if isinstance(found, tuple) else found


class _Tracer:
    """The listener. A write gives its tensor a new Value, and makes the views of that tensor find theirs anew."""

    def __init__(self, inputs: list[Operand], weights: dict[str, Any]) -> None:
        self.results = {x.blob: _value_of(x.blob) for x in inputs}
        self.trace, self.weights = Trace(list(self.results.values())), weights
        self.names = {tensor.blob: name for name, tensor in weights.items()}
        self.views: dict[Blob, _Viewing] = {}
        self.views_by_storage: dict[Storage, list[Blob]] = {}  # those that have a Value
        self.stored: set[Storage] = set()
        self.writes, self.tape = 0, _Deferred()
        self.doubtful: dict[Storage, Line] = {}  # those that the write at this line changes only at some sizes

    def result_of(self, blob: Blob) -> Value:
        if blob.storage in self.doubtful:
            raise ExportError(
                f"the write in place at {self.doubtful[blob.storage]} may change a second tensor that the model uses "
                "later, since reshape() and contiguous() copy at some sizes and not at others; call clone() first"
            )
        if blob in self.results:
            return self.results[blob]
        if blob in self.views:
            with modes(listeners=[self]):
                self.results[blob] = self.result_of(self.views[blob].of(wrap(self.views[blob].parent)).blob)
            self.views_by_storage.setdefault(blob.storage, []).append(blob)
        elif blob.storage.tape is _Unknown:
            raise ExportError("the model uses a gradient, or a tensor that an earlier call of it left behind")
        else:
            source = {"name": self.names[blob]} if blob in self.names else {"array": np.array(M.download(wrap(blob)))}
            self.stored.add(blob.storage)
            self._note(None, [], source, [blob])
        return self.results[blob]

    def _note(self, function: Any, operands: list[Any], attributes: dict[str, Any], blobs: list[Blob]) -> None:
        results = list(map(_value_of, blobs))
        self.results.update(zip(blobs, results, strict=True))
        self.trace.steps.append(Step(function, operands, attributes, results, users_line()))

    def __call__(self, function: Any, args: tuple[Any, ...]) -> Any:
        if function is M.Assign:
            return self._assign(*args)
        count, writes = len(args) - len(function.attributes), self.writes
        operands, attributes = args[:count], function.named(args[count:])
        given = [self.result_of(x.blob) if isinstance(x, Operand) else x for x in operands]
        is_whole = has_form(function, operands, attributes) or not (
            function.name in REWRITES or isinstance(function, Composite)
        )
        pieces = None
        if not is_whole or function.name in FIRST_RESULT_ONLY:
            pieces = self._in_pieces(function, operands, attributes)
            # Attention's own definition cuts a long sequence into blocks, which a variable one does not allow.
            if function is M.Attention or (self.writes != writes and not is_whole):
                return pieces
        returned = function.dispatch(args)  # Results keep the strides and the aliasing that they always have.
        blobs = [x.blob for x in tensors_in(returned)]
        if pieces is not None:
            self.results.update(zip(blobs, [self.result_of(x.blob) for x in tensors_in(pieces)], strict=True))
        if _is_identity(function, operands, attributes, blobs):
            self.results[blobs[0]] = given[0]
        elif is_whole:
            self._note(function, given, attributes, blobs if pieces is None else blobs[:1])
        if isinstance(function, View):
            self.views.update({x: _Viewing(function, args[0].blob, args[1:], at) for at, x in enumerate(blobs)})
            self.views_by_storage.setdefault(args[0].blob.storage, []).extend(blobs)
        return returned

    def _in_pieces(self, function: Any, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
        with listening(self):
            if function.name in REWRITES:
                return REWRITES[function.name](*operands, **attributes)
            device = next((x.device for x in operands if isinstance(x, Operand)), attributes.get("device"))
            tensors = [x if x is None or isinstance(x, Operand) else Number(x, device) for x in operands]
            return function.definition(*tensors, **attributes)

    def _assign(self, target: Operand, value: Any) -> None:
        base, chain = target.blob, []
        self.result_of(base)
        while base in self.views:
            chain.append(self.views[base])
            base = chain[-1].parent
        # A parameter may be constrained before its use, as Embedding's max_norm does. The graph then does that too.
        if base in self.names and not isinstance(self.weights[self.names[base]], Parameter):
            raise ExportError(CHANGES_STATE.format(f"'{self.names[base]}'"))
        if base.storage in self.stored:
            self.trace.written.add(base.storage)
        with listening(self):
            updated = self.result_of(_overwritten(wrap(base), chain[::-1], target, value).blob)
        M.Assign.dispatch((target, value))
        for view in self.views_by_storage.pop(base.storage, ()):
            self.results.pop(view, None)
        self.results[base], self.writes = updated, self.writes + 1
        self.doubtful |= {other: users_line() for other in self.tape.sharing.get(base.storage, ())}
        self.doubtful.pop(base.storage, None)


def _is_identity(function: Any, operands: Sequence[Any], attributes: dict[str, Any], blobs: list[Blob]) -> bool:
    if function not in (M.Transform, M.CastCopy, M.Reshape, M.Slice) or not isinstance(operands[0], Operand):
        return False
    before, after = operands[0].blob.layout, blobs[0].layout
    is_alike = (before.dtype, before.weak) == (after.dtype, after.weak) and same(before.shape, after.shape)
    return is_alike and (function is not M.Slice or same([attributes["step"]], [1]))


def _overwritten(base: Operand, chain: list[_Viewing], target: Operand, value: Any) -> Any:
    """A copy of `base` in which `target`, its view through `chain`, holds `value`."""
    if not isinstance(value, Operand):
        value = M.Set(value, (), target.dtype, target.device)
    value = M.reshape(M.CastCopy(value, target.dtype), value.shape[max(value.ndim - target.ndim, 0) :])
    value, count = M.Expand(value, target.shape), base.blob.layout.numel
    if all(viewing.function is M.Reshape for viewing in chain):
        return M.reshape(value, base.shape)
    places = M.Reshape(M.Iota(count, base.device), base.shape)
    for viewing in chain:
        if viewing.function is M.AsStrided and not base.blob.layout.is_contiguous:
            raise ExportError("a write to a diagonal or as_strided view needs a contiguous base; call contiguous()")
        places = viewing.of(places)
    flat = (target.blob.layout.numel,)
    result = M.Scatter(M.reshape(base, (count,)), M.reshape(places, flat), M.reshape(value, flat), 0, "set")
    return M.reshape(result, base.shape)
