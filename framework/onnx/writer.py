"""Collect the nodes of an ONNX graph. A size is an int, or an array of its values in several traces if it varies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from framework.dtypes import DType, float64, int64
from framework.onnx.errors import ExportError
from framework.onnx.sizes import Formula, solve
from framework.value_info import ONNX_CODES

OPSET, IR_VERSION = 20, 10  # the first opset with Gelu, and old enough for the runtimes in use


@dataclass(eq=False)
class Value:
    """A tensor of the graph. It gets its name when its node is written."""

    dtype: DType
    shape: tuple[Any, ...]
    weak: bool = False
    name: str = ""
    reshaped_from: Value | None = None


def varies(size: Any) -> bool:
    return isinstance(size, np.ndarray) and bool(np.ptp(size))


def same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are equal in every trace."""
    return len(first) == len(second) and all(np.all(a == b) for a, b in zip(first, second, strict=True))


def _fixed(attribute: Any) -> Any:
    if isinstance(attribute, tuple | list):
        return list(map(_fixed, attribute))
    if varies(attribute):
        raise ExportError(
            f"a setting that ONNX needs as a plain integer follows a named size, as in {np.unique(attribute)[:4]}"
        )
    return attribute.flat[0].item() if isinstance(attribute, np.ndarray) else attribute


class Writer:
    """Writes each distinct node once. Inputs are Values or names, and None for an absent one."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix  # of every name that is made up here
        self.nodes: list[Any] = []
        self._written: dict[Any, list[str]] = {}
        self._transposed: dict[str, tuple[str, Sequence[int]]] = {}
        self._sizes: list[np.ndarray] = []
        self._holders: list[tuple[Value, int]] = []  # a value and an axis that has each size

    def several(self, count: int, op: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Write a node with `count` outputs, and give their names."""
        names = [x.name if isinstance(x, Value) else x or "" for x in inputs]
        node = helper.make_node(op, names, [], **{name: _fixed(value) for name, value in attributes.items()})
        key = count, node.SerializeToString()
        if key not in self._written:
            node.name = f"{self.prefix}{op}_{len(self.nodes)}"
            node.output.extend(f"{node.name}:{position}" for position in range(count))
            self._written[key] = list(node.output)
            self.nodes.append(node)
        return self._written[key]

    def op(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def define(self, value: Value, name: str) -> None:
        """Name a value, whose sizes later nodes may then use."""
        value.name = name
        for axis, size in enumerate(value.shape):
            if varies(size) and not any(np.array_equal(size, known) for known in self._sizes):
                self._sizes.append(size)
                self._holders.append((value, axis))

    def constant(self, value: Any, dtype: DType) -> str:
        with np.errstate(over="ignore"):
            return self.op("Constant", value=numpy_helper.from_array(np.asarray(value).astype(dtype.numpy)))

    def cast(self, name: str, dtype: DType, wanted: DType) -> str:
        return name if dtype is wanted else self.op("Cast", name, to=ONNX_CODES[wanted])

    def typed(self, operand: Any, dtype: DType) -> str:
        """A Value or a number as a tensor of this type."""
        if isinstance(operand, Value):
            return self.cast(operand.name, operand.dtype, dtype)
        return self.op("Squeeze", self.vector([operand], dtype)) if varies(operand) else self.constant(operand, dtype)

    def vector(self, numbers: Sequence[Any], dtype: DType = int64) -> str:
        """A tensor of one axis, such as a shape."""
        if not any(map(varies, numbers)):
            return self.constant(_fixed(numbers), dtype)
        parts = [self._solved(each, dtype) if varies(each) else self.vector([each], dtype) for each in numbers]
        return self.op("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def _solved(self, number: np.ndarray, dtype: DType) -> str:
        formula = solve(number, self._sizes)
        if formula is None:
            raise ExportError(
                f"the model turns a named size into a plain number (with values such as {np.unique(number)[:6]}) by a "
                "formula that cannot be recovered; compute it with tensors, or give that dimension a fixed size"
            )
        return self.cast(self._spelled(formula), int64 if np.all(number % 1 == 0) else float64, dtype)

    def _spelled(self, formula: Formula) -> str:
        if not isinstance(formula, tuple):
            return self.constant(np.ravel(formula), float64 if isinstance(formula, float) else int64)
        op, *operands = formula
        if op == "Size":
            value, axis = self._holders[operands[0]]
            return self.op("Shape", value, start=axis, end=axis + 1)
        names = list(map(self._spelled, operands))
        return self.cast(names[0], int64, float64) if op == "Double" else self.op(op, *names)

    def reshape(self, x: Any, shape: Sequence[Any]) -> str:
        while isinstance(x, Value) and x.reshaped_from and not same(x.shape, shape):
            x = x.reshaped_from
        if isinstance(x, Value) and same(x.shape, shape):
            return x.name
        if any(np.any(size == 0) for size in shape):
            return self.op("Reshape", x, self.vector(shape), allowzero=1)
        # One size can be left to the runtime: best one that no tensor has yet.
        varying = [axis for axis, size in enumerate(shape) if varies(size)]
        new = [axis for axis in varying if not any(np.array_equal(shape[axis], known) for known in self._sizes)]
        left = (new if varying[1:] else varying)[-1:]
        return self.op("Reshape", x, self.vector([-1 if axis in left else size for axis, size in enumerate(shape)]))

    def transpose(self, name: str, order: Sequence[int]) -> str:
        """Two in a row become one, or none."""
        if name in self._transposed:
            name, earlier = self._transposed[name]
            order = [earlier[axis] for axis in order]
        if list(order) == sorted(order):
            return name
        result = self.op("Transpose", name, perm=order)
        self._transposed[result] = name, order
        return result

    def expand(self, x: Any, dtype: DType, shape: Sequence[Any]) -> str:
        """A Value or a number, cast and broadcast."""
        name = self.typed(x, dtype)
        return (
            name
            if same(x.shape if isinstance(x, Value) else (), shape)
            else self.op("Expand", name, self.vector(shape))
        )
