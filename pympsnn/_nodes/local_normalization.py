"""Local response normalization nodes. A spatial window is square, and reads zeros beyond the edge."""

from typing import ClassVar

from .._ffi.arguments import integer
from .._ffi.library import lib
from .._ffi.object import Property
from .base import MPSNNFilterNode, MPSNNGradientFilterNode
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode

_KERNEL_SIZE = 5  # assumed to be Apple's default; `conform --only graph-12` checks it on a Mac
_WIDTH = lib.MPSNN_PROPERTY_KERNEL_WIDTH


def local_defaults(kind: int | None, width: int, height: int, alpha: float = 1) -> dict[str, object]:
    beta, delta = (0.5, 1 / 1024) if kind == lib.MPSNN_LOCAL_CONTRAST else (5, 1)
    sizes = {"kernel_width": width, "kernel_height": height}
    return {"local": sizes | {"alpha": alpha, "beta": beta, "delta": delta, "p0": 1, "pm": 0, "ps": 1}}


class LocalNormalizationProperties:
    _repr_names: ClassVar[tuple[str, ...]] = ("alpha", "beta", "delta")

    alpha = Property(float, "The factor for the window's mean square or variance.", writable=True)
    beta = Property(float, "The exponent of the divisor.", writable=True)
    delta = Property(float, "The constant inside the divisor; PyTorch's k.", writable=True)


class LocalContrastProperties:
    p0 = Property(float, "The factor for the mean that is subtracted.", writable=True)
    pm = Property(float, "A constant that is added to the result.", writable=True)
    ps = Property(float, "The factor for the normalized value.", writable=True)


class _Square:
    _repr_names: ClassVar[tuple[str, ...]] = (
        "kernel_width",
        "kernel_height",
        *LocalNormalizationProperties._repr_names,
    )

    kernel_width = Property(int, "The window's width.", writable=True)
    kernel_height = Property(int, "The window's height. A graph requires it to equal the width.", writable=True)


class MPSCNNNormalizationNode(LocalNormalizationProperties, MPSNNFilterNode):
    """The base of the local normalizations: `x / (delta + alpha * s) ** beta`, where `s` depends on the subclass."""

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make(source, _KERNEL_SIZE)

    def _make(self, source: object, kernel_size: object) -> None:
        size = integer(self._name, "kernel_size", kernel_size)
        self._make_node({"source": source}, local_defaults(self._kind, size, size))


class _Sized(MPSCNNNormalizationNode):
    def __init__(self, source: MPSNNImageNode, kernel_size: int = _KERNEL_SIZE) -> None:
        """Mirrors ``initWithSource:kernelSize:`` and ``initWithSource:``."""
        self._make(source, kernel_size)


class MPSCNNCrossChannelNormalizationNode(_Sized):
    """`x / (delta + alpha * s) ** beta`, where `s` is the mean square of nearby channels. Beta defaults to 5."""

    _repr_names = ("kernel_size_in_feature_channels", *LocalNormalizationProperties._repr_names)

    kernel_size_in_feature_channels = Property(int, "The window's size in channels.", writable=True, id=_WIDTH)


class MPSCNNSpatialNormalizationNode(_Square, _Sized):
    """`x / (delta + alpha * s) ** beta`, where `s` is the mean square of nearby pixels. Beta defaults to 5."""


class MPSCNNLocalContrastNormalizationNode(_Square, LocalContrastProperties, _Sized):
    """`pm + ps * (x - p0 * mean) / (delta + alpha * variance) ** beta`, over the neighbouring pixels."""


class _Gradient(MPSNNGradientFilterNode):
    def _make(self, source_gradient: object, source_image: object, state: object, width: int, height: int) -> None:
        parameters = self._forward_parameters(state, local_defaults(self._kind, width, height))
        parameters.local.kernel_width, parameters.local.kernel_height = width, height
        self._make_gradient(source_gradient, source_image, state, parameters)


class _SizedGradient(_Gradient):
    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode,
        kernel_size: int,
    ) -> None:
        """The other settings are copied from the forward node.

        Mirrors ``initWithSourceGradient:sourceImage:gradientState:kernelSize:``.
        """
        size = integer(self._name, "kernel_size", kernel_size)
        self._make(source_gradient, source_image, gradient_state, size, size)


class MPSCNNCrossChannelNormalizationGradientNode(_SizedGradient):
    """The gradient of a cross-channel normalization."""

    kernel_size = Property(int, "The window's size in channels.", id=_WIDTH)


class MPSCNNSpatialNormalizationGradientNode(_Square, LocalNormalizationProperties, _SizedGradient):
    """The gradient of a spatial normalization."""


class MPSCNNLocalContrastNormalizationGradientNode(LocalContrastProperties, LocalNormalizationProperties, _Gradient):
    """The gradient of a local contrast normalization."""

    kernel_width = Property(int, "The window's width.")
    kernel_height = Property(int, "The window's height.")

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode,
        kernel_width: int,
        kernel_height: int,
    ) -> None:
        """The other settings are copied from the forward node.

        Mirrors ``initWithSourceGradient:sourceImage:gradientState:kernelWidth:kernelHeight:``.
        """
        sizes = integer(self._name, "kernel_width", kernel_width), integer(self._name, "kernel_height", kernel_height)
        self._make(source_gradient, source_image, gradient_state, *sizes)
