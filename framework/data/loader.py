"""DataLoader: batches from a data set, made in this process or by workers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Generic

from framework.data.collate import default_collate, default_convert
from framework.data.datasets import IterableDataset, Sample, whole_batch
from framework.data.samplers import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    batches,
    checked_count,
    count_batches,
    draw_seed,
)
from framework.data.workers import WorkerPool


@dataclass
class Fetcher:
    """The part of a loader that turns requests into batches, and that a worker is given."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    def __call__(self, requests: Iterable[Any]) -> Iterator[Any]:
        """A batch for each request: a list of indices, one index, or anything for a stream's next batch."""
        if not isinstance(self.dataset, IterableDataset):
            return map(self._fetch, requests)
        stream = batches(self.dataset, self.batch_size, self.drop_last) if self.batch_size else iter(self.dataset)
        return map(lambda request, samples: self.collate_fn(samples), requests, stream)

    def _fetch(self, request: Any) -> Any:
        try:
            if not self.batched:
                return self.collate_fn(self.dataset[request])
            if self.collate_fn is default_collate and (batch := whole_batch(self.dataset, request)) is not None:
                return batch
            if fetch_many := getattr(self.dataset, "__getitems__", None):
                return self.collate_fn(fetch_many(request))
            return self.collate_fn([self.dataset[index] for index in request])
        except StopIteration as error:  # it would pass for the end of the epoch
            raise RuntimeError(f"The data set or collate_fn raised StopIteration at {request}") from error


class DataLoader(Generic[Sample]):
    """Iterate over `dataset` in batches. The arguments are PyTorch's; docs/data.md describes them."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        streamed, ordered = isinstance(dataset, IterableDataset), shuffle or sampler is not None
        for_workers = prefetch_factor or persistent_workers or multiprocessing_context or timeout
        conflicts = {
            "an IterableDataset sets its own order; leave out shuffle, sampler and batch_sampler": (
                streamed and (ordered or batch_sampler is not None)
            ),
            "a sampler sets the order; leave out shuffle": shuffle and sampler is not None,
            "a batch_sampler makes the batches; leave out batch_size, shuffle, sampler and drop_last": (
                batch_sampler is not None and (batch_size != 1 or ordered or drop_last)
            ),
            "drop_last needs a batch_size": drop_last and batch_size is None,
            "prefetch_factor, persistent_workers, multiprocessing_context and timeout need num_workers > 0": (
                for_workers and not num_workers
            ),
            f"timeout must not be negative, got {timeout}": timeout < 0,
        }
        for message, found in conflicts.items():
            if found:
                raise ValueError(f"DataLoader: {message}")
        if batch_size is not None:
            batch_size = checked_count("batch_size", batch_size) if batch_sampler is None else None
        if sampler is None and not streamed:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_size and not streamed:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler, self.generator = dataset, sampler, batch_sampler, generator
        self.batch_size, self.drop_last, self.pin_memory = batch_size, drop_last, pin_memory
        self.collate_fn = collate_fn or (
            default_collate if batch_size or batch_sampler is not None else default_convert
        )
        self.num_workers = checked_count("num_workers", num_workers, 0)
        self.prefetch_factor = checked_count("prefetch_factor", 2 if prefetch_factor is None else prefetch_factor)
        self.timeout, self.worker_init_fn, self.persistent_workers = timeout, worker_init_fn, persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self._pool: WorkerPool | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("batch_sampler", "batch_size", "dataset", "drop_last", "sampler") and name in vars(self):
            raise ValueError(f"The {name} of a DataLoader cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self._requests())
        return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        seed = draw_seed(self.generator)  # with no workers too, so that their number leaves the order alone
        fetcher = Fetcher(
            self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last
        )
        if not self.num_workers:
            return fetcher(self._requests())
        pool = self._pool
        if pool is None or not pool.is_open:
            pool = WorkerPool(self, fetcher)
        self._pool = pool if self.persistent_workers else None
        return pool.start_epoch(self._requests(), seed)

    def _requests(self) -> Any:
        if isinstance(self.dataset, IterableDataset):
            return repeat(None)
        return self.sampler if self.batch_sampler is None else self.batch_sampler
