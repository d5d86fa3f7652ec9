"""Makes Ctrl-C wait while a step's writes are pending, so that it takes effect wholly or not at all."""

from __future__ import annotations

# `signal` only wraps this, and its attempts to turn each handler into an enum would slow every call.
import _signal as signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable
from types import FrameType


class Interrupts:
    """Holds back one Ctrl-C for as long as `busy(frame)`. A second is never held back."""

    def __init__(self, busy: Callable[[FrameType | None], bool]) -> None:
        self._busy, self._held = busy, False
        on_main = threading.current_thread() is threading.main_thread()
        self._active = on_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._active:
            signal.signal(signal.SIGINT, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._held = not self._held and self._busy(frame)
        if not self._held:
            raise KeyboardInterrupt

    def deliver(self) -> None:
        if self._held and threading.current_thread() is threading.main_thread():
            self._held = False
            raise KeyboardInterrupt

    def close(self) -> None:
        if self._active:
            found = signal.signal(signal.SIGINT, signal.default_int_handler)
            if found != self._handle:  # the step has set a handler of its own
                signal.signal(signal.SIGINT, found)
        self.deliver()
