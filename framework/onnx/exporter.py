"""Write a model as an ONNX file. Tracing it at many sizes shows which of its numbers follow a named dimension."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

import framework as fw
from framework.atomic_write import atomic_write
from framework.module import ROLES, Module, Parameter
from framework.onnx import forms
from framework.onnx.errors import ExportError
from framework.onnx.merging import MismatchError, merge
from framework.onnx.model import ImportedModel
from framework.onnx.tracing import CHANGES_STATE, Trace, tensors_in, trace
from framework.onnx.writer import IR_VERSION, OPSET, Value, Writer, same, varies
from framework.value_info import TensorType, ValueInfo

FAR_SIZES = (37, 64, 131, 300, 1031, 4099)
LEAST_OTHER_SIZES = 3  # at which a model must run, for a formula to be trusted
JOINT_TRACES = 6  # in which all named sizes change at once
MOST_INLINE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes

Sizes = dict[str, int]


def export(
    model: Callable[..., Any],
    args: Any,
    path: str | os.PathLike[str],
    inputs: Sequence[ValueInfo] | None = None,
    outputs: Sequence[ValueInfo] | None = None,
) -> None:
    """Write `model(*args)`, in evaluation mode, to an ONNX file.

    `inputs` describes the tensors in `args`, and `outputs` those that the model returns. A dimension of an input that
    has a name, or is None, stays variable. A loaded model keeps the descriptions that it came with.
    """
    args = tuple(args) if type(args) in (tuple, list) else (args,)
    examples, path = list(tensors_in(args)), Path(path)
    owner = _module_behind(model)
    if isinstance(owner, ImportedModel):
        inputs, outputs = inputs or owner.inputs, outputs or (None if inputs else owner.outputs)
    inputs = _described("input", inputs, [TensorType(x.dtype, x.shape) for x in examples])
    named: Sizes = {}
    for info, tensor in zip(inputs, examples, strict=True):
        info.check(tensor, named)
    weights = dict([*owner.named_parameters(), *owner.named_buffers()])
    graph = _Prober(model, owner, args, inputs, weights).merged()
    proto = _written(graph, inputs, outputs, weights, type(owner).__name__)
    _save(proto, path)


def _module_behind(model: Any) -> Module:
    """The module itself, the one that was compiled or whose method this is, or else an empty one."""
    while not isinstance(model, Module | None):
        model = getattr(model, "__wrapped__", getattr(model, "__self__", None))
    return Module() if model is None else model


def _described(kind: str, given: Sequence[ValueInfo] | None, found: list[TensorType]) -> list[ValueInfo]:
    if given is None:
        return [ValueInfo(f"{kind}_{at}" if found[1:] else kind, each) for at, each in enumerate(found)]
    if not isinstance(given, list | tuple) or not all(isinstance(info, ValueInfo) for info in given):
        raise TypeError(f"{kind}s must be a list of fw.ValueInfo, got {given!r}")
    if len(given) != len(found):
        raise ValueError(f"{len(given)} {kind}s are described, but the model has {len(found)}; describe each tensor")
    return list(given)


class _Prober:
    """Traces one model at the example's sizes, and at others."""

    def __init__(self, model: Any, owner: Module, args: Any, inputs: list[ValueInfo], weights: dict[str, Any]) -> None:
        self.model, self.owner, self.args, self.weights = model, owner, args, weights
        self.shapes: list[list[int | str]] = []
        self.example: Sizes = {}
        for info, tensor in zip(inputs, tensors_in(args), strict=True):
            if info.type.shape is None:
                raise ValueError(f"export needs the number of dimensions of {info}; give it a shape")
            shape = [f"{info.name}[{axis}]" if size is None else size for axis, size in enumerate(info.type.shape)]
            self.example |= {name: size for name, size in zip(shape, tensor.shape, strict=True) if type(name) is str}
            self.shapes.append(shape)
        self.traces = [self._trace(self.example), self._trace(self.example)]
        if self.traces[0].written & self.traces[1].written - {x.blob.storage for x in owner.parameters()}:
            raise ExportError(CHANGES_STATE.format("a tensor that outlives the call"))

    def _trace(self, sizes: Sizes) -> Trace:
        """Whatever the call stores on the modules is undone, so that each trace starts alike and leaves no mark."""
        with ExitStack() as stack:
            for module in self.owner.modules():
                kept = {name: dict(value) if name in ROLES else value for name, value in vars(module).items()}
                stack.callback(vars(module).update, kept)
                stack.callback(vars(module).clear)
            self.owner.eval()
            shapes = [[sizes[size] if isinstance(size, str) else size for size in shape] for shape in self.shapes]
            return trace(self.model, self.args, shapes, self.weights)

    def _probe(self, changes: Sizes) -> Exception | None:
        """Add a trace at other sizes, or give the error by which the model rejects them."""
        try:
            found = self._trace(self.example | changes)
        except ExportError:
            raise
        except Exception as error:
            return error
        try:
            merge([self.traces[0], found])
        except MismatchError as error:
            raise ExportError(
                f"the model does something else with {changes} than with {self.example}: {error}. It uses a named "
                "size as a plain integer, as in a Python loop, an `if` or a squeeze() of all axes. Avoid that, or "
                "give that dimension a fixed size"
            ) from None
        self.traces.append(found)
        return None

    def merged(self) -> Trace:
        try:
            merge(self.traces)
        except MismatchError as how:
            raise ExportError(f"two calls of the model with the same arguments differ: {how}") from None
        accepted = {}
        for name, size in self.example.items():
            near = {*range(1, 9), size // 2, *range(size - 2, size + 5), 2 * size, 3 * size, 4 * size, 9 * size}
            errors = {n: self._probe({name: n}) for n in sorted(near.union(FAR_SIZES)) if n > 0 and n != size}
            accepted[name] = [n for n, error in errors.items() if error is None and n in near and n > 1]
            if len(accepted[name]) < LEAST_OTHER_SIZES:
                error = next(filter(None, errors.values()))
                raise ExportError(
                    f"the size '{name}' cannot stay variable: the model has it as the plain integer {size}, and at "
                    f"other sizes it fails with: {error}. Give that dimension a fixed size, or change the model"
                ) from error
        rng = random.Random(0)
        for _ in range(JOINT_TRACES * (len(accepted) > 1)):
            self._probe({name: rng.choice(sizes) for name, sizes in accepted.items()})
        return merge(self.traces)


def _type_of(value: Value, named: dict[str, Any]) -> TensorType:
    def dimension(size: Any) -> Any:
        return next((name for name in named if same([named[name]], [size])), None) if varies(size) else size

    return TensorType(value.dtype, list(map(dimension, value.shape)))


def _check_output(info: ValueInfo, value: Value, named: dict[str, Any]) -> ValueInfo:
    found = _type_of(value, named)
    if info.type.shape is None:  # A file must state the rank.
        info = ValueInfo(info.name, TensorType(info.type.dtype, found.shape), info.doc_string, metadata=info.metadata)
    pairs = zip(info.type.shape or (), value.shape, strict=False)
    stated = [size if x is None else named.setdefault(x, size) if isinstance(x, str) else x for x, size in pairs]
    if info.type.dtype is not value.dtype or len(info.type.shape or ()) != len(stated) or not same(stated, value.shape):
        raise ExportError(f"the output {info} is really of type {found}; correct its ValueInfo, or the model")
    return info


def _written(graph: Any, inputs: list[ValueInfo], outputs: Any, weights: dict[str, Any], title: str) -> Any:
    if not graph.outputs:
        raise ExportError("the model returns no tensor; it must return one, or tuples, lists or dicts of them")
    pairs = (zip(info.type.shape or (), x.shape, strict=True) for info, x in zip(inputs, graph.inputs, strict=True))
    named = {name: size for pair in pairs for name, size in pair if isinstance(name, str)}
    outputs = _described("output", outputs, [_type_of(value, named) for value in graph.outputs])
    outputs = [_check_output(info, value, named) for info, value in zip(outputs, graph.outputs, strict=True)]
    taken = [info.name for info in inputs + outputs]
    if len(set(taken)) < len(taken):
        raise ValueError(f"every input and output needs a name of its own, got {taken}")

    prefix = "/"
    while any(name.startswith(prefix) for name in (*taken, *weights)):
        prefix += "/"
    w = Writer(prefix)
    initializers: list[Any] = []
    for info, value in zip(inputs, graph.inputs, strict=True):
        w.define(value, info.name)
    used = {*graph.outputs, *(x for step in graph.steps for x in step.operands if isinstance(x, Value))}
    for step in graph.steps:
        key, array = step.attributes.get("name"), step.attributes.get("array")
        if step.function:
            names = forms.write(w, step.function, step.results, step.operands, step.attributes)
        elif isinstance(array, tuple):  # made from Python numbers, some of which vary
            names = [w.reshape(w.vector(array, step.results[0].dtype), step.results[0].shape)]
        else:
            names = [key if key and key not in taken else f"{prefix}{key or len(initializers)}"]
            initializers.append(numpy_helper.from_array(fw.math.download(weights[key]) if key else array, names[0]))
            trainable = isinstance(weights.get(key), Parameter)
            initializers[-1].metadata_props.add(key="trainable", value=str(trainable).lower())
        if not used.isdisjoint(step.results[len(names) :]):
            raise ExportError(f"the model uses a result of {step.name} that is kept only for its gradient")
        for value, name in zip(step.results, names, strict=False):
            w.define(value, name)
    ends = [helper.make_node("Identity", [x.name], [info.name]) for info, x in zip(outputs, graph.outputs, strict=True)]
    described = ([info.to_proto() for info in infos] for infos in (inputs, outputs))
    proto = helper.make_model(
        helper.make_graph(_needed([*w.nodes, *ends], taken), title, *described),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fusegrad",
        producer_version=fw.__version__,
    )
    proto.graph.initializer.extend(initializers)
    return proto


def _needed(nodes: list[Any], outputs: list[str]) -> list[Any]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            kept.append(node)
    return kept[::-1]


def _save(proto: Any, path: Path) -> None:
    """Weights too large for one file go to a second one beside it."""
    with ExitStack() as stack:
        draft = stack.enter_context(atomic_write(path))
        if sum(len(tensor.raw_data) for tensor in proto.graph.initializer) > MOST_INLINE_BYTES:
            beside = path.with_name(f"{path.name}.data")
            file = stack.enter_context(stack.enter_context(atomic_write(beside)).open("wb"))
            for tensor in proto.graph.initializer:
                onnx.external_data_helper.set_external_data(tensor, beside.name, file.tell(), len(tensor.raw_data))
                file.write(tensor.raw_data)
                tensor.ClearField("raw_data")
        draft.write_bytes(proto.SerializeToString())
