"""Check that an installed wheel is whole: it is typed, and trains a model through the compiler."""

import sys
from pathlib import Path

import framework as fw
import layers as nn
import optim

for package in (fw, nn, optim):
    folder = Path(package.__file__).parent
    assert folder.is_relative_to(sys.prefix), f"{package.__name__} came from {folder}, not from the wheel"
    assert (folder / "py.typed").exists(), f"{package.__name__} lacks py.typed"

fw.manual_seed(0)
model = nn.Linear(4, 1)
optimizer = optim.SGD(model.parameters(), lr=0.1)
inputs = fw.randn(32, 4)


@fw.compile
def step() -> fw.Tensor:
    optimizer.zero_grad()
    loss = nn.MSELoss()(model(inputs), inputs.sum(1, keepdim=True))
    loss.backward()
    optimizer.step()
    return loss


losses = [step().item() for _ in range(50)]
assert losses[-1] < losses[0] / 100, f"the loss went from {losses[0]} to {losses[-1]}"
print("the wheel trains a model")
