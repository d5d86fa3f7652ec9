"""The CPU schedule for contractions: one register-tile template for matmul, convolution and their gradients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from framework.dtypes import arithmetic_type, uint8
from framework.kernels.algorithm import Algorithm
from framework.kernels.builder import Index, Value
from framework.kernels.cpu.nest import Lanes, Nest, interleaving
from framework.kernels.cpu.target import Target

PANEL_BYTES = 128 * 1024  # of the vector operand in one pass over the rows: it should stay in the second-level cache
NEAR_BYTES = 32 * 1024  # what stays in the first-level cache
ITEM_PRODUCTS = 1 << 18
LINE_BYTES = 64
MOST_LINES = 24  # prefetched by one tile for later kernels
MOST_TILES = 32  # to an item: their sums wait on the stack between passes


class Tile(NamedTuple):
    """The sums held in registers: `rows` along `row_axis`, times `layers` along `layer_axis`, by `vectors` vectors."""

    row_axis: int | None
    rows: int
    layer_axis: int | None
    layers: int
    vectors: int


class Contraction(NamedTuple):
    """Operand `spread` is broadcast element by element, from any strides; operand `vector` is contiguous along `axis`.

    A tile that would stick out of the result is moved back inside it, and its epilogue skips what is done already.
    Only a result narrower than one tile (`masked`) needs masked loads. If `carried`, the first reduced axis is cut
    into passes, whose length is the last of `blocks`. Every sum adds its products in the same order whatever the tile.
    """

    order: tuple[int, ...]
    blocks: tuple[int, ...]
    spread: int
    vector: int
    axis: int
    lanes: int
    tile: Tile
    masked: bool
    carried: bool
    streams: bool  # whether `spread` is too large for the cache, and is read only once or twice
    leaps: bool  # whether `vector` is too large for the cache, and steps too far for the processor to see it coming
    fetched: tuple[int, ...]  # the epilogue's index maps that are fetched into the cache while the tile is summed

    def write(self, nest: Nest) -> None:
        builder, algorithm, tile = nest.builder, nest.algorithm, self.tile
        dtype = arithmetic_type(nest.dtype(self.vector))
        size = tile.rows * tile.layers * tile.vectors * self.lanes
        stack = builder.allocate(dtype, size * (MOST_TILES if self.carried else 1))
        depth, length = algorithm.extents[algorithm.kept], self.blocks[-1]
        with (
            nest.loops([axis for axis in self.order if axis not in (self.axis, tile.row_axis, tile.layer_axis)]),
            builder.loop(0, nest.bounds[self.axis][1], tile.vectors * self.lanes) as column,
            builder.loop(0, self._bounds(nest, tile.layer_axis)[1], tile.layers) as layer,
            builder.loop(0, depth if self.carried else 1, length if self.carried else 1) as summed,
            builder.loop(0, self._bounds(nest, tile.row_axis)[1], tile.rows) as row,
        ):
            if self.carried:
                nest.bounds[algorithm.kept] = summed, builder.least(length, depth - summed)
                stack = builder.address(stack, dtype, [row * (size // tile.rows)])
            spans = (
                self._span(nest, tile.layer_axis, layer, tile.layers),
                self._span(nest, tile.row_axis, row, tile.rows),
                self._span(nest, self.axis, column, tile.vectors * self.lanes),
            )
            corner = [span.tile_start for span in spans]
            for cursor, lines in nest.ahead:
                start = cursor.get()
                with builder.loop(0, lines * LINE_BYTES, LINE_BYTES) as byte:
                    builder.prefetch(builder.address(start, uint8, [byte]))
                cursor.set(builder.address(start, uint8, [lines * LINE_BYTES]))
            sums = self._write_sums(nest, stack, corner, summed)
            if len(algorithm.steps) == 1 and not self.carried:
                self._write_stores(nest, corner, sums)
                return
            for cell, total in enumerate(sums):
                builder.store(builder.address(stack, dtype, [cell * self.lanes]), dtype, total)
            if self.carried:
                with builder.branch(builder.binary("le", depth, summed + length)):
                    self._write_epilogue(nest, stack, *spans)
            else:
                self._write_epilogue(nest, stack, *spans)

    def lines_per_tile(self, algorithm: Algorithm, stretches: tuple[int, ...]) -> tuple[int, ...]:
        """How to spread the prefetching of so many bytes over the tiles, without asking for too much at once."""
        tile, depth = self.tile, algorithm.extents[algorithm.kept]
        results = prod(algorithm.extents[: algorithm.kept])
        tiles = -(-results // (tile.rows * tile.layers * tile.vectors * self.lanes))
        tiles *= -(-depth // self.blocks[-1]) if self.carried else 1
        return tuple([min(-(-size // LINE_BYTES // tiles), MOST_LINES // len(stretches)) for size in stretches])

    def _bounds(self, nest: Nest, axis: int | None) -> tuple[Index, Index]:
        return (0, 1) if axis is None else nest.bounds[axis]

    def _span(self, nest: Nest, axis: int | None, done: Index, size: int) -> _Span:
        start, extent = self._bounds(nest, axis)[0] + done, 1 if axis is None else nest.algorithm.extents[axis]
        if axis == self.axis and self.masked:
            return _Span(0, 0, extent)
        if size == 1 or (isinstance(extent, int) and extent % size == 0):
            return _Span(start, 0, size)
        tile_start = nest.builder.least(start, extent - size)
        return _Span(tile_start, start - tile_start, size - (start - tile_start))

    def _move(self, nest: Nest, layer: Index, row: Index, column: Index) -> None:
        for axis, index in ((self.tile.layer_axis, layer), (self.tile.row_axis, row), (self.axis, column)):
            if axis is not None:
                nest.indices[axis] = index

    def _write_sums(self, nest: Nest, stack: Value, corner: list[Index], summed: Index) -> list[Value]:
        builder, algorithm, tile, lanes = nest.builder, nest.algorithm, self.tile, self.lanes
        dtype = arithmetic_type(nest.dtype(self.vector))
        cells = list(product(range(tile.layers), range(tile.rows), range(tile.vectors)))
        places = [builder.address(stack, dtype, [cell * lanes]) for cell in range(len(cells))]
        sums = [builder.variable(builder.spread(builder.const(0, dtype), lanes)) for _ in cells]
        if self.carried:
            with builder.branch(builder.binary("lt", 0, summed)):
                for total, place in zip(sums, places, strict=True):
                    total.set(builder.load(place, dtype, lanes))
        with self._prefetching(nest, corner), nest.loops(range(algorithm.kept, len(algorithm.extents))):
            self._move(nest, *corner)
            point = nest.point(None)

            def load(index_map: int, shift: Index, count: int = 1, mask: Value | None = None) -> Value:
                pointer = nest.pointers[algorithm.maps[index_map].pointer or 0]
                address = builder.address(pointer, nest.dtype(index_map), point.terms(index_map))
                address = builder.address(address, nest.dtype(index_map), [shift])
                return builder.load(address, nest.dtype(index_map), count, mask)

            vectors = []
            for vector in range(tile.vectors):
                left = algorithm.extents[self.axis] - vector * lanes if self.masked else lanes
                vectors.append(load(self.vector, vector * lanes, lanes, builder.first_lanes(left, lanes)))
            strides = algorithm.maps[self.spread].strides
            steps = [0 if axis is None else strides[axis] for axis in (tile.layer_axis, tile.row_axis)]
            if self.streams:  # the next tile's rows lie right after these: fetch them at the pace of the sum
                pointer = algorithm.maps[self.spread].pointer
                terms = [*point.terms(self.spread), steps[1] * tile.rows, nest.indices[-1] * (tile.rows - 1)]
                builder.prefetch(builder.address(nest.pointers[pointer or 0], nest.dtype(self.spread), terms))
            if self.leaps:  # fetch the next columns, a line of them with each tile of rows
                terms = [*point.terms(self.vector), (tile.vectors + corner[1] // tile.rows % tile.vectors) * lanes]
                pointer = algorithm.maps[self.vector].pointer
                builder.prefetch(builder.address(nest.pointers[pointer or 0], nest.dtype(self.vector), terms))
            for total, (layer, row, vector) in zip(sums, cells, strict=True):
                if vector == 0:
                    element = load(self.spread, layer * steps[0] + row * steps[1])
                    element = builder.spread(element, lanes)
                total.set(builder.op("fma", (element, vectors[vector], total.get()), dtype))
        return [total.get() for total in sums]

    @contextmanager
    def _prefetching(self, nest: Nest, corner: list[Index]) -> Iterator[None]:
        """Cut the sum into a stretch for each row of the tile, and ask for that row's epilogue operands before it.
        Asked for at once, they would fill the queue to memory and stall the sum."""
        if not self.fetched:
            yield
            return
        builder, tile, kept = nest.builder, self.tile, nest.algorithm.kept
        per_line = LINE_BYTES // arithmetic_type(nest.dtype(self.vector)).itemsize
        depth = nest.algorithm.extents[kept]
        stretch = (depth + tile.rows - 1) // tile.rows
        with builder.loop(0, tile.rows) as row:
            with builder.loop(0, tile.layers) as layer:
                for column in range(0, tile.vectors * self.lanes, per_line):
                    self._move(nest, corner[0] + layer, corner[1] + row, corner[2] + column)
                    for index_map in self.fetched:
                        nest.point(None).prefetch(index_map)
            nest.bounds[kept] = row * stretch, builder.least(stretch, depth - row * stretch)
            yield

    def _write_stores(self, nest: Nest, corner: list[Index], sums: list[Value]) -> None:
        """With no epilogue, the sums go straight to memory. A tile that was moved back stores some a second time."""
        builder, tile, target = nest.builder, self.tile, nest.algorithm.steps[0].target
        self._move(nest, *corner)
        (pointer, _, strides), dtype = nest.algorithm.maps[target], nest.dtype(target)
        first = builder.address(nest.pointers[pointer or 0], dtype, nest.point(None).terms(target))
        steps = [0 if axis is None else strides[axis] for axis in (tile.layer_axis, tile.row_axis)]
        cells = product(range(tile.layers), range(tile.rows), range(0, tile.vectors * self.lanes, self.lanes))
        for total, (layer, row, column) in zip(sums, cells, strict=True):
            left = nest.algorithm.extents[self.axis] - column if self.masked else self.lanes
            address = builder.address(first, dtype, [layer * steps[0] + row * steps[1], column])
            builder.store(address, dtype, total, builder.first_lanes(left, self.lanes))

    def _write_epilogue(self, nest: Nest, stack: Value, layers: _Span, rows: _Span, columns: _Span) -> None:
        builder, tile, (first, *others) = nest.builder, self.tile, nest.algorithm.steps
        dtype = arithmetic_type(nest.dtype(self.vector))
        outer_bounds, start = nest.bounds[self.axis], columns.tile_start + columns.skipped
        nest.bounds[self.axis] = 0, columns.count
        together = interleaving(nest.algorithm, tile.vectors) if columns.count == tile.vectors * self.lanes else 1
        with builder.loop(0, layers.count) as layer, builder.loop(rows.skipped, tile.rows) as row:
            for lanes in nest.vectors(self.axis, self.lanes * together):
                assert isinstance(lanes, Lanes)
                column = nest.indices[self.axis]
                line = (layer * tile.rows + row) * (tile.vectors * self.lanes)
                place = builder.address(stack, dtype, [line, columns.skipped, column])
                self._move(nest, layers.tile_start + layer, rows.tile_start + row, start + column)
                point = nest.point(lanes)
                point.finish(first, builder.load(place, dtype, lanes.width, lanes.mask))
                for step in others:
                    point.run(step)
        nest.bounds[self.axis] = outer_bounds


class _Span(NamedTuple):
    """A tile along one axis: where it starts, how much of it an earlier tile has covered, and how much is left."""

    tile_start: Index
    skipped: Index
    count: Index  # type: ignore[assignment]


@lru_cache(maxsize=4096)
def _choose_tile(
    rows: tuple[tuple[int, int], ...], columns: int, depth: int, lanes: int, target: Target, fixed: bool
) -> Tile:
    """The tile that needs the fewest cycles, on a core with two FMA and two load ports. `rows` is (axis, extent)s."""
    extents: dict[int | None, int] = {None: 1, **dict(rows)}

    def tiles() -> Iterator[Tile]:
        for vectors in range(1, 9) if fixed else (1, 2, 4):
            if vectors > 1 and (vectors - 1 if fixed else vectors) * lanes + fixed > columns:
                return
            room = min((target.registers - vectors - (vectors > 1)) // vectors, 16 if fixed else 8)
            yield Tile(None, 1, None, 1, vectors)
            for axis, extent in rows:
                for count in range(2, min(room, extent) + 1, 1 if fixed else 2):
                    yield Tile(axis, count, None, 1, vectors)
                    for other, length in rows if fixed else ():
                        for layers in range(2, room // count + 1):
                            if other != axis and length % layers == 0:
                                yield Tile(axis, count, other, layers, vectors)

    def cycles(tile: Tile) -> float:
        height = tile.rows * tile.layers
        loads = height + tile.vectors
        row_bytes = tile.vectors * target.vector_bytes
        fetching = row_bytes / 32 * (row_bytes * depth > NEAR_BYTES)  # from the second-level cache
        each = (max(height * tile.vectors / 2, loads / 2, fetching, 4) + 0.1 * loads + 0.3) * depth + 20
        covered = -(-extents[tile.row_axis] // tile.rows) / extents[tile.row_axis] / tile.layers
        nearness = 1 - 1e-4 * (tile.row_axis or 0) + 1e-3 * (tile.layers > 1)  # later axes lie closer in memory
        return each * covered * -(-columns // (tile.vectors * lanes)) * nearness

    return min(tiles(), key=cycles)


def plan_contraction(algorithm: Algorithm, target: Target, fixed: bool) -> Contraction:
    """The last kept axis is the vector axis: lowering has made one operand contiguous along it."""
    extents, kept = algorithm.extents, algorithm.kept
    axis, (spread, vector) = kept - 1, algorithm.factors
    if algorithm.maps[spread].strides[axis]:
        spread, vector = vector, spread
    spread_strides, vector_strides = algorithm.maps[spread].strides, algorithm.maps[vector].strides
    dtype = algorithm.instructions[algorithm.steps[0].value].dtype
    lanes, depth = target.lanes(dtype), prod(extents[kept:])
    rows = tuple((row, extents[row]) for row in range(axis) if vector_strides[row] == 0)
    tile = _choose_tile(rows, extents[axis], depth, lanes, target, fixed)
    width = tile.vectors * lanes

    # Operands that jump far at each step of the sum fall into few cache sets, so fewer steps fit.
    jump = max(abs(spread_strides[-1]), abs(vector_strides[-1])) * dtype.itemsize
    room = PANEL_BYTES // (4 if jump >= 1024 else 1) // (width * dtype.itemsize)
    passes = min(-(-depth // room), extents[kept]) if depth > 1.5 * room and tile.row_axis is not None else 1
    carried = passes > 1 and extents[tile.row_axis or 0] > tile.rows

    blocks, products = [1] * kept, depth * width * tile.rows * tile.layers
    units = {tile.row_axis: tile.rows, tile.layer_axis: tile.layers, axis: width}
    for inner in sorted(range(kept), key=lambda inner: (inner == tile.row_axis, inner), reverse=True):
        unit = units.get(inner, 1)
        needed, allowed = -(-extents[inner] // unit), max(1, ITEM_PRODUCTS // products)
        if inner == tile.row_axis:
            allowed = min(max(allowed, MOST_TILES if carried else 8), MOST_TILES)
        count = -(-needed // -(-needed // allowed))  # as even as can be
        blocks[inner], products = min(extents[inner], count * unit), products * count

    # Neighbouring items should share the larger operand, so that it is fetched once.
    vector_larger = algorithm.span(algorithm.maps[vector]) > algorithm.span(algorithm.maps[spread])
    smaller_strides = spread_strides if vector_larger else vector_strides
    order = sorted(
        range(kept),
        key=lambda outer: (smaller_strides[outer] != 0) != bool(spread_strides[outer] and vector_strides[outer]),
    )
    blocks.append(-(-extents[kept] // passes))
    rows_adjoin = tile.row_axis is not None and spread_strides[tile.row_axis] == depth and spread_strides[-1] == 1
    spread_size = algorithm.span(algorithm.maps[spread])
    once = prod(extents) // spread_size <= 2 * width and spread_size * dtype.itemsize > 2 * PANEL_BYTES
    streams = rows_adjoin and once and len(extents) == kept + 1 and not carried
    large = algorithm.span(algorithm.maps[vector]) * dtype.itemsize > 4 * PANEL_BYTES
    leaps = large and abs(vector_strides[-1]) * dtype.itemsize >= 1024
    unstored = {step.target for step in algorithm.steps if not step.stored}
    fetched = tuple(
        position
        for position, found in enumerate(algorithm.maps)
        if found.pointer is not None and position not in (spread, vector, *unstored) and depth >= 32 and not carried
        if found.strides[axis] == 1 and tile.row_axis is not None and found.strides[tile.row_axis]
    )
    return Contraction(
        tuple(order),
        tuple(blocks),
        spread,
        vector,
        axis,
        lanes,
        tile,
        extents[axis] < width,
        carried,
        streams,
        leaps,
        fetched,
    )
