"""The affine layer, and the identity."""

from typing import Annotated, Any

from framework import Tensor
from framework import math as M
from framework.registry import Arg
from layers import init
from layers.entries import Bias, Layer, OfType, OnDevice, layer, new_parameter


@layer
class Identity(Layer):
    """Return the input: a stand-in for a layer that is left out."""

    def __init__(
        self,
        *args: Annotated[Any, Arg("Arguments of the layer that this stands in for.")],
        **kwargs: Annotated[Any, Arg("Named arguments of the layer that this stands in for.")],
    ) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


@layer
class Linear(Layer):
    """Map the last axis through a learned matrix and bias: input @ weight.T + bias."""

    def __init__(
        self,
        in_features: Annotated[int, Arg("Size of the input's last axis.", ge=0)],
        out_features: Annotated[int, Arg("Size of the output's last axis.", ge=0)],
        bias: Bias = True,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.register_parameter("bias", new_parameter((out_features,), device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return M.Linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
