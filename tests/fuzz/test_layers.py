"""Whatever the strides, types, device and mode, a layer gives what it gives on plain inputs, or a clear error."""

import pytest
from hypothesis import given, settings

import framework as fw
import layers as nn
from tests.fuzz import guards
from tests.layers.strategies import LONG, Array, Case, cases


def check(case, device, compiled):
    found = case.attempt(fw, nn, device, fw.compile if compiled else lambda step: step)
    guards.check()
    if isinstance(found, Exception):
        too_large = isinstance(found, MemoryError)  # for the guards, under which no memory is reused
        assert case.spoiled or too_large or isinstance(case.attempt(fw, nn, plain=True), Exception), found
    elif not isinstance(expected := case.attempt(fw, nn, plain=True), Exception) or not case.spoiled:
        case.assert_close(found, expected)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_small_layers(device, compiled):
    @settings(max_examples=settings().max_examples // (2 if device.type == "cpu" else 20) or 1)  # drivers build slowly
    @given(cases())
    def run(case):
        check(case, device, compiled)

    run()


def test_cases_that_once_left_their_buffers():
    check(Case("silu", (Array((2, 3, 9, 3), layout="repeated"),), dtype="bfloat16"), "cpu", compiled=True)
    check(Case("layer_norm", (Array((2, 89, 208), layout="reversed"), (208,), Array((208,)))), "cpu", compiled=False)


@pytest.mark.skipif(not LONG, reason="slow: set FUSEGRAD_FUZZ_EXAMPLES")
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_large_layers(device, compiled):
    @settings(max_examples=settings().max_examples // (4 if device.type == "cpu" else 32) or 1)
    @given(cases(large=True))
    def run(case):
        check(case, device, compiled)

    run()
