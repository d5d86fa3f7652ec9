"""What all GPU schedules share: a device's limits, a thread's place, and reaching memory from a point."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from framework.dtypes import int64
from framework.kernels.algorithm import Algorithm
from framework.kernels.builder import Index, Value
from framework.kernels.c import Array, CBuilder
from framework.kernels.point import Point

MOST_THREADS = 256  # to a work-group: more would starve each of registers


class Limits(NamedTuple):
    """What a device reports: the threads and local memory of a work-group, its cores, and a kernel's arguments."""

    threads: int
    local_bytes: int
    cores: int
    argument_bytes: int

    @property
    def group(self) -> int:
        """The largest work-group that schedules use, a power of two."""
        return 1 << min(self.threads, MOST_THREADS).bit_length() - 1


def ceil_div(count: Any, size: int) -> Any:
    return (count + (size - 1)) // size


class Grid:
    """A kernel being written. `operands` has an Array for each pointer, or the number that came in its place."""

    def __init__(self, builder: CBuilder, algorithm: Algorithm, operands: Sequence[Any]) -> None:
        self.builder, self.algorithm, self.operands = builder, algorithm, operands
        self.group, self.thread = (builder.emit(name, builder.index_type) for name in ("GROUP", "THREAD"))

    def count(self, axes: Sequence[int]) -> Index:
        return prod([self.algorithm.extents[axis] for axis in axes])

    def unravel(self, flat: Any, axes: Sequence[int]) -> dict[int, Index]:
        """The indices of point number `flat` of some axes, of which the last changes fastest."""
        indices = {}
        for axis in reversed(axes):
            extent = self.algorithm.extents[axis]
            indices[axis] = flat if axis == axes[0] else flat % extent
            flat = flat if axis == axes[0] else flat // extent
        return indices

    def point(self, indices: dict[int, Index], row: Point | None = None) -> ThreadPoint:
        return ThreadPoint(self, indices, row)


class ThreadPoint(Point):
    """One thread's point. Axes that it is not given are those of its row, or else 0."""

    def __init__(self, grid: Grid, indices: dict[int, Index], row: Point | None) -> None:
        outer = row.indices if row else [0] * len(grid.algorithm.extents)
        super().__init__(grid.builder, grid.algorithm, [indices.get(a, index) for a, index in enumerate(outer)], row)
        self.operands = grid.operands

    def _place(self, index_map: int) -> Index:
        """Slow-changing terms are added first, so that their sum is hoisted."""
        return sum(sorted(self.terms(index_map), key=lambda term: getattr(term, "depth", -1)))

    def position(self, index_map: int) -> Value:
        return self.builder.op("cast", [self.builder.index(self._place(index_map))], int64)

    def load(self, index_map: int, extra: Value | None = None) -> Value:
        operand: Array | Value = self.operands[self.algorithm.maps[index_map].pointer or 0]
        return operand if isinstance(operand, Value) else operand.load(self._place(index_map), extra)

    def store(self, index_map: int, value: Value, extra: Value | None = None) -> None:
        self.operands[self.algorithm.maps[index_map].pointer or 0].store(self._place(index_map), value, extra)
