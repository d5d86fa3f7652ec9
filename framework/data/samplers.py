"""The orders in which a loader visits the samples."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

import framework as fw

Index = TypeVar("Index", covariant=True)


def draw_seed(generator: Any = None) -> int:
    """One number from `generator`, or from the CPU's default one, so that `manual_seed` rules the data's order too."""
    return int(fw.randint(2**62, (), generator=generator, device="cpu" if generator is None else generator.device))


def host_random(generator: Any = None) -> np.random.Generator:
    """A NumPy generator for one pass over the data, whose indices are needed on the host."""
    return np.random.default_rng(draw_seed(generator))


def checked_count(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, which must be at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
    return operator.index(value)


def batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Group `items` into lists of `size`."""
    stream = iter(items)
    while (batch := list(islice(stream, size))) and (len(batch) == size or not drop_last):
        yield batch


def count_batches(items: int, size: int, drop_last: bool) -> int:
    """The number of lists that `batches` makes."""
    return items // size if drop_last else -(-items // size)


class Sampler(Generic[Index]):
    """The base of all samplers. A subclass defines `__iter__` and usually `__len__`."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a new random order on each pass. Without replacement, none repeats until all have been drawn."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None, generator: Any = None
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else checked_count("num_samples", num_samples)
        if not len(data_source):
            raise ValueError("Cannot shuffle an empty data set; check its path and its filters")

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        random, size, count = host_random(self.generator), len(self.data_source), self.num_samples
        for done in range(0, count, size):  # in rounds, because num_samples may be as good as endless
            drawn = random.integers(size, size=size) if self.replacement else random.permutation(size)
            yield from drawn[: count - done].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new random order on each pass."""

    def __init__(self, indices: Any, generator: Any = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[place] for place in host_random(self.generator).permutation(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn with a chance in proportion to its weight."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True, generator: Any = None) -> None:
        self.weights = fw.as_tensor(weights, dtype=fw.float64, device="cpu").detach()
        self.num_samples = checked_count("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator
        values = self.weights.numpy()
        if values.ndim != 1 or not ((values >= 0).all() and 0 < values.sum() < np.inf):
            raise ValueError(f"The weights must be a list of finite numbers, none negative and not all 0; got {values}")
        if not replacement and num_samples > np.count_nonzero(values):
            raise ValueError(
                f"Cannot draw {num_samples} distinct samples: {np.count_nonzero(values)} weights are not 0"
            )

    def __iter__(self) -> Iterator[int]:
        values = self.weights.numpy()
        drawn = host_random(self.generator).choice(len(values), len(self), self.replacement, values / values.sum())
        return iter(drawn.tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of another sampler, in lists of `batch_size`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, checked_count("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


class DistributedSampler(Sampler[int]):
    """One rank's share of the indices. All shares are equally long: the first indices come again, or with `drop_last`
    the last are left out. Call `set_epoch` before each pass to get a new order."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        replicas = fw.distributed.get_world_size() if num_replicas is None else num_replicas
        self.num_replicas = checked_count("num_replicas", replicas)
        self.rank = checked_count("rank", fw.distributed.get_rank() if rank is None else rank, 0)
        if self.rank >= self.num_replicas:
            raise ValueError(f"rank must be below num_replicas, {self.num_replicas}; got {self.rank}")
        self.dataset, self.shuffle, self.drop_last = dataset, shuffle, drop_last
        self.seed, self.epoch = operator.index(seed), 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the passes that follow. It is the same for any number of ranks."""
        self.epoch = checked_count("epoch", epoch, 0)

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed % 2**64, self.epoch]).shuffle(order)
        return iter(np.resize(order, (len(self), self.num_replicas))[:, self.rank].tolist())

    def __len__(self) -> int:
        return count_batches(len(self.dataset), self.num_replicas, self.drop_last)
