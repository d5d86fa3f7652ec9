"""Run a loaded graph's arithmetic on shapes while it is exported, when some sizes are Dims and fit in no tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from framework.dim import larger, smaller, varies
from framework.onnx.nodes import Node
from framework.onnx.operators.entries import dtype_of

Run = Callable[[Sequence[Any]], list[np.ndarray]]  # runs the node on plain arrays

_MOVES = "Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split()
_TESTS = {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"}
_ELEMENTWISE: dict[str, Any] = {
    "Abs": abs,
    "Add": operator.add,
    "Cast": lambda x: x,
    "Ceil": math.ceil,
    "Div": operator.truediv,
    "Floor": math.floor,
    "Max": lambda *numbers: reduce(larger, numbers),
    "Min": lambda *numbers: reduce(smaller, numbers),
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "Where": lambda test, a, b: a if test else b,
} | {op: getattr(operator, name) for op, name in _TESTS.items()}
# Their work is no more than what they write, so they are safe to fold.
FOLDED = {
    *_MOVES,
    *_ELEMENTWISE,
    *"CastLike ConstantOfShape Pow Range Reciprocal ReduceProd Shape Size Sqrt Trilu".split(),
}


def as_array(numbers: Sequence[Any], shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
    """An array of this type, or if some number is a Dim, one of objects that remembers the type."""
    kind = np.dtype(object, metadata={"stands for": dtype}) if varies(numbers) else dtype
    return np.fromiter(numbers, kind, len(numbers)).reshape(shape)


def type_of(array: np.ndarray) -> Any:
    return array.dtype.metadata["stands for"] if array.dtype.metadata else array.dtype


def _quotient(a: Any, b: Any) -> Any:
    """Rounded towards zero."""
    return (larger(a, 0) // abs(b) - larger(-a, 0) // abs(b)) * (1 if b >= 0 else -1)


def _truncated(number: Any) -> Any:
    return number if isinstance(number, int) else larger(math.floor(number), 0) + smaller(math.ceil(number), 0)


def run_with_dims(node: Node, arrays: Sequence[Any], run: Run) -> list[np.ndarray]:
    """The results of a node, some of whose inputs hold Dims."""
    if node.op in _MOVES:  # The operator itself moves the elements' places in `pool`.
        pool: list[Any] = []
        inputs = list(arrays)
        for at in range(len(arrays) if node.op == "Concat" else 1):
            inputs[at] = len(pool) + np.arange(arrays[at].size).reshape(arrays[at].shape)
            pool += arrays[at].ravel().tolist()
        return [as_array([pool[at] for at in x.flat], x.shape, type_of(arrays[0])) for x in run(_plain(inputs))]
    if node.op == "ReduceProd" and arrays[0].ndim == 1 and not node.attributes.get("noop_with_empty_axes"):
        shape = (1,) * node.attributes.get("keepdims", 1)
        return [as_array([math.prod(arrays[0].tolist())], shape, type_of(arrays[0]))]
    if node.op not in _ELEMENTWISE or node.attributes.get("fmod"):
        return run(_plain(arrays))
    dtype = dtype_of(node.attributes["to"]).numpy if node.op == "Cast" else type_of(arrays[node.op == "Where"])
    dtype, operands = np.dtype(bool) if node.op in _TESTS else dtype, np.broadcast(*arrays)
    function = _quotient if node.op == "Div" and dtype.kind != "f" else _ELEMENTWISE[node.op]
    numbers = [function(*(x if varies(x) else np.asarray(x).item() for x in each)) for each in operands]
    convert = bool if dtype.kind == "b" else _truncated if dtype.kind in "iu" else operator.pos
    return [as_array([convert(number) for number in numbers], operands.shape, dtype)]


def _plain(arrays: Sequence[Any]) -> list[Any]:
    """A Dim among these refuses."""
    return [x if x is None else x.astype(type_of(x)) for x in arrays]
