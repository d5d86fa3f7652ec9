"""Write a model as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

import framework as fw
from framework.atomic_write import atomic_write
from framework.dim import varies
from framework.module import ROLES, Module, Parameter
from framework.onnx import forms
from framework.onnx.branches import for_all_sizes, may_be_equal, refusal
from framework.onnx.errors import ExportError
from framework.onnx.model import ImportedModel
from framework.onnx.sizes import key_of
from framework.onnx.tracing import CHANGES_STATE, Trace, tensors_in, trace
from framework.onnx.writer import IR_VERSION, OPSET, Value, VariableSettingError, Writer
from framework.value_info import TensorType, ValueInfo

MOST_INLINE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes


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
    named: dict[str, int] = {}
    for info, tensor in zip(inputs, examples, strict=True):
        info.check(tensor, named)
    weights = dict([*owner.named_parameters(), *owner.named_buffers()])
    graph = _traced(model, owner, args, inputs, weights)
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


def _traced(model: Any, owner: Module, args: Any, inputs: list[ValueInfo], weights: dict[str, Any]) -> Trace:
    shapes: list[list[Any]] = []
    example: dict[str, int] = {}
    for info, tensor in zip(inputs, tensors_in(args), strict=True):
        if info.type.shape is None:
            raise ValueError(f"export needs the number of dimensions of {info}; give it a shape")
        shapes.append([f"{info.name}[{axis}]" if size is None else size for axis, size in enumerate(info.type.shape)])
        example |= {name: size for name, size in zip(shapes[-1], tensor.shape, strict=True) if type(name) is str}
    if 0 in example.values():
        raise ValueError(f"export needs an example in which every variable size is at least 1, got {example}")

    def call(sizes: dict[str, Any]) -> Trace:
        """Whatever the call stores on the modules is undone, so that each one starts alike and leaves no mark."""
        with ExitStack() as stack:
            for module in owner.modules():
                kept = {name: dict(value) if name in ROLES else value for name, value in vars(module).items()}
                stack.callback(vars(module).update, kept)
                stack.callback(vars(module).clear)
            owner.eval()
            return trace(model, args, [[sizes.get(size, size) for size in shape] for shape in shapes], weights)

    first, second = call(example), call(example)
    if first.written & second.written - {x.blob.storage for x in owner.parameters()}:
        raise ExportError(CHANGES_STATE.format("a tensor that outlives the call"))
    if first != second:
        raise ExportError("two calls of the model with the same arguments differ; pass what changes as an input")
    return for_all_sizes(call, example) if example else first


def _type_of(value: Value, named: dict[str, Any]) -> TensorType:
    names = {key_of(size): name for name, size in named.items()}
    return TensorType(value.dtype, [names.get(key_of(size)) if varies(size) else size for size in value.shape])


def _check_output(info: ValueInfo, value: Value, named: dict[str, Any]) -> ValueInfo:
    found = _type_of(value, named)
    if info.type.shape is None:  # A file must state the rank.
        info = ValueInfo(info.name, TensorType(info.type.dtype, found.shape), info.doc_string, metadata=info.metadata)
    pairs = zip(info.type.shape or (), value.shape, strict=False)
    stated = [size if x is None else named.setdefault(x, size) if isinstance(x, str) else x for x, size in pairs]
    fits = len(info.type.shape or ()) == len(value.shape) and all(map(may_be_equal, stated, value.shape))
    if info.type.dtype is not value.dtype or not fits:
        raise ExportError(f"the output {info} is really of type {found}; correct its ValueInfo, or the model")
    return info


def _written(graph: Trace, inputs: list[ValueInfo], outputs: Any, weights: dict[str, Any], title: str) -> Any:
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
        value.name = info.name
        w.measure(value)
    used = {*graph.outputs, *(x for step in graph.steps for x in step.operands if isinstance(x, Value))}
    for step in graph.steps:
        key, array = step.attributes.get("name", ""), step.attributes.get("array")
        if step.function:
            try:
                names = forms.write(w, step.function, step.results, step.operands, step.attributes)
            except VariableSettingError as error:
                (size,) = error.args
                what = f"{step.function.name} has the setting `{size}`, which ONNX needs as a plain number"
                raise refusal(size.names, step.line, what) from None
        else:
            names = [key if key and key not in taken else f"{prefix}{key or len(initializers)}"]
            initializers.append(numpy_helper.from_array(fw.math.download(weights[key]) if key else array, names[0]))
            trainable = isinstance(weights.get(key), Parameter)
            initializers[-1].metadata_props.add(key="trainable", value=str(trainable).lower())
        if not used.isdisjoint(step.results[len(names) :]):
            raise ExportError(f"the model uses a result of {step.function.name} that is kept only for its gradient")
        for value, name in zip(step.results, names, strict=False):
            value.name = name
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
