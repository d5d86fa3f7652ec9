"""Branches and loops. They run as Python, and each body arrives as a function from tensors to a list of them."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

import framework as fw
from framework import Tensor
from framework import math as M
from framework.devices import Device
from framework.onnx.errors import UnsupportedError
from framework.onnx.operators.entries import Host, Ints, operator, single

Body = Callable[..., Sequence[Tensor]]


@operator("If")
def branch(condition: Host, *, then_branch: Body, else_branch: Body) -> Sequence[Tensor]:
    """Run one of two graphs."""
    return then_branch() if single(condition) else else_branch()


def _columns(rows: list[Sequence[Tensor]], wanted: int) -> list[Sequence[Tensor]]:
    if wanted and not rows:
        raise UnsupportedError("a loop that never runs cannot tell the shape of what it collects")
    return list(zip(*rows, strict=True))


@operator("Loop")
def loop(trips: Host, condition: Host, *initial: Tensor, body: Body, outputs: int, device: Device) -> list[Tensor]:
    """Run a graph a number of times, or while its condition holds, and stack what it collects."""
    carried, rows = list(initial), []
    going: Any = M.Set(True, np.shape(condition), fw.bool, device)
    for trip in count() if trips is None else range(single(trips)):
        if condition is not None and not (going if trip else single(condition)):
            break
        going, *results = body(M.Set(trip, (), fw.int64, device), going, *carried)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return [*carried, *map(fw.stack, _columns(list(rows), outputs - len(carried)))]


@operator("Scan")
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = None,
    scan_input_directions: Ints = None,
    scan_output_axes: Ints = None,
    scan_output_directions: Ints = None,
    opset: int,
    outputs: int,
) -> list[Tensor]:
    """Run a graph on each slice of some tensors, carrying states along, and stack what it collects."""
    if opset < 9:
        raise UnsupportedError("Scan is supported from opset 9 on")
    states, sequences, rows = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:], []
    zeros = [0] * (len(inputs) + outputs)
    ways = zip(sequences, scan_input_axes or zeros, scan_input_directions or zeros, strict=False)
    for slices in zip(*(x.unbind(axis)[:: -1 if backwards else 1] for x, axis, backwards in ways), strict=True):
        results = body(*states, *slices)
        states = tuple(results[: len(states)])
        rows.append(results[len(states) :])
    columns = _columns(rows, outputs - len(states))
    stacks = zip(columns, scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    return [*states, *(fw.stack(column[:: -1 if backwards else 1], axis) for column, axis, backwards in stacks)]
