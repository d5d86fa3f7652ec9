"""What `fw.compile` returns: its forms, its results, its errors and its account of itself."""

import copy
import dataclasses
import gc
import pickle
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from benchmarks import workloads
from framework.jit import pieces, programs
from tests.jit.comparing import assert_never_computed, assert_same


@fw.compile
def doubled(x):
    """Twice x."""
    return x * 2


def warmed(function, *args):
    step = fw.compile(function)
    for _ in range(5):
        step(*args)
    assert step.explain().startswith("Python is skipped"), step.explain()
    return step


class Trainer:
    def __init__(self, shift=0):
        fw.manual_seed(0)
        self.model, self.shift = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)), shift
        self.opt, self.x, self.y = optim.Adam(self.model.parameters()), fw.randn(6, 4), fw.randint(0, 3, (6,))

    def step(self, x, y):
        loss = F.cross_entropy(self.model(x), y + 0 if self.shift else y)
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()
        return loss

    compiled_step = fw.compile(step)

    def state(self):
        return copy.deepcopy([self.model.state_dict(), list(self.opt.state.values())])


def test_it_takes_the_forms_and_hints_of_pytorch():
    hinted = fw.compile(mode="max-autotune", fullgraph=True, dynamic=False, options={})(fw.neg)
    assert hinted(doubled(fw.ones(2))).tolist() == [-2, -2]
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    assert fw.compile(fw.neg, disable=True) is fw.compile(backend="eager")(fw.neg) is fw.neg
    assert copy.deepcopy(doubled) is doubled
    assert pickle.loads(pickle.dumps(hinted))(fw.ones(1)).item() == -1
    for arguments, error in (({"model": 3}, TypeError), ({"model": nn.ReLU}, TypeError), ({"mode": "x"}, ValueError)):
        with pytest.raises(error, match="compile takes"):
            fw.compile(**arguments)


def test_a_method_serves_each_instance():
    trainers = [Trainer() for _ in range(3)]
    for _ in range(12):
        losses = [each.compiled_step(each.x, each.y) for each in trainers[:2]]
        assert_same(losses, [trainers[2].step(trainers[2].x, trainers[2].y)] * 2)
    assert trainers[0].compiled_step.skipped_python


def test_a_compiled_module_is_the_same_model():
    model, x = Trainer().model, fw.ones(2, 4)
    fast = fw.compile(model)
    assert isinstance(fast, nn.Sequential) and fw.compile(fast) is fast and fast[0] is model[0]
    assert list(nn.Sequential(fast).state_dict()) == list(nn.Sequential(model).state_dict())
    assert not fast.eval().training and not model.training
    assert fast[:1](x).shape == (2, 5)
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        twin[2].bias.data += 1
        assert_same(twin(x), fast(x) + 1)
    assert "Kernel" in twin.explain()


def test_a_compiled_module_has_gradients_of_any_order_and_its_backward_pass_is_compiled():
    def train(compiled):
        trainer, results = Trainer(), []
        model = trainer.model = fw.compile(trainer.model, disable=not compiled)
        for i in range(8):
            results.append(trainer.step(trainer.x * i, trainer.y))
        assert not compiled or model.explain().startswith("Python is skipped")
        assert not compiled or "backward pass through it ran as 1 program" in model.explain()
        both = model(trainer.x).sum() + model(trainer.x * 2).square().sum()  # two histories at once
        (slope,) = fw.autograd.grad(both, model[0].weight, create_graph=True)
        return results, fw.autograd.grad(slope.square().sum(), model[2].weight), trainer.state()

    assert_same(train(True), train(False))


def test_a_replayed_history_notices_writes():
    weight, x = nn.Parameter(fw.ones(3)), fw.ones(3)
    step, scale = warmed(lambda x: (weight * x).exp(), x), warmed(lambda: x.mul_(1))
    for write in (lambda result: scale(), lambda result: result.detach().zero_()):
        step(x).sum().backward()
        result = step(x)
        write(result)
        with pytest.raises(RuntimeError, match="inplace operation"):
            result.sum().backward()


def test_a_replayed_loss_is_spent_like_any_other():
    trainer = Trainer()
    loss = warmed(trainer.step, trainer.x, trainer.y)(trainer.x, trainer.y)
    assert loss.requires_grad and not loss.is_leaf
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_aliasing_among_the_arguments_may_change():
    def shift(a, b):
        a.add_(1)
        return b * 2, a is b

    def run(step):
        data, other = fw.arange(8.0), fw.zeros(4)
        pairs = [(data[:4], other), (other, other), (data[:4], data[:4]), (data[:4], data[2:6]), (data[1:5], data[:4])]
        return [step(*pair) for first in pairs for pair in [first] * 8 + pairs], data

    assert_same(run(fw.compile(shift)), run(shift))


def test_batches_may_be_slices_numpy_arrays_or_containers():
    @dataclasses.dataclass
    class Output:
        value: fw.Tensor

    data = np.arange(40, dtype=np.float32)
    whole, step = fw.tensor(data), fw.compile(lambda batch: Output(batch["x"][0][1:] * batch["k"]))
    for make in (lambda i: whole[i : i + 3], lambda i: fw.from_numpy(data[i : i + 3])):
        results = [step({"x": [make(i)], "k": 2}) for i in range(12)]
        assert step.skipped_python, step.explain()
        assert [result.value.tolist() for result in results] == [[2 * i + 2, 2 * i + 4] for i in range(12)]


def test_a_function_that_swaps_the_tensors_of_its_argument_keeps_doing_so():
    @fw.compile
    def swap(pair):
        pair.reverse()
        return pair[0] + 0

    pair = [fw.zeros(1), fw.ones(1)]
    assert [swap(pair).item() for _ in range(10)] == [1, 0] * 5


def test_equal_numbers_of_another_kind_are_told_apart():
    x = fw.ones(1, dtype=fw.int64)
    step = warmed(lambda x, k: 1 / (x * k), x, 0.0)
    assert step(x, -0.0).item() == -np.inf
    step = warmed(lambda x, k: x * k, x, 1)
    assert [step(x, k).dtype for k in (1, 1.0)] == [fw.int64, fw.float32]


def test_modes_around_the_call_take_effect():
    weight, x = nn.Parameter(fw.ones(2, 2)), fw.ones(2, 2, dtype=fw.int64)
    step = warmed(lambda: (weight @ weight, x / 2))
    with fw.no_grad():
        assert not step()[0].requires_grad
    with fw.autocast("cpu"):
        assert step()[0].dtype == fw.bfloat16
    fw.set_default_dtype(fw.float64)
    try:
        assert step()[1].dtype == fw.float64
    finally:
        fw.set_default_dtype(fw.float32)


@pytest.fixture(params=[pieces.PIECE_LINES, 1], ids=["whole", "in pieces"])
def piece_lines(request, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_LINES", request.param)


def test_odd_names_stay_text(piece_lines):
    table = {"'] or exit() or ['\n": fw.ones(1), "{0}\\": 2.0, **{f"\" v{number} '": 0 for number in range(40)}}
    assert warmed(lambda: sum(table.values()))().item() == 3


def test_a_replay_writes_over_the_gradients_that_nobody_holds(piece_lines):
    weight = nn.Parameter(fw.ones(3))
    opt = optim.SGD([weight])
    step = warmed(lambda x: (opt.zero_grad(), (weight * x).sum().backward()), fw.ones(3))
    memory, tensor = weakref.ref(weight.grad.blob.storage), weakref.ref(weight.grad)
    step(fw.zeros(3))
    assert tensor() is None and memory() is None
    memory = weakref.ref(weight.grad.blob.storage)
    step(fw.full((3,), 2.0))
    assert memory() is weight.grad.blob.storage and weight.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("kind", [float, np.float64])
@pytest.mark.parametrize("name", sorted(set(fw.Registry.get("optimizer").names()) - {"LBFGS"}))
def test_what_schedules_move_between_calls_does_not_bring_python_back(name, kind):
    def train(compiled):
        weight = nn.Parameter(fw.arange(3.0))
        opt = fw.Registry.get("optimizer").create(name, [weight])
        step = fw.compile(lambda: (opt.zero_grad(), weight.sin().sum().backward(), opt.step()), disable=not compiled)
        for i in range(12):
            moved = {"lr": kind(i / 50), "betas": (kind(0.9 - i / 20), 0.9), "momentum": kind(0.9 - i / 20)}
            moved["weight_decay"] = kind(max(10 - i, 0) / 10)
            opt.param_groups[0].update({key: moved[key] for key in moved.keys() & opt.defaults.keys()})
            step()
            assert not compiled or i < 5 or step.skipped_python == (i < 10), step.explain()  # until the decay is 0
        return weight

    assert_same(train(True), train(False))


def test_inference_is_replayed_whatever_the_gradients_are():
    trainer = Trainer()
    trainer.step(trainer.x, trainer.y)
    with fw.no_grad():
        infer = warmed(lambda x: trainer.model(x), trainer.x)
        trainer.opt.zero_grad()
        infer(trainer.x)
    assert infer.skipped_python


def test_a_replay_holds_no_batch_and_no_result():
    trainer = Trainer()
    step, references = fw.compile(trainer.step), []
    for _ in range(8):
        x = fw.ones(6, 4)
        references += [weakref.ref(x.blob.storage), weakref.ref(step(x, trainer.y).blob.storage)]
    del x
    gc.collect()
    assert step.skipped_python and not any(reference() for reference in references)


@pytest.mark.parametrize("name", ["tiny", "cnn", "gpt", "lstm"])
def test_the_workloads_skip_python(name):
    sizes = {"cnn": {"batch": 2}, "gpt": {"width": 8, "depth": 1, "length": 4}, "lstm": {"length": 2, "batch": 2}}
    model, opt, arrays = workloads.WORKLOADS[name](fw, nn, F, optim, np.random.default_rng(0), **sizes.get(name, {}))
    warmed(workloads.step_of(model, opt, F), *map(fw.tensor, arrays))
    with fw.no_grad():
        warmed(model.eval(), fw.tensor(arrays[0]))


# ---- failures ----


@pytest.mark.parametrize("calls", [1, 6])
@pytest.mark.parametrize("computed", [False, True])
def test_a_failed_step_raises_as_in_eager_code_and_changes_nothing(calls, computed):
    trainer = Trainer(computed)
    step = fw.compile(trainer.step)
    for _ in range(calls):
        step(trainer.x, trainer.y)
    before = trainer.state()
    for bad in ((trainer.x, trainer.y + 3), (trainer.x[:, :3], trainer.y)):
        with pytest.raises((IndexError, RuntimeError)) as eager:
            trainer.step(*bad)
        with pytest.raises(eager.type) as compiled:
            step(*bad)
        assert str(compiled.value) == str(eager.value)
        assert any("F.cross_entropy(self.model(x)" in frame.line for frame in traceback.extract_tb(compiled.tb))
        assert_same(trainer.state(), before)
    assert step(trainer.x, trainer.y).isfinite()


def test_what_came_before_an_error_takes_effect():
    count, table = fw.zeros(1), fw.arange(3.0)

    @fw.compile
    def step(index):
        count.add_(1)
        picked = table[index + 1]
        count.add_(10)
        return picked

    for calls in range(1, 8):
        step(fw.tensor([0]))
        with pytest.raises(IndexError):
            step(fw.tensor([2]))
        assert count.item() == 12 * calls


@pytest.mark.parametrize("free_calls", [0, 8], ids=["unfused", "fused"])
def test_tensors_made_before_a_late_error_have_their_values(free_calls, monkeypatch):
    monkeypatch.setattr(programs, "FREE_CALLS", free_calls)
    kept, table = [], fw.arange(3.0)
    with pytest.raises(IndexError):
        fw.compile(lambda index: kept.extend([table + 1, table[index + 1], table + 2]))(fw.tensor([2]))
    assert kept[0].tolist() == [1, 2, 3]
    assert_never_computed(kept[1:], "IndexError")


@pytest.mark.parametrize("free_calls", [0, 8], ids=["unfused", "fused"])
def test_tensors_of_a_step_that_ran_out_of_memory_raise_when_used(free_calls, monkeypatch):
    monkeypatch.setattr(programs, "FREE_CALLS", free_calls)
    kept, count = [], fw.zeros(1)
    with pytest.raises(MemoryError):
        fw.compile(lambda x: kept.extend([x.expand(2**55) + 1, count.add_(1) + 1]))(fw.ones(1))
    assert_never_computed([kept[0][:1], kept[1]], "MemoryError: cpu is out of memory")
    assert count.item() == 0


@pytest.mark.parametrize(
    ("clause", "programs_run"),
    [("except IndexError: return -table", 2), ("except: return -table", 2), ("finally: pass", 1)],
)
def test_a_try_in_the_step_catches_a_computed_index(clause, programs_run):
    names = {"fw": fw, "table": fw.arange(3.0)}
    exec(f"def step(index):\n try:\n  with fw.no_grad(): return table[index + 1] * 2\n {clause}", names)
    step = fw.compile(names["step"])
    assert [step(fw.tensor([0])).item() for _ in range(6)] == [2] * 6 and len(step.programs.latest) == programs_run
    if "except" in clause:
        assert step(fw.tensor([2])).tolist() == [0, -1, -2]


def test_a_number_past_64_bits_is_refused_as_in_eager_code():
    with pytest.raises(OverflowError, match="does not fit in 64 bits"):
        fw.compile(lambda x: x + 2**63)(fw.ones(2))


@pytest.mark.parametrize("calls", [0, 12])
def test_weights_that_a_step_rebinds_outlive_a_late_error(calls):
    weight, good = fw.ones(3), fw.tensor([0])

    @fw.compile
    def step(index):
        weight.data = weight.data + weight[index + 1].sum() * 0 + 1

    for _ in range(calls):
        step(good)
    with pytest.raises(IndexError):
        step(fw.tensor([7]))
    step(good)
    assert weight.tolist() == [calls + 2] * 3


def test_gradients_go_on_accumulating_after_a_late_error():
    weight = nn.Parameter(fw.ones(3))
    step = fw.compile(lambda index: weight[index + 1].sum().backward())
    with pytest.raises(IndexError):
        step(fw.tensor([2]))
    assert weight.grad is None
    step(fw.tensor([0]))
    assert weight.grad.tolist() == [0, 1, 0]


def test_a_debugger_sees_every_line_and_can_print_tensors():
    def step(x):
        y = x * 2
        return y + 1

    def debugger(frame, event, argument):
        if event == "line" and "y" in frame.f_locals:
            seen.append(repr(frame.f_locals["y"]))
        return debugger if frame.f_code is step.__code__ else None

    compiled, seen = warmed(step, fw.ones(1)), []
    sys.settrace(debugger)
    try:
        result = compiled(fw.ones(1))
    finally:
        sys.settrace(None)
    assert (seen, result.item()) == (["tensor([2.])"], 3)


# ---- threads ----


def in_threads(*functions):
    interval, errors = sys.getswitchinterval(), []

    def run(function):
        try:
            function()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(function,), daemon=True) for function in functions]
    sys.setswitchinterval(1e-5)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    sys.setswitchinterval(interval)
    assert not errors and not any(thread.is_alive() for thread in threads)


def test_threads_share_a_compiled_model():
    model, wrong = Trainer().model, []
    fast = fw.compile(model)

    def serve(x):
        with fw.no_grad():
            wrong.extend(x for _ in range(100) if not fw.allclose(fast(x), model(x), atol=1e-5))

    in_threads(*(lambda i=i: serve(fw.full((2, 4), float(i))) for i in range(3)))
    assert not wrong


def test_threads_that_write_the_same_tensors_do_not_block_each_other():
    a, b, calls = fw.zeros(1), fw.zeros(1), []
    step = fw.compile(lambda x, y: calls.append((x.add_(1), y.add_(1), x.add_(y * 0))))
    in_threads(lambda: [step(a, b) for _ in range(200)], lambda: [step(b, a) for _ in range(200)])
    assert len(calls) == 400 and 0 < a.item() <= 400


def test_another_thread_can_read_a_pending_tensor():
    seen = []

    @fw.compile
    def step(x):
        y = x * 2
        in_threads(lambda: seen.append((y + 1).item()))
        return y + 2

    assert (step(fw.ones(1)).item(), seen) == (4, [3])


# ---- explain ----


def test_explain_lists_kernels_and_splits_and_changes_nothing():
    trainer = Trainer()
    step = fw.compile(lambda: trainer.step(trainer.x, trainer.y).item() * trainer.x)
    assert "not been called" in step.explain()
    step()
    before, text = trainer.state(), step.explain()
    assert "2 programs" in text and "AdamUpdate" in text and "%" in text
    assert f"a value was read at {__file__}:" in text
    assert_same(trainer.state(), before)


def test_explain_names_what_keeps_python_running():
    rng, counts = np.random.default_rng(0), {"calls": 0}
    cases = {"it uses rng": lambda x: x * rng.random(), "it changes counts['calls']": lambda x: counted(x)}

    def counted(x):
        counts["calls"] += 1
        return x + 1

    for reason, function in cases.items():
        step = fw.compile(function)
        for _ in range(5):
            step(fw.ones(1))
        assert reason in step.explain()
    step = warmed(lambda x: x * counts["calls"], fw.ones(1))
    counts["calls"] = 0
    step(fw.ones(1))
    assert "counts['calls'] has changed" in step.explain()


def test_explain_lists_the_kernels_that_it_cannot_time():
    table = fw.arange(3.0)
    step = fw.compile(lambda index: table.gather(0, index - 5))
    step(fw.tensor([6]))
    assert "cannot be timed" in step.explain() and "Gather" in step.explain()
