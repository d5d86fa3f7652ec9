"""Whatever its arguments' strides and aliasing, a call does what it does on clean copies, or raises a clear error."""

import inspect
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import framework as fw
from framework.tensors.methods import Methods
from tests.fuzz import guards
from tests.fuzz.tensor_calls import BINARY, CLEAR, TEMPLATES, UNARY, assert_same, calls, plain

DEPENDS_ON_LAYOUT = re.compile("no view of shape|elements share memory|reaches outside|NumPy cannot|out of memory")
# How y may be made from x, and whether both may be NumPy's memory, walked backwards.
ALIASES = [None, None, None, "x", "x.transpose(0, -1)", "x[:1]", "x[-1]", "backwards"]
SOME_CALL = st.sampled_from(list(TEMPLATES)).flatmap(calls)
UNCALLED = {"cuda", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_printoptions", "set_rng_state"}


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


def _outcome(run, tensors, compared):
    try:
        result = run(tensors)
    except CLEAR as error:
        assert not isinstance(error, RecursionError)
        return error
    return plain([result, tensors.get("x", 0)] if compared else [])


def check(call, device, compiled, alias):
    def run(tensors):
        return call.run(fw, tensors)

    tensors = _tensors(call, device, alias)
    clean = {name: fw.zeros(each.shape, dtype=each.dtype).copy_(each) for name, each in tensors.items()}
    # What is written to some elements of an expanded tensor shows in the others too.
    compared = not (re.search(r"\] \+?=|\)\.(zero|mul)_", call.source) and call.arguments["x"].layout == "expanded")
    wanted = _outcome(run, clean, compared)
    fw.set_default_device(device)
    try:
        found = _outcome(fw.compile(run) if compiled else run, tensors, compared)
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
    share = 2.4 if device.type == "cpu" else 0.25  # OpenCL drivers build kernels slowly

    @settings(max_examples=int(settings().max_examples * share))
    @given(SOME_CALL, st.sampled_from(ALIASES))
    def examples(call, alias):
        check(call, device, compiled, alias)

    examples()


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=settings().max_examples * 4)
@given(SOME_CALL, st.sampled_from([np.ones(2), np.ones((2, 2), bool), [0, 1], None, 2, "text"]), st.integers(0, 3))
def test_what_is_not_a_tensor_is_taken_or_clearly_refused(call, stranger, place):
    passed = [name for name in call.arguments if not re.search(rf"\b{name}[.[]|^\W?{name}\b", call.source)]
    if passed:
        tensors = _tensors(call, "cpu", None) | {passed[place % len(passed)]: stranger}
        _outcome(lambda tensors: call.run(fw, tensors), tensors, False)


def test_the_templates_call_every_tensor_function():
    words = set(re.findall(r"\w+", " ".join([UNARY, BINARY, *map(" ".join, TEMPLATES.values())])))
    functions = {name: inspect.unwrap(f) for name, f in (vars(fw) | vars(Methods)).items() if inspect.isfunction(f)}
    called = {function for name, function in functions.items() if name.rstrip("_") in words or name in words}
    ours = {name for name, f in functions.items() if f.__globals__["__name__"].startswith("framework.tensors")}
    assert {name for name in ours if functions[name] not in called and name[0] != "_"} == UNCALLED
