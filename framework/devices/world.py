"""The processes of one MPI job, and the exchanges of host arrays among them. Without a launcher there is just one."""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from framework.devices.device import current_index
from framework.devices.pool import default_thread_count, get_num_threads, set_num_threads

# How launchers tell a process that it has company. A PMIx launcher gives only the rank.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE")
SPIN_SECONDS = 0.001  # a rank that waits longer sleeps between looks, and so leaves its core to the others
DRAIN_SECONDS = 0.2  # for the launcher to pass on an error's text before it is told to end the job


class World:
    """Every exchange starts with a meeting, at which the ranks compare what they are about to do. So a rank that has
    ended, or that does something else, causes an error in the others in place of an endless wait."""

    # With slots, a compiled step's guard looks only at those that the step names, and not into MPI's objects.
    __slots__ = ("_comm", "_mpi", "_report", "_unfinished", "initialized", "local_rank", "rank", "size", "timeout")

    def __init__(self) -> None:
        self.rank, self.local_rank, self.size = 0, 0, 1
        self.initialized = False
        self.timeout = inf  # seconds
        self._mpi: Any = None
        self._comm: Any = None
        self._unfinished = False  # an exchange was interrupted, so MPI is out of step for good

    def join(self) -> None:
        """Find the other ranks, if a launcher started any."""
        started = max(int(os.environ.get(name) or 1) for name in SIZE_VARIABLES)
        if self._comm is not None or (started == 1 and "PMIX_RANK" not in os.environ):
            return
        watchdog = [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py"))]
        try:
            with subprocess.Popen([*watchdog, str(os.getpid()), str(self.timeout)], stdin=subprocess.PIPE):
                from mpi4py import MPI  # which waits for all ranks
        except ImportError as error:
            raise RuntimeError("a job of several processes needs MPI: pip install 'fusegrad[mpich]'") from error
        if MPI.COMM_WORLD.size < started:
            raise RuntimeError(
                f"{started} processes were started, but MPI sees {MPI.COMM_WORLD.size}; start them with the mpiexec "
                f"of the library that mpi4py has loaded, {MPI.get_vendor()[0]}"
            )
        self._mpi, self._comm = MPI, MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._comm.rank, self._comm.size
        self._report, sys.excepthook = sys.excepthook, self._abort
        atexit.register(self._leave, os.getpid())
        self._share_machine()

    def _share_machine(self) -> None:
        """Take a share of the cores and one GPU of each kind, where the user has not chosen."""
        machine = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        self.local_rank = machine.rank
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharers = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
        if not os.environ.get("OMP_NUM_THREADS") and get_num_threads() == default_thread_count():
            set_num_threads(max(1, get_num_threads() // sharers))
        if self.local_rank:
            from framework.devices import cuda, opencl

            for kind, count in (("cuda", cuda.count()), ("opencl", opencl.count_alike())):
                current_index.setdefault(kind, self.local_rank % max(count, 1))

    def _abort(self, kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        try:
            print(f"Rank {self.rank} of {self.size} failed, which ends the job:", file=sys.stderr)
            self._report(kind, error, traceback)
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(DRAIN_SECONDS)
        finally:
            self._comm.Abort(1)

    def end_job_if_failed(self) -> None:
        """MPICH's launcher lets the others wait for a rank that fails before it joins, unless it dies by a signal."""
        if self._comm is None and hasattr(sys, "last_value"):  # Python sets that on an uncaught exception
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(DRAIN_SECONDS)
            signal.raise_signal(signal.SIGTERM)

    def _leave(self, process: int) -> None:
        if os.getpid() != process or self._mpi.Is_finalized():  # a forked child is no rank
            return
        self.timeout = inf  # another rank may have much left to do on its own
        try:
            self.gather_objects("the end of the script", None)
        except BaseException as error:
            self._abort(type(error), error, None)

    @contextmanager
    def _meeting(self, purpose: str) -> Iterator[None]:
        if self._unfinished:
            raise RuntimeError(f"cannot go on to {purpose}: an earlier exchange among the ranks was interrupted")
        self._unfinished = True
        extremes = np.array([1, -1], np.int64) * zlib.crc32(purpose.encode())
        request, start = self._comm.Iallreduce(self._mpi.IN_PLACE, extremes, self._mpi.MAX), time.monotonic()
        while not request.Test():
            waited = time.monotonic() - start
            if waited > self.timeout:
                raise TimeoutError(f"not all ranks came to {purpose} in {self.timeout:g} s; is the timeout too short?")
            if waited > SPIN_SECONDS:
                time.sleep(min(waited / 100, 0.01))
        if extremes[0] != -extremes[1]:
            purposes = self._comm.allgather(purpose)
            self._unfinished = False
            found = "; ".join(f"rank {purposes.index(each)} is at {each}" for each in dict.fromkeys(purposes))
            raise RuntimeError(f"all ranks must make the same collective calls in the same order, but {found}")
        yield
        self._unfinished = False

    def gather_objects(self, purpose: str, value: Any) -> list[Any]:
        """Every rank's `value`, in order."""
        if self.size == 1:
            return [value]
        with self._meeting(purpose):
            return self._comm.allgather(value)  # type: ignore[no-any-return]

    def exchange(self, kind: str, argument: Any, sent: np.ndarray, received: np.ndarray) -> None:
        """Do an "all_reduce" by an operation, a "broadcast" from a rank, or an "all_gather", on flat arrays."""
        if self.size == 1:
            received[...] = sent
            return
        with self._meeting(f"{kind}({argument}) of {sent.size} {sent.dtype.name}"):
            if kind == "all_reduce":
                self._comm.Allreduce(sent, received, getattr(self._mpi, argument.upper()))
            elif kind == "all_gather":
                self._comm.Allgather(sent.view(np.uint8), received.view(np.uint8))
            else:
                received[...] = sent
                self._comm.Bcast(received.view(np.uint8), argument)


world = World()
if os.environ.get("PMI_SIZE", "1") != "1":
    atexit.register(world.end_job_if_failed)
