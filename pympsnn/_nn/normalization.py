"""The states of batch, instance and group normalization. Each buffer has one float32 for each channel."""

from typing import TYPE_CHECKING, ClassVar, Self

from .._core.batches import MPSStateBatch
from .._core.state import MPSNNGradientState, MPSState
from .._ffi.arguments import MaybeNone, integer, require_readable_as
from .._ffi.library import check, lib
from .._ffi.object import Property, commands_handle, get_object, handle_of, wrap_result
from .._metal.buffer import MTLBuffer
from .._metal.commands import MTLCommandBuffer

if TYPE_CHECKING:
    from .._kernels.batch_normalization import MPSCNNBatchNormalization
    from .._kernels.normalization import MPSCNNGroupNormalization, MPSCNNInstanceNormalization

_KERNEL = lib.MPSNN_PROPERTY_KERNEL


class _BufferPair(MPSState):
    """A state that holds two buffers: gamma and beta, or mean and variance."""

    _pair: ClassVar[int]

    def _make(self, **buffers: object) -> None:
        for name, buffer in buffers.items():
            require_readable_as(self._name, name, buffer, "float32")
        handles = (handle_of(self._name, name, buffer, "MTLBuffer") for name, buffer in buffers.items())
        self._create(lib.mpsnn_normalization_state_wrap, self._pair, *handles)

    @classmethod
    def temporary_state(cls, command_buffer: MTLCommandBuffer, number_of_feature_channels: int) -> Self:  # type: ignore[override]
        """Create a temporary state. Mirrors ``temporaryStateWithCommandBuffer:numberOfFeatureChannels:``."""
        where = f"{cls.__name__}.temporary_state"
        owner = commands_handle(where, command_buffer)
        channels = integer(where, "number_of_feature_channels", number_of_feature_channels)
        return wrap_result(lib.mpsnn_normalization_state_create, cls._pair, owner, channels, kind=cls)


class MPSCNNNormalizationGammaAndBetaState(_BufferPair):
    """New values of gamma (the scale) and beta (the shift) for a normalization."""

    _pair = lib.MPSNN_GAMMA_AND_BETA

    gamma: Property[MTLBuffer] = Property(None, "The scales.")
    beta: Property[MTLBuffer] = Property(None, "The shifts.")

    def __init__(self, gamma: MTLBuffer, beta: MTLBuffer) -> None:
        """Use the buffers without copying them. Mirrors ``initWithGamma:beta:``."""
        self._make(gamma=gamma, beta=beta)


class MPSCNNNormalizationMeanAndVarianceState(_BufferPair):
    """New stored statistics for a batch normalization."""

    _pair = lib.MPSNN_MEAN_AND_VARIANCE

    mean: Property[MTLBuffer] = Property(None, "The means.")
    variance: Property[MTLBuffer] = Property(None, "The variances.")

    def __init__(self, mean: MTLBuffer, variance: MTLBuffer) -> None:
        """Use the buffers without copying them. Mirrors ``initWithMean:variance:``."""
        self._make(mean=mean, variance=variance)


class MPSCNNBatchNormalizationState(MPSNNGradientState):
    """A batch's statistics, and the gradients of gamma and beta summed over the batch."""

    batch_normalization: "Property[MPSCNNBatchNormalization]" = Property(None, "The layer's kernel.", id=_KERNEL)

    def _buffer(self, property_id: int) -> MTLBuffer | None:
        buffer: MTLBuffer | None = get_object(self._handle, property_id, MTLBuffer)
        return buffer

    def reset(self) -> None:
        """Clear the statistics and the gradients. Mirrors ``reset``."""
        check(lib.mpsnn_normalization_state_reset(self._handle))

    def gamma(self) -> MTLBuffer | MaybeNone:
        """The scales that the layer used. Mirrors ``gamma``."""
        return self._buffer(lib.MPSNN_PROPERTY_GAMMA)

    def beta(self) -> MTLBuffer | MaybeNone:
        """The shifts that the layer used. Mirrors ``beta``."""
        return self._buffer(lib.MPSNN_PROPERTY_BETA)

    def mean(self) -> MTLBuffer | MaybeNone:
        """The means that the layer used. Mirrors ``mean``."""
        return self._buffer(lib.MPSNN_PROPERTY_MEAN)

    def variance(self) -> MTLBuffer | MaybeNone:
        """The variances that the layer used. A batch's variance divides by N, not N - 1. Mirrors ``variance``."""
        return self._buffer(lib.MPSNN_PROPERTY_VARIANCE)

    def gradient_for_gamma(self) -> MTLBuffer | MaybeNone:
        """The gradient of the scales, or None before a gradient pass. Mirrors ``gradientForGamma``."""
        return self._buffer(lib.MPSNN_PROPERTY_GRADIENT_FOR_GAMMA)

    def gradient_for_beta(self) -> MTLBuffer | MaybeNone:
        """The gradient of the shifts, or None before a gradient pass. Mirrors ``gradientForBeta``."""
        return self._buffer(lib.MPSNN_PROPERTY_GRADIENT_FOR_BETA)


class _PerImageState(MPSNNGradientState):
    gamma: Property[MTLBuffer | MaybeNone] = Property(None, "The scales that the layer used.")
    beta: Property[MTLBuffer | MaybeNone] = Property(None, "The shifts that the layer used.")
    gradient_for_gamma: Property[MTLBuffer] = Property(None, "This image's share of the gradient of gamma.")
    gradient_for_beta: Property[MTLBuffer] = Property(None, "This image's share of the gradient of beta.")


class MPSCNNInstanceNormalizationGradientState(_PerImageState):
    """One image's gradients. Your update must sum them over the batch."""

    instance_normalization: "Property[MPSCNNInstanceNormalization]" = Property(None, "The layer's kernel.", id=_KERNEL)


class MPSCNNGroupNormalizationGradientState(_PerImageState):
    """One image's gradients. Your update must sum them over the batch."""

    group_normalization: "Property[MPSCNNGroupNormalization]" = Property(None, "The layer's kernel.", id=_KERNEL)


class MPSCNNInstanceNormalizationGradientStateBatch(MPSStateBatch[MPSCNNInstanceNormalizationGradientState]):
    """A state for each image. Mirrors ``MPSCNNInstanceNormalizationGradientStateBatch``."""

    _element = "MPSCNNInstanceNormalizationGradientState"


class MPSCNNGroupNormalizationGradientStateBatch(MPSStateBatch[MPSCNNGroupNormalizationGradientState]):
    """A state for each image. Mirrors ``MPSCNNGroupNormalizationGradientStateBatch``."""

    _element = "MPSCNNGroupNormalizationGradientState"
