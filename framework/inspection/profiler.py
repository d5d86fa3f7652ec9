"""`fw.profile`: the time of each kernel, and the module that it works for."""

from __future__ import annotations

import json
import os
import sys
import time
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from threading import get_ident
from typing import Any, NamedTuple

from framework.autograd.origins import Tracker
from framework.devices.launch import Timing
from framework.graph.program import Program, observers
from framework.inspection.tables import table
from framework.math.dispatch import Function, listening, local
from framework.math.history import Node
from framework.module import Module

OUTSIDE = "(no module)"


class Event(NamedTuple):
    """One launch. Times are in seconds, and `start` counts from the beginning of the profile."""

    kernel: str
    module: str
    backward: bool
    start: float
    seconds: float


class Profile(Tracker):
    """`events` are the launches in order. `compiled` has the latest events of each compiled program, by kernel."""

    def __init__(self) -> None:
        super().__init__()
        self.events: list[Event] = []
        self.compiled: dict[Program, dict[Any, list[Event]]] = {}
        self._began = time.perf_counter()
        self._names: dict[Module, dict[Module, str]] = {}  # by outermost module
        self._place = OUTSIDE, False  # the module at work, and whether in the backward pass
        self._entries: list[tuple[int, tuple[str, bool]]] = []  # the places on the pending tape, by first entry

    def _running_module(self) -> str:
        frame: Any = sys._getframe()
        modules = []
        while frame := frame.f_back:
            if frame.f_code is Module.__call__.__code__:
                modules.append(frame.f_locals["self"])
        if not modules:
            return OUTSIDE
        root = modules[-1]
        if root not in self._names:
            self._names[root] = {module: name for name, module in root.named_modules(prefix=type(root).__name__)}
        return next(self._names[root][module] for module in modules if module in self._names[root])

    def _move_to(self, place: tuple[str, bool]) -> None:
        self._place = place
        if local.state.tape is not None:
            position = len(local.state.tape.entries)
            while self._entries and self._entries[-1][0] >= position:
                self._entries.pop()
            self._entries.append((position, place))

    @contextmanager
    def _working_for(self, module: str, backward: bool) -> Iterator[None]:
        before = self._place
        self.mark(module)
        self._move_to((module, backward))
        try:
            yield
        finally:
            self._move_to(before)

    def __call__(self, function: Function, args: tuple[Any, ...]) -> Any:
        module, backward = self._place
        with self._working_for(module if backward else self._running_module(), backward):
            return super().__call__(function, args)

    def backward(self, node: Node, grads: list[Any], run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        with self._working_for(self.origin(node) or OUTSIDE, True):
            return run()

    def observe(self, program: Program, timings: list[Timing]) -> None:
        """A kernel that is fused across modules counts for one of them: that of its leading operation."""
        start = time.perf_counter() - self._began - sum(timing.seconds for timing in timings)
        by_kernel: dict[Any, list[Event]] = {}
        for timing in timings:
            kernel, place = program.kernels.get(id(timing.algorithm)), self._place
            if program.fixed and kernel and (found := bisect(self._entries, kernel.origins[0], key=lambda at: at[0])):
                place = self._entries[found - 1][1]
            self.events.append(Event(timing.name, *place, start, timing.seconds))
            by_kernel.setdefault(kernel, []).append(self.events[-1])
            start += timing.seconds
        if program.fixed:
            self.compiled[program], self._entries = by_kernel, [(0, self._place)]

    def table(self, by: str = "kernel") -> str:
        """The time of each "kernel" or "module", longest first. A module's time leaves out its children's."""
        if by not in ("kernel", "module"):
            raise ValueError(f"A profile's table is by 'kernel' or by 'module', got {by!r}")
        launches = Counter(getattr(event, by) for event in self.events)
        times = {name: [0.0, 0.0] for name in launches}
        for event in self.events:
            times[getattr(event, by)][event.backward] += event.seconds
        total = sum(map(sum, times.values())) or 1
        rows = [(by, "launches", "forward ms", "backward ms", "share")]
        for name, (forward, backward) in sorted(times.items(), key=lambda item: -sum(item[1])):
            share = f"{(forward + backward) / total:.1%}"
            rows.append((name, str(launches[name]), f"{1e3 * forward:.3f}", f"{1e3 * backward:.3f}", share))
        return table(rows)

    def __repr__(self) -> str:
        return f"{self.table('kernel')}\n\n{self.table('module')}"

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON that Perfetto opens, with one track of modules and one of kernels."""

        def span(track: int, name: str, events: list[Event]) -> dict[str, Any]:
            start, end = events[0].start, events[-1].start + events[-1].seconds
            # Eighths of a microsecond are exact as floats and in Perfetto's nanoseconds, so no two spans overlap.
            first, last = round(8e6 * start) / 8, round(8e6 * end) / 8
            return {"name": name, "ph": "X", "pid": 0, "tid": track, "ts": first, "dur": last - first}

        tracks = enumerate(("modules", "kernels"), 1)
        trace = [{"name": "thread_name", "ph": "M", "pid": 0, "tid": at, "args": {"name": name}} for at, name in tracks]
        for (module, backward), events in groupby(self.events, lambda event: (event.module, event.backward)):
            trace.append(span(1, module + " backward" * backward, list(events)))
        trace += [span(2, event.kernel, [event]) for event in self.events]
        Path(path).write_text(json.dumps({"traceEvents": trace}), encoding="utf-8")


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that this thread launches in the block, eager or compiled."""
    if get_ident() in observers:
        raise RuntimeError("This thread is already inside fw.profile(); profiles cannot be nested")
    result = Profile()
    observers[get_ident()] = result.observe
    try:
        with listening(result):
            yield result
    finally:
        del observers[get_ident()]
