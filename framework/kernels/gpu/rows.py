"""The GPU schedule for maps, reductions, scans and scatters. None uses atomics, so results never vary between runs."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from framework.dtypes import int32
from framework.kernels.algorithm import Algorithm, Step
from framework.kernels.builder import Index, Value
from framework.kernels.expr import Expr, cast, identity
from framework.kernels.gpu.grid import Grid, Limits, ThreadPoint, ceil_div

WARP = 32  # threads that should read neighbouring elements
GROUPS_PER_CORE = 8  # enough to hide the wait for memory
_LANE_CHOICES = (1, 8, 32, 256)  # few, so that eager code builds few kernels


class Rows(NamedTuple):
    """A work-group has `rows` points of the kept axes, and `lanes` threads share the reduced axes of each.

    Neighbouring threads follow memory: they are lanes of one row if `along`, and otherwise one lane of several rows.
    """

    rows: int
    lanes: int
    along: bool

    @property
    def threads(self) -> int:
        return self.rows * self.lanes

    def groups(self, algorithm: Algorithm) -> int:
        return -(-prod(algorithm.extents[: algorithm.kept]) // self.rows)

    def write(self, grid: Grid) -> None:
        team = _Team(grid, self)
        {"map": team.write_stages, "scan": team.write_scan, "scatter": team.write_scatter}[grid.algorithm.kind]()


def _scramble(place: Expr) -> Expr:
    """Eight bits that are evenly spread, even over places that lie a power of two apart."""
    return cast((place * 0x61C8864680B583EB) >> 56, int32) & 255


class _Team:
    """The threads of one row. Those past the last row must reach the barriers, so they get that row and no points."""

    def __init__(self, grid: Grid, schedule: Rows) -> None:
        self.grid, self.builder, self.algorithm = grid, grid.builder, grid.algorithm
        rows, self.lanes, along = schedule
        self.threads, self.spacing = schedule.threads, 1 if along else rows  # from one lane's thread to the next's
        self.lane = grid.thread // self.spacing % self.lanes
        kept = range(self.algorithm.kept)
        self.reduced = range(self.algorithm.kept, len(self.algorithm.extents))
        number = grid.group * rows + (grid.thread // self.lanes if along else grid.thread % rows)
        self.exists = self.builder.binary("lt", number, grid.count(kept))
        place = self.builder.least(number, grid.count(kept) - 1) if self.lanes > 1 else number
        self.row = grid.point(grid.unravel(place, kept))
        self.length = grid.count(self.reduced) * (self.exists if self.lanes > 1 else 1)
        if self.lanes == 1:
            self.builder.line(f"if (!{self.exists.text}) return;")

    def _point(self, flat: Index) -> ThreadPoint:
        return self.grid.point(self.grid.unravel(flat, self.reduced), self.row)

    def _new_total(self, step: Step) -> Value:
        dtype = self.algorithm.instructions[step.value].dtype
        return self.builder.variable(self.builder.const(identity(str(step.combine), dtype), dtype))

    def _add(self, step: Step, total: Value, value: Value) -> None:
        self.builder.assign(total, self.builder.combine(str(step.combine), self.builder.current(total), value))

    def write_stages(self) -> None:
        """Every lane knows its row's values. The first lane stores them at the end, when nobody reads the old ones."""
        builder, algorithm, row = self.builder, self.algorithm, self.row
        finished: list[tuple[Step, Value]] = []
        for stage in sorted({step.stage for step in algorithm.steps}):
            steps = [step for step in algorithm.steps if step.stage == stage]
            finished += [(step, row.value(step.value)) for step in steps if step.per_row]
            if inner := [step for step in steps if not step.per_row]:
                totals = {step: self._new_total(step) for step in inner if step.combine}
                with builder.loop(self.lane, self.length, self.lanes) as flat:
                    point = self._point(flat)
                    for step in inner:
                        if step.combine:
                            self._add(step, totals[step], point.value(step.value))
                        else:
                            point.run(step)
                for step, total in self._fold(totals).items():
                    row.results[step.target] = total
                    finished.append((step, total))
        if finished := [(step, value) for step, value in finished if step.stored]:
            if self.lanes > 1 and algorithm.written & algorithm.loaded:
                builder.barrier("GLOBAL")
            with builder.branch(builder.binary("lt", self.lane, self.exists)):  # lane 0 of a row that exists
                for step, value in finished:
                    row.store(step.target, value)

    def _fold(self, totals: dict[Step, Value]) -> dict[Step, Value]:
        """Combine the lanes' totals in a tree."""
        builder, thread = self.builder, self.grid.thread
        if self.lanes == 1 or not totals:
            return totals
        trees = {step: builder.array(total.dtype, self.threads, local=True) for step, total in totals.items()}
        for step, tree in trees.items():
            tree.store(thread, totals[step])
        builder.barrier()
        with builder.loop(1, self.lanes.bit_length()) as level:
            half = builder.binary("shr", self.lanes, level)
            with builder.branch(builder.binary("lt", self.lane, half)):
                for step, tree in trees.items():
                    pair = tree.load(thread), tree.load(thread + half * self.spacing)
                    tree.store(thread, builder.combine(str(step.combine), *pair))
            builder.barrier()
        return {step: tree.load(thread - self.lane * self.spacing) for step, tree in trees.items()}

    def write_scan(self) -> None:
        """Each lane totals one stretch of the row, then walks it again, from the total of the stretches before."""
        builder, thread, (step,) = self.builder, self.grid.thread, self.algorithm.steps
        stretch = ceil_div(self.grid.count(self.reduced), self.lanes)
        start = self.lane * stretch
        end = builder.least(start + stretch, self.length)
        running = self._new_total(step)
        if self.lanes > 1:
            own, stretches = self._new_total(step), builder.array(running.dtype, self.threads, local=True)
            with builder.loop(start, end) as flat:
                self._add(step, own, self._point(flat).value(step.value))
            stretches.store(thread, own)
            builder.barrier()
            with builder.loop(thread - self.lane * self.spacing, thread, self.spacing) as earlier:
                self._add(step, running, stretches.load(earlier))
        with builder.loop(start, end) as flat:
            point = self._point(flat)
            self._add(step, running, point.value(step.value))
            point.store(step.target, builder.current(running))

    def write_scatter(self) -> None:
        """Every lane reads all the indices in order, and writes only the places that hash to it."""
        builder, (step,) = self.builder, self.algorithm.steps
        with builder.loop(0, self.length) as flat:
            point = self._point(flat)
            assert step.position is not None
            owner = builder.apply(_scramble, point.value(step.position)) % self.lanes
            with builder.branch(builder.binary("eq", owner, self.lane)):
                point.run(step)


def plan_rows(algorithm: Algorithm, limits: Limits) -> Rows:
    extents, kept, threads = algorithm.extents, algorithm.kept, limits.group
    rows, length = prod(extents[:kept]), prod(extents[kept:])
    if len(extents) == kept:
        return Rows(threads if rows > 1 else 1, 1, False)
    leader = max((found for found in algorithm.maps if found.pointer is not None), key=algorithm.span)
    nearest = min(range(len(extents)), key=lambda axis: abs(leader.strides[axis]) or float("inf"))
    along = nearest >= kept
    if algorithm.kind != "scatter":
        each = sum(algorithm.instructions[step.value].dtype.itemsize for step in algorithm.steps if step.combine)
        while threads > 1 and (threads * each + 16 * len(algorithm.steps)) > limits.local_bytes:
            threads //= 2
    # Lanes fill the device where rows alone cannot, and make the reads along a row contiguous.
    wanted = max(limits.cores * GROUPS_PER_CORE * threads // rows, WARP * (along and algorithm.kind == "map"))
    most = min(wanted, length // 4, threads if along else threads // min(rows, WARP // 4))
    lanes = max(choice for choice in _LANE_CHOICES if choice <= max(most, 1))
    return Rows(threads // lanes, lanes, along and lanes > 1)
