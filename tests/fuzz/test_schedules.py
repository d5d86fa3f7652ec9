"""Kernels that once left their buffers."""

import framework as fw


def test_a_result_that_stays_in_registers_is_never_loaded():
    assert not fw.searchsorted(fw.zeros(51, 3), fw.zeros(51, 3, 2)[..., 1]).any()
