"""Data sets, samplers and the loader in one process."""

from collections import Counter

import numpy as np
import pytest

import framework as fw
from framework import data
from framework.data import DataLoader


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(5))

    def __len__(self):
        return 5


def table(rows=10):
    return data.TensorDataset(fw.arange(rows * 2.0).reshape(rows, 2), fw.arange(rows))


def labels(loader):
    return [batch[1].tolist() for batch in loader]


@pytest.mark.parametrize(("drop_last", "expected"), [(False, [[0, 1], [2, 3], [4]]), (True, [[0, 1], [2, 3]])])
@pytest.mark.parametrize("dataset", [range(5), Stream()], ids=["indexed", "stream"])
def test_batches_and_their_number(dataset, drop_last, expected):
    loader = DataLoader(dataset, 2, drop_last=drop_last)
    assert [batch.tolist() for batch in loader] == expected and len(loader) == len(expected)


def test_without_a_batch_size_samples_come_one_by_one():
    [sample] = DataLoader([{"x": np.ones(2, np.float32), "name": "a"}], batch_size=None)
    assert sample["x"].dtype == fw.float32 and sample["x"].shape == (2,) and sample["name"] == "a"
    assert list(DataLoader(Stream(), batch_size=None)) == [0, 1, 2, 3, 4]


def test_each_epoch_is_shuffled_anew_and_a_seed_repeats_them():
    def epochs(loader):
        return [labels(loader) for _ in range(2)]

    fw.manual_seed(3)
    first, second = epochs(DataLoader(table(), 10, shuffle=True))
    assert first != second and sorted(first[0]) == sorted(second[0]) == list(range(10))
    fw.manual_seed(3)
    assert epochs(DataLoader(table(), 10, shuffle=True)) == [first, second]
    state = fw.get_rng_state()
    own = [epochs(DataLoader(table(), 10, True, generator=fw.Generator().manual_seed(1))) for _ in range(2)]
    assert own[0] == own[1] and fw.equal(state, fw.get_rng_state())


@pytest.mark.parametrize("indices", [[7, -1, 2], np.array([7, -1, 2]), fw.tensor([7, -1, 2])], ids=type)
def test_a_table_is_gathered_whole_through_subsets(indices, monkeypatch):
    dataset = data.Subset(data.Subset(table(), indices), [2, 1, 0])
    [slow] = DataLoader(dataset, 3, collate_fn=lambda samples: data.default_collate(samples))
    monkeypatch.setattr(data.TensorDataset, "__getitem__", None)
    [fast] = DataLoader(dataset, 3)
    assert (
        [part.tolist() for part in fast]
        == [part.tolist() for part in slow]
        == [[[4, 5], [18, 19], [14, 15]], [2, 9, 7]]
    )


def test_a_subclass_that_finds_its_own_samples_is_asked_for_them():
    class Shifted(data.TensorDataset):
        def __getitem__(self, index):
            return [part + 1 for part in super().__getitem__(index)]

    class Batched(data.TensorDataset):
        def __getitems__(self, indices):
            return [(0, -index) for index in indices]

    assert labels(DataLoader(data.Subset(Shifted(*table().tensors), [0, 1]), 2)) == [[1, 2]]
    assert labels(DataLoader(Batched(*table(2).tensors), 2)) == [[0, -1]]


def test_samplers_of_ones_own():
    assert labels(DataLoader(table(), 2, sampler=[4, 4, 1])) == [[4, 4], [1]]
    assert labels(DataLoader(table(), batch_sampler=[[3], [0, 9]])) == [[3], [0, 9]]
    with pytest.raises(IndexError):
        list(DataLoader(table(), sampler=[10]))


def test_an_error_costs_one_batch_and_never_ends_the_epoch_silently():
    batches = iter(DataLoader([[], [1]], collate_fn=lambda samples: next(iter(samples[0]))))
    with pytest.raises(RuntimeError, match="StopIteration"):
        next(batches)
    assert list(batches) == [1]


def test_random_samplers():
    assert Counter(data.RandomSampler(range(4), num_samples=8)) == dict.fromkeys(range(4), 2)
    drawn = list(data.RandomSampler(range(50), replacement=True, num_samples=45))
    assert len(drawn) == 45 > len(set(drawn))
    assert sorted(data.SubsetRandomSampler([9, 5, 7])) == [5, 7, 9]
    counts = Counter(data.WeightedRandomSampler(fw.tensor([1.0, 0.0, 3.0]), 4000))
    assert counts[1] == 0 and counts[2] == pytest.approx(3000, abs=120)
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]


@pytest.mark.parametrize(("lengths", "sizes"), [([3, 0, 8], [3, 0, 8]), ([0.3, 0.3, 0.4], [4, 3, 4])])
def test_random_split_deals_every_sample_once(lengths, sizes):
    parts = data.random_split(range(11), lengths)
    dealt = [sample for part in parts for sample in part]
    assert list(map(len, parts)) == sizes and sorted(dealt) == list(range(11)) != dealt


def test_joined_data_sets():
    joined = data.ConcatDataset(["ab", "", "c"]) + "d"
    assert list(joined) == list("abcd") and joined[-2] == "c"
    assert list(Stream() + Stream()) == [0, 1, 2, 3, 4] * 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataLoader(table(), 0), "batch_size must be"),
        (lambda: DataLoader(table(), 2.0), "batch_size must be"),
        (lambda: DataLoader(table(), num_workers=-1), "num_workers must be"),
        (lambda: DataLoader(table(), shuffle=True, sampler=[0]), "leave out shuffle"),
        (lambda: DataLoader(table(), 2, batch_sampler=[[0]]), "leave out batch_size"),
        (lambda: DataLoader(Stream(), shuffle=True), "sets its own order"),
        (lambda: DataLoader(table(), None, drop_last=True), "needs a batch_size"),
        (lambda: DataLoader(table(), persistent_workers=True), "need num_workers"),
        (lambda: DataLoader([], shuffle=True), "empty data set"),
        (lambda: setattr(DataLoader(table()), "batch_size", 2), "cannot be changed"),
        (lambda: data.TensorDataset(fw.ones(2), fw.ones(3)), "same number of rows"),
        (lambda: data.TensorDataset(np.ones(2)), "as_tensor"),
        (lambda: data.ConcatDataset([Stream()]), "ChainDataset"),
        (lambda: data.random_split(range(5), [2, 2]), "Cannot split 5"),
        (lambda: data.WeightedRandomSampler([1, -1, 1], 2), "none negative"),
        (lambda: data.WeightedRandomSampler([1, 0], 2, False), "2 distinct"),
        (lambda: data.default_collate([fw.ones(2), fw.ones(3)]), r"\(3,\) at entry 1"),
        (lambda: data.default_collate([[1], [1, 2]]), "one length"),
        (lambda: data.default_collate([None]), "collate a NoneType"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        make()
