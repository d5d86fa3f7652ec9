"""Add a math function, a layer and an optimizer; check the gradients; and train with them from a config file."""

import argparse
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from matplotlib.figure import Figure
from tqdm import tqdm

import framework as fw
import layers as nn
import optim
from framework import config
from framework import math as M

# One record. The formula builds a kernel expression, and the gradient has a rule for each operand.
Snake = M.elementwise(
    "Snake",
    "Add ripples of frequency in2 to in1: in1 + sin(in1 * in2) ** 2 / in2.",
    lambda in1, in2: in1 + (1 - M.library("cos", 2 * in1 * in2)) / (2 * in2),
    gradient=(
        lambda g, in1, in2: g * (1 + M.Sin(2 * in1 * in2)),
        lambda g, in1, in2, out: g * (in1 * M.Sin(2 * in1 * in2) - (out - in1)) / in2,
    ),
    result="float",
)


@fw.Registry.get("layer").register("Ripple")
class Ripple(nn.Module):
    """An activation for periodic data: Snake, with a learned frequency for each feature."""

    def __init__(
        self,
        features: Annotated[int, fw.Arg("Size of the input's last axis.", ge=1)],
        frequency: Annotated[float, fw.Arg("The frequency to start from.", gt=0)] = 1.0,
    ) -> None:
        super().__init__()
        self.frequency = nn.Parameter(fw.full((features,), float(frequency)))

    def forward(self, x: fw.Tensor) -> fw.Tensor:
        return Snake(x, self.frequency)


@fw.Registry.get("optimizer").register("Signum")
class Signum(optim.Optimizer):
    """Move each weight by the rate, against the sign of its averaged gradient."""

    def __init__(
        self,
        params: Annotated[Iterable[Any], fw.Arg("Tensors to optimize.")],
        lr: Annotated[float, fw.Arg("Learning rate.", ge=0)] = 1e-3,
        momentum: Annotated[float, fw.Arg("Share of the average that each step keeps.", ge=0, lt=1)] = 0.9,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum})

    def make_state(self, param: fw.Tensor, group: dict[str, Any]) -> dict[str, Any]:
        return {"average": fw.zeros_like(param)}

    def update(self, param: fw.Tensor, grad: fw.Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
        state["average"].lerp_(grad, 1 - group["momentum"])
        param.sub_(group["lr"] * state["average"].sign())


CONFIG = """
loss = "MSELoss"
optimizer = { name = "Signum", lr = 0.01 }
scheduler = { name = "ExponentialLR", gamma = 0.995 }

[model]
name = "Sequential"
layers = [
    { name = "Linear", args = [1, 32] },
    { name = "Ripple", features = 32, frequency = 2.0 },
    { name = "Linear", args = [32, 1] },
]
"""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, metavar="FILE", help=".toml or .json (default: CONFIG in this file)")
    parser.add_argument("--steps", type=int, help="updates (default: 1000, or 200 with --quick)")
    parser.add_argument("--quick", action="store_true", help="a few steps")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0, help="of all random numbers (default: 0)")
    parser.add_argument("--out", type=Path, default="runs/extending", help="for results (default: %(default)s)")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in OUT")
    options = parser.parse_args()
    if options.steps is None:
        options.steps = 200 if options.quick else 1000
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    return options


def main(options: argparse.Namespace) -> None:
    fw.manual_seed(options.seed)
    operands = [(fw.rand(shape, dtype=fw.float64) + 0.5).requires_grad_() for shape in ((2, 3), (3,))]
    fw.autograd.gradcheck(Snake, operands)
    fw.autograd.gradgradcheck(Snake, operands)
    print("Snake's first and second derivatives match finite differences")

    device = fw.device(options.device)
    run = config.load(options.config) if options.config else config.build(tomllib.loads(CONFIG))
    if any(part is None for part in (run.model, run.loss, run.optimizer)):
        raise ValueError(f"{options.config} needs the sections model, loss and optimizer")
    run.model.to(device)
    x = fw.linspace(-3, 3, 200, device=device)[:, None]
    y = fw.sin(3 * x) + x / 2

    @fw.compile
    def step() -> fw.Tensor:
        run.optimizer.zero_grad()
        loss = run.loss(run.model(x), y)
        loss.backward()
        run.optimizer.step()
        return loss

    checkpoint = options.out / "checkpoint.safetensors"
    parts = {name: part for name, part in vars(run).items() if part is not None}
    losses: list[float] = []
    if options.resume:
        saved = fw.load(checkpoint, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        losses = saved["losses"]
    options.out.mkdir(parents=True, exist_ok=True)

    for _ in tqdm(range(len(losses), options.steps), initial=len(losses), total=options.steps, leave=False):
        losses.append(step().item())
        if run.scheduler is not None:
            run.scheduler.step()
        if len(losses) % 100 == 0 or len(losses) == options.steps:
            fw.save({"losses": losses, **{name: part.state_dict() for name, part in parts.items()}}, checkpoint)

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(x.cpu(), fw.cat([y, run.model(x).detach()], 1).cpu(), label=["target", "model"])
    left.legend()
    right.semilogy(losses)
    right.set(xlabel="step", ylabel="loss")
    figure.savefig(options.out / "fit.png")
    print(f"training loss {losses[-1]:.6f}")


if __name__ == "__main__":
    try:
        main(parse_options())
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
