"""ValueInfo and TensorType: their checks, and the way to and from ONNX."""

import subprocess
import sys

import onnx
import pytest
from onnx import helper

import framework as fw
from framework.dtypes import BY_NAME

DOC = "Pixels in `[0, 1]`.\n\n| größe | 画像 |\n"


@pytest.mark.parametrize("shape", [("batch", 3, None, 0), (), None])
@pytest.mark.parametrize("name", BY_NAME)
def test_maps_to_the_proto_that_onnx_makes(name, shape):
    info = fw.ValueInfo("image", fw.TensorType(BY_NAME[name], shape), DOC)
    proto = helper.make_tensor_value_info("image", helper.np_dtype_to_tensor_dtype(BY_NAME[name].numpy), shape, DOC)
    assert info.to_proto() == proto
    assert fw.ValueInfo.from_proto(proto) == info


def test_denotations_and_metadata_survive():
    proto = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 3])
    proto.type.denotation, proto.type.tensor_type.shape.dim[0].denotation = "IMAGE", "DATA_BATCH"
    proto.metadata_props.add(key="unit", value="metres")
    assert fw.ValueInfo.from_proto(proto).to_proto() == proto


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fw.ValueInfo("x"), "type"),
        (lambda: fw.ValueInfo("", fw.TensorType(fw.float32, ())), "needs a name"),
        (lambda: fw.ValueInfo("x", fw.float32), "needs a TensorType"),
        (lambda: fw.TensorType("float32", ()), "dtype such as"),
        (lambda: fw.TensorType(fw.float32, "batch"), "shape such as"),
        (lambda: fw.TensorType(fw.float32, [-1]), "cannot be -1"),
        (lambda: fw.TensorType(fw.float32, [2.0]), "a size, a name or None"),
        (lambda: fw.ValueInfo.from_proto(helper.make_empty_tensor_value_info("x")), "no type"),
    ],
)
def test_bad_descriptions_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_onnx_is_imported_only_when_needed():
    script = """
import sys
import framework as fw
assert "framework.onnx" not in sys.modules
sys.modules["onnx"] = None
assert fw.onnx.Host and "Conv" in fw.Registry.get("onnx")
try:
    fw.onnx.load
except ImportError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'fusegrad[onnx]'" in result.stdout, result.stderr
