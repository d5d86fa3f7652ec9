"""Makes Ctrl-C wait while state is being written, so that a step takes effect wholly or not at all."""

from __future__ import annotations

# `signal` only wraps this, and its attempts to turn each handler into an enum would slow every call.
import _signal as signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any


class Interrupts:
    """A block in which one Ctrl-C is held back for as long as `busy(frame)`. A second is never held back.

    Only the outermost block of the main thread counts. While it `may_stop`, `poll` lets a held Ctrl-C through.
    """

    may_stop = True
    stopped = False  # whether Ctrl-C has come through where no state was being written
    _held = False
    _handler: Any = None  # the one that it stands in for

    def __init__(self, busy: Callable[[FrameType | None], bool] | None = None) -> None:
        self._busy = busy

    def __enter__(self) -> Interrupts:
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and type(handler) is not Interrupts:
            self._handler = handler
            try:
                signal.signal(signal.SIGINT, self)
            except ValueError:  # not the main thread, which alone hears signals
                self._handler = None
        return self

    def __exit__(self, *_: object) -> None:
        if self._handler is not None:
            found = signal.signal(signal.SIGINT, self._handler)
            if found is not self:  # the step has set a handler of its own
                signal.signal(signal.SIGINT, found)
        self._busy = _never  # which lets go of its owner, and serves a step that puts this handler back later
        if self._held:
            self.deliver()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        here = frame is not None and frame.f_globals is globals()
        self._held = not self._held and (self._busy is None or here or self._busy(frame))
        if not self._held:
            self._handler(number, frame)

    def stop(self) -> bool:
        """Whether to give up the work at hand for a Ctrl-C. Other handlers wait, since they may read its results."""
        self.stopped = self.may_stop and self._handler is signal.default_int_handler
        return self.stopped

    def deliver(self) -> None:
        if self._held and threading.current_thread() is threading.main_thread():
            self._held = False
            self._handler(signal.SIGINT, None)


def _never(frame: FrameType | None) -> bool:
    return False


def _in_charge() -> Interrupts | None:
    block = signal.getsignal(signal.SIGINT)
    return block if type(block) is Interrupts and threading.current_thread() is threading.main_thread() else None


def is_clean_stop(error: BaseException) -> bool:
    """Whether this is a Ctrl-C that came through where no state was being written."""
    block = _in_charge()
    return isinstance(error, KeyboardInterrupt) and block is not None and block.stopped


def poll() -> None:
    """Raise the KeyboardInterrupt that is held back, if any. For long work that has not changed any state yet."""
    if (block := _in_charge()) and block._held and block.stop():
        block.deliver()
