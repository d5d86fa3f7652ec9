"""Collation and the loader's signature are PyTorch's."""

import inspect
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch

import framework as fw

Pair = namedtuple("Pair", "left right")


def described(value):
    if hasattr(value, "requires_grad"):
        return str(value.dtype).split(".")[-1], value.tolist()
    if isinstance(value, dict | list | tuple):
        return type(value), [described(item) for item in (value.items() if isinstance(value, dict) else value)]
    return value


@pytest.mark.parametrize("function", ["default_collate", "default_convert"])
def test_collation(function):
    def samples(library):
        return [
            OrderedDict(
                numbers=(n, n / 2, n > 0, np.float32(n), np.int16(n), np.bool_(n), np.float64(n)),
                pair=Pair(library.full((2,), n), np.full((1, 2), n, np.uint8)),
                text=f"sample {n}",
                nested=[{"name": "a", "value": np.array(0.5)}],
            )
            for n in range(3)
        ]

    ours, theirs = getattr(fw.data, function), getattr(torch.utils.data, function)
    assert described(ours(samples(fw))) == described(theirs(samples(torch)))


@pytest.mark.parametrize("name", ["BatchSampler", "DataLoader", "RandomSampler", "Subset", "WeightedRandomSampler"])
def test_signatures(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters.values() for module in (fw.data, torch.utils.data)
    )
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]
