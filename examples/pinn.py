"""Solve a damped spring, u'' + 2 d u' + w^2 u = 0 with u(0) = 1 and u'(0) = 0, by a network that sees no data."""

import argparse
import math
import sys
from pathlib import Path

from matplotlib.figure import Figure
from tqdm import tqdm

import framework as fw
import layers as nn
import optim

POINTS = 128  # times in [0, 1] at which each step tests the equation
SAVE_EVERY = 100  # steps


class Solution(nn.Module):
    def __init__(self, frequency: float) -> None:
        super().__init__()
        self.frequency = frequency
        self.network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, t: fw.Tensor) -> fw.Tensor:  # (points, 1)
        # The factor and its slope vanish at 0, so the initial conditions hold whatever the network says.
        return 1 + fw.tanh(self.frequency * t / 2) ** 2 * self.network(self.frequency * (t - 0.5))


def slope(values: fw.Tensor, t: fw.Tensor) -> fw.Tensor:
    """Each value depends on its own time only, so the gradient of their sum holds all the derivatives."""
    return fw.autograd.grad(values.sum(), t, create_graph=True)[0]


def exact(t: fw.Tensor, damping: float, frequency: float) -> fw.Tensor:
    slowed = math.sqrt(frequency**2 - damping**2)
    return fw.exp(-damping * t) * (fw.cos(slowed * t) + damping / slowed * fw.sin(slowed * t))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--damping", type=float, default=2.0, help="d (default: %(default)s)")
    parser.add_argument("--frequency", type=float, default=15.0, help="w, in radians (default: %(default)s)")
    parser.add_argument("--steps", type=int, help="updates (default: 5000, or 300 with --quick)")
    parser.add_argument("--quick", action="store_true", help="a few steps")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0, help="of all random numbers (default: 0)")
    parser.add_argument("--out", type=Path, default="runs/pinn", help="for results (default: %(default)s)")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in OUT")
    options = parser.parse_args()
    if options.steps is None:
        options.steps = 300 if options.quick else 5000
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not 0 <= options.damping < options.frequency < math.inf:
        parser.error("the spring must swing: --damping must be at least 0 and less than --frequency")
    return options


def main(options: argparse.Namespace) -> None:
    fw.manual_seed(options.seed)
    device, damping, frequency = fw.device(options.device), options.damping, options.frequency
    model = Solution(frequency).to(device)
    optimizer = optim.Adam(model.parameters(), betas=(0.95, 0.99))
    times = fw.linspace(0, 1, POINTS, device=device)[:, None]

    @fw.compile  # Both derivatives, and the gradient that passes through them, become one program.
    def step() -> fw.Tensor:
        optimizer.zero_grad()
        t = times.detach().requires_grad_()
        position = model(t)
        velocity = slope(position, t)
        residual = (slope(velocity, t) + 2 * damping * velocity) / frequency**2 + position
        loss = (residual**2).mean()
        loss.backward()
        optimizer.step()
        return loss

    checkpoint = options.out / "checkpoint.safetensors"
    losses: list[float] = []
    if options.resume:
        saved = fw.load(checkpoint, map_location="cpu")
        if saved["spring"] != (damping, frequency):
            raise ValueError(f"{checkpoint} is for the damping and frequency {saved['spring']}; give those")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        losses = saved["losses"]
    options.out.mkdir(parents=True, exist_ok=True)

    for done in tqdm(range(len(losses), options.steps), initial=len(losses), total=options.steps, leave=False):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - done / options.steps)
        losses.append(step().item())
        if len(losses) % SAVE_EVERY == 0 or len(losses) == options.steps:
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            fw.save({"spring": (damping, frequency), "losses": losses, **states}, checkpoint)

    t = fw.linspace(0, 1, 500)[:, None]  # mostly between the times that training saw
    with fw.no_grad():
        found, wanted = model.cpu()(t), exact(t, damping, frequency)
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(t, wanted, color="lightgray", linewidth=5, label="exact")
    left.plot(t, found, label="network")
    left.set(xlabel="t", ylabel="u")
    left.legend()
    right.semilogy(losses)
    right.set(xlabel="step", ylabel="mean squared residual")
    figure.savefig(options.out / "solution.png")
    print(f"largest error {(found - wanted).abs().max():.4f}")


if __name__ == "__main__":
    try:
        main(parse_options())
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
