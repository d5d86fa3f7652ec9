"""ONNX's standard backend interface, through which its own tests and other tools run models here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import defs, helper, shape_inference
from onnx.backend import base

import framework as fw
from framework.onnx.errors import UnsupportedError
from framework.onnx.model import ImportedModel, load


class Prepared(base.BackendRep):
    """A loaded model that takes and gives NumPy arrays."""

    def __init__(self, model: ImportedModel, device: fw.device) -> None:
        self.model, self.device = model.to(device), device

    def run(self, inputs: Any) -> tuple[np.ndarray, ...]:
        """Run on a list of arrays, on a dict of them by name, or on one array."""
        with fw.no_grad():
            if isinstance(inputs, Mapping):
                found = self.model(**{name: self._tensor(array) for name, array in inputs.items()})
            else:
                found = self.model(*map(self._tensor, [inputs] if isinstance(inputs, np.ndarray) else inputs))
        arrays = [np.array(fw.math.download(x)) for x in (found if isinstance(found, tuple) else [found])]
        return base.namedtupledict("Outputs", [info.name for info in self.model.outputs])(*arrays)

    def _tensor(self, array: Any) -> fw.Tensor:
        return fw.math.upload(np.asarray(array), self.device)


def supports_device(device: str) -> bool:
    """Whether this machine has a device such as "CPU", "CUDA:0" or "OPENCL"."""
    names = {name for found in fw.devices.available_devices() for name in (found.type, str(found))}
    return device.lower() in names


def is_compatible(model: Any, device: str = "CPU") -> bool:
    """Whether everything that the model needs is supported."""
    try:
        load(model)
    except UnsupportedError:
        return False
    return supports_device(device)


def prepare(model: Any, device: str = "CPU", **hints: Any) -> Prepared:
    """Load a model, to run it many times. ONNX's test runner passes its tolerances as `hints`."""
    return Prepared(load(model), fw.device(device.lower()))


def run_model(model: Any, inputs: Any, device: str = "CPU") -> tuple[np.ndarray, ...]:
    """Load a model and run it once."""
    return prepare(model, device).run(inputs)


def run_node(
    node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, opset_version: int | None = None
) -> tuple[np.ndarray, ...]:
    """Run one NodeProto. `outputs_info` gives each output's dtype and shape; without it, they are inferred."""

    def described(name: str, dtype: Any, shape: Any) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    names = list(filter(None, node.output))
    outputs = [helper.make_empty_tensor_value_info(name) for name in names]
    if outputs_info is not None:
        outputs = [described(name, *info) for name, info in zip(names, outputs_info, strict=True)]
    graph = helper.make_graph(
        [node], "node", [described(name, x.dtype, x.shape) for name, x in arrays.items()], outputs
    )
    opset = helper.make_opsetid(node.domain, opset_version or defs.onnx_opset_version())
    return run_model(shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[opset])), arrays, device)
