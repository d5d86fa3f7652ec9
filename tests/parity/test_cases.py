"""Every case in tests/cases.py gives PyTorch's values."""

import numpy as np
import pytest
import torch

import framework as fw
import layers as nn
import optim
from tests.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_case(name, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function: function)
    expected = CASES[name](torch, torch.nn, torch.nn.functional, torch.optim)
    found = CASES[name](fw, nn, nn.functional, optim)
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True, err_msg=f"value {position}")
