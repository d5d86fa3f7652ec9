"""The programs of one compiled function, and when it pays to build another, or to record at all."""

from __future__ import annotations

import threading
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass

from framework.devices import Context
from framework.devices.interrupts import poll
from framework.graph.program import Program
from framework.graph.tape import Tape

MOST_PROGRAMS = 128
FREE_CALLS = 8  # whose tapes are built on first sight,
FREE_BUILDS = 64  # unless there are more than this in all,
FREE_SHAPES = 3  # or than this with the same functions in the same order
MOST_SIGHTINGS = 4096
PATIENCE = 8  # calls that may run unfused before recording stops for a while
LONGEST_REST = 4096  # calls


@dataclass
class Run:
    """One piece of a call. It has no program if it ran unfused."""

    ctx: Context
    entries: tuple[tuple[object, ...], ...]
    kept: tuple[int, ...]
    program: Program | None
    reason: str | None  # why it ended before the call did


class Programs:
    """Once the free builds are spent, a tape must keep coming back before it gets one, and more often after each."""

    def __init__(self) -> None:
        self.builds = 0
        self.rest = 0  # calls that are still to run eagerly
        self.latest: list[Run] = []
        self._known: OrderedDict[object, Program] = OrderedDict()
        self._lock = threading.RLock()
        self._free: Counter[int] = Counter()  # builds, by the functions on the tape
        self._free_calls, self._built_freely = 0, False
        self._sightings: Counter[int] = Counter()
        self._recent: deque[int] = deque(maxlen=32)  # the latest calls that had unfused pieces
        self._credit, self._next_rest = PATIENCE, PATIENCE

    def find(self, ctx: Context, tape: Tape, kept: tuple[int, ...], reason: str | None) -> Run:
        entries = tuple(tape.entries)
        key = entries, kept
        with self._lock:
            program = self._known.get(key)
            if program is not None:
                self._known.move_to_end(key)
            elif self._is_free(tape) or self._has_earned(hash(key)):
                program = self._known[key] = self.build(ctx, tape, kept)
                self.builds += 1
                if len(self._known) > MOST_PROGRAMS:
                    self._known.popitem(last=False)
        return Run(ctx, entries, kept, program, reason)

    def build(self, ctx: Context, tape: Tape, kept: tuple[int, ...]) -> Program:
        """It may take long and changes no state, so Ctrl-C need not wait for it."""
        poll()
        return Program(ctx, tape, kept, fixed=True)

    def _is_free(self, tape: Tape) -> bool:
        if self._free_calls >= FREE_CALLS or self._free.total() >= FREE_BUILDS:
            return False
        family = hash(tuple([entry[0].function.name for entry in tape.entries]))
        if self._free[family] >= FREE_SHAPES * max(1, 64 // len(tape.entries) ** 2):  # short tapes are often alike
            return False
        self._free[family] += 1
        self._built_freely = True
        return True

    def _has_earned(self, key: int) -> bool:
        if len(self._sightings) >= MOST_SIGHTINGS:
            self._sightings.clear()
        self._sightings[key] += 1
        return self._sightings[key] >= 4 * (self.builds - self._free.total() + 1)

    def take_rest(self) -> bool:
        """Whether this call is to run eagerly."""
        resting, self.rest = self.rest > 0, max(self.rest - 1, 0)
        return resting

    def review(self, runs: list[Run]) -> None:
        """Take note of a finished call. Recording one that then runs unfused is a loss, unless it keeps recurring."""
        self.latest = runs
        self._free_calls, self._built_freely = self._free_calls + self._built_freely, False
        unfused = [run.entries for run in runs if run.program is None]
        if not unfused or 2 * sum(map(len, unfused)) <= sum(len(run.entries) for run in runs):
            self._credit = min(self._credit + 1, PATIENCE)
            self._next_rest = PATIENCE if self._credit == PATIENCE else self._next_rest
            return
        key = hash(tuple(unfused))
        self._credit -= 0 if key in self._recent else 2
        self._recent.append(key)
        if self._credit <= 0:
            self.rest, self._credit = self._next_rest, 3
            self._next_rest = min(2 * self._next_rest, LONGEST_REST)
