"""What needs no launcher: a job of one, bad arguments, and the sampler."""

import sys
from collections import Counter

import pytest

import framework as fw
import layers as nn
from framework import distributed as dist
from framework.data import DistributedSampler
from layers.parallel import DistributedDataParallel


@pytest.fixture
def no_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)


@pytest.fixture
def group(no_mpi):
    dist.init_process_group()
    yield
    dist.destroy_process_group()


def test_a_job_of_one_needs_no_mpi(group):
    assert (dist.get_rank(), dist.get_world_size(), dist.get_node_local_rank()) == (0, 1, 0)
    x, rows = fw.tensor([1.0, 2.0]), [fw.zeros(2)]
    dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.broadcast(x, 0)
    dist.all_gather(rows, x)
    dist.barrier()
    assert rows[0].tolist() == [1, 2]
    model = DistributedDataParallel(nn.Linear(2, 1, bias=False), device_ids=["cpu"])
    model(x).backward()
    assert model.module.weight.grad.tolist() == [[1, 2]] and list(model.state_dict()) == ["module.weight"]


def test_several_processes_without_mpi_do_not_train_apart(no_mpi, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    with pytest.raises(RuntimeError, match="pip install"):
        dist.init_process_group()


@pytest.mark.parametrize("options", [{"backend": "nccl"}, {"init_method": "env://"}, {"rank": 1}, {"timeout": 5}])
def test_what_cannot_be_honoured_is_refused(no_mpi, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        dist.init_process_group(**options)
    assert not dist.is_initialized()


def test_the_group_comes_first():
    for call in (dist.get_rank, dist.barrier, lambda: DistributedDataParallel(nn.Linear(1, 1))):
        with pytest.raises(ValueError, match="init_process_group"):
            call()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (dist.init_process_group, "already"),
        (lambda: dist.broadcast(fw.ones(1), 1), "src must be"),
        (lambda: dist.all_reduce([1.0]), "takes Tensors"),
        (lambda: dist.all_reduce(fw.ones(1), group="half"), "group must be None"),
        (lambda: dist.all_reduce(fw.tensor([1]), dist.ReduceOp.AVG), "floating-point"),
        (lambda: dist.all_gather([fw.ones(3)], fw.ones(2)), "list of 1 tensors"),
        (lambda: dist.all_gather_into_tensor(fw.ones(3), fw.ones(2)), "do not fill"),
        (lambda: dist.all_gather_object([], 1), "1 places"),
        (lambda: fw.math.AllGather(fw.ones(2, 3), fw.ones(3)), "each of the 1 ranks"),
        (lambda: fw.math.Broadcast(fw.ones(3), 1), "src must be"),
        (lambda: DistributedDataParallel(nn.ReLU()), "requires grad"),
        (lambda: DistributedDataParallel(nn.Linear(1, 1), bucket_cap_mb=0), "bucket_cap_mb"),
        (lambda: DistributedSampler(range(4), 2, 2), "below num_replicas"),
    ],
)
def test_bad_arguments(group, call, words):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=words):
        call()


@pytest.mark.parametrize(
    ("count", "drop_last", "shares"),
    [(5, False, [[0, 3], [1, 4], [2, 0]]), (5, True, [[0], [1], [2]]), (1, False, [[0]] * 3), (0, False, [[]] * 3)],
)
def test_shares_are_equally_long(count, drop_last, shares):
    samplers = [DistributedSampler(range(count), 3, rank, shuffle=False, drop_last=drop_last) for rank in range(3)]
    assert [list(sampler) for sampler in samplers] == shares and len(samplers[0]) == len(shares[0])


def test_the_order_follows_the_epoch_and_not_the_number_of_ranks():
    def order(ranks, epoch):
        samplers = [DistributedSampler(range(24), ranks, rank, seed=5) for rank in range(ranks)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [index for row in zip(*samplers, strict=True) for index in row]

    assert order(1, 0) == order(2, 0) == order(3, 0) != order(3, 1)
    assert Counter(order(3, 1)) == Counter(range(24))
