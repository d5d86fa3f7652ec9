"""Runs the passes in turn, and has the device build what comes out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from threading import get_ident

from framework.devices.blob import Blob, Layout
from framework.devices.context import Context
from framework.devices.launch import ARENA, HostStep, Launch, Phase, Plan, Pointer, Timing
from framework.graph.fuse import fuse
from framework.graph.kernels import Task, to_kernels
from framework.graph.lower import Lowering
from framework.graph.memory import plan_memory
from framework.graph.simplify import simplify
from framework.graph.slices import Sliced, slice_tasks
from framework.graph.statements import Buffer, Host, Kernel, Loop
from framework.graph.tape import Tape

observers: dict[int, Callable[[Program, list[Timing]], None]] = {}  # by thread: who wants the times of its programs


class Program:
    """A tape, ready to run on the Blobs that it found and then on one for each slot in `kept`."""

    def __init__(self, ctx: Context, tape: Tape, kept: Sequence[int], fixed: bool) -> None:
        graph = Lowering(ctx, tape, kept)
        self.tasks = to_kernels(fuse(simplify(graph.nodes)))
        self.plan = Plan([], len(tape.found) + len(kept), graph.number_format, bytes(graph.constants))
        tasks = slice_tasks(self.tasks, ctx) if ctx.traits.cache_bytes else [*self.tasks]
        self._offsets, self.plan.arena_bytes = plan_memory([_temporaries(task) for task in tasks])
        self._scratch: dict[Buffer, int] = {}
        for run in [inner for task in tasks for inner in (task.body if isinstance(task, Loop) else [task])]:
            if isinstance(run, Sliced):
                uses = [[buffer for buffer in kernel.reads if buffer in run.scratch] for kernel in run.kernels]
                offsets, size = plan_memory(uses, run.count)
                self._scratch.update(offsets)
                self.plan.thread_bytes = max(self.plan.thread_bytes, size)
        self.fixed = fixed
        self.kernels: dict[int, Kernel] = {}  # by the id of the algorithm that is launched
        first_write = None
        for task in tasks:
            changes = any(buffer.state for buffer in task.writes) or (isinstance(task, Host) and task.has_effect)
            if first_write is None and changes:
                first_write = len(self.plan.steps)
            self.plan.steps += self._steps(ctx, task, 0)
        self.plan.first_write = len(self.plan.steps) if first_write is None else first_write
        self.executable = ctx.link(self.plan, fixed)

    def run(self, blobs: Sequence[Blob], numbers: Sequence[float]) -> None:
        if observers and (observer := observers.get(get_ident())):
            observer(self, self.executable.measure(blobs, numbers))
        else:
            self.executable.run(blobs, numbers)

    def _pointer(self, buffer: Buffer, start: int, turn: int, step: int = 0) -> Pointer:
        if buffer.parent is not None:
            return self._pointer(buffer.parent, start + turn * buffer.step, 0, step)
        if buffer in self._scratch:
            offset = self.plan.arena_bytes + self._scratch[buffer] + start * buffer.dtype.itemsize
            return Pointer(ARENA, offset, per_thread=self.plan.thread_bytes)
        slot, offset = buffer.home or (ARENA, self._offsets[buffer])
        return Pointer(slot, offset + start * buffer.dtype.itemsize, step * buffer.dtype.itemsize)

    def _steps(self, ctx: Context, task: Task | Sliced, turn: int) -> Iterator[Phase | HostStep]:
        if isinstance(task, Kernel):
            self.kernels[id(task.algorithm)] = task
            yield Phase([Launch(task.algorithm, tuple([self._pointer(*pointer, turn) for pointer in task.pointers]))])
        elif isinstance(task, Sliced):
            launches = []
            for kernel, steps in zip(task.kernels, task.steps, strict=True):
                self.kernels[id(kernel.algorithm)] = kernel
                moving = zip(kernel.pointers, steps, strict=True)
                launches.append(
                    Launch(kernel.algorithm, tuple([self._pointer(*at, turn, step) for at, step in moving]))
                )
            yield Phase(launches, task.count)
        elif isinstance(task, Host):
            windows = [
                (self._pointer(buffer, start, turn), Layout(ctx, buffer.dtype, shape, strides))
                for (buffer, start, strides), shape in task.windows
                if buffer is not None
            ]
            yield HostStep(task.name, task.function, windows, task.guards, task.has_effect)
        else:
            for each in range(task.turns):
                for inner in task.body:
                    yield from self._steps(ctx, inner, each)


def _temporaries(task: Task | Sliced) -> list[Buffer]:
    inner = [buffer for each in task.body for buffer in _temporaries(each)] if isinstance(task, Loop) else []
    return [buffer for buffer in (*task.reads, *task.writes, *inner) if not buffer.visible]
