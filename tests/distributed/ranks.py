"""What the ranks of a test job run: `python ranks.py NAME...` calls the functions of those names, in order."""

import copy
import os
import signal
import sys
import time
from datetime import timedelta

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework import distributed as dist
from framework.data import DataLoader, DistributedSampler, TensorDataset
from framework.devices.pool import default_thread_count
from framework.jit.programs import Programs, Run
from layers.parallel import DistributedDataParallel

BATCH, STEPS = 12, 10


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(2, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 3))
        self.sometimes, self.never = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x, turn=False):
        return self.sometimes(self.body(x)) if turn else self.body(x)


def data(count):
    rng = np.random.default_rng(0)
    return fw.tensor(rng.standard_normal((count, 2, 5), np.float32)), fw.tensor(rng.integers(0, 3, count))


def share(tensor, rank=None):
    return tensor.chunk(dist.get_world_size())[dist.get_rank() if rank is None else rank]


def sgd(model):
    return optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)


def step_of(model, optimizer=None):
    optimizer = optimizer or sgd(model)

    def step(x, y):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    return step


def pair(whole=False, device="cpu", **options):
    """A wrapped model whose ranks start apart, and a plain one with rank 0's weights."""
    models = []
    for seed in (dist.get_rank(), 0):
        fw.manual_seed(seed)
        models.append((Branching() if whole else Branching().body).to(device))
    return DistributedDataParallel(models[0], **options), models[1]


def gathered(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def assert_same_weights(model, alone):
    ours, theirs = ([each.detach().cpu().numpy() for each in m.parameters()] for m in (model, alone))
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert len(set(gathered(b"".join(each.tobytes() for each in ours)))) == 1


def follow(model, alone, step, device="cpu"):
    reference, (x, y) = step_of(alone), data(BATCH * STEPS)
    for inputs, labels in zip(x.to(device).split(BATCH), y.to(device).split(BATCH), strict=True):
        step(share(inputs), share(labels))
        reference(inputs, labels)
    assert_same_weights(model, alone)


def unfused(function):
    class NoPrograms(Programs):
        def find(self, ctx, tape, kept, reason):
            run = super().find(ctx, tape, kept, reason)
            return Run(**vars(run) | {"program": None})

    return lambda *args: fw.jit.recorder.Recorder(NoPrograms()).call(function, args, {})


def collectives():
    rank, size = dist.get_rank(), dist.get_world_size()
    everyone = np.arange(6).reshape(2, 3) % 4 + np.arange(size)[:, None, None]
    answers = {"SUM": np.sum, "AVG": np.mean, "PRODUCT": np.prod, "MIN": np.min, "MAX": np.max}
    for name, answer in answers.items():
        x = fw.tensor(everyone[rank], dtype=fw.float64).T
        dist.all_reduce(x, dist.ReduceOp[name])
        np.testing.assert_allclose(x.T.numpy(), answer(everyone, 0))
    for dtype in (fw.bool, fw.uint8, fw.int64, fw.bfloat16):
        total, sent, rows = (fw.tensor(values).to(dtype) for values in (everyone[rank], everyone[rank], 0 * everyone))
        dist.all_gather(list(rows), sent)
        assert dist.all_reduce(total, async_op=True).wait()
        dist.broadcast(sent, size - 1)
        for found, expected in ((total, everyone.sum(0)), (sent, everyone[-1]), (rows, everyone)):
            assert found.tolist() == fw.tensor(expected).to(dtype).tolist()
    joined = fw.empty(2 * size)
    dist.all_gather_into_tensor(joined, fw.full((2,), float(rank)))
    assert joined.tolist() == np.repeat(range(size), 2).tolist()
    dist.all_reduce(fw.empty(0))
    assert gathered({"rank": rank}) == [{"rank": each} for each in range(size)]


def eager():
    model, alone = pair(bucket_cap_mb=1e-4)  # three buckets
    follow(model, alone, step_of(model))


def compiled():
    model, alone = pair()
    step = fw.compile(step_of(model))
    follow(model, alone, step)
    assert step.skipped_python, step.explain()
    if dist.get_rank() == 0:  # timing the kernels must not call the other ranks
        assert "ran as 1 program" in step.explain()


def profiled():
    model, alone = pair()
    with fw.profile():
        follow(model, alone, fw.compile(step_of(model)))


def compiled_module():
    model, alone = pair()
    follow(model, alone, step_of(fw.compile(model)))


def each_rank_in_its_own_way():
    model, alone = pair()
    follow(model, alone, (fw.compile, unfused, lambda step: step)[dist.get_rank()](step_of(model)))


def unread_results():
    @fw.compile
    def step(x):
        dist.broadcast(x + 1, 0)
        total = x * 2
        dist.all_reduce(total)
        dist.all_reduce(x[:1] * 3)
        return total

    for turn in range(6):
        total = (step if dist.get_rank() else step.function)(fw.full((3,), float(turn)))
        assert total.tolist() == [2 * turn * dist.get_world_size()] * 3


def barrier_in_a_step():
    def step(x):
        dist.all_reduce(x)
        dist.barrier()

    run = fw.compile(step) if dist.get_rank() else step
    for _ in range(6):
        run(fw.ones(2))


def failed_check_after_a_collective():
    def step(index):
        dist.all_reduce(fw.ones(2))
        return fw.ones(3)[index + 1]

    run = fw.compile(step) if dist.get_rank() else step
    for _ in range(6):
        run(fw.tensor([0]))
    with pytest.raises(IndexError):
        run(fw.tensor([7]))


def accumulation():
    for wrap in (lambda function: function, fw.compile):
        model, alone = pair()
        optimizer = sgd(model)
        backward = wrap(lambda x, y, model=model: (F.cross_entropy(model(x), y) / 2).backward())

        def step(x, y, model=model, optimizer=optimizer, backward=backward):
            optimizer.zero_grad()
            with model.no_sync():
                backward(x[::2], y[::2])
            assert len(set(gathered(model.module[3].bias.grad[0].item()))) == dist.get_world_size()
            backward(x[1::2], y[1::2])
            optimizer.step()

        follow(model, alone, step)


def unused_parameters():
    (x, y), size = data(BATCH), dist.get_world_size()
    for wrap in (lambda function: function, fw.compile):
        model, alone = pair(whole=True)
        optimizers = sgd(model), sgd(alone)

        def backward(model, rank, turn):
            return F.cross_entropy(model(share(x, rank), rank == turn), share(y, rank)).backward

        for turn in range(size + 1):  # in the last, no rank takes the branch
            wrap(lambda model=model, turn=turn: backward(model, dist.get_rank(), turn)())()
            for rank in range(size):
                backward(alone, rank, turn)(fw.tensor(1 / size))
            assert [each.grad is None for each in model.parameters()] == [p.grad is None for p in alone.parameters()]
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        assert_same_weights(model, alone)


def dropout_and_buffers():
    model = DistributedDataParallel(nn.Sequential(nn.BatchNorm1d(2, momentum=1.0), nn.Dropout()))
    x, masks = data(16)[0], []
    fw.manual_seed(3)
    for run in (model, fw.compile(model), copy.deepcopy(model)):
        output = run(x + dist.get_rank())
        output.sum().backward()
        masks += gathered(str((output == 0).tolist()))
        np.testing.assert_allclose(run.module[0].running_mean.numpy(), x.mean((0, 2)).numpy(), atol=1e-6)
    assert len(set(masks)) == len(masks)
    assert fw.initial_seed() == 3 and len(set(gathered(fw.rand(()).item()))) == 1


def one_rank_evaluates():
    model = DistributedDataParallel(nn.BatchNorm1d(2))
    if dist.get_rank() == 1:
        assert model.eval()(data(4)[0]).shape == (4, 2, 5)


def uneven_data():
    model, _ = pair()
    samples, step = TensorDataset(*data(13)), step_of(model)
    for batch in DataLoader(samples, batch_size=2, sampler=DistributedSampler(samples)):
        step(*batch)
    assert_same_weights(model, model)


def cores():
    assert fw.get_num_threads() == max(1, default_thread_count() // dist.get_world_size())
    assert dist.get_node_local_rank() == dist.get_rank()


def differing_models():
    with pytest.raises(RuntimeError, match=r"rank 0 has weight \(float32, shape \(3, 2\).* rank 1 has .*\(4, 2\)"):
        DistributedDataParallel(nn.Linear(2, 3 + dist.get_rank()))


def differing_calls():
    with pytest.raises(RuntimeError, match=r"rank 0 is at all_reduce\(sum\) of 1 float32; rank 1 is at .* of 2 "):
        dist.all_reduce(fw.ones(1 + dist.get_rank()))


def checkpoint():
    """Go on from the file if there is one, and write it for the next job."""
    (model, alone), (x, y), done = pair(), data(BATCH), 0
    optimizer = sgd(model)
    if os.path.exists("state.safetensors"):
        state = fw.load("state.safetensors")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["steps"]
    step, reference = step_of(model, optimizer), step_of(alone)
    for _ in range(2):
        step(share(x), share(y))
    for _ in range(done + 2):
        reference(x, y)
    assert_same_weights(model, alone)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "steps": done + 2}
    dist.save(state | {"writer": dist.get_rank()}, "state.safetensors")
    assert fw.load("state.safetensors")["writer"] == 0 and fw.load("state.safetensors")["steps"] == done + 2


def opencl():
    model, alone = pair(device="opencl")
    follow(model, alone, fw.compile(step_of(model)), "opencl")


def fail(way):
    if dist.get_rank() == 1:
        way()
    dist.all_reduce(fw.ones(2))


def raises():
    fail(lambda: int("rank one's own error"))


def killed():
    fail(lambda: os.kill(os.getpid(), signal.SIGKILL))


def exits():
    fail(sys.exit)


def stalls():
    dist.destroy_process_group()
    dist.init_process_group(timeout=timedelta(seconds=0.2))
    fail(lambda: time.sleep(600))


if __name__ == "__main__":
    if sys.argv[1] == "before_joining" and os.environ["PMI_RANK"] == "1":
        raise ValueError("rank one's own error")
    if sys.argv[1] == "never_joins" and os.environ["PMI_RANK"] == "1":
        sys.exit()
    if sys.argv[1] == "comes_late" and os.environ["PMI_RANK"] == "1":
        time.sleep(3600)
    dist.init_process_group(timeout=timedelta(seconds=1) if sys.argv[1] == "comes_late" else None)
    for name in sys.argv[1:]:
        globals()[name]()
        dist.barrier()
        if dist.get_rank() == 0:
            print("passed", name, flush=True)
