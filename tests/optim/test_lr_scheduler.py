"""Schedules resume from a file, and refuse what they cannot do."""

import pytest

import framework as fw
import optim
from optim import lr_scheduler
from tests.optim.settings import SCHEDULERS, advance, listed, two_groups


def test_every_registered_scheduler_has_settings():
    registry = fw.Registry.get("scheduler")
    assert {name for name in registry.names() if hasattr(lr_scheduler, name)} == set(SCHEDULERS)


@pytest.mark.parametrize(("name", "number"), listed(SCHEDULERS))
@pytest.mark.parametrize("stop", [0, 2, 5])
def test_a_saved_schedule_resumes_exactly(name, number, stop, tmp_path):
    first, second = (SCHEDULERS[name][number](lr_scheduler, two_groups(fw, optim, "Adam")) for _ in range(2))
    for epoch in range(stop):
        advance(first, epoch)
    fw.save([first.optimizer.state_dict(), first.state_dict()], tmp_path / "run")
    for part, state in zip((second.optimizer, second), fw.load(tmp_path / "run"), strict=True):
        part.load_state_dict(state)
    assert [advance(second, epoch) for epoch in range(stop, 12)] == [advance(first, epoch) for epoch in range(stop, 12)]


def test_the_attributes_of_a_callable_object_are_state():
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, epoch):
            return self.factor

    saved, scheduler = (lr_scheduler.LambdaLR(two_groups(fw, optim), Scale(factor)) for factor in (2, 3))
    scheduler.load_state_dict(saved.state_dict())
    scheduler.step()
    assert scheduler.get_last_lr() == [1.0, 0.4]


@pytest.mark.parametrize(("name", "number"), listed(SCHEDULERS))
def test_a_rate_that_is_a_tensor_changes_in_place(name, number):
    plain, holding = (two_groups(fw, optim, "Adam") for _ in range(2))
    rate = holding.param_groups[0]["lr"] = fw.tensor(plain.param_groups[0]["lr"], dtype=fw.float64)
    schedulers = [SCHEDULERS[name][number](lr_scheduler, optimizer) for optimizer in (plain, holding)]
    for epoch in range(8):
        for scheduler in schedulers:
            advance(scheduler, epoch)
        assert rate.item() == pytest.approx(plain.param_groups[0]["lr"])


def test_a_long_decay_reaches_zero_and_stays():
    scheduler = lr_scheduler.ExponentialLR(two_groups(fw, optim), 1e-100)
    for _ in range(6):
        scheduler.step()
    assert scheduler.get_last_lr() == [0, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s, o: s.StepLR(o, 0), "'step_size'"),
        (lambda s, o: s.StepLR([], 1), "'optimizer'"),
        (lambda s, o: s.StepLR(o, 1, last_epoch=3), "needs 'initial_lr'"),
        (lambda s, o: s.LambdaLR(o, [abs]), "1 values for 2"),
        (lambda s, o: s.MultiStepLR(o, [7.5]), "whole numbers"),
        (lambda s, o: s.LambdaLR(o, 0.5), "is a function"),
        (lambda s, o: s.OneCycleLR(o, 1.0, epochs=3), "needs total_steps"),
        (lambda s, o: s.OneCycleLR(two_groups(fw, optim, "Adagrad"), 1.0, 9), "no momentum"),
        (lambda s, o: s.OneCycleLR(o, 1.0, 9).step(10), "made for 9 steps"),
        (lambda s, o: s.CosineAnnealingWarmRestarts(o, 2).step(-1), "negative"),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [3]), "need 0 milestones"),
        (lambda s, o: s.SequentialLR(o, [s.ReduceLROnPlateau(o)], []), "without a metric"),
        (lambda s, o: s.ChainedScheduler([s.StepLR(two_groups(fw, optim), 1)], o), "belong to its optimizer"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        make(lr_scheduler, two_groups(fw, optim))


def test_milestones_can_be_shares_of_the_epochs():
    optimizer = optim.SGD([fw.ones(1, requires_grad=True)], lr=1.0)
    schedule = lr_scheduler.MultiStepLR(optimizer, [0.5 * 4, 0.75 * 4], gamma=0.5)
    rates = []
    for _ in range(4):
        rates += schedule.get_last_lr()
        schedule.step()
    assert rates == [1, 1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("name", "arguments"), [("ExponentialLR", ()), ("StepLR", (1,)), ("MultiStepLR", (range(1, 500),))]
)
def test_a_rate_set_by_hand_decays_however_long_the_run(name, arguments):
    optimizer = optim.SGD([fw.ones(1, requires_grad=True)], lr=1.0)
    schedule = getattr(lr_scheduler, name)(optimizer, *arguments, gamma=0.1)
    for _ in range(400):
        schedule.step()
    optimizer.param_groups[0]["lr"] = 1.0
    schedule.step()
    assert schedule.get_last_lr() == [0.1]
