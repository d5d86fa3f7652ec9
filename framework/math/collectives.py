"""Functions that all ranks of a job call together. Each is a host step that is never dropped or reordered."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from framework.devices import Blob, Layout
from framework.devices.world import world
from framework.dtypes import arithmetic_type, bool_, int32
from framework.graph.builder import Ref
from framework.graph.lower import Lowering
from framework.math.copies import CastCopy
from framework.math.dispatch import Call
from framework.math.operand import Operand
from framework.math.records import Primitive, composite
from framework.math.views import Reshape, reshape
from framework.math.writes import Assign

OPERATIONS = ("sum", "prod", "min", "max")


def _exchange(in1: Layout, *, kind: str, argument: Any, count: int) -> Layout:
    return Layout(in1.ctx, in1.dtype, (count,))


Exchange = Primitive(_exchange, "Exchange")


@Exchange.lowers
def _lower_exchange(graph: Lowering, call: Call, flat: Ref) -> Ref:
    (kind, argument, count), ctx = call.attributes, call.ctx

    def exchange(sent: Blob, received: Blob) -> None:
        if kind == "all_gather" and count != world.size * sent.layout.numel:
            raise RuntimeError(f"AllGather needs a row of its target for each of the {world.size} ranks")
        on_host = ctx.device.type == "cpu"
        array = ctx.read(received) if on_host else np.empty(count, flat.dtype.numpy)
        world.exchange(kind, argument, ctx.read(sent), array)
        if not on_host:
            ctx.write(received.storage, array, received.offset * array.itemsize)

    result = graph.new(flat.dtype, (count,))
    if count:
        graph.effect(exchange, [graph.arrange(flat)], [result])
    return result


def _exchanged(x: Operand, kind: str, argument: Any, shape: tuple[int, ...]) -> Any:
    return Reshape(Exchange(reshape(x, (prod(x.shape),)), kind, argument, prod(shape)), tuple(shape))


@composite
def AllGather(target: Operand, source: Operand) -> None:
    """Fill each row of the target with the source of the rank of that number."""
    if target.shape[1:] != source.shape or not target.ndim or target.dtype is not source.dtype:
        raise RuntimeError(
            f"AllGather needs a target with rows of {source.dtype.name} and shape {tuple(source.shape)}, "
            f"got {target.dtype.name} and shape {tuple(target.shape)}"
        )
    Assign(target, _exchanged(source, "all_gather", "", target.shape))


@composite
def AllReduce(target: Operand, *, op: str) -> None:
    """Combine the targets of all ranks element by element, and give each the result."""
    if op not in OPERATIONS:
        raise ValueError(f"AllReduce takes one of {OPERATIONS}, got {op!r}")
    wide = CastCopy(target, int32 if target.dtype is bool_ else arithmetic_type(target.dtype))  # types that MPI has
    Assign(target, _exchanged(wide, "all_reduce", op, target.shape))


@composite
def Broadcast(target: Operand, *, src: int) -> None:
    """Overwrite the target with that of one rank."""
    if not 0 <= src < world.size:
        raise ValueError(f"src must be a rank from 0 to {world.size - 1}, got {src}")
    Assign(target, _exchanged(target, "broadcast", src, target.shape))
