"""Run a loaded graph. Arithmetic on shapes stays on the host, so that a compiled model never reads a tensor."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from framework import math as M
from framework.devices import Device
from framework.dim import varies
from framework.dtypes import DType
from framework.jit.purity import Sealed
from framework.math.dispatch import Call, modes
from framework.onnx.errors import InvalidModelError
from framework.onnx.nodes import Graph, Node
from framework.onnx.operators.entries import ON_HOST, HostArray, Operator, Scalar
from framework.onnx.shape_math import FOLDED, as_array, run_with_dims

MOST_REMEMBERED = 256  # results of each piece of shape arithmetic
MOST_HOST_BYTES = 2**26  # for one shape or setting, and for all the constants that are folded at load time

Values = dict[str, Any]
Retyping = tuple[DType, DType] | None  # the file's floating-point type, and the one that the model was cast to


def _delivered(array: np.ndarray, role: Any) -> Any:
    return array if role == HostArray else array.tolist()


def _read(name: str, role: Any, values: Values) -> Any:
    return _delivered(_Allowance().download(values[name]), role)


class _Allowance:
    """The tape while the host computes. It runs each call at once, for as long as the results fit."""

    def __init__(self) -> None:
        self.left = MOST_HOST_BYTES

    def spend(self, nbytes: int) -> None:
        if nbytes > self.left:
            raise MemoryError(f"a shape or a setting in the model takes over {MOST_HOST_BYTES} bytes to compute")
        self.left -= nbytes

    def download(self, x: Any) -> np.ndarray:
        self.spend(x.nbytes)  # A view can show far more than it holds.
        return np.array(M.download(x))

    def append(self, call: Call, operands: Sequence[Any]) -> Any:
        self.spend(sum(layout.nbytes for layout in call.outputs))
        return call.run(operands)

    def notice(self, event: str, constant: Any = None) -> None:
        self.spend(constant.layout.nbytes if constant else 0)

    def before_check(self, index: Any, check: Callable[[], None]) -> None:
        """The check itself follows at once."""


class HostMath:
    """Knows the values that follow from constants and from the shapes of tensors, and computes them in cpu memory."""

    def __init__(self, graph: Graph, operators: dict[Node, Operator], constants: dict[str, np.ndarray]) -> None:
        self.operators, self.constants = operators, constants
        self.makers: dict[str, Node] = {}
        self.order = {node: position for position, node in enumerate(graph.all_nodes())}
        unconditional, allowance = set(graph.nodes), _Allowance()
        for node in self.order:
            given = [name for name in node.inputs if name]
            if node.op in FOLDED and node in unconditional and all(name in constants for name in given):
                try:
                    self.compute(node, constants, {}, allowance)
                    continue
                except MemoryError:  # Then each call computes it.
                    pass
                except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
                    raise InvalidModelError(f"the {node.op} node that makes {node.outputs} fails: {error}") from None
            if node.reads_only_shape or (node.is_repeatable and all(map(self.knows, given))):
                self.makers.update(dict.fromkeys(node.outputs, node))

    def knows(self, name: str) -> bool:
        return name in self.constants or name in self.makers

    def compute(self, node: Node, arrays: Values, tensors: Values, tape: _Allowance) -> None:
        """Run a node now, unseen by the recorder and by export, and add its results to `arrays`."""
        operator, cpu = self.operators[node], Device("cpu")

        def run(inputs: Sequence[Any]) -> list[np.ndarray]:
            with modes(tape=tape, listeners=[], grad_enabled=False):
                pairs = zip(inputs, operator.roles, strict=True)
                given = [
                    x if x is None else _delivered(x, role) if role in ON_HOST else M.upload(x, cpu)
                    for x, role in pairs
                ]
                results = [x for _, x in operator.run(given, cpu, {})]
                return [tape.download(x) for x in results]

        known = ChainMap[str, Any](tensors if node.reads_only_shape else {}, arrays, self.constants, {"": None})
        inputs = [known[name] for name in node.inputs]
        if node.reads_only_shape:
            sizes = inputs[0].shape[node.attributes.get("start") : node.attributes.get("end")]
            numbers, shape = (sizes, [len(sizes)]) if node.op == "Shape" else ([prod(sizes)], [])
            results = [as_array(numbers, shape, np.dtype(np.int64))]
        elif any(x is not None and x.dtype == object for x in inputs):
            results = run_with_dims(node, inputs, run)
        else:
            results = run(inputs)
        arrays.update((name, x) for name, x in zip(node.outputs, results, strict=False) if name)


class HostValue:
    """One value that the host knows. It is remembered by the shapes of the `measured` tensors."""

    def __init__(self, host: HostMath, name: str, role: Any) -> None:
        nodes, waiting = set(), [name]
        while waiting:
            if (node := host.makers.get(waiting.pop())) and node not in nodes:
                nodes.add(node)
                waiting += [] if node.reads_only_shape else filter(None, node.inputs)
        self.host, self.name, self.role = host, name, role
        self.nodes = sorted(nodes, key=host.order.__getitem__)
        self.measured = [node.inputs[0] for node in self.nodes if node.reads_only_shape]
        self.remembered: dict[tuple[Any, ...], Any] = {}

    def __call__(self, values: Values) -> Any:
        key = tuple([values[name].blob.layout.shape for name in self.measured])
        if (found := self.remembered.get(key)) is None:
            arrays, allowance = {} if self.nodes else self.host.constants, _Allowance()
            for node in self.nodes:
                self.host.compute(node, arrays, values, allowance)
            if len(self.remembered) >= MOST_REMEMBERED:
                self.remembered.clear()
            found = _delivered(arrays[self.name], self.role)
            if not varies(key):
                self.remembered[key] = found
        return found


class Step:
    """A node on the device. Each argument's source is the name of a tensor, or a function of all the tensors."""

    def __init__(self, node: Node, host: HostMath) -> None:
        self.operator = host.operators[node]
        self.plans = {name: Plan(graph, host) for name, graph in node.subgraphs.items()}
        self.sources: list[Any] = []
        self.reads = {name for plan in self.plans.values() for name in plan.captured}
        self.last_reads: set[str] = set()
        for name, role in zip(node.inputs, self.operator.roles, strict=True):
            is_number = role == Scalar and name in host.constants and not host.constants[name].ndim
            if name and (is_number or (role in ON_HOST and host.knows(name))):
                self.sources.append(HostValue(host, name, role))
                self.reads.update(self.sources[-1].measured)
            else:
                self.sources.append(partial(_read, name, role) if name and role in ON_HOST else name)
                self.reads.add(name)
        self.reads.discard("")


class Plan(Sealed):
    """The steps that a graph's outputs need. `captured` names the weights, constants and outer values that it reads."""

    def __init__(self, graph: Graph, host: HostMath) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.steps: list[Step] = []
        needed = set(graph.outputs)
        for node in reversed(graph.nodes):
            if any(name in needed and name not in host.constants for name in node.outputs):
                step = Step(node, host)
                step.last_reads = step.reads - needed
                needed |= step.reads
                needed.difference_update(node.outputs)
                self.steps.append(step)
        self.steps.reverse()
        self.captured: list[str] = sorted(needed.difference(graph.inputs))

    def run(self, outer: Values, device: Device, retyping: Retyping, *inputs: Any) -> Sequence[Any]:
        values = {name: outer[name] for name in self.captured}
        values.update(zip(self.inputs, inputs, strict=True))
        for step in self.steps:
            arguments = [values[x] if x and type(x) is str else x(values) if x else None for x in step.sources]
            bodies = {name: partial(plan.run, values, device, retyping) for name, plan in step.plans.items()}
            for name, result in step.operator.run(arguments, device, bodies):
                values[name] = result.to(retyping[1]) if retyping and result.dtype is retyping[0] else result
            for name in step.last_reads:
                del values[name]
        return [values[name] for name in self.outputs]
