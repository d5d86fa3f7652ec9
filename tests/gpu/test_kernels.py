"""Every kind of kernel gives the cpu's results. `make test-oclgrind` runs this file on a simulator that finds races."""

import pytest

import framework as fw
from framework.dtypes import int64
from framework.kernels.gpu import kernel
from tests.gpu.kernels import PROGRAMS, assert_agrees
from tests.gpu.machines import opencl_with, usable


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("wrap", [lambda function: function, fw.compile], ids=["eager", "compiled"])
def test_program(device, name, wrap):
    assert_agrees(wrap(PROGRAMS[name])(device), PROGRAMS[name]("cpu"))


@pytest.mark.parametrize("name", ["stages", "scans", "ragged_matmul", "checked_update"])
def test_words_in_memory_and_wide_indices(name, monkeypatch):
    """The forms of CUDA graphs and of tensors past 2**31 elements."""
    monkeypatch.setattr(kernel, "_index_type", lambda algorithm: int64)
    assert_agrees(fw.compile(PROGRAMS[name])(opencl_with(has_graphs=True)), PROGRAMS[name]("cpu"))


@pytest.mark.parametrize("name", ["stages", "scans", "largest_tiles"])
@pytest.mark.parametrize("limits", [{"threads": 1}, {"threads": 48, "local_bytes": 700, "cores": 80}], ids=str)
def test_small_limits(name, limits):
    reported = usable("opencl").ctx.limits
    device = opencl_with(limits=reported._replace(**limits))
    assert_agrees(fw.compile(PROGRAMS[name])(device), PROGRAMS[name]("cpu"))
    for built, function in device.ctx.functions([]).items():
        assert built.schedule.threads <= device.ctx.limits.threads
        used = function.get_work_group_info(device.ctx.cl.kernel_work_group_info.LOCAL_MEM_SIZE, device.ctx.hardware)
        assert used <= device.ctx.limits.local_bytes
