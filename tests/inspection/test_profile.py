"""fw.profile and fw.draw: who is charged for which kernel, and the files that they write."""

import json
import re
import shutil
from collections import OrderedDict
from itertools import pairwise
from xml.etree import ElementTree

import pytest

import framework as fw
import layers as nn
import optim

NAME = 'say "hi" \\n &lt;'


def make_model():
    return nn.Sequential(OrderedDict(first=nn.Conv1d(2, 4, 3), rest=nn.Sequential(nn.Flatten(), nn.Linear(24, 2))))


def profiled(wrap):
    """The tenth step, by when a compiled one may be skipping its Python, and the loss of the step after it."""
    fw.manual_seed(0)
    model, x = make_model(), fw.rand(3, 2, 8)
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    @wrap
    def step():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    for _ in range(9):
        step()
    with fw.profile() as profile:
        step()
    return profile, step().item()


@pytest.mark.parametrize("wrap", [lambda step: step, fw.compile], ids=["eager", "compiled"])
def test_kernels_are_charged_to_their_modules(wrap):
    profile, _ = profiled(wrap)
    charged = {(event.kernel, event.module, event.backward) for event in profile.events}
    for stem, module in (("KernelConv", "Sequential.first"), ("KernelLinear", "Sequential.rest.1")):
        assert {backward for kernel, owner, backward in charged if stem in kernel and owner == module} == {False, True}
    assert {owner for kernel, owner, _ in charged if kernel == "KernelConv"} == {"Sequential.first"}
    for by in ("kernel", "module"):
        rows = [line.rsplit(maxsplit=4) for line in profile.table(by).splitlines()[2:]]
        assert sum(int(row[1]) for row in rows) == len(profile.events)
        assert sum(float(row[4][:-1]) for row in rows) == pytest.approx(100, abs=0.05 * len(rows))


def test_a_profile_shows_fusion_and_changes_no_result():
    (eager, eager_loss), (compiled, compiled_loss) = profiled(lambda step: step), profiled(fw.compile)
    assert 0 < len(compiled.events) < len(eager.events)
    assert compiled_loss == pytest.approx(eager_loss, rel=1e-4)


def test_the_trace_has_each_launch_once_and_no_overlap(tmp_path):
    profile, _ = profiled(fw.compile)
    profile.export_chrome_trace(tmp_path / "trace.json")
    spans = [each for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"]
    modules, kernels = ([span for span in spans if span["tid"] == track] for track in (1, 2))
    assert [span["name"] for span in kernels] == [event.kernel for event in profile.events]
    assert "Sequential.first backward" in [span["name"] for span in modules]
    for track in (modules, kernels):
        assert all(one["ts"] + one["dur"] <= other["ts"] for one, other in pairwise(track))
    for kernel in kernels:
        assert any(each["ts"] <= kernel["ts"] <= each["ts"] + each["dur"] - kernel["dur"] for each in modules)


def test_a_profile_ends_with_its_block():
    with pytest.raises(RuntimeError, match="cannot be nested"), fw.profile() as profile, fw.profile():
        pass
    fw.rand(3).exp()
    assert profile.events == []
    with pytest.raises(ValueError, match="'kernel' or by 'module'"):
        profile.table("layer")


def graph_in(path):
    text = path.read_text(encoding="utf-8")
    names = dict(re.findall(r'(n\d+) \[label="([^"\\]*)', text))
    return sorted((names[source], names[target]) for source, target in re.findall(r"(n\d+) -> (n\d+)", text))


def test_a_history_is_drawn_with_each_node_once(tmp_path):
    model = nn.Linear(2, 2, bias=False)
    hidden = model(fw.rand(1, 2))
    fw.draw(hidden.exp() + hidden, tmp_path / "graph.dot", model)
    assert graph_in(tmp_path / "graph.dot") == [
        ("AddBackward", "result"),
        ("ExpBackward", "AddBackward"),
        ("LinearBackward", "AddBackward"),
        ("LinearBackward", "ExpBackward"),
        ("weight", "LinearBackward"),
    ]


def test_a_fused_graph_is_drawn_with_its_data_flow(tmp_path):
    x = fw.rand(8, 16)
    with fw.profile() as profile:
        fw.compile(lambda x: (x.exp() + 1).cumsum(0).cumprod(1))(x)
    fw.draw(profile, tmp_path / "graph.dot")
    assert any("CumSum" in source and "CumProd" in target for source, target in graph_in(tmp_path / "graph.dot"))


@pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")
def test_names_reach_the_picture_as_text(tmp_path):
    model = nn.Sequential(OrderedDict({NAME: nn.Linear(2, 2)}))
    fw.draw(model(fw.rand(1, 2)), tmp_path / "graph.svg", model)
    assert f"{NAME}.weight" in ElementTree.parse(tmp_path / "graph.svg").getroot().itertext()


def test_what_cannot_be_drawn_is_refused(tmp_path, monkeypatch):
    result = fw.rand(2, requires_grad=True).exp()
    with fw.profile() as eager:
        result.exp()
    for source, name, message in ((result, "a.jpg", "must end"), (result.detach(), "a.dot", "no history")):
        with pytest.raises(ValueError, match=message):
            fw.draw(source, tmp_path / name)
    with pytest.raises(ValueError, match="no fused graph"):
        fw.draw(eager, tmp_path / "a.dot")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(FileNotFoundError, match="install graphviz"):
        fw.draw(result, tmp_path / "a.png")
    assert not list(tmp_path.iterdir())
