"""What all CPU schedules share: work items, vector loops, and reaching memory from a point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from framework.dtypes import DType, int64
from framework.kernels.algorithm import Algorithm
from framework.kernels.builder import Index, Value
from framework.kernels.llvm import LLVMBuilder, Variable
from framework.kernels.point import Point


class Lanes(NamedTuple):
    """The vector that a point stands for: `width` neighbours along `axis`, of which those in `mask` exist."""

    axis: int
    width: int
    mask: Value | None


def interleaving(algorithm: Algorithm, vectors: int) -> int:
    """How many of `vectors` to work on at once. A long formula is one chain, whose latency only others can hide."""
    cost = sum(found.detail.cost for found in algorithm.instructions if found.op == "apply")
    return next(count for count in (4, 2, 1) if vectors % count == 0 and (count == 1 or 24 <= cost <= 400 // count))


class Nest:
    """A kernel being written. The kept axes are cut into blocks, and a work item is one block of each."""

    def __init__(self, builder: LLVMBuilder, algorithm: Algorithm, pointers: Sequence[Value]) -> None:
        self.builder, self.algorithm, self.pointers = builder, algorithm, pointers
        self.written = algorithm.written
        self.ahead: list[tuple[Variable, Index]] = []  # what to prefetch next, and how many lines at a time
        self.indices: list[Index] = [0] * len(algorithm.extents)
        self.bounds: list[tuple[Index, Index]] = [(0, extent) for extent in algorithm.extents]  # start and count

    def enter_item(self, item: Index, order: Sequence[int], blocks: Sequence[Index]) -> None:
        """Narrow the bounds to one item. The last axis of `order` changes fastest."""
        for axis in reversed(order):
            extent, block = self.algorithm.extents[axis], blocks[axis]
            if block != extent:
                count = (extent + block - 1) // block
                start = (item if axis == order[0] else item % count) * block
                whole = block == 1 or (isinstance(block, int) and isinstance(extent, int) and extent % block == 0)
                self.bounds[axis] = start, block if whole else self.builder.least(block, extent - start)
                item = item // count

    @contextmanager
    def loops(self, axes: Sequence[int]) -> Iterator[None]:
        with ExitStack() as stack:
            for axis in axes:
                start, count = self.bounds[axis]
                self.indices[axis] = start + stack.enter_context(self.builder.loop(0, count))
            yield
        for axis in axes:
            self.indices[axis] = 0

    def vectors(self, axis: int | None, lanes: int) -> Iterator[Lanes | None]:
        """Loop along `axis`. The caller's loop body is written once for whole vectors, and once for a masked rest."""
        if axis is None:
            yield None
            return
        start, count = self.bounds[axis]
        whole = count // lanes * lanes
        if whole != 0:
            with self.builder.loop(0, whole, lanes) as step:
                self.indices[axis] = start + step
                yield Lanes(axis, lanes, None)
        if whole != count:
            with self.builder.loop(whole, count, lanes) as step:
                self.indices[axis] = start + step
                yield Lanes(axis, lanes, self.builder.first_lanes(count - step, lanes))
        self.indices[axis] = 0

    def point(self, lanes: Lanes | None, row: Point | None = None) -> VectorPoint:
        return VectorPoint(self, lanes, row)

    def dtype(self, index_map: int) -> DType:
        pointer = self.algorithm.maps[index_map].pointer
        assert pointer is not None
        return self.algorithm.dtypes[pointer]


class VectorPoint(Point):
    """A vector's worth of points. What does not change along the vector stays a scalar."""

    builder: LLVMBuilder

    def __init__(self, nest: Nest, lanes: Lanes | None, row: Point | None) -> None:
        super().__init__(nest.builder, nest.algorithm, list(nest.indices), row)
        self.nest, self.lanes = nest, lanes
        self.staged: dict[int, Value] = {}  # loads that the schedule has done already, by index map

    def _lane_offsets(self, index_map: int) -> Index:
        stride = self.algorithm.maps[index_map].strides[self.lanes.axis] if self.lanes else 0
        if self.lanes is None or stride == 0:
            return 0
        return self.builder.op("mul", (self.builder.ramp(self.lanes.width), self.builder.index(stride)), int64)

    def position(self, index_map: int) -> Value:
        return super().position(index_map) + self._lane_offsets(index_map)

    def _address(self, index_map: int, extra: Value | None) -> tuple[Value, int, Value | None]:
        pointer, _, strides = self.algorithm.maps[index_map]
        assert pointer is not None
        terms = self.terms(index_map) + ([extra] if extra else [])
        scattered = extra is not None and extra.lanes > 1
        lanes = self.lanes if self.lanes and (scattered or strides[self.lanes.axis] != 0) else None
        if lanes and (scattered or strides[lanes.axis] != 1):
            terms.append(self._lane_offsets(index_map))
        address = self.builder.address(self.nest.pointers[pointer], self.nest.dtype(index_map), terms)
        return (address, lanes.width, lanes.mask) if lanes else (address, 1, None)

    def load(self, index_map: int, extra: Value | None = None) -> Value:
        if index_map in self.staged:
            return self.staged[index_map]
        (pointer, _, strides), builder, dtype = self.algorithm.maps[index_map], self.builder, self.nest.dtype(index_map)
        constant = pointer not in self.nest.written
        if self.lanes and self.lanes.width > 1 and strides[self.lanes.axis] == -1 and extra is None:
            _, width, mask = self.lanes
            address = builder.address(self.nest.pointers[pointer or 0], dtype, [*self.terms(index_map), 1 - width])
            return builder.reverse(builder.load(address, dtype, width, mask and builder.reverse(mask), pure=constant))
        address, count, mask = self._address(index_map, extra)
        return builder.load(address, dtype, count, mask, pure=constant)

    def prefetch(self, index_map: int) -> None:
        self.builder.prefetch(self._address(index_map, None)[0])

    def store(self, index_map: int, value: Value, extra: Value | None = None) -> None:
        address, count, mask = self._address(index_map, extra)
        self.builder.store(address, self.nest.dtype(index_map), self.builder.spread(value, count), mask)
