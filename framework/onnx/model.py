"""Load an ONNX file as a Module whose weights are Parameters."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np

from framework import math as M
from framework.devices import get_default_device
from framework.dtypes import float32, from_numpy
from framework.module import Module, Parameter
from framework.onnx.errors import UnsupportedError
from framework.onnx.nodes import Node
from framework.onnx.operators.entries import ON_HOST, Operator
from framework.onnx.patterns import recognise
from framework.onnx.plan import HostMath, Plan
from framework.onnx.reader import Reader
from framework.onnx.validation import MOST_NESTING
from framework.value_info import ValueInfo


def load(path: str | os.PathLike[str] | Any) -> ImportedModel:
    """Read an ONNX file, or an `onnx.ModelProto`, as a Module on the default device."""
    return ImportedModel(Reader(path))


def _operators(file: Reader) -> dict[Node, Operator]:
    operators, lacking = {}, list(file.lacking)
    for node in file.graph.all_nodes():
        try:
            operators[node] = Operator(node)
        except UnsupportedError as error:
            lacking.append(str(error))
    if lacking:
        raise UnsupportedError(
            f"the model needs what is not supported: {'; '.join(sorted(set(lacking)))}. "
            'An operator can be added with fw.Registry.get("onnx").register(name)'
        )
    return operators


def _settings(file: Reader, operators: dict[Node, Operator]) -> set[str]:
    """The values that only give sizes, axes or scales to operators."""
    varying = {name for graph in file.graph.graphs() for name in graph.inputs}
    for node in operators:
        if not node.reads_only_shape and (node.subgraphs or varying.intersection(node.inputs)):
            varying.update(filter(None, node.outputs))
    settings: set[str] = set()
    for node, operator in reversed(operators.items()):
        is_setting = not node.reads_only_shape and not settings.isdisjoint(node.outputs)
        pairs = zip(node.inputs, operator.roles, strict=True)
        settings.update(
            name for name, role in pairs if name and name not in varying and (is_setting or role in ON_HOST)
        )
    return settings


class ImportedModel(Module):
    """An ONNX graph. Call it with its `inputs`, by position or by name; several `outputs` come as a tuple."""

    def __init__(self, file: Reader) -> None:
        super().__init__()
        self.inputs: list[ValueInfo] = file.inputs
        self.outputs: list[ValueInfo] = file.outputs
        settings = _settings(file, _operators(file))
        weights: dict[str, np.ndarray] = {}
        constants = file.constants
        for name, array in file.weights.items():
            is_weight = array.ndim and from_numpy(array.dtype).is_floating_point and name not in settings
            (weights if is_weight or name in file.trainable else constants)[name] = array
        for graph in file.graph.graphs():
            recognise(graph, weights, constants)
        self._plan = Plan(file.graph, HostMath(file.graph, _operators(file), constants))

        self._places: dict[str, tuple[Module, str]] = {}
        self._dtype = next((from_numpy(x.dtype) for x in weights.values() if x.dtype.kind not in "biu"), float32)
        device = get_default_device()
        # It follows .to(), and so tells the device and floating-point type even of a model without weights.
        self.register_buffer("_marker", M.Empty((0,), self._dtype, device), persistent=False)
        statistics = {
            name for node in file.graph.all_nodes() if node.op == "BatchNormalization" for name in node.inputs[3:]
        }
        for name, array in weights.items():
            tensor, (owner, key) = M.upload(array, device), self._place(name, name)
            is_trainable = name not in statistics and np.isfinite(array).all()  # Infinities make it a mask.
            if file.trainable.get(name, is_trainable) and tensor.is_floating_point():
                owner.register_parameter(key, Parameter(tensor))
            else:
                owner.register_buffer(key, tensor)
        for number, name in enumerate(sorted(set(self._plan.captured) - set(weights))):
            owner, key = self._place(name, f"_constant{number}")
            owner.register_buffer(key, M.upload(constants[name], device), persistent=False)

    def _place(self, name: str, path: str) -> tuple[Module, str]:
        """Choose where a tensor lives. Dots make submodules, so that the state dict has the file's names."""
        owner: Module = self
        *parents, key = [part.replace(".", "_") or "_" for part in path.split(".", MOST_NESTING)]
        for part in parents:
            while hasattr(owner, part) and part not in owner._modules:
                part += "_"
            if part not in owner._modules:
                owner.add_module(part, Module())
            owner = owner._modules[part]
        while hasattr(owner, key):
            key += "_"
        self._places[name] = owner, key
        return owner, key

    def extra_repr(self) -> str:
        return "\n".join([*(f"input {each}" for each in self.inputs), *(f"output {each}" for each in self.outputs)])

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        inputs, device, dtype = self._in_order(args, kwargs), self._marker.device, self._marker.dtype
        retyping = None if dtype is self._dtype else (self._dtype, dtype)
        sizes: dict[str, int] = {}
        for info, tensor in zip(self.inputs, inputs, strict=True):
            if retyping and info.type.dtype is self._dtype:
                info = replace(info, type=replace(info.type, dtype=dtype))
            info.check(tensor, sizes)
            if tensor.device != device:
                raise RuntimeError(f"expected {info} on {device}, like the model, got {tensor.device}; use .to()")
        tensors = {name: vars(owner)[key] for name, (owner, key) in self._places.items()}
        outputs = self._plan.run(tensors, device, retyping, *inputs)
        # The caller may write to a result, which must not change the model.
        own = {tensor.blob.storage for tensor in tensors.values()}
        outputs = [output.clone() if output.blob.storage in own else output for output in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        rest = [info.name for info in self.inputs[len(args) :]]
        if len(args) > len(self.inputs) or kwargs.keys() != set(rest):
            raise TypeError(
                f"the model takes the inputs {'; '.join(map(str, self.inputs))}. "
                f"It got {len(args)} by position, and {list(kwargs)} by name"
            )
        return [*args, *(kwargs[name] for name in rest)]
