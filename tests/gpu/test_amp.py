"""Mixed precision, on the cpu and on each GPU device."""

import threading

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from tests.gpu.kernels import floats, integers
from tests.gpu.machines import usable


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def device(request):
    return usable(request.param)


@pytest.mark.parametrize("dtype", [fw.float16, fw.bfloat16], ids=str)
def test_products_are_narrow_and_sum_in_float32(device, dtype):
    x = fw.ones(2, 4096, device=device, requires_grad=True)  # counting in 16 bits would stop at 2048 or 256
    with fw.autocast(device.type, dtype):
        product = x @ x.T
    product.backward(fw.ones_like(product))
    assert (product.dtype, product.tolist()) == (dtype, [[4096] * 2] * 2)
    assert (x.grad.dtype, x.grad[0, 0].item()) == (fw.float32, 4)


def test_each_function_gets_its_type():
    x, image = floats("cpu", 4, 4), floats("cpu", 2, 3, 5, 5)
    with fw.autocast("cpu"):
        narrow, features = x @ x, nn.Conv2d(3, 4, 3)(image)
        kept = [narrow.relu(), narrow * 2, fw.cat([narrow, narrow]), nn.BatchNorm2d(4)(features), nn.LSTM(4, 2)(x)[0]]
        wide = [narrow.softmax(1), narrow.sum(), narrow + x, nn.LayerNorm(4)(narrow), F.mse_loss(narrow, narrow)]
        wide.append(F.cross_entropy(narrow, integers("cpu", 4, 4)))
        assert (x.double() @ x.double()).dtype is fw.float64
        assert narrow.exp_().dtype is fw.bfloat16
    assert [each.dtype for each in kept] == [fw.bfloat16] * len(kept)
    assert [each.dtype for each in wide] == [fw.float32] * len(wide)


def test_blocks_nest_and_keep_to_their_device_and_thread():
    x, found = floats("cpu", 2, 2), []

    def note():
        found.append(((x @ x).dtype, fw.is_autocast_enabled("cpu")))

    with fw.autocast("cuda"):
        note()
    with pytest.raises(KeyError), fw.autocast("cpu", fw.float16):
        with fw.autocast("cpu", enabled=False):
            note()
            fw.autocast("cpu")(note)()
        thread = threading.Thread(target=note)
        thread.start()
        thread.join()
        note()
        raise KeyError
    note()
    off, on = (fw.float32, False), (fw.float16, True)
    assert found == [off, off, on, off, on, off]
    with pytest.raises(ValueError, match="float16"):
        fw.autocast("cpu", fw.int32)


def test_a_compiled_function_follows_the_block_around_it():
    x, square = floats("cpu", 2, 2), fw.compile(lambda x: x @ x)
    for enabled in [False] * 4 + [True] * 4 + [False]:
        with fw.autocast("cpu", enabled=enabled):
            assert square(x).dtype is (fw.bfloat16 if enabled else fw.float32)


def test_scaled_training_follows_float32(device):
    def losses(enabled):
        fw.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)).to(device)
        optimizer, scaler = optim.SGD(model.parameters(), lr=2e5), fw.amp.GradScaler(device.type, enabled=enabled)

        @fw.compile
        def step(x, labels):
            optimizer.zero_grad()
            with fw.autocast(device.type, fw.float16, enabled):
                loss = F.cross_entropy(model(x), labels)
            scaler.scale(loss * 1e-6).backward()  # unscaled, these gradients would vanish in float16
            scaler.step(optimizer)
            scaler.update()
            return loss

        return [step(floats(device, 16, 6), integers(device, 3, 16)).item() for _ in range(10)]

    mixed = losses(True)
    np.testing.assert_allclose(mixed, losses(False), rtol=2e-3)
    assert mixed[-1] < mixed[0] - 0.05


def test_the_scale_backs_off_and_grows(device):
    weight = fw.zeros(2, device=device, requires_grad=True)
    optimizer, scaler, history = optim.SGD([weight], lr=1), fw.amp.GradScaler(init_scale=8, growth_interval=2), []
    for slope in (1, np.inf, 1, np.nan, 1, 1, 1):
        optimizer.zero_grad()
        scaler.scale((weight * fw.tensor([1.0, slope], device=device)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((scaler.get_scale(), weight[0].item()))
    assert history == [(8, -1), (4, -1), (4, -2), (2, -2), (2, -3), (4, -4), (4, -5)]
    restored = fw.amp.GradScaler()
    restored.load_state_dict(scaler.state_dict())
    saved = {"scale": 4, "growth_factor": 2, "backoff_factor": 0.5, "growth_interval": 2, "_growth_tracker": 1}
    assert restored.state_dict() == saved


def test_misuse_of_the_scaler_is_refused():
    weight = fw.zeros(2, requires_grad=True)
    optimizer, scaler = optim.SGD([weight], lr=1), fw.amp.GradScaler("cpu")
    with pytest.raises(RuntimeError, match="call step"):
        scaler.update()
    scaler.scale([weight.sum()])[0].backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already been called"):
        scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="closure"):
        scaler.step(optimizer, closure=print)
    scaler.step(optimizer)
    assert weight.tolist() == [-1, -1]
    with pytest.raises(RuntimeError, match="already been called"):
        scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="disabled"):
        scaler.load_state_dict({})
    with pytest.raises(ValueError, match="growth_factor above 1"):
        fw.amp.GradScaler(growth_factor=1)
    narrow = fw.zeros(2, dtype=fw.float16, requires_grad=True)
    narrow.sum().backward()
    with pytest.raises(ValueError, match="keep the parameters in float32"):
        scaler.step(optim.SGD([narrow], lr=1))


class Counting(optim.Optimizer):
    """Keeps its state in Python, where a step cannot be undone."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "steps": 0})

    def update(self, param, grad, state, group):
        group["steps"] += 1
        param.sub_(grad * group["lr"] / group["steps"])


@pytest.mark.parametrize("kind", [optim.Adam, Counting])
def test_a_compiled_step_skips_the_same_overflows(device, kind):
    def train(wrap):
        weight = fw.zeros(2, device=device, requires_grad=True)
        optimizer, scaler, history = kind([weight], lr=0.1), fw.amp.GradScaler(init_scale=8, growth_interval=3), []

        @wrap
        def step(slopes):
            optimizer.zero_grad()
            scaler.scale(((weight - 1).square() * slopes).sum()).backward()
            scaler.step(optimizer)
            scaler.update()

        for turn in range(40):
            step(fw.tensor([1.0, np.inf if turn % 5 == 0 else 2.0], device=device))
            history.append([scaler.get_scale(), *weight.tolist()])
        return history, step

    history, step = train(fw.compile)
    np.testing.assert_allclose(history, train(lambda step: step)[0], rtol=1e-4)
    assert ("ran as 1 program" in step.explain()) == (kind is optim.Adam)
