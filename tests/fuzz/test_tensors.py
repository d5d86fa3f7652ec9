"""Whatever its arguments' strides and aliasing, a call does what it does on clean copies, or raises a clear error."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import framework as fw
from tests.fuzz import guards
from tests.fuzz.tensor_calls import CLEAR, TEMPLATES, assert_same, calls, plain

DEPENDS_ON_LAYOUT = re.compile("no view of shape|elements share memory|reaches outside|out of memory")
# How y may be made from x, and whether both may be NumPy's memory, walked backwards.
ALIASES = [None, None, None, "x", "x.transpose(0, -1)", "x[:1]", "x[-1]", "backwards"]


def _tensors(call, device, alias):
    tensors = {name: argument.tensor(fw, device) for name, argument in call.arguments.items()}
    x = tensors.get("x")
    if alias is None or x is None or not x.ndim or not x.numel():
        return tensors
    if alias == "backwards":
        if x.is_cpu and x.dtype is not fw.bfloat16:
            tensors["x"] = fw.from_numpy(np.flip(np.flip(x.numpy()).copy()))
    elif "y" in tensors and "x[k] = y[k]" not in call.source:
        tensors["y"] = eval(alias)
    return tensors


def _outcome(run, tensors):
    try:
        result = run(tensors)
    except CLEAR as error:
        assert not isinstance(error, RecursionError)
        return error
    return plain([result, tensors.get("x", 0)])


def check(call, device, compiled, alias):
    def run(tensors):
        return call.run(fw, tensors)

    tensors = _tensors(call, device, alias)
    clean = {name: fw.zeros(each.shape, dtype=each.dtype).copy_(each) for name, each in tensors.items()}
    wanted = _outcome(run, clean)
    fw.set_default_device(device)
    try:
        found = _outcome(fw.compile(run) if compiled else run, tensors)
    finally:
        fw.set_default_device("cpu")
    guards.check()
    errors = [each for each in (found, wanted) if isinstance(each, Exception)]
    if errors:
        assert len(errors) == 2 or DEPENDS_ON_LAYOUT.search(str(errors[0])), f"only one raises {errors[0]!r}"
    else:
        assert_same(found, wanted, call)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("compiled", [False, True])
def test_calls_do_not_depend_on_layout_aliasing_device_or_compiling(device, compiled):
    some_call = st.sampled_from(list(TEMPLATES)).flatmap(calls)
    share = 4 if device.type == "cpu" else 0.4  # OpenCL drivers build kernels slowly

    @settings(max_examples=int(settings().max_examples * share))
    @given(some_call, st.sampled_from(ALIASES))
    def examples(call, alias):
        check(call, device, compiled, alias)

    examples()
