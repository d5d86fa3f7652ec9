"""Collect the nodes of an ONNX graph. A number that follows a named size is computed from the inputs' shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from framework.dim import varies
from framework.dtypes import DType, float64, int64
from framework.onnx.sizes import Formula, key_of, least
from framework.value_info import ONNX_CODES

OPSET, IR_VERSION = 20, 10  # the first opset with Gelu, and old enough for the runtimes in use
_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "%": "Mod", "min": "Min", "max": "Max"}


class VariableSettingError(Exception):
    """Its argument follows a named size, where ONNX takes only a fixed number."""


@dataclass(eq=False)
class Value:
    """A tensor of the graph. It gets its name when its node is written."""

    dtype: DType
    shape: tuple[Any, ...]
    weak: bool = False
    name: str = ""
    reshaped_from: Value | None = None


def same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are known to be equal at all sizes."""
    return list(map(key_of, first)) == list(map(key_of, second))


def _fixed(attribute: Any) -> Any:
    if isinstance(attribute, tuple | list):
        return list(map(_fixed, attribute))
    if varies(attribute):
        raise VariableSettingError(attribute)
    return attribute


class Writer:
    """Writes each distinct node once. Inputs are Values or names, and None for an absent one."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix  # of every name that is made up here
        self.nodes: list[Any] = []
        self._written: dict[Any, list[str]] = {}
        self._transposed: dict[str, tuple[str, Sequence[int]]] = {}
        self._numbers: dict[int, str] = {}  # by the key of their formula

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

    def measure(self, value: Value) -> None:
        """Make the sizes of an input known to later nodes."""
        for axis, size in enumerate(value.shape):
            if varies(size):
                self._numbers.setdefault(size.key, self.op("Shape", value, start=axis, end=axis + 1))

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
        if not varies(tuple(numbers)):
            return self.constant(_fixed(numbers), dtype)
        parts = [self._number(each, dtype) for each in numbers]
        return self.op("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def _number(self, number: Any, dtype: DType) -> str:
        if not varies(number):
            return self.constant([number], dtype)
        own = int64 if isinstance(number, int) else float64
        if number.key not in self._numbers:
            self._numbers[number.key] = self._spelled(number, own)
        return self.cast(self._numbers[number.key], own, dtype)

    def _spelled(self, formula: Formula, dtype: DType) -> str:
        if formula.op == "sum":
            products = (factors if c == 1 and factors else [c, *factors] for c, factors in formula.summands())
            terms = [reduce(partial(self.op, "Mul"), [self._number(x, dtype) for x in each]) for each in products]
            return reduce(partial(self.op, "Add"), terms)
        a, b = (self._number(x, dtype) for x in formula.operands)
        if formula.op != "//":
            return self.op(_ARITHMETIC[formula.op], a, b)
        if min(map(least, formula.operands)) < 0:  # Div alone would round towards zero.
            a = self.op("Sub", a, self.op("Mod", a, b))
        return self.op("Div", a, b)

    def reshape(self, x: Any, shape: Sequence[Any]) -> str:
        while isinstance(x, Value) and x.reshaped_from and not same(x.shape, shape):
            x = x.reshaped_from
        if isinstance(x, Value) and same(x.shape, shape):
            return x.name
        if 0 in map(key_of, shape) or sum(map(varies, shape)) > 1:
            return self.op("Reshape", x, self.vector(shape), allowzero=1)
        return self.op("Reshape", x, self.vector([-1 if varies(size) else size for size in shape]))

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
