"""Random uses of the layers, some of them wrong, against PyTorch. FUSEGRAD_FUZZ_EXAMPLES=N tries N fresh ones."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import framework as fw
import layers as nn
from tests.fuzz import conftest  # noqa: F401  (it loads the settings of Hypothesis)
from tests.layers.strategies import LONG, cases


@pytest.mark.parametrize("large", [False, True][: 1 + LONG], ids=lambda large: "large" if large else "small")
@given(data=st.data(), compiled=st.booleans())
def test_results_and_refusals(large, data, compiled):
    case = data.draw(cases(large))
    ours = case.attempt(fw, nn, wrap=fw.compile if compiled else lambda step: step)
    if isinstance(ours, Exception) and case.spoiled:
        return  # PyTorch itself does not survive every extreme argument.
    try:
        theirs = case.run(torch, torch.nn, plain=True)
    except Exception:
        return  # It also refuses much that has a plain meaning, such as mixed types.
    assert not isinstance(ours, Exception), ours
    case.assert_close(ours, theirs)
