"""Named, typed and documented values: what a model takes and gives. They map onto ONNX's ValueInfoProto."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

from framework import dtypes
from framework.dtypes import DType

# ONNX's numbers for element types. A table of our own lets operators use them without importing onnx.
ONNX_CODES = {
    dtypes.float32: 1,
    dtypes.uint8: 2,
    dtypes.int8: 3,
    dtypes.int16: 5,
    dtypes.int32: 6,
    dtypes.int64: 7,
    dtypes.bool_: 9,
    dtypes.float16: 10,
    dtypes.float64: 11,
    dtypes.bfloat16: 16,
}
ONNX_DTYPES = {code: dtype for dtype, code in ONNX_CODES.items()}

Dimension = int | str | None


def _dimension(size: Any) -> Dimension:
    if size is None or (isinstance(size, str) and size):
        return size
    if isinstance(size, bool) or not isinstance(size, Integral | str):
        raise TypeError(f"a dimension is a size, a name or None, got {size!r}")
    if isinstance(size, str) or size < 0:
        raise ValueError(f"a dimension cannot be {size!r}; give a name, or None, for a size that varies")
    return int(size)


@dataclass(frozen=True)
class TensorType:
    """An element type and a shape. A dimension is a size, a name, or None for any size; a shape of None has any rank.

    The denotations are ONNX's optional labels, such as "IMAGE" for the tensor and "DATA_BATCH" for an axis.
    """

    dtype: DType
    shape: Sequence[Dimension] | None
    _: KW_ONLY
    denotation: str = ""
    axis_denotations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, DType):
            raise TypeError(f"TensorType needs a dtype such as fw.float32, got {self.dtype!r}")
        if not isinstance(self.shape, list | tuple | None):
            raise TypeError(f'TensorType needs a shape such as ("batch", 784), got {self.shape!r}')
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(map(_dimension, self.shape)))
        if len(self.axis_denotations) not in (0, len(self.shape or ())):
            raise ValueError(f"{self} needs a denotation for every axis or for none, got {self.axis_denotations}")

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.dtype.name}[{', '.join(sizes)}]"


@dataclass(frozen=True)
class ValueInfo:
    """An input or output of a model. The doc string is Markdown; `metadata` holds pairs of a key and a value."""

    name: str
    type: TensorType
    doc_string: str = ""
    _: KW_ONLY
    metadata: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.doc_string, str):
            raise TypeError(f"a ValueInfo's name and doc string are text, got {self.name!r} and {self.doc_string!r}")
        if not self.name:
            raise ValueError("a ValueInfo needs a name, got an empty one")
        if not isinstance(self.type, TensorType):
            raise TypeError(f"ValueInfo {self.name!r} needs a TensorType(dtype, shape) as its type, got {self.type!r}")

    def __str__(self) -> str:
        return f"'{self.name}' of type {self.type}" + (f" ({self.doc_string})" if self.doc_string else "")

    def check(self, tensor: Any, sizes: dict[str, int]) -> None:
        """Raise unless `tensor` has this type. `sizes` collects the named dimensions, which all values share."""
        if not isinstance(getattr(tensor, "dtype", None), DType):
            raise TypeError(f"expected a Tensor for {self}, got {type(tensor).__name__}; convert it with fw.tensor()")
        if tensor.dtype is not self.type.dtype:
            raise TypeError(f"expected {self}, got a tensor of {tensor.dtype.name}; convert it with .to()")
        wanted, shape = self.type.shape, tuple(tensor.shape)
        if wanted is None:
            return
        if len(wanted) != len(shape) or any(type(a) is int and a != b for a, b in zip(wanted, shape, strict=True)):
            raise ValueError(f"expected {self}, got shape {shape}")
        for name, size in zip(wanted, shape, strict=True):
            if isinstance(name, str) and sizes.setdefault(name, size) != size:
                raise ValueError(f"expected {self}, got shape {shape}, but '{name}' is {sizes[name]} elsewhere")

    def to_proto(self) -> Any:
        """This value as an `onnx.ValueInfoProto`."""
        from onnx import helper

        code, labels = ONNX_CODES[self.type.dtype], list(self.type.axis_denotations) or None
        proto = helper.make_tensor_value_info(self.name, code, self.type.shape, self.doc_string, labels)
        for dim in proto.type.tensor_type.shape.dim:
            if not dim.denotation:
                dim.ClearField("denotation")
        if self.type.denotation:
            proto.type.denotation = self.type.denotation
        for key, value in self.metadata:
            proto.metadata_props.add(key=key, value=value)
        return proto

    @classmethod
    def from_proto(cls, proto: Any) -> ValueInfo:
        """The value that an `onnx.ValueInfoProto` describes."""
        from onnx import helper

        tensor = proto.type.tensor_type
        if tensor.elem_type not in ONNX_DTYPES:
            kind = proto.type.WhichOneof("value") or "no type"
            found = helper.tensor_dtype_to_string(tensor.elem_type) if tensor.elem_type else kind
            raise TypeError(f"'{proto.name}' must be a tensor of one of {', '.join(dtypes.BY_NAME)}; it has {found}")
        dims = tensor.shape.dim
        # Some exporters write -1 for a size that varies.
        sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]
        labels = tuple(dim.denotation for dim in dims)
        described = TensorType(
            ONNX_DTYPES[tensor.elem_type],
            [dim.dim_param or size for dim, size in zip(dims, sizes, strict=True)]
            if tensor.HasField("shape")
            else None,
            denotation=proto.type.denotation,
            axis_denotations=labels if any(labels) else (),
        )
        metadata = tuple((entry.key, entry.value) for entry in proto.metadata_props)
        return cls(proto.name, described, proto.doc_string, metadata=metadata)
