"""The CPU schedule for maps, reductions, scans and scatters."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from framework.dtypes import arithmetic_type, float32, float64
from framework.kernels.algorithm import Algorithm, Step
from framework.kernels.cpu.nest import Lanes, Nest, VectorPoint, interleaving
from framework.kernels.cpu.target import Target
from framework.kernels.expr import identity

ITEM_POINTS = 4096  # enough that finding an item's place costs nothing


class Loops(NamedTuple):
    """Vectors of `lanes` run along `axis`. Index maps in `staged` are contiguous along `across` instead: they are
    loaded in squares and transposed in registers."""

    order: tuple[int, ...]
    blocks: tuple[int, ...]
    axis: int | None
    lanes: int
    across: int | None
    staged: tuple[int, ...]

    def write(self, nest: Nest) -> None:
        kept = nest.algorithm.kept
        along_rows = self.axis is not None and self.axis >= kept
        with nest.loops([axis for axis in range(kept) if axis not in (self.axis, self.across)]):
            if self.across is not None:
                for point in self._transposed_points(nest, self.across):
                    for step in nest.algorithm.steps:
                        point.run(step)
            else:
                for lanes in nest.vectors(None if along_rows else self.axis, self.lanes):
                    self._write_row(nest, nest.point(lanes), self.axis if along_rows else None)

    def _write_row(self, nest: Nest, row: VectorPoint, inner_axis: int | None) -> None:
        algorithm = nest.algorithm
        for stage in sorted({step.stage for step in algorithm.steps}):
            steps = [step for step in algorithm.steps if step.stage == stage]
            for step in steps:
                if step.per_row:
                    row.run(step)
            if inner := [step for step in steps if not step.per_row]:
                self._write_stage(nest, row, inner_axis, inner)

    def _write_stage(self, nest: Nest, row: VectorPoint, inner_axis: int | None, steps: list[Step]) -> None:
        builder, algorithm = nest.builder, nest.algorithm
        starts = {}
        for step in steps:
            if step.combine and algorithm.kind != "scatter":
                dtype = algorithm.instructions[step.value].dtype
                starts[step] = builder.const(identity(step.combine, dtype), dtype)
        totals = {step: builder.variable(builder.spread(start, self.lanes)) for step, start in starts.items()}
        with nest.loops([axis for axis in range(algorithm.kept, len(algorithm.extents)) if axis != inner_axis]):
            for lanes in nest.vectors(inner_axis, self.lanes):
                point = nest.point(lanes or row.lanes, row)
                for step in steps:
                    if step not in totals:
                        point.run(step)
                        continue
                    value = point.value(step.value)
                    if lanes and lanes.mask:
                        value = builder.op("select", (lanes.mask, value, starts[step]), value.dtype)
                    totals[step].set(builder.combine(str(step.combine), totals[step].get(), value))
                    if algorithm.kind == "scan":
                        point.store(step.target, totals[step].get())
        if algorithm.kind != "scan":
            for step, total in totals.items():
                row.finish(step, total.get() if inner_axis is None else builder.fold(str(step.combine), total.get()))

    def _transposed_points(self, nest: Nest, across: int) -> Iterator[VectorPoint]:
        builder, side, axis = nest.builder, self.lanes, self.axis
        assert axis is not None
        dtypes = {index_map: arithmetic_type(nest.dtype(index_map)) for index_map in self.staged}
        squares = {index_map: builder.allocate(dtype, side * side) for index_map, dtype in dtypes.items()}
        (start, count), (first, length) = nest.bounds[across], nest.bounds[axis]
        with builder.loop(0, count, side) as done:
            height = side if isinstance(count, int) and count % side == 0 else builder.least(side, count - done)
            sideways = Lanes(across, side, builder.first_lanes(height, side))
            for lanes in nest.vectors(axis, side):
                column, nest.indices[across] = nest.indices[axis], start + done
                assert lanes is not None
                for index_map, dtype in dtypes.items():
                    rows = []
                    for lane in range(side):
                        place = column + lane
                        nest.indices[axis] = builder.least(place, first + length - 1) if lanes.mask else place
                        rows.append(nest.point(sideways).load(index_map))
                    for line, flipped in enumerate(builder.transpose(rows)):
                        builder.store(builder.address(squares[index_map], dtype, [line * side]), dtype, flipped)
                with builder.loop(0, height) as within:
                    nest.indices[axis], nest.indices[across] = column, start + done + within
                    point = nest.point(lanes)
                    for index_map, dtype in dtypes.items():
                        address = builder.address(squares[index_map], dtype, [within * side])
                        point.staged[index_map] = builder.load(address, dtype, side)
                    yield point


def _lanes(algorithm: Algorithm, target: Target) -> int:
    per_element = [found.pointer for found in algorithm.maps if found.pointer is not None and any(found.strides)]
    return target.lanes(float64 if any(algorithm.dtypes[p] is float64 for p in per_element) else float32)


def _vector_axis(algorithm: Algorithm, lanes: int) -> int | None:
    """The axis along which vectors cost the least, or None if scalars are cheaper."""
    targets = {step.target for step in algorithm.steps if step.stored}
    unstored = {step.target for step in algorithm.steps} - targets
    squares = algorithm.kept == len(algorithm.extents)

    def cost(axis: int) -> float:
        extent, total = algorithm.extents[axis], 1.0
        for position, found in enumerate(algorithm.maps):
            whole = (0, 1) if position in targets else (0, 1, -1)  # the strides at which a vector moves at once
            if found.pointer is not None and position not in unstored and found.strides[axis] not in whole:
                cheap = squares and 1 in found.strides and position not in targets
                total += 2 if cheap else lanes * (2 if position in targets else 1)
        return (total * -(-extent // lanes) + (2 if axis >= algorithm.kept else 0)) / extent

    axes = range(len(algorithm.extents) if algorithm.kind == "map" else algorithm.kept)
    best = min(reversed(axes), key=cost, default=None)
    return best if best is not None and cost(best) <= len(algorithm.maps) + 1 else None


def summed_in_lanes(algorithm: Algorithm, target: Target) -> int | None:
    """The reduced axis along which vectors run, if any. It sets the order of the sums."""
    if algorithm.kind != "map" or algorithm.kept == len(algorithm.extents):
        return None
    axis = _vector_axis(algorithm, _lanes(algorithm, target))
    return axis if axis is not None and axis >= algorithm.kept else None


def plan_loops(algorithm: Algorithm, target: Target, fixed: bool) -> Loops:
    extents, kept, lanes = algorithm.extents, algorithm.kept, _lanes(algorithm, target)
    axis = _vector_axis(algorithm, lanes)
    across, staged = None, []
    if axis is not None and kept == len(extents):
        loads = [found for found in algorithm.instructions if found.op == "load"]
        direct = {found.detail for found in loads} - {found.detail for found in loads if found.args}
        for position, found in enumerate(algorithm.maps):
            plain = position in direct and found.pointer not in algorithm.written
            if plain and found.strides[axis] not in (0, 1, -1) and 1 in found.strides:
                across = found.strides.index(1) if across is None else across
                staged += [position] * (found.strides[across] == 1)
    cost = sum(found.detail.cost for found in algorithm.instructions if found.op == "apply")
    if axis is None:
        lanes = 1
    elif kept < len(extents) and cost < 40:
        # Several vectors at once hide the latency of the running total. Along a row, the count sets the order of the
        # sum, so it must not depend on `fixed` or on the kept axes.
        if axis >= kept:
            lanes *= 4 if extents[axis] >= 32 * lanes else 1
        else:
            lanes *= next(count for count in (4, 2, 1) if extents[axis] % (count * lanes) == 0 or count == 1)
    elif (
        fixed
        and across is None
        and kept == len(extents)
        and extents[axis] % lanes == 0
        and prod(extents) >= ITEM_POINTS
    ):
        lanes *= interleaving(algorithm, extents[axis] // lanes)
    blocks, points = [1] * kept, prod(extents[kept:])
    for inner in sorted(range(kept), key=lambda inner: (inner == axis, inner == across, inner), reverse=True):
        unit = lanes if inner in (axis, across) else 1
        room = max(1, ITEM_POINTS // (points * unit * (lanes if inner == axis and across is not None else 1)))
        blocks[inner] = min(extents[inner], unit << (room.bit_length() - 1))
        points *= blocks[inner]
    return Loops(tuple(range(kept)), tuple(blocks), axis, lanes, across, tuple(staged))
