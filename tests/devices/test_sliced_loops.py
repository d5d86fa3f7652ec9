"""Recurrent layers that are large enough for their loops to be sliced, and for slices to be prefetched."""

import numpy as np
import pytest

import framework as fw
import layers as nn


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
def test_sliced_turns_give_what_single_samples_give(cell):
    layer, x = cell(128, 128, num_layers=2, batch_first=True), fw.randn(32, 50, 128)
    before = fw.get_num_threads()
    fw.set_num_threads(2)
    try:
        with fw.no_grad():
            whole = layer(x)[0].numpy()
            singles = fw.cat([layer(x[sample : sample + 1])[0] for sample in (0, 15, 16, 31)]).numpy()
    finally:
        fw.set_num_threads(before)
    np.testing.assert_allclose(whole[[0, 15, 16, 31]], singles, rtol=1e-4, atol=1e-5)
