"""Compares what a compiled run and an eager one gave."""

import numpy as np
import pytest

import framework as fw


def plain_values(results):
    """Everything as arrays, once the run is over, so that a result that a later call overwrote shows."""
    if isinstance(results, dict):
        return plain_values(list(results.values()))
    if isinstance(results, list | tuple):
        return [value for result in results for value in plain_values(result)]
    if isinstance(results, fw.Tensor):
        return [results.detach().double().numpy(), np.array([results.requires_grad, *results.stride()])]
    return [np.array(np.nan if results is None else results)]


def assert_never_computed(tensors, cause):
    uses = fw.Tensor.tolist, fw.Tensor.numpy, repr, lambda x: x + 1, lambda x: x.add_(1), fw.compile(fw.neg)
    for tensor in tensors:
        for use in uses:
            with pytest.raises(RuntimeError, match=f"never computed.*{cause}"):
                use(tensor)


def assert_same(got, want):
    ours, theirs = plain_values(got), plain_values(want)
    assert [value.shape for value in ours] == [value.shape for value in theirs]
    flat = [np.concatenate([value.ravel() for value in values]) for values in (ours, theirs)]
    np.testing.assert_allclose(*flat, rtol=1e-3, atol=1e-4)
