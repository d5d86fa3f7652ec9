"""Lay traces at different sizes side by side. A number that differs becomes an array, with an entry for each trace."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from framework import math as M
from framework.onnx.errors import ExportError
from framework.onnx.tracing import Result, Step, Trace
from framework.onnx.writer import Value

_STRUCTURAL = ("axis", "axes", "order", "name")  # attributes that tell one step from another, whatever the sizes


class MismatchError(ExportError):
    """Two traces are not one graph."""


def merged(values: Sequence[Any]) -> Any:
    """One number, array or nested tuple for those of all traces."""
    first = values[0]
    if isinstance(first, np.ndarray):
        if any(each.shape != first.shape for each in values):
            raise MismatchError(
                "it makes a tensor from NumPy or a list whose shape differs; use fw.arange and the like"
            )
        if all(each.tobytes() == first.tobytes() for each in values):
            return first
        return tuple(map(merged, zip(*(each.ravel().tolist() for each in values), strict=True)))
    if isinstance(first, tuple | list) and all(len(each) == len(first) for each in values):
        return tuple(map(merged, zip(*values, strict=True)))
    if all(each == first or (each != each and first != first) for each in values):
        return first
    if all(isinstance(each, Real) and not isinstance(each, bool) for each in values):
        return np.array(values)
    raise MismatchError(f"one of its settings takes the values {sorted(set(map(str, values)))}")


def _form(step: Step, results: dict[Result, Result] | None = None) -> tuple[Any, ...]:
    """What is left of a step without its sizes, with its operands translated through `results`."""
    operands = [(results[x] if results else x) if isinstance(x, Result) else x is None for x in step.operands]
    kinds = [(result.layout.dtype, len(result.layout.shape)) for result in step.results]
    return step.function, step.site, operands, kinds, [step.attributes.get(name) for name in _STRUCTURAL]


def _aligned(longest: Trace, other: Trace) -> tuple[list[Step], dict[Result, Result]]:
    """The counterpart in `other` of each step and result, adding the views that change nothing at its sizes."""
    results, steps, waiting = dict(zip(longest.inputs, other.inputs, strict=True)), [], other.steps[::-1]
    for step in longest.steps:
        source = results[step.operands[0]] if step.function in (M.Slice, M.Reshape) else None
        if waiting and _form(step, results) == _form(waiting[-1]):
            steps.append(waiting.pop())
        elif source and len(source.layout.shape) == len(step.results[0].layout.shape):
            shape, axis = source.layout.shape, step.attributes.get("axis")
            whole: dict[str, Any] = (
                {"shape": shape} if axis is None else step.attributes | {"start": 0, "count": shape[axis]}
            )
            if whole.get("step", 1) != 1 and whole["count"] > 1:
                raise MismatchError("it takes a strided slice at some sizes only")
            steps.append(Step(step.function, [source], whole, [source]))
        else:
            raise MismatchError(f"it stops making the same calls, at a call of {step.name}")
        results.update(zip(step.results, steps[-1].results, strict=True))
    if waiting or [results[x] for x in longest.outputs] != other.outputs:
        raise MismatchError("it makes other calls, or gives other results")
    return steps, results


def merge(traces: Sequence[Trace]) -> Trace:
    """The one trace, with Values in place of Results, that all of these are instances of."""
    longest = max(traces, key=lambda trace: len(trace.steps))
    aligned = [_aligned(longest, trace) for trace in traces]
    values: dict[Result, Any] = {}
    for result in aligned[0][1]:
        shape = merged([results[result].layout.shape for _, results in aligned])
        values[result] = Value(result.layout.dtype, shape, result.layout.weak)
    steps = []
    for step, *others in zip(longest.steps, *(steps for steps, _ in aligned), strict=True):
        columns = zip(step.operands, *(other.operands for other in others), strict=True)
        operands = [values[x] if isinstance(x, Result) else merged(numbers) for x, *numbers in columns]
        attributes = {name: merged([other.attributes[name] for other in others]) for name in step.attributes}
        steps.append(Step(step.function, operands, attributes, [values[x] for x in step.results]))
    return Trace([values[x] for x in longest.inputs], steps, [values[x] for x in longest.outputs])
