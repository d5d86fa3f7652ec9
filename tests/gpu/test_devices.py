"""What a user meets around the kernels: moving data, errors, checks, threads and seeds."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework.devices.context import Traits
from tests.gpu.kernels import assert_agrees, floats, integers
from tests.gpu.machines import opencl_with


@pytest.mark.parametrize("dtype", fw.dtypes.BY_NAME.values(), ids=lambda dtype: dtype.name)
def test_values_come_back(device, dtype):
    x = (floats("cpu", 4, 6) * 9).abs().to(dtype)
    for view in (lambda t: t, lambda t: t.T[1::2], lambda t: t[2, 3], lambda t: t[:0], lambda t: t[1].expand(3, 6)):
        assert fw.equal(view(x.to(device)).cpu(), view(x))
        assert fw.equal(view(x).to(device).cpu(), view(x))


def test_an_upload_takes_the_values_of_its_moment(device):
    array, tensors = np.zeros(50_000, np.float32), []
    for value in range(80):
        array[:] = value
        tensors.append(fw.from_numpy(array).to(device))
    assert [set(tensor.tolist()) for tensor in tensors] == [{value} for value in range(80)]


def test_one_seed_gives_the_same_numbers(device):
    def draw(device):
        fw.manual_seed(7)
        return fw.rand(99, device=device), fw.randn(99, device=device), fw.randperm(9, device=device)

    assert_agrees(draw(device), draw("cpu"))


def test_a_checkpoint_moves_between_devices(device, tmp_path):
    model = nn.Linear(3, 2).to(device)
    fw.save(model.state_dict(), tmp_path / "model.safetensors")
    for other in ("cpu", device):
        twin = nn.Linear(3, 2).to(other)
        twin.load_state_dict(fw.load(tmp_path / "model.safetensors", map_location="cpu"))
        assert twin.weight.device == fw.device(other) and fw.equal(twin.weight.cpu(), model.weight.cpu())


def test_mixed_devices_are_refused(device):
    x = fw.tensor([1.0, 2.0], device=device)
    with pytest.raises(RuntimeError, match=f"same device, got cpu and {device}"):
        x + fw.ones(2)
    with pytest.raises(RuntimeError, match="same device"):
        fw.tensor(1.0).add_(x[0])
    assert (x + x).tolist() == [2, 4]


@pytest.mark.parametrize("wrap", [lambda function: function, fw.compile], ids=["eager", "compiled"])
def test_a_cpu_scalar_mixes_in(device, wrap):
    x, scalar = fw.tensor([1.0, 2.0], device=device), fw.tensor(3.0, requires_grad=True)
    result = wrap(lambda: (scalar * 2) * x)()
    result.sum().backward()
    assert (result.device, result.tolist()) == (device, [6, 12])
    assert (scalar.grad.device.type, scalar.grad.item()) == ("cpu", 6)


def test_exhausted_memory_leaves_the_device_usable(device):
    with pytest.raises(MemoryError, match=f"{device} is out of memory"):
        fw.empty(2**42, device=device)
    assert fw.ones(2, device=device).tolist() == [1, 1]


def test_an_absent_index_is_refused(device):
    with pytest.raises(RuntimeError, match=f"there is no device {device.type}:99"):
        fw.ones(1, device=f"{device.type}:99")


@pytest.mark.parametrize(("kind", "package"), [("opencl", "pyopencl"), ("cuda", "cupy")])
def test_a_missing_package_is_named(kind, package):
    script = f"import sys; sys.modules[{package!r}] = None; import framework as fw; fw.ones(1, device={kind!r})"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"pip install 'fusegrad[{kind}]'" in result.stderr.splitlines()[-1]


def test_python_may_end_with_work_in_the_queue(device):
    script = f"import framework as fw; x = fw.ones(300, 300, device='{device}'); y = (x @ x).cumprod(0).sin()"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_missing_cuda_driver_is_named():
    pytest.importorskip("cupy", reason="needs CuPy: run `make test-nvrtc`")
    if fw.cuda.is_available():
        pytest.skip("needs a machine without an NVIDIA GPU")
    with pytest.raises(RuntimeError, match="needs an NVIDIA GPU; install its driver"):
        fw.ones(1, device="cuda")


def trainer(device):
    fw.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 3)).to(device)
    optimizer = optim.Adam(model.parameters())

    @fw.compile
    def step(ids, labels, rate=0.1):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        F.cross_entropy(model(ids), labels).backward()
        optimizer.step()

    return model, step


def train(device):
    model, step = trainer(device)
    for turn in range(1, 5):
        step(integers(device, 9, 5, 6)[turn], integers(device, 3, 5, 6)[turn], 0.1 / turn)
    return list(model.parameters())


def test_a_step_follows_new_tensors_and_numbers(device):
    assert_agrees(train(device), train("cpu"))


def test_a_device_without_float64_trains_and_refuses_it():
    device = opencl_with(traits=Traits(widest_float=fw.float32))
    assert_agrees(train(device), train("cpu"))
    assert not any(each.dtype is fw.float64 for k in device.ctx.functions([]) for each in k.algorithm.instructions)
    with pytest.raises(TypeError, match="has no float64"):
        fw.ones(2, dtype=fw.float64).to(device)


@pytest.mark.parametrize(("bad_id", "bad_label"), [(9, 0), (0, 3)])
def test_a_bad_index_leaves_the_state_alone(device, bad_id, bad_label):
    (model, step), (twin, twin_step) = trainer(device), trainer("cpu")
    ids, labels = [1, 2, 3, 4, 5], [0, 1, 2, 0, 1]
    with pytest.raises(IndexError, match=str(bad_id or bad_label)):
        step(fw.tensor([*ids, bad_id], device=device), fw.tensor([*labels, bad_label], device=device))
    assert_agrees(model.parameters(), twin.parameters())
    step(fw.tensor([*ids, 0], device=device), fw.tensor([*labels, 0], device=device))
    twin_step(fw.tensor([*ids, 0]), fw.tensor([*labels, 0]))
    assert_agrees(model.parameters(), twin.parameters())


def test_a_checked_step_is_queued_whole(device, monkeypatch):
    ctx, events, step = device.ctx, [], trainer(device)[1]
    batch = integers(device, 9, 6), integers(device, 3, 6)
    for name in ("submit", "copy_out"):
        method = getattr(ctx, name)
        monkeypatch.setattr(ctx, name, lambda *args, name=name, method=method: events.append(name) or method(*args))
    step(*batch)
    assert events == ["submit", "copy_out"]


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_ctrl_c_waits_for_the_last_write(device, monkeypatch):
    first, second, submit = fw.zeros(3, device=device), fw.zeros(4, device=device), device.ctx.submit
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device.ctx, "submit", lambda *args: signal.raise_signal(signal.SIGINT) or submit(*args))
        fw.compile(lambda: (first.add_(1), second.add_(2)))()
    assert (first.tolist(), second.tolist()) == ([1] * 3, [2] * 4)


def test_threads_share_a_device(device):
    def count(step):
        x = fw.tensor([0.0] * 9, device=device)
        for _ in range(300):
            x = x + float(step)
        return x.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [[300 * step] * 9 for step in range(4)]


def test_growing_shapes_build_nothing_new(device):
    def run(rows):
        return (floats(device, rows, 7) @ floats(device, 7, 5)).softmax(1)

    run(3)
    built = len(device.ctx.functions([]))
    for rows in range(4, 14):
        run(rows)
    assert len(device.ctx.functions([])) == built


def test_a_scatter_adds_in_order(device):
    index, source, expected = integers("cpu", 5, 3000), floats("cpu", 3000) * 1e3, np.zeros(5, np.float32)
    np.add.at(expected, index.numpy(), source.numpy())
    found = fw.zeros(5, device=device).index_add(0, index.to(device), source.to(device))
    np.testing.assert_array_equal(found.cpu().numpy(), expected)
