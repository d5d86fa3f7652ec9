"""The backend interface, and ONNX's node tests through it. `make onnx` runs them all."""

import random

import numpy as np
from onnx import helper

from framework.onnx import backend
from tests.onnx import node_cases
from tests.onnx.runtime import parsed, real

OTHERS = 250


def test_a_case_of_every_operator_and_a_seeded_sample_of_the_rest():
    cases = random.Random(0).sample(node_cases.cases(), len(node_cases.cases()))
    single = {case.model.graph.node[0].op_type: case for case in cases if len(case.model.graph.node) == 1}
    passed = {}
    for case in [*single.values(), *cases[:OTHERS]]:
        try:
            passed[case.name] = node_cases.passes(case)
        except Exception as error:
            error.add_note(case.name)
            raise
    assert np.mean([passed[case.name] for case in cases[:OTHERS]]) >= node_cases.LEAST_SHARE


def test_inputs_and_outputs_go_by_position_or_by_name():
    model, a, b = parsed("g (float[2] a, float[2] b) => (float[2] c) { c = Sub(a, b) }"), real(2), real(2)
    np.testing.assert_array_equal(backend.prepare(model).run({"b": b, "a": a})["c"], a - b)
    np.testing.assert_array_equal(backend.run_model(model, [a, b])[0], a - b)
    np.testing.assert_array_equal(backend.run_node(helper.make_node("Sub", ["a", "b"], ["c"]), [a, b])[0], a - b)


def test_says_what_it_supports():
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert backend.is_compatible(parsed("g (float[2, 2] a) => (float[2, 2] b) { b = Relu(a) }"))
    assert not backend.is_compatible(parsed("g (float[2, 2] a) => (float b) { b = Det(a) }"))
