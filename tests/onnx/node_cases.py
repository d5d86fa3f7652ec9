"""ONNX's own node tests. As a script it runs them all, and rewrites the results in docs/onnx.md."""

import re
import sys
import textwrap
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from framework.onnx import UnsupportedError, backend
from framework.onnx.operators.entries import OPERATORS
from framework.onnx.validation import all_nodes

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
LEAST_SHARE = 0.75
_TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
ELEMENT_TYPES = {getattr(onnx.TensorProto, name) for name in _TYPES.split()}


@cache
def cases():
    """Those with only default-domain operators, on bool, integer and 16- to 64-bit float tensors."""
    with warnings.catch_warnings(action="ignore"):  # Making the expected values overflows on purpose.
        found = load_model_tests(kind="node")
    return [
        case
        for case in sorted(found, key=lambda case: case.name)
        if all(node.domain in ("", "ai.onnx") for node in all_nodes(case.model.graph))
        and all(
            x.type.tensor_type.elem_type in ELEMENT_TYPES for x in [*case.model.graph.input, *case.model.graph.output]
        )
    ]


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def passes(case):
    """True for the right answer and False for a refusal. Anything else raises."""
    for inputs, expected in case.data_sets:
        try:
            found = backend.prepare(case.model).run([_array(each) for each in inputs])
        except UnsupportedError:
            return False
        for got, wanted in zip(found, map(_array, expected), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(got, wanted)
            else:
                rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol  # as ONNX's runner does
                np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=rtol, atol=case.atol)
    return True


def report(passed, refused):
    """The results as Markdown. An operator counts as working if a case of it alone passes."""

    def by_operator(some):
        return Counter(case.model.graph.node[0].op_type for case in some if len(case.model.graph.node) == 1)

    def paragraph(title, names):
        return textwrap.fill(f"**{title}:** {', '.join(sorted(names))}.", 120)

    working, failing = by_operator(passed), by_operator(refused)
    standard = {each.name for each in onnx.defs.get_all_schemas() if each.domain == "" and not each.deprecated}
    partly = [f"{name} ({count} of {count + working[name]})" for name, count in failing.items() if name in working]
    total = len(passed) + len(refused)
    return "\n\n".join(
        [
            f"With onnx {onnx.__version__}, **{len(passed):,} of {total:,} cases pass ({len(passed) / total:.1%})**. "
            f"The other {len(refused)} are refused, and none gives a wrong answer.",
            paragraph("Run through ONNX's own definition", set(working) - {"Constant", *OPERATORS.names()}),
            paragraph("Some cases refused, for an unsigned type or an option", partly),
            paragraph("Unsupported", standard - set(working) - set(OPERATORS.names())),
        ]
    )


def main():
    passed, refused, wrong = [], [], 0
    for case in cases():
        try:
            (passed if passes(case) else refused).append(case)
        except Exception as error:
            wrong += 1
            print(f"{case.name}: {error!r:.400}", flush=True)
    if wrong or len(passed) < LEAST_SHARE * len(cases()):
        sys.exit(f"{len(passed)} cases pass, {len(refused)} are refused and {wrong} go wrong")
    results = report(passed, refused)
    page = re.sub(r"(?s)(<!-- results -->\n).*(\n<!-- end -->)", rf"\g<1>{results}\g<2>", PAGE.read_text("utf-8"))
    PAGE.write_text(page, "utf-8")
    print(results)


if __name__ == "__main__":
    main()
