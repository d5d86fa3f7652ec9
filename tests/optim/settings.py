"""Arguments that exercise each registered optimizer and scheduler. The suites fail for an entry that has none."""

OPTIMIZERS = {
    "Adadelta": [{}, {"lr": 0.5, "rho": 0.7, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}],
    "Adagrad": [
        {},
        {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "maximize": True},
    ],
    "Adam": [
        {},
        {"lr": 0.05, "betas": (0.7, 0.5), "eps": 1e-2, "weight_decay": 0.1, "amsgrad": True, "maximize": True},
        {"lr": 0.05, "betas": (0.0, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
    "Adamax": [{}, {"lr": 0.05, "betas": (0.7, 0.5), "eps": 1e-2, "weight_decay": 0.1, "maximize": True}],
    "AdamW": [{}, {"lr": 0.05, "weight_decay": 0.3, "amsgrad": True}],
    "LBFGS": [
        {"lr": 0.3, "max_iter": 2, "history_size": 3},
        {"max_iter": 2, "max_eval": 8, "line_search_fn": "strong_wolfe"},
    ],
    "RMSprop": [
        {},
        {"alpha": 0.8, "eps": 1e-3, "weight_decay": 0.1, "momentum": 0.6, "centered": True, "maximize": True},
    ],
    "SGD": [
        {},
        {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1, "maximize": True},
        {"lr": 0.1, "momentum": 0.8, "nesterov": True},
    ],
}

# Each is called with the module of schedulers and an optimizer of two groups.
SCHEDULERS = {
    "ChainedScheduler": [lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 3), s.ExponentialLR(o, 0.9)])],
    "ConstantLR": [lambda s, o: s.ConstantLR(o), lambda s, o: s.ConstantLR(o, 0.5, 2)],
    "CosineAnnealingLR": [lambda s, o: s.CosineAnnealingLR(o, 20), lambda s, o: s.CosineAnnealingLR(o, 3, 0.01)],
    "CosineAnnealingWarmRestarts": [
        lambda s, o: s.CosineAnnealingWarmRestarts(o, 4),
        lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01),
    ],
    "ExponentialLR": [lambda s, o: s.ExponentialLR(o, 0.8), lambda s, o: s.ExponentialLR(o, 0)],
    "LambdaLR": [
        lambda s, o: s.LambdaLR(o, lambda n: n / 3),
        lambda s, o: s.LambdaLR(o, [lambda n: n, lambda n: 0.9**n]),
    ],
    "LinearLR": [lambda s, o: s.LinearLR(o), lambda s, o: s.LinearLR(o, 1.0, 0.0, 8)],
    "MultiplicativeLR": [lambda s, o: s.MultiplicativeLR(o, lambda n: 1 - 1 / (n + 1))],
    "MultiStepLR": [lambda s, o: s.MultiStepLR(o, [2, 7]), lambda s, o: s.MultiStepLR(o, (0, 9, 4, 4), 0.5)],
    "OneCycleLR": [
        lambda s, o: s.OneCycleLR(o, 0.5, 14),
        lambda s, o: s.OneCycleLR(o, [1, 2], None, 2, 7, 0.25, "linear", True, [0.5, 0.6], 0.8, 10, 50, True),
        lambda s, o: s.OneCycleLR(o, 0.5, 30, cycle_momentum=False),
    ],
    "PolynomialLR": [lambda s, o: s.PolynomialLR(o), lambda s, o: s.PolynomialLR(o, 9, 2.5)],
    "ReduceLROnPlateau": [
        lambda s, o: s.ReduceLROnPlateau(o, patience=1, threshold=0.1),
        lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 0, 0.3, "abs", 2, [0.1, 0], 0.02),
    ],
    "SequentialLR": [
        lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=3), s.CosineAnnealingLR(o, 9, 0.01)], [3]),
        lambda s, o: s.SequentialLR(
            o, [s.ConstantLR(o), s.CosineAnnealingWarmRestarts(o, 2), s.LambdaLR(o, lambda n: 1 / (n + 2))], [2, 8]
        ),
    ],
    "StepLR": [lambda s, o: s.StepLR(o, 3), lambda s, o: s.StepLR(o, 1, 1.5)],
}
METRICS = [5, 4, 3.9, 3.8, 4.5, 6, 6.1, 2, 2, 2, 9, 1, 1, 1]


def listed(table):
    """The (name, number) of every setting."""
    return [(name, number) for name, settings in table.items() for number in range(len(settings))]


def two_groups(fw, optim, kind="SGD"):
    groups = [{"params": [fw.ones(1, requires_grad=True)], "lr": lr} for lr in (0.5, 0.2)]
    return getattr(optim, kind)(groups)


def advance(scheduler, epoch):
    """Step any scheduler, and return the numbers of its groups."""
    scheduler.optimizer.step()
    scheduler.step(*[METRICS[epoch]] if type(scheduler).__name__ == "ReduceLROnPlateau" else [])
    groups = scheduler.optimizer.param_groups
    assert scheduler.get_last_lr() == [group["lr"] for group in groups]
    return [number for group in groups for number in (group["lr"], *group.get("betas", [group.get("momentum")]))]


def small_problem(fw, optim, name, options, dtype=None):
    """Parameters of rank 2 and 0, their optimizer, and a step that takes a number by which the loss is shifted."""
    values = [[[0.5, -1.0, 0.25], [1.5, 0.75, -0.5]], 0.3]
    weight, offset = params = [fw.tensor(value, dtype=dtype, requires_grad=True) for value in values]
    optimizer = getattr(optim, name)(params, **options)

    def step(shift):
        def closure():
            optimizer.zero_grad()
            loss = (weight * weight + offset * weight - shift).square().mean() + offset * offset
            loss.backward()
            return loss

        return optimizer.step(closure)

    return params, optimizer, step
