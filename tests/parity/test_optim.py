"""Optimizers and schedules give PyTorch's numbers, and exchange state dicts with it."""

import inspect

import numpy as np
import pytest
import torch

import framework as fw
import optim
from tests.optim.settings import OPTIMIZERS, SCHEDULERS, advance, listed, small_problem, two_groups

PEERS = [(fw, optim), (torch, torch.optim)]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def flat(tensors):
    return np.concatenate([np.ravel(tensor.tolist()) for tensor in tensors])


def converted(value, library):
    """Nested state with its tensors moved to another library."""
    if isinstance(value, dict):
        return {key: converted(item, library) for key, item in value.items()}
    if isinstance(value, list):
        return [converted(item, library) for item in value]
    return library.tensor(value.detach().numpy()) if hasattr(value, "detach") else value


@pytest.mark.parametrize("name", [*OPTIMIZERS, *SCHEDULERS])
def test_signatures(name):
    def signature(module):
        kind = getattr(module, name, None) or getattr(module.lr_scheduler, name)
        return [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]

    assert signature(optim) == signature(torch.optim)


@pytest.mark.parametrize(("name", "number"), listed(OPTIMIZERS))
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-4), ("float64", 1e-10)])
def test_steps(name, number, dtype, rtol):
    runs = []
    for library, module in PEERS:
        params, _, step = small_problem(library, module, name, OPTIMIZERS[name][number], getattr(library, dtype))
        runs.append(flat([*(step(1 + shift / 8) for shift in range(3 if name == "LBFGS" else 6)), *params]))
    np.testing.assert_allclose(*runs, rtol=rtol, atol=rtol / 10)


@pytest.mark.parametrize(("name", "number"), listed(OPTIMIZERS))
@pytest.mark.parametrize("order", [1, -1], ids=["to PyTorch", "from PyTorch"])
def test_state_dicts_cross_over(name, number, order):
    (library, module), (other_library, other_module) = PEERS[::order]
    params, source, step = small_problem(library, module, name, OPTIMIZERS[name][number], library.float64)
    other_params, target, other_step = small_problem(other_library, other_module, name, {}, other_library.float64)
    assert source.state_dict()["param_groups"][0].keys() == target.state_dict()["param_groups"][0].keys()
    step(1.0)
    for param, other in zip(params, other_params, strict=True):
        other.data.copy_(converted(param, other_library))
    target.load_state_dict(converted(source.state_dict(), other_library))
    step(1.1)
    other_step(1.1)
    np.testing.assert_allclose(flat(params), flat(other_params), rtol=1e-9)


@pytest.mark.parametrize("options", [{"lr": 0.02}, {"lr": 1}, {"lr": 30, "history_size": 4}, {"max_eval": 3}])
def test_the_line_search_on_rosenbrocks_valley(options):
    runs = []
    for library, module in PEERS:
        point = library.tensor([-1.2, 1.0], dtype=library.float64, requires_grad=True)
        optimizer, losses = module.LBFGS([point], line_search_fn="strong_wolfe", **options), []

        def closure(point=point, optimizer=optimizer, losses=losses):
            optimizer.zero_grad()
            loss = (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2
            loss.backward()
            losses.append(loss.item())
            return loss

        optimizer.step(closure)
        optimizer.step(closure)
        runs.append([*losses, *point.tolist()])
    np.testing.assert_allclose(*runs, rtol=1e-5, atol=1e-9)


def test_an_optimizer_written_for_pytorch():
    def run(library, module):
        class Lion(module.Optimizer):
            def __init__(self, params, lr=0.1, beta=0.9):
                super().__init__(params, {"lr": lr, "beta": beta})

            @library.no_grad()
            def step(self, closure=None):
                for group in self.param_groups:
                    for p in group["params"]:
                        state = self.state[p]
                        if len(state) == 0:
                            state["step"], state["mean"] = 0, library.zeros_like(p)
                        state["step"] += 1
                        state["mean"].lerp_(p.grad, 1 - group["beta"])
                        p.data.add_(state["mean"].sign(), alpha=-group["lr"] / state["step"])

        param, state = library.tensor([0.12, -3.0], requires_grad=True), None
        for _ in range(4):
            optimizer = Lion([param])
            optimizer.load_state_dict(state or optimizer.state_dict())
            optimizer.zero_grad()
            param.square().sum().backward()
            optimizer.step()
            state = optimizer.state_dict()
        return param.tolist()

    np.testing.assert_allclose(*(run(*peer) for peer in PEERS), rtol=1e-5)


@pytest.mark.parametrize(("name", "number"), listed(SCHEDULERS))
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_schedules_with_a_rate_changed_by_hand(name, number, kind):
    runs, keys = [], []
    for library, module in PEERS:
        scheduler = SCHEDULERS[name][number](module.lr_scheduler, two_groups(library, module, kind))
        rates = list(scheduler.get_last_lr())
        for epoch in range(14):
            rates += advance(scheduler, epoch)
            scheduler.optimizer.param_groups[1]["lr"] *= 0.5 if epoch == 4 else 1
        runs.append(rates)
        keys.append({key for key in scheduler.state_dict() if not key.startswith("_")})
    np.testing.assert_allclose(*runs, rtol=1e-12, atol=1e-15)
    assert keys[0] >= keys[1]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ConstantLR", (0.5, 4)),
        ("CosineAnnealingLR", (9, 0.01)),
        ("CosineAnnealingWarmRestarts", (5, 2)),
        ("ExponentialLR", (0.9,)),
        ("LambdaLR", (lambda n: 1 / (n + 1),)),
        ("LinearLR", (0.1, 0.9, 6)),
        ("MultiStepLR", ([4, 6],)),
        ("PolynomialLR", (8, 2.0)),
        ("StepLR", (2,)),
    ],
)
def test_last_epoch_and_jumps(name, arguments):
    runs = []
    for library, module in PEERS:
        kind, optimizer = getattr(module.lr_scheduler, name), two_groups(library, module)
        advance(kind(optimizer, *arguments), 0)
        scheduler = kind(optimizer, *arguments, last_epoch=3)
        rates = scheduler.get_last_lr() + advance(scheduler, 0)
        for epoch in (7, 2, 16.5 if "Restarts" in name else 16):
            scheduler.step(epoch)
            rates += scheduler.get_last_lr()
        runs.append(rates)
    np.testing.assert_allclose(*runs, rtol=1e-12, atol=1e-15)


def test_a_schedule_written_for_pytorch():
    def run(library, module):
        class Noam(module.lr_scheduler._LRScheduler):
            def get_lr(self):
                return [base * min(self._step_count / 3, (self.last_epoch + 1) ** -0.5) for base in self.base_lrs]

        scheduler = Noam(two_groups(library, module))
        return [advance(scheduler, epoch) for epoch in range(5)]

    assert run(*PEERS[0]) == run(*PEERS[1])
