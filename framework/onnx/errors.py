"""The ways in which an exchange of models is refused."""


class ExportError(RuntimeError):
    """No ONNX graph would do what the model does."""


class InvalidModelError(ValueError):
    """The file is not a whole and consistent ONNX model."""


class UnsupportedError(NotImplementedError):
    """The model is valid, but needs an operator, an option or a type that is missing here."""
