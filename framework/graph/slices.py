"""Runs neighbouring kernels on one slice of the batch at a time, so that what they pass on stays in the cache."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from framework.graph.kernels import Task
from framework.graph.statements import Buffer, Kernel, Loop
from framework.kernels.algorithm import Algorithm

LEAST_ROWS = 16  # of a product in each slice: with fewer, its shared operand is fetched for too little work
MOST_HELD = 8  # caches' worth of operands for the tasks that wait until after a run, and keep those alive
LEAST_POINTS = 1 << 15  # of a run: smaller ones are in the cache as they are


class Cut(NamedTuple):
    """A kernel that can be sliced along `axis`. Each pointer moves by its stride, and touches `low` to `high` about
    that place; the range is None where a gather or scatter makes it unknown."""

    axis: int
    strides: tuple[int, ...]
    ranges: tuple[tuple[int, int] | None, ...]
    most: int  # slices that are worth having
    moving_bytes: int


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


@lru_cache(maxsize=1024)
def _cuts(algorithm: Algorithm) -> list[Cut]:
    indirect = {found.detail for found in algorithm.instructions if found.op == "load" and found.args}
    indirect |= {step.target for step in algorithm.steps if step.position is not None}
    unstored = {step.target for step in algorithm.steps if not step.stored}
    cuts = []
    for axis in range(algorithm.kept - (algorithm.kind == "contract")):
        strides: dict[int | None, int] = {None: 0}
        ranges: dict[int | None, tuple[int, int] | None] = {}
        moving = {}
        for position, (pointer, offset, steps) in enumerate(algorithm.maps):
            if strides.setdefault(pointer, steps[axis]) != steps[axis]:
                break
            moves = [step * (extent - 1) for step, extent in zip(steps, algorithm.extents, strict=True)]
            moves[axis] = 0
            low, high = offset + sum(m for m in moves if m < 0), offset + sum(m for m in moves if m > 0)
            known = ranges.get(pointer, (low, high))
            ranges[pointer] = (
                None if known is None or position in indirect else (min(known[0], low), max(known[1], high))
            )
            if pointer is not None and position not in unstored:
                moving[pointer] = abs(steps[axis]) * algorithm.extents[axis] * algorithm.dtypes[pointer].itemsize
        else:
            pointers = range(len(algorithm.dtypes))
            found = tuple([strides[p] for p in pointers]), tuple([ranges[p] for p in pointers])
            cuts.append(Cut(axis, *found, _most_slices(algorithm, axis), sum(moving.values())))
    return cuts


def _most_slices(algorithm: Algorithm, axis: int) -> int:
    if algorithm.kind == "contract":
        for factor in algorithm.factors:
            if not algorithm.maps[factor].strides[axis]:
                return prod(algorithm.extents) // algorithm.span(algorithm.maps[factor]) // LEAST_ROWS
    return algorithm.extents[axis]


def _own_parts(kernel: Kernel, cut: Cut) -> dict[Buffer, bool]:
    """For each buffer, whether every slice keeps to its own equal share of it."""
    extent, parts = kernel.algorithm.extents[cut.axis], {}
    for (buffer, start), stride, reach in zip(kernel.pointers, cut.strides, cut.ranges, strict=True):
        start -= buffer.start
        inside = reach is not None and start + reach[0] >= 0 and start + reach[1] < stride
        parts[buffer] = buffer.size == 0 or (inside and stride * extent == buffer.size)
    return parts


@dataclass
class _Run:
    threads: int
    cache_bytes: int
    wanted: int = 0  # slices
    members: list[tuple[Kernel, Cut]] = field(default_factory=list)
    divisible: int = 0
    most: int = 1 << 30
    in_parts: dict[Buffer, bool] = field(default_factory=dict)
    written: set[Buffer] = field(default_factory=set)

    def counts(self, divisible: int, most: int) -> list[int]:
        """The numbers of slices that fit, and that keep all threads about equally busy."""
        fitting = [count for count in range(2, min(divisible, most, 1024) + 1) if divisible % count == 0]
        return [count for count in fitting if -count % self.threads <= count // 8]

    def enough(self, counts: list[int], moving_bytes: int) -> int:
        return next((count for count in counts if moving_bytes <= count * self.cache_bytes), counts[-1])

    def add(self, kernel: Kernel) -> bool:
        if any(buffer.state for buffer in kernel.writes):
            return False
        for cut in _cuts(kernel.algorithm):
            parts = _own_parts(kernel, cut)
            divisible, most = gcd(self.divisible, kernel.algorithm.extents[cut.axis]), min(self.most, cut.most)
            meets = [*kernel.writes, *(buffer for buffer in kernel.reads if buffer in self.written)]
            if not all(parts[buffer] and self.in_parts.get(buffer, True) for buffer in meets):
                continue
            # Joining is no gain if it leaves either side with much larger slices than it would have alone.
            alone = self.counts(kernel.algorithm.extents[cut.axis], cut.most)
            wanted = max(self.wanted, self.enough(alone, cut.moving_bytes)) if alone else 0
            if wanted and 2 * max(self.counts(divisible, most), default=0) >= wanted:
                self.members.append((kernel, cut))
                self.divisible, self.most, self.wanted = divisible, most, wanted
                self.written.update(kernel.writes)
                self.in_parts.update({buffer: own and self.in_parts.get(buffer, True) for buffer, own in parts.items()})
                return True
        return False

    def close(self, users: Counter[Buffer]) -> list[Task | Sliced]:
        kernels = [kernel for kernel, _ in self.members]
        if len(kernels) < 2 or sum(prod(kernel.algorithm.extents) for kernel in kernels) < LEAST_POINTS * 16:
            return [*kernels]
        counts, largest = self.counts(self.divisible, self.most), max(cut.moving_bytes for _, cut in self.members)
        count = self.enough(counts, largest)
        uses = Counter(buffer for kernel in kernels for buffer in kernel.reads)
        scratch = {buffer for buffer in self.written if uses[buffer] == users[buffer] and not buffer.visible}
        pieces, steps = [], []
        for kernel, cut in self.members:
            extents = list(kernel.algorithm.extents)
            extents[cut.axis] //= count
            pieces.append(replace(kernel, algorithm=kernel.algorithm._replace(extents=tuple(extents))))
            steps.append([stride * extents[cut.axis] for stride in cut.strides])
        return [Sliced(count, pieces, steps, scratch)]


def _conflicts(task: Task, used: set[Buffer] | dict[Buffer, bool], written: set[Buffer]) -> bool:
    """Writes to a buffer that is not mutable never meet, and never touch what has been read."""
    own = set(task.writes)
    reads = task.reads
    if isinstance(task, Kernel):  # it may load one part of a buffer, and write another
        algorithm = task.algorithm
        loaded = {algorithm.maps[found.detail].pointer for found in algorithm.instructions if found.op == "load"}
        reads = [buffer for at, buffer in enumerate(reads) if at in loaded or buffer not in own or buffer.mutable]
    return any(buffer in written for buffer in reads) or any(buffer in used for buffer in own if buffer.mutable)


def _worth_slicing(tasks: list[Task]) -> set[Task]:
    """The kernels whose results some later kernel can take slice by slice. A packed weight, say, is needed whole."""
    takes: dict[Buffer, bool] = {}  # by its next reader
    worthy: set[Task] = set()
    for task in reversed(tasks):
        if not isinstance(task, Kernel):
            takes.update(dict.fromkeys(task.reads, False))
            continue
        results = [buffer for buffer in task.writes if buffer.size >= LEAST_POINTS // 16]
        choices = (_own_parts(task, cut) for cut in _cuts(task.algorithm))
        parts = next((parts for parts in choices if all(parts[buffer] for buffer in task.writes)), {})
        if any(takes.get(buffer) for buffer in results):
            worthy.add(task)
        takes.update({buffer: parts.get(buffer, False) for buffer in task.reads if buffer not in task.writes})
    return worthy


def slice_tasks(tasks: list[Task], cache_bytes: int, threads: int) -> list[Task | Sliced]:
    """A task that cannot join the open run goes before it if it does not depend on it, and else waits until after."""
    users = Counter(buffer for task in tasks for buffer in {*task.reads, *task.writes})
    result: list[Task | Sliced] = []
    queue = [replace(t, body=slice_tasks(t.body, cache_bytes, threads)) if isinstance(t, Loop) else t for t in tasks][
        ::-1
    ]
    worthy = _worth_slicing(tasks)
    while queue:
        run = _Run(threads, cache_bytes)
        waiting: list[Task] = []
        held = 0
        used: set[Buffer] = set()
        written: set[Buffer] = set()
        while queue and isinstance(task := queue[-1], Kernel) and not any(buffer.state for buffer in task.writes):
            large = task.algorithm.traffic() > cache_bytes
            if _conflicts(task, used, written):
                if large:
                    break
            elif (task in worthy or _conflicts(task, run.in_parts, run.written)) and run.add(task):
                queue.pop()
                continue
            elif not _conflicts(task, run.in_parts, run.written):
                result.append(queue.pop())
                continue
            held += task.algorithm.traffic()
            if held > MOST_HELD * cache_bytes and waiting:
                break
            waiting.append(queue.pop())
            used.update(task.reads)
            written.update(task.writes)
        result += run.close(users)
        if run.members:
            queue += waiting[::-1]
        elif queue:
            result.append(queue.pop())
    return result
