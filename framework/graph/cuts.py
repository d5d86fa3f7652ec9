"""Finds the axis along which a kernel falls into slices that each write their own share of its results."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from framework.graph.statements import Buffer, Kernel
from framework.kernels.algorithm import Algorithm

LEAST_ROWS = 16  # of a product in each slice: fewer do not fill its register tiles


class Cut(NamedTuple):
    axis: int
    extent: int
    strides: tuple[int, ...]  # of the pointers, along the axis
    divided: set[Buffer]  # those of which every slice keeps to its own equal share
    most: int  # slices that are worth having
    moving_bytes: int  # what the slices use between them
    shared_bytes: int  # the operand of a product that every slice reads whole

    def piece(self, algorithm: Algorithm, count: int) -> Algorithm:
        """The algorithm for one of `count` slices."""
        extents = list(algorithm.extents)
        extents[self.axis] //= count
        return algorithm._replace(extents=tuple(extents))


def find_cut(kernel: Kernel) -> Cut | None:
    algorithm = kernel.algorithm
    cuts = (_cut(kernel, axis) for axis in range(algorithm.kept - (algorithm.kind == "contract")))
    return next((cut for cut in cuts if cut and cut.divided.issuperset(kernel.writes)), None)


def _cut(kernel: Kernel, axis: int) -> Cut | None:
    algorithm, extent = kernel.algorithm, kernel.algorithm.extents[axis]
    strides: dict[int | None, int] = {None: 0}  # a kernel that uses its index along the axis cannot be cut there
    if any(strides.setdefault(pointer, steps[axis]) != steps[axis] for pointer, _, steps in algorithm.maps):
        return None
    divided = set(kernel.reads).difference(_crossed(kernel, axis))
    pointer_strides = tuple([strides[pointer] for pointer in range(len(kernel.pointers))])
    moving = sum(
        abs(stride) * extent * buffer.dtype.itemsize
        for buffer, stride in zip(kernel.reads, pointer_strides, strict=True)
        if buffer.size
    )
    size, itemsize = _shared_factor(algorithm, axis)
    most = prod(algorithm.extents) // size // LEAST_ROWS if size else extent
    return Cut(axis, extent, pointer_strides, divided, most, moving, size * itemsize)


def _crossed(kernel: Kernel, axis: int) -> Iterator[Buffer]:
    """The buffers in which a slice may reach beyond its share."""
    algorithm = kernel.algorithm
    indirect = {found.detail for found in algorithm.instructions if found.op == "load" and found.args}
    indirect |= {step.target for step in algorithm.steps if step.position is not None}
    for position, (pointer, offset, steps) in enumerate(algorithm.maps):
        if pointer is not None and (buffer := kernel.reads[pointer]).size:
            moves = [step * (extent - 1) for step, extent in zip(steps, algorithm.extents, strict=True)]
            moves[axis], start = 0, kernel.pointers[pointer][1] - buffer.start + offset
            low, high = start + sum(m for m in moves if m < 0), start + sum(m for m in moves if m > 0)
            whole = steps[axis] * algorithm.extents[axis] == buffer.size
            if position in indirect or not (whole and low >= 0 and high < steps[axis]):
                yield buffer


def _shared_factor(algorithm: Algorithm, axis: int) -> tuple[int, int]:
    """The element count and size of a product's operand that stands still along the axis, or zeros."""
    for factor in algorithm.factors if algorithm.kind == "contract" else ():
        found = algorithm.maps[factor]
        if not found.strides[axis]:
            return algorithm.span(found), algorithm.dtypes[found.pointer or 0].itemsize
    return 0, 0
