"""Train one digit classifier on several processes: `mpiexec -n 2 python examples/distributed.py`.

Without mpiexec it runs as one. A checkpoint can be resumed on any number of ranks that divides the batch.
"""

import argparse
from pathlib import Path

from sklearn.datasets import load_digits

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework import distributed as dist
from framework.data import DataLoader, DistributedSampler, TensorDataset

BATCH = 48  # over all ranks, so that their number does not change what is learned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20, help="passes over the data (default: %(default)s)")
    parser.add_argument("--checkpoint", type=Path, help="a file to write after each epoch, and to resume from")
    options = parser.parse_args()
    dist.init_process_group()
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if BATCH % ranks:
        parser.error(f"the number of ranks must divide the batch of {BATCH}, got {ranks}")
    fw.manual_seed(0)  # the same on every rank, so that all split the data alike

    digits = load_digits()
    images, labels = fw.tensor(digits.data / 16, dtype=fw.float32), fw.tensor(digits.target)  # (1797, 64), (1797,)
    train, test = fw.randperm(len(labels)).split(1440)
    samples = TensorDataset(images[train], labels[train])
    sampler = DistributedSampler(samples)
    batches: DataLoader = DataLoader(samples, batch_size=BATCH // ranks, sampler=sampler)

    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10))
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = optim.Adam(model.parameters(), lr=1e-2)
    done = 0
    if options.checkpoint and options.checkpoint.exists():
        state = fw.load(options.checkpoint)
        network.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        fw.set_rng_state(state["random"])
        done = state["epoch"]

    @fw.compile  # Forward, backward, the exchange of gradients and the update become one program.
    def step(inputs: fw.Tensor, targets: fw.Tensor) -> fw.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for epoch in range(done + 1, options.epochs + 1):
        sampler.set_epoch(epoch)
        loss = fw.stack([step(inputs, targets) for inputs, targets in batches]).mean()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        if rank == 0:
            print(f"epoch {epoch:2}  loss {loss:.4f}")
        if options.checkpoint:
            state = {"model": network.state_dict(), "optimizer": optimizer.state_dict()}
            dist.save(state | {"random": fw.get_rng_state(), "epoch": epoch}, options.checkpoint)

    # Not through the sampler, which would count some images twice to make the shares equal.
    mine = test[rank::ranks]
    with fw.no_grad():
        correct = (model.eval()(images[mine]).argmax(1) == labels[mine]).sum()
    dist.all_reduce(correct)
    if rank == 0:
        print(f"test accuracy {correct.item() / len(test):.4f}")


if __name__ == "__main__":
    main()
