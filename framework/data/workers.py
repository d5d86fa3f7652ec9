"""The processes that make a loader's batches, and the way back for their results, errors and deaths.

Each epoch, a worker is sent a seed and then requests. It answers each request with a batch, an error or, once its
stream has run out, END.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import signal
import traceback
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import framework as fw
from framework.data.messages import packed, receive, send

if TYPE_CHECKING:
    from framework.data.loader import DataLoader, Fetcher

SEED, REQUEST, BATCH, ERROR, END = range(5)


@dataclass
class WorkerInfo:
    """What a worker knows of itself: its number, how many there are, this epoch's seed, and its copy of the data."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Describe the loader worker that is running this code; None in any other process."""
    return _worker_info


@dataclass
class _Worker:
    process: Any
    socket: Any


@dataclass
class _Parcel:
    """What a worker is given. A forked one inherits it; any other gets it empty, and its contents by message.

    `Process.start` would wait for ever to hand large arguments to a child that has died, as an unguarded script's do.
    """

    contents: Any = None
    pickled: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import ForkingPickler

        self.pickled = ForkingPickler.dumps(self.contents)  # now, because locks pickle only while a process starts
        return _Parcel, ()


class WorkerPool:
    """An iterator over the batches of one epoch at a time. Workers are asked in turn, which fixes the order."""

    def __init__(self, loader: DataLoader[Any], fetcher: Fetcher) -> None:
        import multiprocessing
        from socket import socketpair

        context = loader.multiprocessing_context
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._timeout, self._prefetch = loader.timeout, loader.prefetch_factor
        self._persistent = loader.persistent_workers
        self._workers: list[_Worker] = []
        self._asked: deque[_Worker] = deque()
        self._close = weakref.finalize(self, _stop, self._workers, multiprocessing.current_process())
        parcel = _Parcel((fetcher, loader.worker_init_fn))
        for number in range(loader.num_workers):
            ours, theirs = socketpair()
            ours.setblocking(True)  # whatever the default timeout of sockets is
            arguments = theirs, parcel, WorkerInfo(number, loader.num_workers, 0, None)
            process = context.Process(target=_serve, args=arguments, name=f"DataLoader worker {number}", daemon=True)
            with theirs:
                process.start()
            self._workers.append(_Worker(process, ours))
            if parcel.pickled:
                with contextlib.suppress(ConnectionError):
                    send(ours, [parcel.pickled])

    @property
    def is_open(self) -> bool:
        return self._close.alive

    def start_epoch(self, requests: Iterable[Any], seed: int) -> Self:
        while self._asked:  # left over from an epoch that was broken off
            self._receive(self._asked.popleft())
        self._requests = iter(requests)
        for number, worker in enumerate(self._workers):
            self._send(worker, SEED, seed + number)
        for worker in self._workers * self._prefetch:
            self._ask(worker)
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while self._asked:
            worker = self._asked.popleft()
            kind, content = self._receive(worker)
            if kind != END:
                self._ask(worker)
                if kind == ERROR:
                    raise content
                return content
        if not self._persistent:
            self._close()
        raise StopIteration

    def _ask(self, worker: _Worker) -> None:
        for request in islice(self._requests, 1):
            self._send(worker, REQUEST, request)
            self._asked.append(worker)

    def _send(self, worker: _Worker, kind: int, content: Any) -> None:
        with contextlib.suppress(ConnectionError):  # a death is reported when the answer is due
            send(worker.socket, packed((kind, content)))

    def _receive(self, worker: _Worker) -> tuple[int, Any]:
        from multiprocessing.connection import wait

        name = worker.process.name
        try:
            if not self.is_open:
                raise RuntimeError("This epoch's workers were stopped by an earlier error; iterate the loader anew")
            if not wait([worker.socket, worker.process.sentinel], self._timeout or None):
                raise RuntimeError(f"{name} timed out after {self._timeout} seconds; raise the timeout")
            with contextlib.suppress(EOFError, OSError):
                if wait([worker.socket], 0):
                    return receive(worker.socket)
            worker.process.join(5)
            code = worker.process.exitcode or 0
            cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
            raise RuntimeError(f"{name} died ({cause}). It may have run out of memory; num_workers=0 shows more")
        except BaseException:  # Ctrl-C too, which may leave half a message in the socket
            self._close()
            raise


def _stop(workers: list[_Worker], owner: Any) -> None:
    import multiprocessing

    if multiprocessing.current_process() is owner:  # a forked child inherits this finalizer
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.socket.close()


def _serve(socket: Any, parcel: _Parcel, info: WorkerInfo) -> None:
    """The life of a worker."""
    import multiprocessing
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing.connection import wait

    global _worker_info
    socket.setblocking(True)
    fetcher, init = parcel.contents or receive(socket)
    _worker_info, info.dataset = info, fetcher.dataset
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the main process's to handle
    fw.set_num_threads(1)
    sender = ThreadPoolExecutor(1)  # so that a full socket does not hold up the next batch
    inbox: deque[Any] = deque()  # hands the fetcher one request at a time
    batches: Iterator[Any] | None = None
    parent: Any = multiprocessing.parent_process()
    while parent.sentinel not in wait([socket, parent.sentinel]):
        kind, content = receive(socket)
        if kind == SEED:
            info.seed, batches = content, None
            fw.manual_seed(content)
            random.seed(content)
            np.random.seed(divmod(content, 2**32))
            continue
        try:
            if init:
                init(info.id)
                init = None
            if batches is None:
                batches = fetcher(map(deque.pop, repeat(inbox)))
            inbox.append(content)
            answer = packed((BATCH, next(batches)))
        except StopIteration:
            answer = packed((END, None))
        except Exception as error:
            answer = packed((ERROR, _portable(error, info.id)))
        sender.submit(send, socket, answer)
    os._exit(0)  # the main process is gone, and the sender may be stuck on its socket


def _portable(error: Exception, number: int) -> Exception:
    """An exception that can be pickled, with the worker's traceback as text."""
    report = f"In DataLoader worker {number}:\n{''.join(traceback.format_exception(error))}"
    try:
        twin = pickle.loads(pickle.dumps(error))
        twin.add_note(report)
    except Exception:  # not every exception survives pickling
        twin = RuntimeError(report)
    return twin
