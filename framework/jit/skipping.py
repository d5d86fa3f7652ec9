"""Decides when to try to skip a function's Python, and runs the trial that proves it safe."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from framework.jit.guard import Guard
from framework.jit.programs import Programs, Run
from framework.jit.purity import UnsafeError
from framework.jit.recorder import Journal, Recorder
from framework.jit.replay import Replay, Trial, Writer
from framework.jit.watch import Watch
from framework.math.dispatch import local

FIRST_WAIT = 2  # calls, in which state is made and programs are built
LONGEST_WAIT = 4096
WATCHED_CALLS = 4  # in one attempt. It takes two if the second runs no line that the first did not
HITS_THAT_PAY = 200  # for the cost of a trial
MOST_REPLAYS = 8
DEMOTING_MISSES = 16  # in a row
MOST_MISSES = 208  # in a row, after which a replay lets go of the objects that it holds


def _is_whole(runs: list[Run]) -> bool:
    return len(runs) == 1 and runs[0].program is not None


class Skipper:
    """Holds the replays for one grad mode. Each attempt waits twice as long as the last, unless that one paid."""

    def __init__(self, function: Callable[..., Any], programs: Programs, mark: Callable[[Any], None]) -> None:
        self.function, self.programs, self.mark = function, programs, mark
        self.used: Replay | None = None  # by the latest call
        self.replays: list[Replay] = []
        self.hits = 0  # since the last attempt
        self.verdict = "it has not been called often enough yet"
        self._wait = self._countdown = FIRST_WAIT
        self._watch: Watch | None = None
        self._watched = 0

    def why_not(self) -> str:
        if self.programs.rest > 0:
            return "its shapes or its calls keep changing, so for now it runs eagerly"
        if not _is_whole(self.programs.latest):
            return "it does not run as one program"
        newest = next(iter(self.replays), None)
        if newest is not None and newest.misses and not self.verdict:
            return f"{newest.paths[newest.reason]} has changed"
        return self.verdict or "that starts with the next call"

    def note_miss(self, replay: Replay, reason: int) -> None:
        """One that keeps missing is tried last, and in the end dropped."""
        replay.misses, replay.reason = replay.misses + 1, reason
        if replay.misses % DEMOTING_MISSES == 0:
            others = [other for other in self.replays if other is not replay]
            self.replays = others + [replay] * (replay.misses < MOST_MISSES)

    def record(self, recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = recorder.call(function, args, kwargs)
        self.mark(result)
        return result

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make a call that no replay took."""
        self.used = None
        if self.programs.take_rest():
            return self.function(*args, **kwargs)
        if self.hits >= HITS_THAT_PAY:
            self.hits, self._wait, self._countdown = 0, FIRST_WAIT, FIRST_WAIT
        self._countdown -= 1
        # Watching slows a call, so it waits for one that may well run as one program.
        wanted = self._countdown < 0 and len(self.replays) < MOST_REPLAYS
        if not wanted or not _is_whole(self.programs.latest):
            return self.record(Recorder(self.programs), self.function, args, kwargs)
        # While this thread holds the watch, others go on recording; and an exception ends the attempt.
        watch, watched, wait = self._watch or Watch(), self._watched, self._wait
        self._watch, self._watched, self.hits = None, 0, 0
        self._wait = self._countdown = min(2 * wait, LONGEST_WAIT)
        result, settled = self._try(watch, args, kwargs)
        if not settled and watched + 1 < WATCHED_CALLS:
            self._watch, self._watched, self._wait, self._countdown = watch, watched + 1, wait, 0
        return result

    def _try(self, watch: Watch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, bool]:
        """The call's result, and whether the attempt is over."""
        recorder, size, state = Recorder(self.programs), watch.size, local.state
        guard = self._safely(Guard, watch, self.function, args, kwargs) if size else None
        if size and guard is None:
            return self.record(recorder, self.function, args, kwargs), True
        trial = self._start(guard, recorder) if guard else None
        modes = state.grad_enabled, list(state.listeners)
        result = self.record(recorder, partial(watch.call, self.function), args, kwargs)
        if trial is None or watch.size > size:
            return result, False
        trial.result = result
        if modes != (state.grad_enabled, state.listeners):
            self.verdict = "it changes the grad mode or autocast"
        elif replay := self._safely(self._conclude, trial, watch, args, kwargs):
            self.replays = [replay, *self.replays]
            self.verdict = ""
        return result, True

    def _safely(self, action: Callable[..., Any], *args: Any) -> Any:
        """Examining objects that nobody expected to be examined must never break the call."""
        try:
            return action(*args)
        except Exception as error:
            self.verdict = str(error) if type(error) is UnsafeError else f"its state cannot be examined ({error!r})"
            return None

    def _start(self, guard: Guard, recorder: Recorder) -> Trial:
        for place in guard.scheduled:  # each number becomes an object of its own, by which to find it on the tape
            value = place.get()
            place.put(tuple([x * 1.0 for x in value]) if type(value) is tuple else value * 1.0)
        journal = recorder.journal = Journal()
        journal.grads = [(place.holder, old) for place, old in guard.variables if place.is_grad]
        return Trial(guard, journal, recorder.runs, {storage: storage.version for storage in guard.tensors})

    def _conclude(self, trial: Trial, watch: Watch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Replay:
        guard, runs, events = trial.guard, trial.runs, trial.journal.events
        if events or not _is_whole(runs):
            raise UnsafeError(f"it {events[0]}" if events else "it does not run as one program")
        trial.changes = [(place, old, place.get()) for place, old in guard.variables if place.get() is not old]
        if guard.loose and any(not place.is_grad for place, _, _ in trial.changes):
            raise UnsafeError("it takes a list or a dict, and also stores tensors")
        try:
            for place, old, _ in trial.changes:
                place.put(old)
            changed = guard.difference(Guard(watch, self.function, args, kwargs))
        finally:
            for place, _, new in trial.changes:
                place.put(new)
        if changed is not None:
            raise UnsafeError(f"it changes {changed}")
        return Writer(trial).write()
