"""What every optimizer does: groups, state, refusals, and the same steps compiled as eager."""

import copy
import io
import pickle

import numpy as np
import pytest

import framework as fw
import optim
from tests.optim.settings import OPTIMIZERS, listed, small_problem


def values(tensors):
    return [tensor.tolist() for tensor in tensors]


def leaf(*shape):
    return fw.ones(shape, requires_grad=True)


def test_every_registered_optimizer_has_settings():
    registry = fw.Registry.get("optimizer")
    assert {name for name in registry.names() if registry.find(name).body.__module__.startswith("optim.")} == set(
        OPTIMIZERS
    )


@pytest.mark.parametrize(("name", "number"), listed(OPTIMIZERS))
def test_compiled_steps_equal_eager_ones_while_the_rate_moves(name, number):
    runs = []
    for wrap in (lambda step: step, fw.compile):
        params, optimizer, step = small_problem(fw, optim, name, OPTIMIZERS[name][number])
        step, losses = wrap(step), []
        for shift in range(2 if name == "LBFGS" else 5):
            losses.append(step(1 + shift / 8).item())
            optimizer.param_groups[0]["lr"] *= 0.8
        runs.append(np.concatenate([losses, *(np.ravel(value) for value in values(params))]))
    np.testing.assert_allclose(*runs, rtol=1e-4, atol=1e-6)
    assert name == "LBFGS" or step.programs.builds == 1


@pytest.mark.parametrize(("name", "number"), listed(OPTIMIZERS))
def test_a_saved_state_resumes_exactly(name, number):
    params, optimizer, step = small_problem(fw, optim, name, OPTIMIZERS[name][number])
    step(1.0)
    file = io.BytesIO()
    fw.save((params, optimizer.state_dict()), file)
    new_params, new_optimizer, new_step = small_problem(fw, optim, name, {"lr": 7.0})
    saved_params, state = fw.load(io.BytesIO(file.getvalue()))
    for param, saved in zip(new_params, saved_params, strict=True):
        param.data.copy_(saved.data)
    new_optimizer.load_state_dict(state)
    for shift in (1.1, 1.2):
        assert step(shift).item() == new_step(shift).item()
    assert values(params) == values(new_params)


def test_loading_copies_the_state_in_the_type_of_the_parameter():
    _, source, step = small_problem(fw, optim, "Adam", {})
    step(1.0)
    params, target, target_step = small_problem(fw, optim, "Adam", {}, fw.float64)
    target.load_state_dict(source.state_dict())
    target_step(1.0)
    assert target.state[params[0]]["exp_avg"].dtype == fw.float64
    assert [state["step"].item() for opt in (source, target) for state in opt.state.values()] == [1, 1, 2, 2]


def test_the_state_of_other_parameters_is_refused_and_changes_nothing():
    _, source, step = small_problem(fw, optim, "Adam", {"lr": 0.5})
    step(1.0)
    for params, message in (([leaf(2, 3)], r"groups of \[1\]"), ([leaf(2, 3), leaf(4)], r"shape \(\), not \(4,\)")):
        target = optim.Adam(params)
        with pytest.raises(ValueError, match=message):
            target.load_state_dict(source.state_dict())
        assert not target.state and target.param_groups[0]["lr"] == 1e-3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_has_its_own_parameters_and_state(duplicate):
    params, optimizer, step = small_problem(fw, optim, "Adam", {})
    step(1.0)
    twins, twin = duplicate((params, optimizer))
    step(1.0)
    assert twin.param_groups[0]["params"][0] is twins[0]
    assert twin.state[twins[0]]["step"].item() == 1


def test_groups_take_their_own_options_and_names():
    first, second = leaf(2), leaf(2)
    optimizer = optim.SGD([("first", first)], lr=0.5)
    optimizer.add_param_group({"params": second, "lr": 0.25})
    (first + second).sum().backward()
    optimizer.step()
    assert values([first, second]) == [[0.5, 0.5], [0.75, 0.75]]
    assert optimizer.param_groups[0]["param_names"] == ["first"]
    assert "lr: 0.25" in repr(optimizer) and not optimizer.state


def test_a_zero_gradient_leaves_a_half_precision_weight_alone():
    param = fw.ones(2, dtype=fw.float16, requires_grad=True)
    param.grad = fw.tensor([0, 1], dtype=fw.float16)
    optim.Adam([param], lr=0.5).step()
    assert param.tolist() == [1, 0.5]


def test_a_tensor_rate_is_read_at_each_step():
    param, rate = leaf(1), fw.tensor(0.5)
    optimizer = optim.SGD([param], lr=rate)
    param.grad = fw.ones(1)
    optimizer.step()
    rate.fill_(0.25)
    optimizer.step()
    assert param.item() == 0.25


def test_zero_grad_drops_or_clears():
    used, unused = leaf(2), leaf(2)
    optimizer = optim.SGD([used, unused])
    used.sum().backward()
    grad = used.grad
    optimizer.zero_grad(set_to_none=False)
    assert used.grad is grad and grad.tolist() == [0, 0] and unused.grad is None
    optimizer.zero_grad()
    assert used.grad is None


def test_a_step_counts_as_a_write_to_the_parameter():
    param = leaf(2)
    loss = (param * param).sum()
    loss.backward(retain_graph=True)
    optim.SGD([param]).step()
    with pytest.raises(RuntimeError):
        loss.backward()


def test_a_failed_first_compiled_step_leaves_the_next_one_undampened():
    param = leaf(3)
    optimizer = optim.SGD([param], lr=1.0, momentum=0.5, dampening=0.5)

    @fw.compile
    def step(index):
        optimizer.zero_grad()
        param[index + 1].sum().backward()
        optimizer.step()

    with pytest.raises(IndexError):
        step(fw.tensor([5]))
    step(fw.tensor([0]))
    assert param.tolist() == [1, 0, 1]


def test_an_optimizer_can_be_two_methods():
    class SignMomentum(optim.Optimizer):
        def make_state(self, param, group):
            return {"total": fw.zeros_like(param)}

        def update(self, param, grad, state, group):
            param.sub_(state["total"].add_(grad).sign(), alpha=group["lr"])

    param = leaf(2)
    optimizer = SignMomentum([param], {"lr": 0.25})
    for grad in ([3.0, -1.0], [-1.0, 3.0]):
        param.grad = fw.tensor(grad)
        optimizer.step()
    assert param.tolist() == [0.5, 1.0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.SGD([]), "empty parameter list"),
        (lambda: optim.SGD(leaf(2)), "got a Tensor"),
        (lambda: optim.SGD(fw.Module()), r"model.parameters\(\)"),
        (lambda: optim.SGD(fw.Module().parameters), r"got a method; pass model.parameters\(\)"),
        (lambda: optim.SGD([{"params": {leaf(2)}}]), "got a set"),
        (lambda: optim.SGD([{"lr": 1.0}]), "'params' entry"),
        (lambda: optim.SGD([np.ones(2)]), "got a ndarray"),
        (lambda: optim.SGD([leaf(2) * 2]), "non-leaf"),
        (lambda: optim.SGD([{"params": param} for param in [leaf(2)] * 2]), "given twice"),
        (lambda: optim.SGD([leaf(2)], lr=-1), "'lr'"),
        (lambda: optim.SGD([leaf(2)], nesterov=True), "needs a momentum"),
        (lambda: optim.Adam([leaf(2)], betas=(0.9, 1.0)), "'betas'"),
        (lambda: optim.AdamW([leaf(2)], differentiable=True), "not supported"),
        (lambda: optim.LBFGS([{"params": leaf(2)}, {"params": leaf(2)}]), "one group"),
        (lambda: optim.LBFGS([leaf(2)]).step(), "needs a closure"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_an_optimizer_is_built_from_strings():
    optimizer = fw.Registry.get("optimizer").create("AdamW", [leaf(2)], lr="1e-2", betas=["0.8", 0.9])
    assert (optimizer.defaults["lr"], optimizer.defaults["betas"]) == (0.01, (0.8, 0.9))


def test_the_line_search_backs_away_from_a_loss_that_is_not_a_number():
    point = fw.tensor([3.0], requires_grad=True)
    optimizer = optim.LBFGS([point], lr=50, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (point - point.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert point.item() == pytest.approx(1, abs=1e-2)
