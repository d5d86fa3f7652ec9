"""Ctrl-C returns promptly from a compiled step, which takes effect wholly or not at all."""

import itertools
import signal

import pytest

import framework as fw
import layers as nn
import optim
from framework.devices import cpu, pool
from framework.jit import programs, recorder, skipping
from tests.jit.comparing import assert_same


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def default_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


class Training:
    """Its state is written in place, and also rebound."""

    def __init__(self):
        fw.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        self.optimizer, self.x, self.total = optim.Adam(self.model.parameters(), 0.1), fw.randn(8, 4), fw.zeros(())

    def step(self):
        self.optimizer.zero_grad()
        loss = self.model(self.x).square().mean()
        loss.backward()
        self.optimizer.step()
        self.total = self.total + loss.detach()

    def state(self):
        return self.model.state_dict(), list(self.optimizer.state.values())


@pytest.mark.parametrize("replayed", [False, True], ids=["recorded", "replayed"])
def test_a_long_step_stops_at_its_next_segment_unless_it_has_begun_to_write(replayed, monkeypatch):
    monkeypatch.setattr(cpu, "SEGMENT_CYCLES", 0)
    monkeypatch.setattr(skipping, "FIRST_WAIT", 2 if replayed else 1000)
    training, expected, drive = Training(), Training(), pool.current_pool().drive
    step = fw.compile(training.step)
    for _ in range(5):
        step()
        expected.step()
    for pressed_in in itertools.count(1):
        for _ in range(2):  # a stopped replay drops the gradients, and one call restores them
            step()
            expected.step()
        assert step.skipped_python == replayed
        segments, before = [], training.total

        def drive_and_press(*arguments, segments=segments, pressed_in=pressed_in):
            segments.append(drive(*arguments))
            if len(segments) == pressed_in:
                press_ctrl_c()

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(pool.current_pool(), "drive", drive_and_press)
            step()
        assert len(segments) == pressed_in
        stopped = training.total is before if replayed else training.total.blob.storage.tape is not None
        if not (stopped and replayed):
            expected.step()
        assert_same((training.state(), training.total), (expected.state(), expected.total))
        assert all((weight.grad is None) == (stopped and replayed) for weight in training.model.parameters())
        if not stopped:
            break
    assert pressed_in > 3


def test_a_build_stops_at_once_and_the_step_ends_before_its_inputs_change(monkeypatch):
    training, expected, reached = Training(), Training(), []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(programs, "Program", lambda *_, **__: reached.append(press_ctrl_c()))
        fw.compile(training.step)()
    training.x.zero_()
    expected.step()
    assert not reached
    assert_same((training.state(), training.total), (expected.state(), expected.total))


@pytest.mark.parametrize("place", ["build", "run"])
@pytest.mark.parametrize("user", ["read", "step"])
def test_what_ctrl_c_left_pending_survives_another(user, place, monkeypatch):
    training, expected, drive = Training(), Training(), pool.current_pool().drive
    step = fw.compile(training.step)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(programs, "Program", lambda *_, **__: press_ctrl_c())
        step()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if place == "build":
            patch.setattr(programs, "Program", lambda *_, **__: press_ctrl_c())
        else:
            patch.setattr(pool.current_pool(), "drive", lambda *arguments: (drive(*arguments), press_ctrl_c()))
        training.total.item() if user == "read" else step()
    for _ in range(int(next(iter(training.optimizer.state.values()))["step"].item())):
        expected.step()
    assert_same((training.state(), training.total), (expected.state(), expected.total))


def test_what_was_recorded_before_ctrl_c_is_computed_only_when_it_is_used():
    weight = nn.Parameter(fw.ones(2))

    @fw.compile
    def step():
        weight.data = weight.data * 2
        press_ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        step()
    assert step.programs.builds == 0 and weight.tolist() == [2, 2]


@pytest.mark.parametrize("most_entries", [recorder.MOST_ENTRIES, 1], ids=["one program", "several"])
def test_ctrl_c_in_the_steps_python_never_leaves_half_of_an_update(most_entries, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_ENTRIES", most_entries)
    counts = [fw.zeros(1) for _ in range(4)]

    @fw.compile
    def step(moment):
        for position, count in enumerate(counts):
            if position == moment:
                press_ctrl_c()
            count.add_(1)

    step(None)
    for moment in range(4):
        with pytest.raises(KeyboardInterrupt):
            step(moment)
        assert [count.item() for count in counts] == [moment + 1] * 4


def test_a_handler_of_the_users_sees_a_whole_update():
    counts, seen = [fw.zeros(1), fw.zeros(1)], []
    signal.signal(signal.SIGINT, lambda *_: seen.append([count.item() for count in counts]))
    fw.compile(lambda: (counts[0].add_(1), press_ctrl_c(), counts[1].add_(1)))()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert seen == [[1, 1]]
