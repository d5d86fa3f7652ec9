"""Many small tensors in one message, since a message costs a round trip however short it is."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from framework import math as M
from framework.distributed.group import joined
from framework.dtypes import arithmetic_type
from framework.math.records import Composite
from framework.tensors import Tensor


def _exchange_joined(*tensors: M.Operand, average_over: int | None) -> None:
    """Replace the tensors with their means over this many ranks, or if None with those of rank 0."""
    sizes = tuple([prod(each.shape) for each in tensors])
    flat = M.Concat([M.reshape(each, (size,)) for each, size in zip(tensors, sizes, strict=True)], 0)
    if average_over is None:
        M.Broadcast(flat, 0)
    else:
        flat = M.CastCopy(flat, arithmetic_type(flat.dtype))
        M.AllReduce(flat, "sum")
    for each, piece in zip(tensors, M.Split(flat, 0, sizes), strict=True):
        M.Assign(each, M.Reshape(piece / average_over if average_over else piece, tuple(each.shape)))


_bucket = Composite(_exchange_joined, "Bucket")  # one node: one launch in eager code, one entry when recorded


def in_buckets(tensors: Iterable[Tensor], most_bytes: float) -> Iterator[list[Tensor]]:
    """Lists of one type and device. Each is closed once it holds `most_bytes`."""
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        layout = tensor.blob.layout
        members, nbytes = filling.pop((layout.ctx, layout.dtype), ([], 0))
        members.append(tensor)
        if nbytes + layout.nbytes >= most_bytes:
            yield members
        else:
            filling[layout.ctx, layout.dtype] = members, nbytes + layout.nbytes
    yield from (members for members, _ in filling.values())


def copy_from_first_rank(tensors: Iterable[Tensor], most_bytes: float) -> None:
    """Overwrite the tensors with rank 0's. A backward pass that has kept one of them can still run."""
    for members in in_buckets(tensors, most_bytes):
        _bucket([M.detach(each, counted=False) for each in members], None)


def average_gradients(parameters: Sequence[Tensor], most_bytes: float) -> None:
    """Replace each `.grad` with the mean over the ranks. None counts as zero, and stays if no rank has a gradient."""
    for members in in_buckets(parameters, most_bytes):
        lacking, first = [each.grad is None for each in members], members[0]
        if any(lacking):
            used = M.upload(np.logical_not(lacking).astype(first.dtype.numpy), first.device)
        else:
            used = first.new_ones(len(members))
        for parameter in members:
            if parameter.grad is None:
                parameter.grad = parameter.new_zeros(parameter.shape)
        _bucket([*(M.detach(each.grad) for each in members), used], joined().size)
        if any(lacking):  # only then is a value read, which splits a compiled step
            for parameter, share in zip(members, used.tolist(), strict=True):
                parameter.grad = parameter.grad if share else None
