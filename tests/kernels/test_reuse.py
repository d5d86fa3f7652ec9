"""Eager kernels take their sizes as arguments, so a loop over growing shapes soon stops building."""

import pytest

import framework as fw
from framework import math as M
from framework.devices import native

FUNCTIONS = {
    "map": lambda x: M.Tanh(x * x[0]),
    "reduce": lambda x: (M.Sum(x, (0,)), M.Max(x, (1,)), M.SoftMax(x.mT)),
    "scan": lambda x: M.CumSum(x, 0),
    "index": lambda x: M.Scatter(x, x.long(), M.Gather(x, x.long(), 0), 0, "add"),
    "join": lambda x: M.Concat([x, x[:1]], 0),
    "transpose": lambda x: M.Transform(x.mT),
    "product": lambda x: (M.MatMul(x, x.mT), M.MatMul(x.mT, x)),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_growing_shapes_build_no_new_kernels(function, monkeypatch):
    used, address = set(), native.kernel_address
    monkeypatch.setattr(native, "kernel_address", lambda kernel: used.add(kernel) or address(kernel))
    for rows in range(64, 200):
        function(fw.zeros(rows, 24))
    count = len(used)
    for rows in range(200, 260):
        function(fw.zeros(rows, 24))
    assert 0 < len(used) == count <= 24
