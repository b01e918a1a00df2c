"""Gram matrix nodes."""

import abc

from .._core.image import MPSImage
from .._ffi.arguments import real
from .._ffi.object import Property
from .._ffi.repr import UserProtocol
from .base import MPSNNFilterNode, MPSNNGradientFilterNode
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode
from .scalar_callback import CallbackProperty


class MPSNNGramMatrixCallback(UserProtocol, abc.ABC):
    """Chooses a Gram matrix's alpha from the sizes at hand. Subclass it."""

    @abc.abstractmethod
    def alpha(self, source_image: MPSImage, destination_image: MPSImage) -> float:
        """Called once in each encode, with images whose sizes alone can be read.

        Mirrors ``alphaForSourceImage:destinationImage:``.
        """


class _Gram(MPSNNFilterNode):
    _callback_name = "property_call_back"
    _repr_names = ("alpha",)

    alpha = Property(float, "The factor on each sum.")


class MPSNNGramMatrixCalculationNode(_Gram):
    """For C channels, C x 1 pixels of C channels: the sum over all pixels of each product of two channels."""

    property_call_back = CallbackProperty[MPSNNGramMatrixCallback | None](
        MPSNNGramMatrixCallback, "alpha", "What replaces alpha at each encode, or None."
    )

    def __init__(self, source: MPSNNImageNode, alpha: float = 1.0) -> None:
        """Mirrors ``initWithSource:alpha:`` and ``initWithSource:``."""
        self._make_node({"source": source}, {"alpha": real(self._name, "alpha", alpha)})


class MPSNNGramMatrixCalculationGradientNode(_Gram, MPSNNGradientFilterNode):
    """The gradient of a Gram matrix."""

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode,
        alpha: float | None = None,
    ) -> None:
        """The forward node's alpha comes with the state, and is used whatever `alpha` says.

        Mirrors ``initWithSourceGradient:sourceImage:gradientState:alpha:`` and the shorter form.
        """
        parameters = self._forward_parameters(gradient_state, {"alpha": 1})
        if alpha is not None:
            parameters.alpha = real(self._name, "alpha", alpha)
        self._make_gradient(source_gradient, source_image, gradient_state, parameters)
