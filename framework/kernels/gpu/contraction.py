"""The GPU schedule for contractions: a matrix product in tiles, whose rows, columns and depth may each be many axes."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import NamedTuple

from framework.kernels.algorithm import Algorithm
from framework.kernels.builder import Index, Value
from framework.kernels.gpu.grid import Grid, Limits, ceil_div

RUN = 4  # neighbouring cells of a thread, which one wide read of local memory serves; also the padding of a line


class Factor(NamedTuple):
    """An operand, and the kept axes that only it moves along. A thread has `cells` of their points.

    It is `deep` if its elements lie closer along the sum than along those axes.
    """

    index_map: int
    axes: tuple[int, ...]
    deep: bool
    cells: int = 1

    def points(self, algorithm: Algorithm) -> int:
        return prod([algorithm.extents[axis] for axis in self.axes])


def factors(algorithm: Algorithm) -> tuple[Factor, Factor, tuple[int, ...]]:
    """The factor of the rows, that of the columns, along which the result lies closest, and the axes of the batch."""
    kept, found = algorithm.kept, []
    for own, other in (algorithm.factors, algorithm.factors[::-1]):
        strides = algorithm.maps[own].strides
        axes = tuple([axis for axis in range(kept) if strides[axis] and not algorithm.maps[other].strides[axis]])
        found.append(Factor(own, axes, not axes or abs(strides[-1]) < abs(strides[axes[-1]])))
    rows, columns = sorted(found, key=lambda factor: factor.axes[-1:])
    return rows, columns, tuple([axis for axis in range(kept) if axis not in rows.axes + columns.axes])


class Tiles(NamedTuple):
    """A work-group is a square of `side` by `side` threads, and takes `side` steps of the sum at a time.

    It stages those steps of both factors in local memory, and each thread keeps its sums in registers.
    """

    side: int
    rows: Factor
    columns: Factor
    batch: tuple[int, ...]

    @property
    def threads(self) -> int:
        return self.side**2

    def groups(self, algorithm: Algorithm) -> int:
        tiles = [ceil_div(factor.points(algorithm), self.side * factor.cells) for factor in (self.rows, self.columns)]
        return prod(tiles + [algorithm.extents[axis] for axis in self.batch])

    def write(self, grid: Grid) -> None:
        builder, algorithm, side = grid.builder, grid.algorithm, self.side
        first, *epilogue = algorithm.steps
        dtype = algorithm.instructions[first.value].dtype
        down, across = (ceil_div(grid.count(factor.axes), side * factor.cells) for factor in (self.rows, self.columns))
        batch = grid.unravel(grid.group // across // down, self.batch)
        rows = _Panel(grid, self.rows, side, grid.group // across % down, grid.thread // side)
        columns = _Panel(grid, self.columns, side, grid.group % across, grid.thread % side)
        cells = list(product(range(self.rows.cells), range(self.columns.cells)))
        sums = [builder.variable(builder.const(0, dtype)) for _ in cells]

        # A turn asks for the next steps, and multiplies those of the turn before while they are on their way.
        with builder.loop(0, rows.depth + side, side) as done:
            fetched = [panel.fetch(batch, done) for panel in (rows, columns)]
            with builder.branch(builder.binary("lt", 0, done)), builder.loop(0, side) as step:
                left, right = rows.read(step), columns.read(step)
                for total, (own, other) in zip(sums, cells, strict=True):
                    builder.assign(total, builder.op("fma", (left[own], right[other], total), dtype))
            builder.barrier()
            for panel, values in zip((rows, columns), fetched, strict=True):
                panel.stage(done, values)
            builder.barrier()

        # Through an array, the epilogue is written once instead of once for each cell.
        results = builder.array(dtype, len(cells))
        for cell, total in enumerate(sums):
            results.store(cell, total)
        with builder.loop(0, self.rows.cells) as i, builder.loop(0, self.columns.cells) as j:
            row, column = rows.start + rows.place(i), columns.start + columns.place(j)
            with (
                builder.branch(builder.binary("lt", row, rows.count)),
                builder.branch(builder.binary("lt", column, columns.count)),
            ):
                point = grid.point(batch | grid.unravel(row, self.rows.axes) | grid.unravel(column, self.columns.axes))
                point.finish(first, results.load(i * self.columns.cells + j))
                for later in epilogue:
                    point.run(later)


class _Panel:
    """One factor's part of tile number `tile`, in local memory. `seat` is the thread's row or column in the square."""

    def __init__(self, grid: Grid, factor: Factor, side: int, tile: Index, seat: Index) -> None:
        algorithm = grid.algorithm
        self.grid, self.factor, self.side, self.seat = grid, factor, side, seat
        self.reduced = range(algorithm.kept, len(algorithm.extents))
        self.count, self.depth = grid.count(factor.axes), grid.count(self.reduced)
        self.start, self.line = tile * (side * factor.cells), side * factor.cells + RUN
        dtype = algorithm.instructions[algorithm.steps[0].value].dtype
        self.memory = grid.builder.array(dtype, side * self.line, local=True)
        # What a thread fetches is not what it multiplies: neighbouring threads fetch neighbouring elements.
        slow, fast = grid.thread // side, grid.thread % side
        self.step: Index = fast if factor.deep else slow
        self.fetches = [(slow if factor.deep else fast) + cell * side for cell in range(factor.cells)]

    def fetch(self, batch: dict[int, Index], done: Index) -> list[Value]:
        """Past the edges it reads the last element again, so that no load waits for a branch."""
        grid, least = self.grid, self.grid.builder.least
        indices = batch | grid.unravel(least(done + self.step, self.depth - 1), self.reduced)
        places = [grid.unravel(least(self.start + each, self.count - 1), self.factor.axes) for each in self.fetches]
        return [grid.point(indices | place).load(self.factor.index_map) for place in places]

    def stage(self, done: Index, values: list[Value]) -> None:
        builder = self.grid.builder
        inside = builder.binary("lt", done + self.step, self.depth)
        for place, value in zip(self.fetches, values, strict=True):
            value = builder.op("select", (inside, value, builder.const(0, value.dtype)), value.dtype)
            self.memory.store(self.step * self.line + place, value)

    def place(self, cell: Index) -> Index:
        """Where in the tile one of the thread's cells lies."""
        run = min(RUN, self.factor.cells)
        return self.seat * run + (cell // run * (self.side * run) + cell % run)

    def read(self, step: Index) -> list[Value]:
        return [self.memory.load(step * self.line + self.place(cell)) for cell in range(self.factor.cells)]


def plan_tiles(algorithm: Algorithm, limits: Limits, fixed: bool) -> Tiles:
    """The tiles that fit, and that need the fewest cycles when they run in waves over the device's cores."""
    rows, columns, batch = factors(algorithm)
    itemsize = algorithm.instructions[algorithm.steps[0].value].dtype.itemsize
    choices = [cells for cells in ((1, 2, 4, 8) if fixed else (1, 4, 8)) if cells * itemsize <= 32]

    def fits(tiles: Tiles) -> bool:
        elements = tiles.side * (tiles.side * (tiles.rows.cells + tiles.columns.cells) + 2 * RUN)
        return tiles.threads <= limits.group and elements * itemsize + 32 <= limits.local_bytes

    def cycles(tiles: Tiles) -> tuple[int, int]:
        height, width = tiles.rows.cells, tiles.columns.cells
        return -tiles.side, ceil_div(tiles.groups(algorithm), limits.cores) * (height * width + 2 * (height + width))

    candidates = [
        Tiles(side, rows._replace(cells=height), columns._replace(cells=width), batch)
        for side, height, width in product((16, 8, 4, 2, 1), choices, choices)
    ]
    return min(filter(fits, candidates), key=cycles)
