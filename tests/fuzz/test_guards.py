"""The guards catch a kernel that leaves its buffer, and leave sound ones alone."""

import os
import signal
from unittest.mock import patch

import numpy as np
import pytest

import framework as fw
from framework.devices import Blob
from framework.graph.program import Program
from framework.math.operand import wrap
from tests.fuzz import guards

FLUSH_AT_START, FLUSH_AT_END = min, max


def shifted(x, by):
    """The tensor moved along its storage, which no public function allows."""
    return wrap(Blob(x.blob.storage, x.blob.layout, by))


def dies(action, side):
    """Whether a child process that does this ends by touching a forbidden page."""
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # without pytest's report of the crash
            with patch.object(guards._chance, "choice", side):
                action()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (-signal.SIGSEGV, -signal.SIGBUS)


def test_sound_kernels_pass(device):
    values = np.random.rand(5, 7).astype(np.float32)
    x = fw.tensor(values, device=device)
    for run in (lambda function: function, fw.compile):
        found = run(lambda x: ((x @ x.T) @ x).cumsum(1).sum(0))(x)
        np.testing.assert_allclose(found.cpu().numpy(), ((values @ values.T) @ values).cumsum(1).sum(0), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("by", "side"), [(-1, FLUSH_AT_START), (1, FLUSH_AT_END)])
def test_one_element_past_a_cpu_buffer_is_fatal(by, side):
    assert not dies(lambda: fw.ones(5).exp(), side)
    assert dies(lambda: shifted(fw.ones(5), by).exp(), side)
    assert dies(lambda: shifted(fw.ones(5), by).fill_(2), side)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("by", "side"), [(-1, FLUSH_AT_START), (1, FLUSH_AT_END)])
def test_one_element_past_a_temporary_is_fatal(by, side):
    sound = Program._pointer

    def astray(self, buffer, start, *rest):
        return sound(self, buffer, start + by * (not buffer.visible), *rest)

    def step():
        fw.compile(lambda x: (x.cumsum(0).flip(0).cumsum(0).flip(0)).cumsum(0))(fw.ones(5))

    assert not dies(step, side)
    with patch.object(Program, "_pointer", astray):
        assert dies(step, side)


@pytest.mark.parametrize(("by", "side"), [(1, FLUSH_AT_START), (-1, FLUSH_AT_END)])
def test_a_write_beside_a_buffer_spoils_a_canary(device, by, side):
    with patch.object(guards._chance, "choice", side):
        shifted(fw.ones(5, device=device), by).fill_(2)
    with pytest.raises(AssertionError, match="wrote outside a buffer of 20 bytes"):
        guards.check()
