"""Building from JSON and TOML."""

import json
import tomllib

import pytest

import framework as fw
import layers as nn
import optim
from framework import config

TOML = """
# Größe 4
[model]
name = "Sequential"
layers = [
    { name = "Linear", in_features = 4, out_features = 8 },
    { name = "Sequential", layers = ["ReLU", { name = "Linear", args = [8, "3"], bias = false }] },
]

[loss]
name = "CrossEntropyLoss"
weight = [1, 2.0, "3"]

[optimizer]
name = "Adam"
lr = "1e-2"
betas = [0.8, 0.9]

[scheduler]
name = "StepLR"
step_size = 1
gamma = 0.5
"""
JSON = json.dumps(tomllib.loads(TOML), indent=2)


def losses(model, loss, optimizer, scheduler):
    inputs, targets, seen = fw.randn(6, 4), fw.arange(6) % 3, []
    for _ in range(3):
        optimizer.zero_grad()
        value = loss(model(inputs), targets)
        value.backward()
        optimizer.step()
        scheduler.step()
        seen.append(value.item())
    return seen


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("run.toml", TOML.encode()),
        ("RUN.TOML", TOML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("run.toml", TOML.replace('"1e-2"', "1e-2").replace("0.5", '"0.5"').replace("= 4", "= 4.0").encode()),
        ("run.json", JSON.encode()),
        ("run.json", JSON.replace("\n", "\r\n").encode("utf-8-sig")),
        ("run.json", JSON.encode("utf-16")),
    ],
    ids=[
        "toml",
        "toml from Notepad",
        "other spellings of numbers",
        "json",
        "json from Notepad",
        "json from PowerShell",
    ],
)
def test_a_file_trains_as_the_same_code_does(name, data, tmp_path):
    path = tmp_path / "Runs [é] (copy 2).old" / name
    path.parent.mkdir()
    path.write_bytes(data)
    fw.manual_seed(1)
    from_file = losses(**vars(config.load(path)))

    fw.manual_seed(1)
    model = nn.Sequential(nn.Linear(4, 8), nn.Sequential(nn.ReLU(), nn.Linear(8, 3, bias=False)))
    optimizer = optim.Adam(model.parameters(), lr=0.01, betas=(0.8, 0.9))
    loss = nn.CrossEntropyLoss(fw.tensor([1.0, 2.0, 3.0]))
    assert from_file == losses(model, loss, optimizer, optim.lr_scheduler.StepLR(optimizer, 1, 0.5))


def test_named_children_and_entries_inside_arguments():
    linear = {"name": "Linear", "args": [2, 2], "bias": False, "dtype": "float64"}
    children = {
        "many": {"name": "ModuleList", "modules": [linear, linear]},
        "keyed": {"name": "ModuleDict", "modules": {"one": linear}},
    }
    setup = config.build({"model": {"name": "Sequential", "layers": children}, "loss": None})
    assert list(setup.model.state_dict()) == ["many.0.weight", "many.1.weight", "keyed.one.weight"]
    assert [parameter.dtype for parameter in setup.model.parameters()] == [fw.float64] * 3
    assert setup.loss is setup.optimizer is setup.scheduler is None


def test_nested_schedulers_share_the_optimizer():
    parts = [{"name": "LinearLR", "start_factor": 0.5, "total_iters": 1}, {"name": "ExponentialLR", "gamma": 0.1}]
    setup = config.build(
        {
            "model": {"name": "Linear", "args": [1, 1]},
            "optimizer": {"name": "SGD", "lr": 1},
            "scheduler": {"name": "SequentialLR", "schedulers": parts, "milestones": [1]},
        }
    )
    rates = []
    for _ in range(3):
        rates.append(setup.optimizer.param_groups[0]["lr"])
        setup.optimizer.step()
        setup.scheduler.step()
    assert rates == pytest.approx([0.5, 1, 0.1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"ReLU"', '"Relu"', r"run.toml: model.layers\[1\].layers\[0\]: No layer is named 'Relu'; did you mean 'ReLU'"),
        ("out_features", "out_feature", r"model.layers\[0\]: Linear has no argument 'out_feature'"),
        ('"1e-2"', '"0,01"', "optimizer: Adam: argument 'lr' must be"),
        ('"1e-2"', "true", "optimizer: Adam: argument 'lr' must be"),
        ("[optimizer]", "[optimiser]", "unknown section 'optimiser'.*did you mean 'optimizer'"),
        ('name = "StepLR"', "", "scheduler must be the name of a scheduler, or a table with its 'name'"),
        ('"CrossEntropyLoss"', '"Adam"', "loss: No loss is named 'Adam'; it is registered under the kind 'optimizer'"),
        ('[8, "3"]', "8", "'args' must be a list"),
        ("2.0", '"two"', "loss: CrossEntropyLoss: argument 'weight' must be list"),
        ("gamma = ", "gamma\xa0= ", r"not valid TOML.*that line is 'gamma\\xa0= 0.5'"),
        ("# Größe 4", "```toml", "not valid TOML.*that line is '```toml'"),
        ("out_features = 8", f"out_features = {2**50}", r"model.layers\[0\]: .*memory"),
        ("gamma = 0.5", "gamma = 0.5\ngamma = 1", "is not valid TOML.*line 23"),
    ],
)
def test_mistakes_are_reported_with_their_place(old, new, message, tmp_path):
    (tmp_path / "run.toml").write_text(TOML.replace(old, new), encoding="utf-8")
    with pytest.raises(config.ConfigError, match=message):
        config.load(tmp_path / "run.toml")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("run.yaml", b"model: ReLU", "must end in .json or .toml"),
        ("run.toml", b"", "a config is a table with the sections"),
        ("run.toml", TOML.encode("utf-16"), "save it as UTF-8"),
        ("run.json", JSON.encode()[:-5], "is not valid JSON.*line"),
        ("run.json", b"[" * 100_000, "nested more than 100 deep"),
        ("run.json", b'{\n// mine\n"model": "ReLU"}', "is not valid JSON.*that line is '// mine'"),
        ("run.json", b'["ReLU"]', "a config is a table"),
        ("run.json", b'{"model": "ReLU", "model": "Tanh"}', "'model' appears twice"),
        ("run.json", b'{"optimizer": "SGD"}', "needs a section 'model'"),
        ("run.json", b'{"model": {"name": "Sequential", "layers": "ReLU"}}', "model.layers must be a list"),
    ],
    ids=range(10),
)
def test_unusable_files_are_refused_with_the_cause(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(config.ConfigError, match=message):
        config.load(tmp_path / name)
