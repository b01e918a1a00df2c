"""Convolutions and fully connected layers, with real weights or with bits."""

from typing import overload

from .._ffi.arguments import Bytes, bind, instance, member
from .._ffi.library import check, ffi, lib
from .._ffi.object import Property, wrap_result
from .._metal.device import MTLDevice
from .._nn.convolution import MPSCNNConvolutionDescriptor, MPSCNNConvolutionGradientStateBatch
from .._nn.data_source import MPSCNNConvolutionDataSource, bridge_to, fill_weights
from .._nn.neuron import MPSNNNeuronDescriptor, descriptor_of
from .._nn.source_bridge import AnyLayer, NativeSource
from .._nodes.convolution import binary_settings
from ..enums import (
    MPSCNNBinaryConvolutionFlags,
    MPSCNNBinaryConvolutionType,
    MPSCNNConvolutionFlags,
    MPSCNNConvolutionGradientOption,
    MPSCNNNeuronType,
    MPSDataType,
)
from ..errors import MPSValueError
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel
from .weights import ConvolutionBase, ForwardConvolution, KernelWithWeights

_FROM_ARRAYS = ("convolution_descriptor", "kernel_weights", "bias_terms", "flags")


class MPSCNNConvolution(ForwardConvolution, MPSCNNKernel):
    """A cross-correlation with biases."""

    _state_batch = MPSCNNConvolutionGradientStateBatch

    sub_pixel_scale_factor = Property(int, "The side of the block that each pixel's channels are spread over.")
    channel_multiplier = Property(int, "The outputs for each input of a depthwise layer, which is 1; else 0.")

    @overload
    def __init__(self, device: MTLDevice, weights: MPSCNNConvolutionDataSource | AnyLayer) -> None: ...
    @overload
    def __init__(
        self,
        device: MTLDevice,
        convolution_descriptor: MPSCNNConvolutionDescriptor,
        kernel_weights: Bytes,
        bias_terms: Bytes | None = None,
        flags: MPSCNNConvolutionFlags = MPSCNNConvolutionFlags.NONE,
    ) -> None: ...
    def __init__(self, device: MTLDevice, *args: object, **kwargs: object) -> None:
        """Copy the weights now, from a data source or from float32 arrays, whose weights are rounded to float16.

        Mirrors ``initWithDevice:weights:`` and ``initWithDevice:convolutionDescriptor:kernelWeights:biasTerms:flags:``.
        """
        where = self._name
        if not (kwargs.keys() & _FROM_ARRAYS or len(args) > 1):
            super().__init__(device, bind(where, args, ("weights",), kwargs)["weights"])
            return
        descriptor, weights, biases, flags = bind(where, args, _FROM_ARRAYS, kwargs).values()
        if flags is not None and member(where, "flags", flags, MPSCNNConvolutionFlags):
            raise MPSValueError(f"{where}: flags is {int(flags)}; it must be MPSCNNConvolutionFlags.NONE")
        instance(where, "convolution_descriptor", descriptor, MPSCNNConvolutionDescriptor)
        struct = ffi.new("mpsnn_weights *", {"data_type": MPSDataType.FLOAT32})
        _keep_alive = fill_weights(where, struct, descriptor, {"kernel_weights": weights, "bias_terms": biases})
        source = wrap_result(lib.mpsnn_data_source_create, struct, ffi.NULL, kind=NativeSource)
        self._make_kernel(device, weights=source._handle)

    @property
    def fused_neuron_descriptor(self) -> MPSNNNeuronDescriptor | None:
        """What it applies after the bias, if anything. Mirrors ``fusedNeuronDescriptor``."""
        struct = ffi.new("mpsnn_neuron *")
        check(lib.mpsnn_kernel_get_neuron(self._handle, struct))
        return None if struct.type == MPSCNNNeuronType.NONE else descriptor_of(struct)


class MPSCNNFullyConnected(MPSCNNConvolution):
    """A convolution whose kernel is as large as its source, so that it flattens rows, columns, then channels."""


class ConvolutionGradientBase(ConvolutionBase, MPSCNNGradientKernel):
    _repr_names = ("source_image_feature_channels", "source_gradient_feature_channels", "gradient_option")

    source_gradient_feature_channels = Property(
        int, "Channels of the forward result.", id=lib.MPSNN_PROPERTY_OUTPUT_FEATURE_CHANNELS
    )
    source_image_feature_channels = Property(
        int, "Channels of the forward source.", id=lib.MPSNN_PROPERTY_INPUT_FEATURE_CHANNELS
    )
    gradient_option = Property(
        MPSCNNConvolutionGradientOption,
        "Whether it computes the source's gradient, the weights', or both as at first.",
        writable=True,
    )


class MPSCNNConvolutionGradient(ConvolutionGradientBase):
    """Gives the gradient of a convolution's source, and writes those of the weights and biases into the state.

    Unless its data source is ready-made, reload it whenever you reload the forward kernel.
    """

    channel_multiplier = Property(int, "The outputs for each input of a depthwise layer, which is 1; else 0.")


class MPSCNNFullyConnectedGradient(MPSCNNConvolutionGradient):
    """The gradient of a fully connected layer."""


class MPSCNNBinaryConvolution(KernelWithWeights, MPSCNNKernel):
    """A convolution whose weights are bits: UINT32 words of 32 input channels, lowest first. It has no gradient."""

    _repr_names = ForwardConvolution._repr_names

    input_feature_channels = Property(int, "Channels of the source.")
    output_feature_channels = Property(int, "Channels that it computes.")

    @overload
    def __init__(
        self,
        device: MTLDevice,
        convolution_data: MPSCNNConvolutionDataSource | AnyLayer,
        scale_value: float = 1.0,
        type: MPSCNNBinaryConvolutionType = MPSCNNBinaryConvolutionType.BINARY_WEIGHTS,
        flags: MPSCNNBinaryConvolutionFlags = MPSCNNBinaryConvolutionFlags.NONE,
    ) -> None: ...
    @overload
    def __init__(
        self,
        device: MTLDevice,
        convolution_data: MPSCNNConvolutionDataSource | AnyLayer,
        output_bias_terms: Bytes | None = None,
        output_scale_terms: Bytes | None = None,
        input_bias_terms: Bytes | None = None,
        input_scale_terms: Bytes | None = None,
        type: MPSCNNBinaryConvolutionType = MPSCNNBinaryConvolutionType.BINARY_WEIGHTS,
        flags: MPSCNNBinaryConvolutionFlags = MPSCNNBinaryConvolutionFlags.NONE,
    ) -> None: ...
    def __init__(
        self,
        device: MTLDevice,
        convolution_data: MPSCNNConvolutionDataSource | AnyLayer,
        *args: object,
        **kwargs: object,
    ) -> None:
        """Give one scale, or float32 terms for each channel, which also replace the data source's biases.

        Mirrors ``initWithDevice:convolutionData:scaleValue:type:flags:`` and
        ``initWithDevice:convolutionData:outputBiasTerms:outputScaleTerms:inputBiasTerms:inputScaleTerms:type:flags:``.
        """
        parameters, terms = binary_settings(self._name, args, kwargs)
        bridge = bridge_to(self._name, "convolution_data", convolution_data)
        self._make_kernel(device, parameters, terms, weights=bridge._handle)


class MPSCNNBinaryFullyConnected(MPSCNNBinaryConvolution):
    """A binary convolution whose kernel is as large as its source."""
