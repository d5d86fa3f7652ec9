"""Common training patterns compile into few programs, and then build nothing new."""

import copy
import gc
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework.jit import programs
from tests.jit.comparing import assert_same


def batch(i, rows=8):
    rng = np.random.default_rng(i)
    return fw.tensor(rng.standard_normal((rows, 4), np.float32)), fw.tensor(rng.standard_normal((rows, 4), np.float32))


def setting():
    fw.manual_seed(0)
    model, critic = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), nn.Linear(4, 4)
    opt = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    return SimpleNamespace(model=model, critic=critic, opt=opt, after=lambda: None)


def descend(opt, loss):
    opt.zero_grad()
    loss.backward()
    opt.step()
    return loss


def plain(s):
    return lambda x, y: descend(s.opt, F.mse_loss(s.model(x), y))


def clipping(s):
    def step(x, y):
        loss = F.mse_loss(s.model(x), y)
        s.opt.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(s.model.parameters(), 0.2)
        s.opt.step()
        return loss, norm

    return step


def accumulation(s):
    s.count = 0

    def step(x, y):
        (F.mse_loss(s.model(x), y) / 3).backward()
        s.count += 1
        if s.count % 3 == 0:
            s.opt.step()
            s.opt.zero_grad()

    return step


def moving_rate(s):
    s.after = optim.lr_scheduler.CosineAnnealingLR(s.opt, 20).step
    return plain(s)


def moving_rate_and_momentum(s):
    s.after = optim.lr_scheduler.OneCycleLR(s.opt, 0.1, total_steps=40).step
    return plain(s)


def branch_on_the_rate(s):
    train, group = moving_rate(s), s.opt.param_groups[0]
    return lambda x, y: (
        train(x, y) * (2 if min(group.values(), key=lambda v: v if type(v) is float else 9) > 0.03 else 3)
    )


def averaging(s):
    train, s.critic = plain(s), optim.swa_utils.AveragedModel(s.model)
    return lambda x, y: (train(x, y), s.critic.update_parameters(s.model))


def two_optimizers(s):
    other = optim.Adam(s.critic.parameters(), lr=0.01)

    def step(x, y):
        judged = descend(other, (s.critic(s.model(x).detach()) - s.critic(y)).sigmoid().mean())
        return judged, descend(s.opt, -s.critic(s.model(x)).mean())

    return step


def gradient_penalty(s):
    def step(x, y):
        mixed = (x + y).requires_grad_()
        (slope,) = fw.autograd.grad(s.model(mixed).sum(), mixed, create_graph=True)
        return descend(s.opt, (slope.norm(dim=1) - 1).square().mean())

    return step


def hooks(s):
    s.model[0].weight.register_hook(lambda grad: grad.clamp(-0.01, 0.01))
    s.model[1].register_forward_hook(lambda module, args, output: output * 2)
    s.model[2].register_full_backward_hook(lambda module, grad_input, grad_output: (grad_input[0] / 2,))
    return plain(s)


class Rounded(fw.autograd.Function):
    forward = staticmethod(lambda ctx, x: (x * 4).round() / 4)
    backward = staticmethod(lambda ctx, grad: grad)


def custom_function(s):
    return lambda x, y: descend(s.opt, F.mse_loss(Rounded.apply(s.model(x)), y))


class Fading(optim.Optimizer):
    @fw.no_grad()
    def step(self):
        for param in self.param_groups[0]["params"]:
            count = self.state[param]["count"] = self.state[param].get("count", 0) + 1
            param.sub_(param.grad * (self.param_groups[0]["lr"] / count))


def custom_optimizer(s):
    s.opt = Fading(s.model.parameters(), {"lr": 0.1})
    return plain(s)


def sampling(s):
    def step(x, y):
        policy = fw.distributions.Normal(s.model(x), 1.0)
        action = policy.sample()
        return descend(s.opt, (policy.log_prob(action) * (action - y).square()).mean())

    return step


def recurrent_state(s):
    s.hidden = fw.zeros(8, 4)

    def step(x, y):
        hidden = s.model(x + s.hidden)
        s.hidden = hidden.detach()
        return descend(s.opt, F.mse_loss(hidden, y))

    return step


def reading(s):
    def step(x, y):
        loss = F.mse_loss(s.model(x), y)
        print(f"{loss:.1f}", loss.item())
        return descend(s.opt, loss)

    return step


PATTERNS = {  # how many programs a call takes, and whether its Python is skipped
    plain: (1, True),
    clipping: (1, True),
    accumulation: (1, False),
    moving_rate: (1, True),
    moving_rate_and_momentum: (1, True),
    branch_on_the_rate: (1, False),
    averaging: (1, True),
    two_optimizers: (1, True),
    gradient_penalty: (1, True),
    hooks: (1, True),
    custom_function: (1, True),
    custom_optimizer: (1, False),
    sampling: (1, True),
    recurrent_state: (1, True),
    reading: (2, False),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_settles_into_few_programs(pattern):
    def train(compiled):
        s, results, builds = setting(), [], []
        step = fw.compile(pattern(s), disable=not compiled)
        for i in range(14):
            results.append(step(*batch(i)))
            s.after()
            builds.append(compiled and step.programs.builds)
        if compiled:
            assert (len(step.programs.latest), step.skipped_python) == PATTERNS[pattern], step.explain()
            assert all(run.program for run in step.programs.latest)
            assert builds[5] == builds[-1] <= 4
        return results, s.model.state_dict(), s.critic.state_dict()

    assert_same(train(True), train(False))


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_a_replay_follows_the_rate_of_each_group(kind):
    def train(compiled):
        s = setting()
        s.opt = getattr(optim, kind)([{"params": s.model[i].parameters()} for i in (0, 2)], lr=0.5, weight_decay=0.5)
        step = fw.compile(plain(s), disable=not compiled)
        for i, rate in enumerate([0.01] * 5 + [0.05, 0.0, 0.02]):
            s.opt.param_groups[0]["lr"], s.opt.param_groups[1]["lr"] = rate, rate if i < 5 else 0.03
            step(*batch(i))
        assert not compiled or step.skipped_python
        return s.model.state_dict()

    assert_same(train(True), train(False))


def test_ever_changing_shapes_stop_building_and_recording_until_they_settle():
    def train(compiled):
        s = setting()
        step = fw.compile(plain(s), disable=not compiled)
        recorded = []
        for rows in range(2, 62):
            recorded.append(compiled and not step.programs.rest)
            step(*batch(rows, rows))
        assert not compiled or (step.programs.builds <= programs.FREE_SHAPES and sum(recorded) < 20)
        for i in range(60):
            step(*batch(i, 70))
        assert not compiled or step.skipped_python
        return s.model.state_dict()

    assert_same(train(True), train(False))


def test_a_few_recurring_shapes_all_get_programs():
    step, lengths = fw.compile(lambda x: x.sin().cos().exp().tanh().sum()), np.random.default_rng(0).integers(2, 9, 500)
    for length in lengths:
        step(fw.ones(length))
    assert step.programs.builds == 7 and step.skipped_python


def test_generation_with_a_growing_cache_builds_little_and_keeps_no_memory():
    model = setting().model

    def extend(cache):
        token = model(cache[-1:] @ cache.T @ cache / len(cache)).tanh()
        return fw.cat([cache, token])

    def generate(step):
        cache = fw.ones(2, 4)
        with fw.no_grad():
            for _ in range(30):
                cache = step(cache)
        return cache

    step = fw.compile(extend)
    assert_same(generate(step), generate(extend))
    tracemalloc.start()
    try:
        sizes = [(generate(step), gc.collect(), tracemalloc.get_traced_memory()[0])[2] for _ in range(8)]
    finally:
        tracemalloc.stop()
    assert step.programs.builds <= 6
    assert sizes[-1] - sizes[2] < 200_000


def test_a_loop_that_reads_values_inside_one_call_builds_little():
    @fw.compile
    def grow(x):
        while len(x) < 80 and x.sum() > 0:
            x = fw.cat([x, x[-1:].sin()])
        return x

    assert_same(grow(fw.ones(2)), grow.function(fw.ones(2)))
    assert grow.programs.builds < 20  # for 79 tapes
    assert len(grow.programs.latest) < 60  # the rest ran eagerly


def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit_at_any_thread_count():
    rng, before = np.random.default_rng(0), fw.get_num_threads()
    x, y = fw.tensor(rng.standard_normal((48, 8, 24, 24), np.float32)), fw.tensor(rng.integers(0, 5, 48))

    def train(threads, steps, saved=None):
        fw.set_num_threads(threads)
        fw.manual_seed(0)
        features = nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
        model = nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.1), nn.Linear(16 * 12 * 12, 5))
        opt = optim.Adam(model.parameters())
        for load, state in zip(
            (model.load_state_dict, opt.load_state_dict, fw.set_rng_state), saved or (), strict=False
        ):
            load(state)
        step = fw.compile(lambda: descend(opt, F.cross_entropy(model(x), y)))
        for _ in range(steps):
            step()
        return copy.deepcopy((model.state_dict(), opt.state_dict(), fw.get_rng_state()))

    try:
        unbroken, resumed = train(1, 8)[0], train(3, 3, train(2, 5))[0]
    finally:
        fw.set_num_threads(before)
    assert all(fw.equal(unbroken[name], resumed[name]) for name in unbroken)
