"""The test of the design: a new layer, loss or optimizer is one class, and everything else follows."""

from typing import Annotated

import numpy as np
import pytest

import framework as fw
import layers as nn
import optim
from framework import config, reference


@pytest.fixture(autouse=True)
def entries():
    @fw.Registry.get("layer").register("Gain")
    class Gain(nn.Module):
        """Scale each feature by a learned factor."""

        def __init__(self, size: Annotated[int, fw.Arg("Number of features.", ge=1)]) -> None:
            super().__init__()
            self.factor = nn.Parameter(fw.ones(size))

        def forward(self, x):
            return x * self.factor

    @fw.Registry.get("loss").register("PowerLoss")
    class PowerLoss(nn.Module):
        """Measure a power of the error."""

        def __init__(self, power: Annotated[float, fw.Arg("The exponent.", ge=1)]) -> None:
            super().__init__()
            self.power = power

        def forward(self, x, target):
            return (x - target).abs().pow(self.power).mean()

    @fw.Registry.get("optimizer").register("Lazy")
    class Lazy(optim.Optimizer):
        """Descend the gradient of the step before."""

        def __init__(self, params, lr: Annotated[float, fw.Arg("Length of a move.", gt=0)]) -> None:
            super().__init__(params, {"lr": lr})

        def make_state(self, param, group):
            return {"last": fw.zeros_like(param)}

        def update(self, param, grad, state, group):
            param.sub_(group["lr"] * state["last"])
            state["last"].copy_(grad)

    classes = {"layer": Gain, "loss": PowerLoss, "optimizer": Lazy}
    yield classes
    for kind, cls in classes.items():
        fw.Registry.get(kind).remove(cls.__name__)


def build():
    model, loss = {"name": "Gain", "size": "2"}, {"name": "PowerLoss", "power": 2}
    return config.build({"model": model, "loss": loss, "optimizer": {"name": "Lazy", "lr": "1e-1"}})


@pytest.mark.parametrize(
    ("kind", "name", "meaning"),
    [("layer", "size", "Number of features."), ("loss", "power", "The exponent."), ("optimizer", "lr", "of a move.")],
)
def test_it_is_validated_and_described(entries, kind, name, meaning):
    cls = entries[kind]
    with pytest.raises(ValueError, match=f"{cls.__name__}: argument '{name}' must be"):
        cls(*[[fw.ones(1)]] * (kind == "optimizer"), 0)
    for text in (reference.help_text(kind, fw.Registry.get(kind).find(cls.__name__)), reference.page(kind)):
        assert cls.__doc__ in text and meaning in text


def test_it_is_built_from_a_config_compiled_and_resumed(tmp_path):
    def train(run, steps):
        @fw.compile
        def step(x, target):
            run.optimizer.zero_grad()
            run.loss(run.model(x), target).backward()
            run.optimizer.step()

        for _ in range(steps):
            step(fw.tensor([1.0, 2.0]), fw.tensor([3.0, -1.0]))
        assert step.skipped_python and "ran as 1 program" in step.explain()

    first, second = build(), build()
    train(first, 10)
    fw.save([first.model.state_dict(), first.optimizer.state_dict()], tmp_path / "run")
    for part, state in zip((second.model, second.optimizer), fw.load(tmp_path / "run"), strict=True):
        part.load_state_dict(state)
    train(second, 10)
    factor, last, x = np.ones(2), 0, np.array([1, 2])
    for _ in range(20):
        factor, last = factor - 0.1 * last, (factor * x - [3, -1]) * x
    np.testing.assert_allclose(second.model.factor.tolist(), factor, rtol=1e-5)


def test_it_is_exported(tmp_path):
    pytest.importorskip("onnxruntime")
    from tests.onnx.runtime import assert_runs_alike, real

    run = build()
    nn.init.normal_(run.model.factor)
    for module, arrays in ((run.model, [real(3, 2)]), (run.loss, [real(3, 2), real(3, 2)])):
        fw.onnx.export(module, list(map(fw.tensor, arrays)), tmp_path / "new.onnx")
        assert_runs_alike(module, tmp_path / "new.onnx", *arrays)
