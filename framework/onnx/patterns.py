"""Recognise operators that exporters spell out in pieces, and put them together again."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from framework.onnx.nodes import Graph

NEWEST_FORMS = 20  # the opset in which the replacements are written

# A pattern is (operator, *operands), a number for a constant, or a name that stands for any value.
_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_SPREAD = ("Sqrt", ("Add", ("ReduceMean", ("Pow", _CENTRED, 2.0)), "epsilon"))
_SHIFTED = ("Sub", "x", ("ReduceMax", "x"))
_TWICE_GATE = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)

Bound = dict[str, Any]  # the value for each name, and the "axes" that all reductions share
Arrays = Mapping[str, np.ndarray]
Replacement = tuple[str, list[str], dict[str, Any]] | None


def _layer_norm(bound: Bound, weights: Arrays, constants: Arrays) -> Replacement:
    vectors, epsilon = [bound["scale"], bound["bias"]], constants.get(bound["epsilon"])
    if (
        bound["axes"] != [-1]
        or epsilon is None
        or epsilon.ndim
        or any(np.ndim(weights.get(name, 0)) != 1 for name in vectors)
    ):
        return None
    return "LayerNormalization", [bound["x"], *vectors], {"epsilon": epsilon.item()}


def _log_softmax(bound: Bound, weights: Arrays, constants: Arrays) -> Replacement:
    return ("LogSoftmax", [bound["x"]], {"axis": bound["axes"][0]}) if len(bound["axes"]) == 1 else None


def _gelu(bound: Bound, weights: Arrays, constants: Arrays) -> Replacement:
    return "Gelu", [bound["x"]], {}


def _linear(bound: Bound, weights: Arrays, constants: Arrays) -> Replacement:
    weight, bias = (np.shape(weights.get(bound[name], 0)) for name in ("weight", "bias"))
    return ("Gemm", [bound["x"], bound["weight"], bound["bias"]], {}) if weight[1:] == bias and len(bias) == 1 else None


_PATTERNS: list[tuple[Any, Callable[[Bound, Arrays, Arrays], Replacement]]] = [
    (("Add", ("Mul", ("Div", _CENTRED, _SPREAD), "scale"), "bias"), _layer_norm),
    (("Sub", _SHIFTED, ("Log", ("ReduceSum", ("Exp", _SHIFTED)))), _log_softmax),
    (("Mul", ("Mul", "x", _TWICE_GATE), 0.5), _gelu),
    (("Mul", ("Mul", "x", 0.5), _TWICE_GATE), _gelu),
    (("Add", ("MatMul", "x", "weight"), "bias"), _linear),
]


def recognise(graph: Graph, weights: Arrays, constants: Arrays) -> None:
    """Replace the last node of each match. The plan drops the others if nothing else needs them."""
    makers = {node.outputs[0]: node for node in graph.nodes if node.outputs}
    readers = Counter(name for node in graph.nodes for name in node.inputs)

    def matches(pattern: Any, name: str, bound: Bound) -> Iterator[Bound]:
        if isinstance(pattern, str):
            if bound.get(pattern, name) == name:
                yield bound | {pattern: name}
        elif isinstance(pattern, float):
            if name in constants and not constants[name].ndim and math.isclose(constants[name], pattern, rel_tol=1e-7):
                yield bound
        elif (node := makers.get(name)) and node.op == pattern[0] and not (node.op == "MatMul" and readers[name] > 1):
            if node.op.startswith("Reduce"):
                axes = node.attributes.get("axes") or np.ravel(constants.get(node.inputs[-1], [])).tolist()
                if not axes or bound.get("axes", axes) != axes or not node.attributes.get("keepdims", 1):
                    return
                bound = bound | {"axes": axes}
            for inputs in (node.inputs, node.inputs[::-1])[: 1 + (node.op in ("Add", "Mul"))]:
                for first in matches(pattern[1], inputs[0], bound):
                    yield from matches(pattern[2], inputs[1], first) if pattern[2:] else [first]

    for name, node in makers.items():
        found = (replace(bound, weights, constants) for form, replace in _PATTERNS for bound in matches(form, name, {}))
        if replacement := next(filter(None, found), None):
            node.op, node.inputs, node.attributes = replacement
            node.opset = NEWEST_FORMS
