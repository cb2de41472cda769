"""Every error that anygpu raises on purpose, under onnxruntime's names."""


class AnyGpuError(Exception):
    """The base of all anygpu errors."""


class Fail(AnyGpuError):
    """The session cannot do what its options ask."""


class InvalidArgument(AnyGpuError):
    """A feed, an option, or what reached a node is not valid."""


class InvalidGraph(AnyGpuError):
    """The model breaks a rule of ONNX."""


class InvalidProtobuf(AnyGpuError):
    """The file is not an ONNX model."""


class NoSuchFile(AnyGpuError):
    """The model or its external data is missing."""


class Unsupported(AnyGpuError):
    """The model is valid, but anygpu cannot run it."""


class EPFail(AnyGpuError):
    """A provider has no device, lost it, or ran out of its memory."""


# onnxruntime's other names
NotImplemented = Unsupported
RuntimeException = AnyGpuError


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidArgument(message)


def located(error: AnyGpuError, place: str, details: str = "") -> AnyGpuError:
    """The same error, with a message that starts with its place."""
    return type(error)((str(error) if str(error).startswith(place) else f"{place}: {error}") + details)
