"""The four passes of a batch normalization, which share one state."""

from typing import Any, overload

from .._core.batches import MPSImageBatch
from .._core.image import MPSImage
from .._ffi.arguments import instance
from .._ffi.library import ffi, lib
from .._ffi.object import Property
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from .._nn.neuron import MPSNNNeuronDescriptor
from .._nn.normalization import MPSCNNBatchNormalizationState, MPSCNNNormalizationMeanAndVarianceState
from .._nn.normalization_source import MPSCNNBatchNormalizationDataSource
from .._nn.source_bridge import AnyLayer
from .encoding import Images
from .gradient import MPSCNNGradientKernel
from .normalization import NormalizationKernel
from .unary import MPSCNNKernel
from .weights import SourceProperty


def _fused(where: str, descriptor: object) -> tuple[dict[str, object], object]:
    """The extras of an mpsnn_image_kernel, and the memory that they point to."""
    if descriptor is None:
        return {}, None
    struct = ffi.new("mpsnn_neuron *")
    slopes = instance(where, "fused_neuron_descriptor", descriptor, MPSNNNeuronDescriptor)._fill(struct)
    return {"fused_neuron": struct[0]}, slopes


class MPSCNNBatchNormalization(NormalizationKernel):
    """Normalizes each channel, by the statistics in a state, or else by those of its data source."""

    _repr_names = ("number_of_feature_channels", "epsilon")

    data_source: Property[MPSCNNBatchNormalizationDataSource | None] = SourceProperty()
    number_of_feature_channels = Property(int, "Channels of the source.")

    def __init__(
        self,
        device: MTLDevice,
        data_source: MPSCNNBatchNormalizationDataSource | AnyLayer,
        fused_neuron_descriptor: MPSNNNeuronDescriptor | None = None,
    ) -> None:
        """It loads the values now. Mirrors ``initWithDevice:dataSource:``, also with ``fusedNeuronDescriptor:``."""
        extras, _keep_alive = _fused(self._name, fused_neuron_descriptor)
        self._make_normalization(device, data_source, MPSCNNBatchNormalizationDataSource, extras)

    @overload  # type: ignore[override]
    def encode(self, command_buffer: MTLCommandBuffer, source_image: MPSImage) -> MPSImage: ...
    @overload
    def encode(self, command_buffer: MTLCommandBuffer, source_image: MPSImage, destination_image: MPSImage) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        batch_normalization_state: MPSCNNBatchNormalizationState,
        destination_image: MPSImage,
    ) -> None: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """As any kernel's, or with the state that MPSCNNBatchNormalizationStatistics has filled.

        Mirrors ``encodeToCommandBuffer:sourceImage:batchNormalizationState:destinationImage:``.
        """
        return self._run_encode("encode", command_buffer, args, kwargs)

    @overload  # type: ignore[override]
    def encode_batch(self, command_buffer: MTLCommandBuffer, source_images: Images) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_images: Images, destination_images: Images
    ) -> None: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        batch_normalization_state: MPSCNNBatchNormalizationState,
        destination_images: Images,
    ) -> None: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """The same for a batch, with one state for all.

        Mirrors ``encodeBatchToCommandBuffer:sourceImages:batchNormalizationState:destinationImages:``.
        """
        return self._run_encode("encode_batch", command_buffer, args, kwargs)

    def reload_mean_and_variance_from_data_source(self) -> None:
        """Wait for its committed work, then load both again. Mirrors ``reloadMeanAndVarianceFromDataSource``."""
        self._reload_pair(lib.MPSNN_MEAN_AND_VARIANCE)

    def reload_mean_and_variance(
        self, command_buffer: MTLCommandBuffer, mean_and_variance_state: MPSCNNNormalizationMeanAndVarianceState
    ) -> None:
        """Encode the copy of new stored statistics into it.

        Mirrors ``reloadMeanAndVarianceWithCommandBuffer:meanAndVarianceState:``.
        """
        state = ("mean_and_variance_state", mean_and_variance_state, MPSCNNNormalizationMeanAndVarianceState)
        self._import_pair("reload_mean_and_variance", lib.MPSNN_MEAN_AND_VARIANCE, command_buffer, *state)


class MPSCNNBatchNormalizationStatistics(MPSCNNKernel):
    """Finds the mean and the variance of each channel of a batch."""

    def encode_batch(  # type: ignore[override]
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        batch_normalization_state: MPSCNNBatchNormalizationState,
    ) -> None:
        """Add a batch, or a part of one, to the state's statistics.

        Mirrors ``encodeBatchToCommandBuffer:sourceImages:batchNormalizationState:``.
        """
        self._run_single_overload("encode_batch", command_buffer, source_images, batch_normalization_state)


class _Gradient(MPSCNNGradientKernel):
    def __init__(self, device: MTLDevice, fused_neuron_descriptor: MPSNNNeuronDescriptor | None = None) -> None:
        """The neuron must be the forward kernel's. Mirrors ``initWithDevice:fusedNeuronDescriptor:``."""
        extras, _keep_alive = _fused(self._name, fused_neuron_descriptor)
        self._make_kernel(device, extras=extras)


class MPSCNNBatchNormalizationStatisticsGradient(_Gradient):
    """Finds the gradients of gamma and beta, which MPSCNNBatchNormalizationGradient then needs."""

    def encode_batch(  # type: ignore[override]
        self,
        command_buffer: MTLCommandBuffer,
        source_gradients: Images,
        source_images: Images,
        batch_normalization_state: MPSCNNBatchNormalizationState,
    ) -> None:
        """Add a batch, or a part of one, to the state's gradients.

        Mirrors ``encodeBatchToCommandBuffer:sourceGradients:sourceImages:batchNormalizationState:``.
        """
        self._run_single_overload(
            "encode_batch", command_buffer, source_gradients, source_images, batch_normalization_state
        )


class MPSCNNBatchNormalizationGradient(_Gradient):
    """Gives the gradient of a batch normalization's source."""

    @overload  # type: ignore[override]
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradient: MPSImage,
        source_image: MPSImage,
        batch_normalization_state: MPSCNNBatchNormalizationState,
    ) -> MPSImage: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradient: MPSImage,
        source_image: MPSImage,
        batch_normalization_state: MPSCNNBatchNormalizationState,
        destination_gradient: MPSImage,
    ) -> None: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Encode it into a given image or a new one, once the state has the whole batch's gradients.

        Mirrors ``encodeToCommandBuffer:sourceGradient:sourceImage:batchNormalizationState:…``.
        """
        return self._run_encode("encode", command_buffer, args, kwargs)

    @overload  # type: ignore[override]
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradients: Images,
        source_images: Images,
        batch_normalization_state: MPSCNNBatchNormalizationState,
    ) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradients: Images,
        source_images: Images,
        batch_normalization_state: MPSCNNBatchNormalizationState,
        destination_gradients: Images,
    ) -> None: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """The same for a batch, with one state for all.

        Mirrors ``encodeBatchToCommandBuffer:sourceGradients:sourceImages:batchNormalizationState:…``.
        """
        return self._run_encode("encode_batch", command_buffer, args, kwargs)
