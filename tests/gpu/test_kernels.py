"""Every kind of kernel gives the cpu's results. `make test-oclgrind` runs this file on a simulator that finds races."""

import pytest

import framework as fw
from framework.dtypes import int64
from framework.kernels.gpu import kernel
from tests.gpu.kernels import PROGRAMS, assert_agrees, floats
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


def test_a_kernel_on_more_tensors_than_it_can_have_arguments():
    def program(device):
        x = floats(device, 3, 40)
        return (sum([(x * turn).cumsum(1) for turn in range(12)]) / 12,)

    device = opencl_with(limits=usable("opencl").ctx.limits._replace(argument_bytes=80))
    assert_agrees(fw.compile(program)(device), program("cpu"))
    assert any(len(built.addressed) > 12 for built in device.ctx.functions([]))
    inputs = [floats(device, 5) for _ in range(12)]
    with pytest.raises(RuntimeError, match="joins 13 tensors.*stack them"):
        fw.compile(lambda: sum(inputs))()
