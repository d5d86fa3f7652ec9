"""A user's script, for an installed copy: it builds a model from a config, trains it, and saves and loads it."""

import shutil
import sys
from pathlib import Path
from typing import assert_type

import framework as fw
import layers as nn
import optim
from framework import config
from framework.data import DataLoader, TensorDataset

assert not any(map(shutil.which, ("cc", "gcc", "clang", "ld"))), "a C compiler or a linker is on the PATH"
for package in (fw, nn, optim):
    folder = Path(str(package.__file__)).parent
    assert folder.is_relative_to(sys.prefix), f"{package.__name__} came from {folder}, not from the installed copy"
    assert (folder / "py.typed").exists(), f"{package.__name__} lacks py.typed"

fw.manual_seed(0)
model: nn.Linear = config.build({"model": {"name": "Linear", "args": [4, 1]}}).model
optimizer = optim.SGD(model.parameters(), lr=0.1)
points = fw.randn(64, 4)

# mypy checks these. They fail if it sees Any.
assert_type(points, fw.Tensor)
assert_type(nn.Linear(4, 1), nn.Linear)
assert_type(optimizer, optim.SGD)


@fw.compile
def step(inputs: fw.Tensor, targets: fw.Tensor) -> fw.Tensor:
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss


dataset = TensorDataset(points, points.sum(1, keepdim=True))
losses = [step(*batch).item() for _ in range(25) for batch in DataLoader(dataset, 32, shuffle=True)]
assert losses[-1] < losses[0] / 100, f"the loss went from {losses[0]} to {losses[-1]}"
fw.save(model.state_dict(), "model.safetensors")
assert fw.equal(fw.load("model.safetensors")["weight"], model.weight)
print("the installed copy trains a model")
