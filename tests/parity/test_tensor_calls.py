"""Random calls give PyTorch's values, types, aliasing and gradients, and are refused where PyTorch refuses them."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given

import framework as fw
from tests.fuzz import conftest  # noqa: F401  (its Hypothesis profile)
from tests.fuzz.tensor_calls import CLEAR, FLOATS, TEMPLATES, assert_same, calls, plain
from tests.parity.compare import leaves

# What PyTorch refuses, though there is one answer and fusegrad gives it.
ONLY_PYTORCH_REFUSES = [
    "not implemented for|not support bool|Boolean alpha|float or double|floating.point|Integer division with addcdiv",
    "[Ee]xpected.* dtype|same dtype|dtypes m|scalar type|dtype of indices|long tensor for index",
    "must be Tensor, not (int|float|bool)|dimensions as src|with dim 0|tensor has no dimensions|prepend or append",
    r"(alpha|value|beta)=.* overflow|SymInt|Overflow|negative int to unsigned|\[\]|None",  # odd numbers and dims
    r"unsupported ScalarType|dimensions as self|indices must be long|\.\.\.,.*\.\.\..*Dimension out",
    "single memory location|uint8_t without|dimension 0 .got|Negative strides|INTERNAL ASSERT",
]
ONLY_WE_REFUSE = [
    r"in 64 bits|the most is 2\*\*56|out of memory",
    "out=x.* cannot replace|elements share memory|einsum.* same dtype|take_along_dim.* out of bounds",
    "whole factor",  # which PyTorch's addcmul truncates
]


def _excused(patterns, call, error):
    """PyTorch skips many checks when there is nothing to compute."""
    empty = any(0 in argument.shape for argument in call.arguments.values())
    return empty or re.search("|".join(patterns), f"{call.source} {error}")


def _memory(tensor):
    return tensor.blob.storage if isinstance(tensor, fw.Tensor) else tensor.untyped_storage().data_ptr()


def _outcome(lib, call):
    """The results, the arguments afterwards, and which results share the memory of which arguments."""
    tensors = {name: argument.tensor(lib) for name, argument in call.arguments.items()}
    try:
        result = call.run(lib, tensors)
    except Exception as error:
        return error
    filled = [each for each in leaves(result)[:40] if isinstance(each, lib.Tensor) and each.numel()]
    shares = [[_memory(each) == _memory(given) for given in tensors.values()] for each in filled]
    return plain(result), plain(list(tensors.values())), shares


def _gradients(lib, call):
    tensors = {name: argument.tensor(lib, clean=True) for name, argument in call.arguments.items()}
    inputs = [each.requires_grad_() for each in tensors.values() if each.is_floating_point()]
    result = call.run(lib, {name: each.clone() for name, each in tensors.items()})
    outputs = [each for each in leaves(result)[:40] if getattr(each, "requires_grad", False)]
    if not outputs or max(each.numel() for each in outputs) > 1e6:
        return plain([lib.zeros_like(each) for each in inputs])
    seeds = [each.new_tensor(np.random.default_rng(0).uniform(1, 2, tuple(each.shape))) for each in outputs]
    return plain(lib.autograd.grad(outputs, inputs, seeds, materialize_grads=True))


def check(call):
    arguments = call.arguments.values()
    if re.search("cdist|einsum|searchsorted|bucketize", call.source) and any(each.special for each in arguments):
        return  # what PyTorch's make of NaN depends on the order in which they meet it
    if "median" in call.source and call.arguments["x"].layout == "expanded":
        return  # PyTorch's gives zeros along an expanded dim
    theirs, ours = _outcome(torch, call), _outcome(fw, call)
    assert not isinstance(ours, Exception) or isinstance(ours, CLEAR), f"obscure: {ours!r}"
    if isinstance(theirs, Exception):
        assert isinstance(ours, Exception) or _excused(ONLY_PYTORCH_REFUSES, call, theirs), f"PyTorch raises {theirs!r}"
        return
    if isinstance(ours, Exception):
        unchecked = isinstance(ours, IndexError) and 0 in theirs[0][0][1]  # an index that picks nothing
        assert unchecked or _excused(ONLY_WE_REFUSE, call, ours), f"only we raise {ours!r}"
        return
    assert_same(ours[0], theirs[0], call)
    assert_same(ours[1], theirs[1], call, "arguments afterwards")
    assert ours[2] == theirs[2] or "from_" in call.source, "which results share the memory of which arguments"
    smooth = not any(each.special or each.layout == "expanded" or each.dtype in FLOATS[2:] for each in arguments)
    smooth &= not re.search(r"bernoulli|float16|\[\]", call.source)
    if smooth and all(np.isfinite(values).all() for _, _, values in theirs[0]):
        try:
            wanted = _gradients(torch, call)
        except (RuntimeError, ValueError):
            return
        assert_same(_gradients(fw, call), wanted, call, "gradients")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("group", TEMPLATES)
def test_random_calls_agree_with_pytorch(group):
    given(calls(group))(check)()
