"""Turn an ONNX file into plain nodes and arrays, refusing one that is damaged or inconsistent."""

from __future__ import annotations

import copy
import os
from collections import ChainMap
from math import prod
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import defs, numpy_helper, shape_inference

from framework import dtypes
from framework.devices.blob import MOST_AXES, MOST_ELEMENTS
from framework.onnx.errors import InvalidModelError, UnsupportedError
from framework.onnx.nodes import Graph, Node
from framework.onnx.validation import STANDARD, check_growth, entry_name, expanded
from framework.value_info import ValueInfo

OLDEST_OPSET = 7
MOST_INFERRED_ELEMENTS = 1024  # shape inference reads only small tensors, and cannot take a model beyond 2 GB
_PLAIN_CONSTANTS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}
_COMPLAINTS = (
    DecodeError,
    onnx.checker.ValidationError,
    shape_inference.InferenceError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)

Scope = ChainMap[str, str]  # from the file's names to our own


class Reader:
    """The contents of one model. Every value gets a name of its own, even where two subgraphs use the same."""

    def __init__(self, source: Any) -> None:
        if not isinstance(source, str | os.PathLike | onnx.ModelProto):
            raise TypeError(f"load takes the path of an ONNX file, or an onnx.ModelProto, got {type(source).__name__}")
        self.weights: dict[str, np.ndarray] = {}  # initializers
        self.constants: dict[str, np.ndarray] = {}
        self.trainable: dict[str, bool] = {}  # where the file says so
        self.lacking: list[str] = []  # what cannot be represented here
        self._names: set[str] = set()
        self._large: dict[str, np.ndarray] = {}
        try:
            self._read(self._parse(source))
        except UnsupportedError:
            raise
        except _COMPLAINTS as error:
            what = "the model" if isinstance(source, onnx.ModelProto) else source
            raise InvalidModelError(f"cannot load {what}: it is cut off, damaged or inconsistent. {error}") from None

    @staticmethod
    def _parse(source: Any) -> Any:
        if not isinstance(source, onnx.ModelProto):
            model = onnx.load(source, format="protobuf")  # It refuses weight files outside the model's folder.
            check_growth(model)
            return model
        check_growth(source)
        return copy.deepcopy(source)

    def _read(self, model: Any) -> None:
        self.opsets = {"" if each.domain in STANDARD else each.domain: each.version for each in model.opset_import}
        if not self.opsets or not model.graph.output:
            raise ValueError("It has no operator set, or no graph with outputs.")
        newest = defs.onnx_opset_version()
        if not OLDEST_OPSET <= self.opsets.get("", newest) <= newest:
            raise UnsupportedError(
                f"the model uses opset {self.opsets['']}, and opsets {OLDEST_OPSET} to {newest} can be loaded; "
                "convert it with onnx.version_converter, or upgrade onnx"
            )
        stored = {tensor.name for tensor in model.graph.initializer}  # Old files list weights as inputs too.
        self.inputs = self._described([each for each in model.graph.input if each.name not in stored])
        self.outputs = self._described(model.graph.output)
        for tensor in model.graph.initializer:
            if prod(tensor.dims[: MOST_AXES + 1]) > MOST_INFERRED_ELEMENTS:
                self._large[tensor.name] = self._array(tensor)
                for field in ("raw_data", "float_data", "double_data", "int32_data", "int64_data"):
                    tensor.ClearField(field)
        self.graph = self._graph(expanded(model, self.opsets).graph, ChainMap({"": ""}))

    def _described(self, protos: Any) -> list[ValueInfo]:
        described = []
        for proto in protos:
            try:
                described.append(ValueInfo.from_proto(proto))
            except TypeError as error:
                self.lacking.append(str(error))
        return described

    def _array(self, tensor: Any) -> np.ndarray:
        if tensor.data_location == tensor.EXTERNAL:
            raise ValueError(f"The weight '{tensor.name}' is in another file; load the model by its path.")
        if not tensor.data_type or min(tensor.dims, default=0) < 0:
            raise ValueError(f"The tensor '{tensor.name}' has no element type, or a negative size.")
        try:
            array = numpy_helper.to_array(tensor)
        except ValueError as error:
            raise ValueError(f"The data of '{tensor.name}' does not fit its shape: {error}") from None
        if array.dtype.name not in dtypes.BY_NAME:
            self.lacking.append(f"tensors of {array.dtype.name}")
        if array.ndim > MOST_AXES or prod(size or 1 for size in array.shape) > MOST_ELEMENTS:
            raise ValueError(f"The tensor '{tensor.name}' has too many axes, or too large ones: {array.shape}.")
        return array

    def _define(self, name: str, scope: Scope) -> str:
        if name:
            scope[name] = name
            while scope[name] in self._names:
                scope[name] += f"'{len(self._names)}"
            self._names.add(scope[name])
        return scope[name]

    def _graph(self, proto: Any, outer: Scope) -> Graph:
        scope, stored = outer.new_child(), {tensor.name for tensor in proto.initializer}
        if proto.sparse_initializer:
            raise UnsupportedError("the model has sparse weights, which cannot be loaded; store them densely")
        inputs = [self._define(each.name, scope) for each in proto.input if each.name not in stored]
        for tensor in proto.initializer:
            name = self._define(tensor.name, scope)
            self.weights[name] = self._large[name] if name in self._large else self._array(tensor)
            if stated := [each.value for each in tensor.metadata_props if each.key == "trainable"]:
                self.trainable[name] = stated == ["true"]
        nodes = []
        for node in proto.node:
            attributes = {each.name: self._attribute(each, scope) for each in node.attribute}
            operands, outputs = [scope[name] for name in node.input], [self._define(x, scope) for x in node.output]
            if entry_name(node) == "Constant" and len(attributes) == 1 and {*attributes} < {"value", *_PLAIN_CONSTANTS}:
                ((kind, value),) = attributes.items()
                self.constants[outputs[0]] = np.asarray(value, _PLAIN_CONSTANTS.get(kind))
            else:
                opset = self.opsets.get("" if node.domain in STANDARD else node.domain, 0)
                nodes.append(Node(entry_name(node), operands, outputs, attributes, opset))
        return Graph(nodes, inputs, [scope[each.name] for each in proto.output])

    def _attribute(self, proto: Any, scope: Scope) -> Any:
        value = onnx.helper.get_attribute_value(proto)
        readers: dict[int, Any] = {
            proto.STRING: bytes.decode,
            proto.STRINGS: lambda texts: [text.decode() for text in texts],
            proto.TENSOR: self._array,
            proto.GRAPH: lambda graph: self._graph(graph, scope),
        }
        return readers[proto.type](value) if proto.type in readers else value
