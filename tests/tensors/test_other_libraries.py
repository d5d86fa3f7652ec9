"""Tensors as they are, in the libraries that people look at their training with."""

import pytest

import framework as fw


def test_float_and_int_refuse_several_elements_with_a_value_error():
    for convert in (float, int):
        with pytest.raises(ValueError, match=r"one element, got shape \(2,\)"):
            convert(fw.ones(2))


def test_matplotlib():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    values = fw.arange(12.0).reshape(4, 3)
    assert [list(line.get_ydata()) for line in axes.plot(fw.arange(4), values)] == values.T.tolist()
    assert list(axes.plot([row.sum() for row in values])[0].get_ydata()) == [3, 12, 21, 30]
    assert axes.imshow(values).get_array().tolist() == values.tolist()
    assert axes.scatter(values[:, 0], values[:, 1], c=values[:, 2]).get_offsets().tolist() == values[:, :2].tolist()
    assert axes.hist(values.flatten(), bins=2)[0].tolist() == [6, 6]
    assert [bar.get_height() for bar in axes.bar(fw.arange(3), values[1])] == [3, 4, 5]


def test_scikit_learn_metrics():
    metrics = pytest.importorskip("sklearn.metrics")
    labels, scores = fw.tensor([0, 0, 1, 1]), fw.tensor([0.1, 0.6, 0.55, 0.9])
    assert metrics.accuracy_score(labels, scores > 0.5) == 0.75
    assert metrics.confusion_matrix(labels, scores.round().long()).tolist() == [[1, 1], [0, 2]]
    assert metrics.roc_auc_score(labels, scores) == 0.75
