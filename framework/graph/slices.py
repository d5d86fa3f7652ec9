"""Runs neighbouring kernels on one slice of the batch at a time, so that what they pass on stays in the cache."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import groupby
from math import gcd, log2, prod

from framework.devices.context import Context
from framework.graph.cuts import Cut, find_cut
from framework.graph.kernels import Task
from framework.graph.statements import Buffer, Kernel, Loop

LEAST_POINTS = 1 << 19  # of a run: smaller ones are in the cache as they are
MOST_KERNELS = 48  # in a run, and between two that may join: this keeps the pass linear
MOST_SLICES = 1024
MOST_HELD = 8  # times the cache or the shared buffer: what kernels that are put off may keep alive
LEVELS = 5  # doublings beyond the cache's size, by which data comes from main memory


@dataclass(eq=False)
class Sliced:
    """`kernels` are written for one slice, and each of their pointers moves by `steps` elements to the next. What only
    they use is `scratch`: each thread has one slice of it."""

    count: int
    kernels: list[Kernel]
    steps: list[list[int]]
    scratch: set[Buffer]

    def __post_init__(self) -> None:
        self.reads = [buffer for kernel in self.kernels for buffer in kernel.reads if buffer not in self.scratch]
        self.writes = [buffer for kernel in self.kernels for buffer in kernel.writes if buffer not in self.scratch]


@dataclass(eq=False)
class _Run:
    """Kernels in order. In `count` slices, they wait for `gain` fewer bytes than they would one after another."""

    kernels: list[Kernel]
    place: int = 0  # grows along the list of runs
    count: int = 0
    gain: float = 0

    def __post_init__(self) -> None:
        self.uses = Counter(buffer for kernel in self.kernels for buffer in kernel.reads)
        self.loads = {buffer for kernel in self.kernels for buffer in kernel.loads}
        self.writes = {buffer for kernel in self.kernels for buffer in kernel.writes}

    def follows(self, earlier: _Run) -> bool:
        """Writes to a buffer that is not mutable never meet, and never touch what has been read."""
        overwrites = any(buffer.mutable and buffer in earlier.uses for buffer in self.writes)
        return overwrites or not self.loads.isdisjoint(earlier.writes)


class _Slicer:
    """Joins the users of each buffer, the largest buffers first, wherever that saves trips to memory."""

    def __init__(self, tasks: list[Task], ctx: Context) -> None:
        self.cache_bytes, self.threads, self.sum_order = ctx.traits.cache_bytes, ctx.threads, ctx.sum_order
        self.users = Counter(buffer for task in tasks for buffer in {*task.reads, *task.writes})
        self.cuts: dict[Kernel, Cut] = {}
        self.rounding: dict[tuple[Kernel, int], bool] = {}

    def slice(self, kernels: list[Kernel]) -> list[Task | Sliced]:
        if _points(kernels) < LEAST_POINTS:
            return [*kernels]
        self.cuts = {kernel: cut for kernel in kernels if (cut := find_cut(kernel))}
        runs = [_Run([kernel], place) for place, kernel in enumerate(kernels)]
        homes = dict(zip(kernels, runs, strict=True))
        for size, *pair in sorted(self._neighbours(kernels), key=lambda found: -found[0]):
            first, last = sorted(bisect_left(runs, homes[kernel].place, key=lambda run: run.place) for kernel in pair)
            if 0 < last - first <= MOST_KERNELS and (joined := self._join(runs[first : last + 1], size)):
                for run, place in zip(joined, [run.place for run in runs[first : last + 1]], strict=False):
                    run.place = place
                runs[first : last + 1] = joined
                homes.update({kernel: run for run in joined for kernel in run.kernels})
        return [task for run in runs for task in self._close(run)]

    def _neighbours(self, kernels: list[Kernel]) -> list[tuple[int, Kernel, Kernel]]:
        """A buffer's bytes, and two kernels that use it in slices, one soon after the other."""
        earlier: dict[Buffer, list[Kernel]] = defaultdict(list)
        found = []
        for kernel, cut in self.cuts.items():
            for buffer in kernel.reads:
                if buffer.size and buffer in cut.divided:
                    found += [(buffer.nbytes, other, kernel) for other in earlier[buffer][:-3:-1]]
                    earlier[buffer].append(kernel)
        return found

    def _join(self, runs: list[_Run], size: int) -> list[_Run] | None:
        """The runs in a new order, with the first, the last and all on a path between the two as one."""
        later = runs[:1]
        for run in runs[1:-1]:
            later += [run] * any(run.follows(other) for other in later)
        path = runs[-1:]
        for run in reversed(later):
            if run is runs[0] or any(other.follows(run) for other in path):
                if run.kernels[0] not in self.cuts:
                    return None
                path.insert(0, run)
        waiting = [run for run in later if run not in path]
        passed = [run for run in runs[:-1] if run not in later]
        inputs = sum(buffer.nbytes for run in path[:-1] for buffer in run.loads - run.writes if not buffer.visible)
        held = _traffic(waiting) + min(inputs, _traffic(passed))
        if held > MOST_HELD * max(self.cache_bytes, size):
            return None
        joined = self._weigh([kernel for run in path for kernel in run.kernels])
        if joined is None or joined.gain < sum(run.gain for run in path):
            return None
        return [*passed, joined, *waiting]

    def _weigh(self, kernels: list[Kernel]) -> _Run | None:
        """The kernels as a run of the best number of slices, if they can be one."""
        run, cuts = _Run(kernels), [self.cuts[kernel] for kernel in kernels]
        whole = {
            buffer
            for kernel, cut in zip(kernels, cuts, strict=True)
            for buffer in kernel.reads
            if buffer not in cut.divided
        }
        divisible, most = gcd(*(cut.extent for cut in cuts)), min(MOST_SLICES, *(cut.most for cut in cuts))
        # All threads should be about equally busy.
        counts = [n for n in range(2, min(divisible, most) + 1) if divisible % n == 0 and -n % self.threads <= n // 8]
        if len(kernels) > MOST_KERNELS or not counts or not whole.isdisjoint(run.writes):
            return None
        crowds: Counter[Buffer] = Counter()  # the most bytes that pass through the cache between two uses
        for cut in cuts:
            crowds |= dict.fromkeys(cut.divided, cut.moving_bytes)
        scratch, shared = self._scratch(run), sum(cut.shared_bytes for cut in cuts)
        reused: Counter[int] = Counter()  # bytes, by crowd
        for buffer, crowd in crowds.items():
            reused[crowd] += buffer.nbytes * (run.uses[buffer] - (buffer not in scratch))

        def cost(count: int, rereads: int) -> float:
            passed_on = sum(size * self._distance(crowd / count) for crowd, size in reused.items())
            return passed_on + rereads * shared * self._distance(2 * shared)  # the slice needs room too

        for count in sorted(counts, key=lambda count: cost(count, count)):
            if all(self._rounds_alike(kernel, count) for kernel in kernels):
                run.count, run.gain = count, cost(self.threads, 1) - cost(count, count)
                return run
        return None

    def _rounds_alike(self, kernel: Kernel, count: int) -> bool:
        """The count follows the number of threads, which must not change a result."""
        if (kernel, count) not in self.rounding:
            piece = self.cuts[kernel].piece(kernel.algorithm, count)
            self.rounding[kernel, count] = self.sum_order(piece) == self.sum_order(kernel.algorithm)
        return self.rounding[kernel, count]

    def _distance(self, size: float) -> float:
        """How far away data of this size lies: from 0, in the cache, to 1, in main memory."""
        return min(log2(size / self.cache_bytes) / LEVELS, 1) if size > self.cache_bytes else 0

    def _scratch(self, run: _Run) -> set[Buffer]:
        return {buffer for buffer in run.writes if run.uses[buffer] == self.users[buffer] and not buffer.visible}

    def _close(self, run: _Run) -> list[Task | Sliced]:
        if not run.count or _points(run.kernels) < LEAST_POINTS:
            return [*run.kernels]
        pieces, steps = [], []
        for kernel in run.kernels:
            cut = self.cuts[kernel]
            pieces.append(replace(kernel, algorithm=cut.piece(kernel.algorithm, run.count)))
            steps.append([stride * (cut.extent // run.count) for stride in cut.strides])
        return [Sliced(run.count, pieces, steps, self._scratch(run))]


def _points(kernels: list[Kernel]) -> int:
    return sum(prod(kernel.algorithm.extents) for kernel in kernels)


def _traffic(runs: list[_Run]) -> int:
    return sum(kernel.algorithm.traffic() for run in runs for kernel in run.kernels)


def _may_move(task: Task) -> bool:
    return isinstance(task, Kernel) and not any(buffer.state for buffer in task.writes)


def slice_tasks(tasks: list[Task], ctx: Context) -> list[Task | Sliced]:
    """Nothing moves past a loop, a host step or a write of state."""
    slicer = _Slicer(tasks, ctx)
    result: list[Task | Sliced] = []
    for movable, stretch in groupby(tasks, _may_move):
        if movable:
            result += slicer.slice([task for task in stretch if isinstance(task, Kernel)])
        else:
            result += [
                replace(task, body=slice_tasks(task.body, ctx)) if isinstance(task, Loop) else task for task in stretch
            ]
    return result
