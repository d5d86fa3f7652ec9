"""Gradients: the backward pass, grad modes, custom functions, and checks against finite differences."""

from framework.autograd.anomaly import AnomalyError, detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from framework.autograd.checks import GradcheckError, gradcheck, gradgradcheck
from framework.autograd.derivatives import Variable, backward, grad
from framework.autograd.function import Function, FunctionCtx
from framework.autograd.grad_mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled

__all__ = [
    "AnomalyError", "Function", "FunctionCtx", "GradcheckError", "Variable", "backward", "detect_anomaly",
    "enable_grad", "grad", "gradcheck", "gradgradcheck", "inference_mode", "is_anomaly_enabled", "is_grad_enabled",
    "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip
