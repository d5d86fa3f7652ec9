"""The CPU's worker threads. They spin in native code while there is work about, and otherwise sleep here."""

from __future__ import annotations

import contextlib
import ctypes
import math
import operator
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from framework.devices import native
from framework.kernels.cpu import driver
from framework.kernels.cpu.target import host_target

PATIENCE = 30_000  # spins before a worker sleeps: about a millisecond
MOST_THREADS = 1024


def default_thread_count() -> int:
    """OMP_NUM_THREADS if it is set, or else the cores that affinity and the cgroup's quota allow."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), MOST_THREADS)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


@cache
def _routines() -> tuple[Any, Any]:
    drive, work = native.load("driver", lambda _: driver.render_driver(host_target()), "drive", "work")
    drive.library.engine._owned = True  # never freed: workers may still be inside it while Python shuts down
    word = ctypes.c_void_p
    return ctypes.CFUNCTYPE(None, word, word)(drive), ctypes.CFUNCTYPE(None, word, word, word)(work)


class Pool:
    """`threads` counts the caller. Workers start when there is first something for them to do."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        words = np.zeros(driver.FIRST_LANE + (threads + 1) * driver.LINE, np.int64)
        self.state = words[-words.ctypes.data % (8 * driver.LINE) // 8 :]
        self.state[driver.THREADS] = threads
        self.address = self.state.ctypes.data
        self.drive, self._work = _routines()
        self.sleepers: list[tuple[int, threading.Lock | None]] = [(thread, None) for thread in range(1, threads)]
        self.retired = False

    def wake(self) -> None:
        with contextlib.suppress(IndexError):
            for _ in range(len(self.sleepers)):
                thread, alarm = self.sleepers.pop()
                if alarm is not None:
                    alarm.release()
                elif not self.retired:
                    with contextlib.suppress(RuntimeError):  # no more threads to be had: the others do its share
                        threading.Thread(target=self._serve, args=(thread,), name="fusegrad", daemon=True).start()

    def _serve(self, thread: int) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while not self.retired:
            self._work(self.address, thread, PATIENCE)
            if self.state[driver.OWNED]:  # a step began while this thread waited for the GIL, so nobody woke it
                continue
            self.sleepers.append((thread, alarm))
            if not self.retired:
                alarm.acquire()


class _Shared:
    pool: Pool | None = None
    threads = default_thread_count()


shared = _Shared()


def current_pool() -> Pool:
    if shared.pool is None:
        shared.pool = Pool(shared.threads)
    return shared.pool


def get_num_threads() -> int:
    """How many threads CPU kernels use."""
    return shared.threads


def set_num_threads(count: int) -> None:
    """Change how many threads CPU kernels use. Results do not depend on it."""
    if not 0 < operator.index(count) <= MOST_THREADS:
        raise RuntimeError(f"set_num_threads expects a count from 1 to {MOST_THREADS}, got {count}")
    old, shared.pool, shared.threads = shared.pool, None, int(count)
    if old is not None:
        old.retired = True
        old.wake()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(shared, "pool", None))  # a child has none of the workers
