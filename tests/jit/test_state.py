"""Every way in which state can change between calls or inside one: compiled must do what eager does."""

import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import random
import sys
import time
import types
import warnings

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework.jit import skipping
from tests.jit.comparing import assert_same

GAIN = 1.0
CHANGE_AT, CALLS = 6, 14


class Net(nn.Module):
    sharpness = 1.0

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.drop = nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Dropout(0.2)
        self.rest, self.scale = nn.Sequential(nn.Tanh(), nn.Linear(5, 3)), 1.0

    def forward(self, x):
        return self.rest(self.drop(self.norm(self.first(x)))) * (self.scale * self.sharpness)


class World:
    """A training script with state of every kind."""

    def __init__(self, patch):
        fw.manual_seed(0)
        self.patch, self.rows, self.extra = patch, 8, {}
        self.model = model = Net()
        self.opt = opt = optim.Adam(model.parameters(), lr=0.01)
        self.table = table = {"weight": 1.0, "terms": [1.0], "flags": {"a"}}
        self.config = config = types.SimpleNamespace(smoothing=0.0, verbose=False)
        self.offset = offset = fw.zeros(4)
        self.module = module = types.ModuleType("settings")
        module.factor, shift, self.log = 1.0, 0.0, []

        def squash(x, by=1.0, *, plus=0.0):
            return x * by + plus

        def step(x, y, boost=1):
            opt.zero_grad()
            logits = model(squash(x + offset) + shift)
            loss = F.cross_entropy(logits, y, label_smoothing=config.smoothing) * (table["weight"] * GAIN * boost)
            loss = loss * abs(sum(table["terms"]) * module.factor * len(table["flags"]))
            if config.verbose:
                self.log.append(loss.item())
            loss.backward()
            opt.step()
            return loss, logits

        self.step, self.squash = step, squash

    def cell(self, name):
        return self.step.__closure__[self.step.__code__.co_freevars.index(name)]

    def batch(self, i):
        rng = np.random.default_rng(i)
        return fw.tensor(rng.standard_normal((self.rows, 4), np.float32)), fw.tensor(rng.integers(0, 3, self.rows))

    def observe(self):
        grads = [p.grad for p in self.model.parameters()]
        states = [t for state in self.opt.state.values() for t in state.values()]
        return [*self.model.state_dict().values(), *grads, *states, *self.log]


def other_squash(x, by=1.0, *, plus=0.0):
    return x * by * 3 + plus


def transposed_batches(w):
    plain = w.batch
    w.batch = lambda i: (plain(i)[0].T.contiguous().T, plain(i)[1])


def in_float64(w):
    plain = w.batch
    w.model.double()
    w.opt.state.clear()
    w.batch = lambda i: (plain(i)[0].double(), plain(i)[1])


def noisy(function):
    counter = itertools.count(1)
    return lambda *args, **kwargs: function(*args, **kwargs) * next(counter)


BETWEEN = {
    "a global": lambda w: w.patch.setitem(globals(), "GAIN", 3.0),
    "a global that hides a builtin": lambda w: w.patch.setitem(globals(), "abs", lambda x: 2 * x),
    "a closure variable": lambda w: setattr(w.cell("shift"), "cell_contents", 2.0),
    "a closure tensor": lambda w: setattr(w.cell("offset"), "cell_contents", fw.arange(4.0)),
    "a tensor's values": lambda w: w.offset.add_(fw.arange(4.0)),
    "a tensor's memory": lambda w: setattr(w.offset, "data", fw.arange(4.0)),
    "a tensor through NumPy": lambda w: w.offset.numpy().fill(3),
    "a default": lambda w: setattr(w.squash, "__defaults__", (-2.0,)),
    "a keyword default": lambda w: w.squash.__kwdefaults__.update(plus=2.0),
    "a function's code": lambda w: setattr(w.squash, "__code__", other_squash.__code__),
    "a dict's value": lambda w: w.table.update(weight=0.5),
    "a list's length": lambda w: w.table["terms"].append(2.0),
    "a list's item": lambda w: w.table["terms"].__setitem__(0, 4.0),
    "a set": lambda w: w.table["flags"].add("b"),
    "an object's attribute": lambda w: setattr(w.config, "smoothing", 0.3),
    "a flag that turns on a side effect": lambda w: setattr(w.config, "verbose", True),
    "a Python module's attribute": lambda w: setattr(w.module, "factor", 2.0),
    "a keyword argument": lambda w: w.extra.update(boost=4),
    "the batch size": lambda w: setattr(w, "rows", 3),
    "the batch's strides": transposed_batches,
    "the element type": in_float64,
    "a model's attribute": lambda w: setattr(w.model, "scale", 0.5),
    "a class attribute": lambda w: w.patch.setattr(Net, "sharpness", 2.0),
    "an attribute that hides the class's": lambda w: setattr(w.model, "sharpness", 2.0),
    "a model's class": lambda w: setattr(w.model, "__class__", type("Sharp", (Net,), {"sharpness": 3.0})),
    "a method": lambda w: w.patch.setattr(Net, "forward", noisy(Net.forward)),
    "a method on one instance": lambda w: setattr(w.model.rest[0], "forward", fw.sin),
    "a layer's method": lambda w: w.patch.setattr(nn.Linear, "forward", noisy(nn.Linear.forward)),
    "an inherited method": lambda w: w.patch.setattr(nn.Linear, "__call__", noisy(nn.Module.__call__), raising=False),
    "a function that the step names": lambda w: w.patch.setattr(F, "cross_entropy", noisy(F.cross_entropy)),
    "a function that a layer names": lambda w: w.patch.setattr(F, "linear", noisy(F.linear)),
    "a Tensor operator": lambda w: w.patch.setattr(fw.Tensor, "__add__", fw.Tensor.__sub__),
    "the optimizer's method": lambda w: setattr(w.opt, "step", lambda: None),
    "eval": lambda w: w.model.eval(),
    "eval of one layer": lambda w: w.model.drop.eval(),
    "a layer's option": lambda w: setattr(w.model.drop, "p", 0.6),
    "a norm's momentum": lambda w: setattr(w.model.norm, "momentum", None),
    "a replaced layer": lambda w: w.model.rest.__setitem__(0, nn.ReLU()),
    "an added layer": lambda w: w.model.rest.append(nn.Tanh()),
    "a replaced weight": lambda w: setattr(w.model.first, "weight", nn.Parameter(fw.eye(5, 4))),
    "a weight's memory": lambda w: setattr(w.model.first.weight, "data", fw.eye(5, 4)),
    "a weight that NumPy sees": lambda w: w.log.append(w.model.first.weight.detach().numpy()),
    "weights that now share memory": lambda w: setattr(w.model.norm.bias, "data", w.model.norm.weight.data),
    "a replaced buffer": lambda w: setattr(w.model.norm, "running_mean", fw.ones(5)),
    "a frozen weight": lambda w: w.model.first.weight.requires_grad_(False),
    "loaded weights": lambda w: w.model.load_state_dict(Net().state_dict()),
    "a forward hook": lambda w: w.model.first.register_forward_hook(lambda m, args, out: out.sin()),
    "a hook that logs": lambda w: w.model.register_forward_hook(lambda m, args, out: w.log.append(out.detach())),
    "a backward hook": lambda w: w.model.rest.register_full_backward_hook(lambda m, into, out: (into[0] * 0,)),
    "a gradient hook": lambda w: w.model.first.weight.register_hook(lambda grad: -grad),
    "a gradient that is kept": lambda w: w.log.append(w.model.first.weight.grad),
    "a view of a gradient that is kept": lambda w: w.log.append(w.model.first.weight.grad.detach()[0]),
    "an alias of a gradient that is kept": lambda w: w.log.append(w.model.first.weight.grad.detach()),
    "a gradient that NumPy keeps": lambda w: w.log.append(w.model.first.weight.grad.numpy()),
    "dropped gradients": lambda w: w.opt.zero_grad(),
    "the rate": lambda w: w.opt.param_groups[0].update(lr=0.1),
    "the rate as a tensor": lambda w: w.opt.param_groups[0].update(lr=fw.tensor(0.1)),
    "the betas": lambda w: w.opt.param_groups[0].update(betas=(0.5, 0.9)),
    "the decay": lambda w: w.opt.param_groups[0].update(weight_decay=0.5),
    "fewer parameters": lambda w: w.opt.param_groups[0]["params"].pop(),
    "cleared optimizer state": lambda w: w.opt.state.clear(),
    "loaded optimizer state": lambda w: w.opt.load_state_dict(copy.deepcopy(w.opt.state_dict())),
    "the seed": lambda w: fw.manual_seed(5),
}


@pytest.fixture(params=["replayed", "recorded"])
def replays(request, monkeypatch):
    if request.param == "recorded":
        monkeypatch.setattr(skipping, "FIRST_WAIT", 1000)
    return request.param == "replayed" and not sys.gettrace()


@pytest.fixture(scope="module")
def built():
    """The programs so far. Nearly all the cases run the same ones, which need not be compiled each time."""
    return collections.OrderedDict()


@pytest.mark.parametrize("change", BETWEEN)
def test_a_change_between_calls(change, replays, built):
    def train(compiled):
        with pytest.MonkeyPatch.context() as patch:
            world, results = World(patch), []
            step = fw.compile(world.step, disable=not compiled)
            if compiled:
                step.programs._known = built
            for i in range(CALLS):
                if i == CHANGE_AT:
                    assert not compiled or step.skipped_python == replays, step.explain()
                    BETWEEN[change](world)
                results.append(step(*world.batch(i), **world.extra))
        return results, world.observe()

    assert_same(train(True), train(False))


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int = 0


Pair = collections.namedtuple("Pair", "first second")


class Clocked:
    ticks = itertools.count()
    now = property(lambda self: next(self.ticks))
    __call__ = staticmethod(random.random)


class Cube(fw.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


class Counting(dict):
    reads = 0

    def __getitem__(self, key):
        self.reads += 1
        return self.reads


def surroundings():
    """The names that the steps below use."""
    random.seed(0)
    np.random.seed(0)
    fw.manual_seed(0)
    Clocked.ticks, buffer, log, model = itertools.count(), np.zeros(3, np.float32), [], nn.Linear(3, 3)
    names = {"fw": fw, "nn": nn, "F": F, "np": np, "math": math, "random": random, "time": time, "Cube": Cube}
    names |= {"Pair": Pair, "contextlib": contextlib, "clocked": Clocked(), "slotted": Slotted()}
    names |= {"count": 0, "log": log, "append": log.append, "table": {"n": 0, "t": fw.zeros(3)}, "model": model}
    names |= {"numbers": iter(range(99)), "generator": (n for n in range(99)), "queue": collections.deque(range(99))}
    names |= {"rng": np.random.default_rng(0), "buffer": buffer, "shared": fw.from_numpy(buffer)}
    names |= {"draw": functools.partial(random.uniform, 0, 1), "own": fw.Generator(), "h": fw.zeros(3)}
    names |= {"pair": (fw.zeros(3), fw.ones(3)), "opt": optim.SGD(model.parameters(), lr=0.1, momentum=0.5)}
    names |= {"inner": fw.compile(lambda x: x.sin()), "compiled_model": fw.compile(model), "name": "rand"}
    names |= {"counting": Counting(key=0), "cached": functools.lru_cache(0)(random.random)}
    return names | {"schedule": optim.lr_scheduler.ExponentialLR(names["opt"], 0.9)}


TRAIN = "model(x).square().sum().backward(); opt.step()"
NEED_PYTHON = {
    "a global counter": "global count; count += 1; return x * count",
    "a counter in a dict": "table['n'] += 1; return x * table['n']",
    "a counter in a slot": "slotted.count += 1; return x * slotted.count",
    "a counter on a model": "model.calls = getattr(model, 'calls', 0) + 1; return x * model.calls",
    "a counter on a tensor": "h.calls = getattr(h, 'calls', 0) + 1; return x * h.calls",
    "a counter on a function": "step_of.calls = getattr(step_of, 'calls', 0) + 1; return x * step_of.calls",
    "a list": "log.append(x * 2); return x + 1",
    "a bound method of a list": "append(1); return x * 2",
    "an iterator": "return x * next(numbers)",
    "a generator": "return x * next(generator)",
    "a deque": "queue.rotate(); return x * queue[0]",
    "Python's random numbers": "return x * random.random()",
    "NumPy's random numbers": "return x * np.random.rand()",
    "a NumPy generator": "return x * rng.random()",
    "a partial function": "return x * draw()",
    "a computed name": "return x * getattr(np.random, name)()",
    "an import": "import random as r; return x * r.random()",
    "eval": "return x * eval('random.random()')",
    "a dict with its own lookup": "return x * counting['key']",
    "a function behind a cache": "return x * cached()",
    "a property": "return x * clocked.now",
    "a special method in C": "return x * clocked()",
    "the clock": "return x * (time.time() > 0)",
    "a NumPy array": "buffer[0] += 1; return x + shared",
    "a write to shared memory": "shared.add_(x); return x * float(buffer[0])",
    "item": "return x * x.sum().item()",
    "a branch on a value": "return x * 2 if x.sum() > 0 else -x",
    "a mask": "return x[x > 0] * 2",
    "print": "print('step'); return x * 2",
    "a printed tensor": "y = x * 2; print(y.round()); return y + 1",
    "a warning": "return F.mse_loss(x[:, None], x)",
    "a schedule": f"opt.zero_grad(); {TRAIN}; schedule.step()",
    "a swap in a tuple's tensors": "pair[0].data, pair[1].data = pair[1].data, pair[0].data; return x + pair[0]",
    "a swap of a tensor's memory": "h.data = h + x; return h * 2",
}
NEED_NO_PYTHON = {
    "a tensor changed in place": "h.mul_(0.5).add_(x); return h * 2",
    "an argument changed in place": "x.mul_(2); return x",
    "a view of the argument": "return x[1:], x * 2",
    "a rebound global": "global h; h = (h + x).tanh(); return h",
    "a rebound entry": "table['t'] = table['t'] * 0.5 + x",
    "a rebound tuple": "global pair; pair = (pair[1] + x, pair[0] * 0.5); return pair",
    "swapped tensors": "global h; h, table['t'] = table['t'], h; h += x; return h * 1",
    "random tensors": "return x + fw.randn(3) + fw.rand(3, generator=own)",
    "sampling": "return fw.distributions.Normal(x, 1.0).sample(), fw.distributions.Categorical(logits=x).sample()",
    "a constant tensor": "return x + fw.tensor([1.0, 2.0, 3.0])",
    "shared memory that is read": "return x + shared",
    "pure functions": "return x / math.sqrt(len(x)) * float(np.log(2))",
    "containers as results": "y = x * 2; return {'a': [y, y, 3], 'b': Pair(x + 1, None)}, x.shape",
    "a named tuple's methods": "return Pair._make((x + 1, 2))._replace(second=3)",
    "modes that are set and reset": "model.eval(); y = model(x); model.train(); return y",
    "no_grad": "with fw.no_grad(), contextlib.nullcontext(): return model(x)",
    "autocast": "with fw.autocast('cpu'): return model(x).float() * 0",
    "nested compiled functions": "return inner(compiled_model(x))",
    "zero_grad first": f"opt.zero_grad(); {TRAIN}",
    "zero_grad last": f"{TRAIN}; opt.zero_grad()",
    "zeroed gradients": f"opt.zero_grad(set_to_none=False); {TRAIN}",
    "the model's zero_grad": f"model.zero_grad(); {TRAIN}; return model.weight.grad",
    "accumulated gradients": "model(x).sum().backward()",
    "a custom Function": "opt.zero_grad(); loss = Cube.apply(model(x)).sum(); loss.backward(); return loss.detach()",
    "a hook": "opt.zero_grad(); y = model(x); y.register_hook(lambda g: g * 2); y.sum().backward(); opt.step()",
    "clipping": "opt.zero_grad(); model(x).sum().backward(); return nn.utils.clip_grad_norm_(model.parameters(), 0.1)",
}


@pytest.mark.parametrize("case", NEED_PYTHON | NEED_NO_PYTHON)
def test_a_change_inside_the_call(case, replays, capsys):
    def run(compiled):
        names = surroundings()
        exec(f"def step_of(x):\n    {(NEED_PYTHON | NEED_NO_PYTHON)[case]}", names)
        step = fw.compile(names["step_of"], disable=not compiled)
        inputs = [fw.tensor(np.random.default_rng(i).standard_normal(3, np.float32)) for i in range(10)]
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            results = [step(x) for x in inputs]
        assert not compiled or step.skipped_python == (replays and case in NEED_NO_PYTHON), step.explain()
        state = [names[name] for name in ("count", "log", "table", "h", "pair", "buffer")]
        weights = [(p, p.grad) for p in names["model"].parameters()]
        return (results, inputs, state, weights, len(warned)), capsys.readouterr().out

    (got, printed), (want, printed_eagerly) = run(True), run(False)
    assert_same(got, want)
    assert printed == printed_eagerly
