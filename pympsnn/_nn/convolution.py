"""A convolution's descriptor, and the states that carry its weights and their gradients."""

from typing import TYPE_CHECKING, Any, ClassVar, overload

from .._core.batches import MPSStateBatch
from .._core.state import MPSNNGradientState, MPSState
from .._ffi.arguments import (
    FLT_MIN,
    Bytes,
    MaybeNone,
    bind,
    fill_floats,
    float_bytes,
    instance,
    integer,
    real,
    require_readable_as,
)
from .._ffi.library import check, ffi, lib
from .._ffi.members import Descriptor, Field
from .._ffi.object import (
    Property,
    commands_handle,
    device_handle,
    handle_of,
    optional_handle,
    wrap_result,
)
from .._metal.buffer import MTLBuffer
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from ..enums import MPSCNNConvolutionWeightsLayout, MPSCNNNeuronType
from .neuron import MPSNNNeuronDescriptor, descriptor_of

if TYPE_CHECKING:
    from .._kernels.convolution import MPSCNNConvolution
    from .._kernels.convolution_transpose import MPSCNNConvolutionTranspose
    from .._kernels.neuron import MPSCNNNeuron


class MPSCNNConvolutionDescriptor(Descriptor):
    """The sizes of a convolution or a fully connected layer."""

    _is_depthwise: ClassVar[bool] = False
    _normalization: tuple[dict[str, bytes], float] | None = None

    kernel_width = Field(int, "Taps across. A fully connected layer has its source's width.")
    kernel_height = Field(int, "Taps down. A fully connected layer has its source's height.")
    input_feature_channels = Field(int, "Channels of the source.")
    output_feature_channels = Field(int, "Channels of the result.")
    stride_in_pixels_x = Field(int, "Source pixels between two results, across.")
    stride_in_pixels_y = Field(int, "Source pixels between two results, down.")
    groups = Field(int, "Independent parts, each with a multiple of 4 input and output channels.")
    dilation_rate_x = Field(int, "Source pixels between two taps, across.")
    dilation_rate_y = Field(int, "Source pixels between two taps, down.")
    fused_neuron_descriptor = Field(
        MPSNNNeuronDescriptor, "Applied after the bias. A layer with one cannot be trained."
    )

    def __init__(
        self,
        kernel_width: int,
        kernel_height: int,
        input_feature_channels: int,
        output_feature_channels: int,
        neuron_filter: "MPSCNNNeuron | None" = None,
    ) -> None:
        """A neuron kernel is the older way to give `fused_neuron_descriptor`.

        Mirrors ``cnnConvolutionDescriptorWithKernelWidth:…:outputFeatureChannels:``, also with ``neuronFilter:``.
        """
        neuron = MPSNNNeuronDescriptor(MPSCNNNeuronType.NONE)
        if neuron_filter is not None:
            handle_of(type(self).__name__, "neuron_filter", neuron_filter, "MPSCNNNeuron")
            neuron = descriptor_of(neuron_filter._describe().operation.parameters.neuron)
        self._assign(
            kernel_width=kernel_width,
            kernel_height=kernel_height,
            input_feature_channels=input_feature_channels,
            output_feature_channels=output_feature_channels,
            stride_in_pixels_x=1,
            stride_in_pixels_y=1,
            groups=1,
            dilation_rate_x=1,
            dilation_rate_y=1,
            fused_neuron_descriptor=neuron,
        )

    def set_batch_normalization_parameters_for_inference(
        self,
        mean: Bytes | None = None,
        variance: Bytes | None = None,
        gamma: Bytes | None = None,
        beta: Bytes | None = None,
        epsilon: float = FLT_MIN,
    ) -> None:
        """Fold a batch normalization into the layer, which then cannot be trained. Four Nones take it out again.

        Each array has a float32 for each output channel, and is copied. It acts after the bias and before the neuron.
        Mirrors ``setBatchNormalizationParametersForInferenceWithMean:variance:gamma:beta:epsilon:``.
        """
        where = f"{type(self).__name__}.set_batch_normalization_parameters_for_inference"
        given = {"mean": mean, "variance": variance, "gamma": gamma, "beta": beta}
        arrays = {name: float_bytes(where, name, value) for name, value in given.items() if value is not None}
        number = real(where, "epsilon", epsilon)
        self._normalization = (arrays, number) if arrays else None

    def _fill_normalization(self, weights: Any) -> object:
        """Give an mpsnn_weights its fused normalization. Returns the memory that it then points to."""
        if self._normalization is None:
            return None
        (arrays, epsilon), where = self._normalization, type(self).__name__
        struct = ffi.new("mpsnn_normalization *", {"channels": self.output_feature_channels, "epsilon": epsilon})
        weights.fused_normalization = struct
        return struct, [fill_floats(where, name, values, getattr(struct, name)) for name, values in arrays.items()]

    def _fill(self, struct: Any, *, with_neuron: bool = False) -> Any:
        """Fill an mpsnn_convolution. Returns the memory that it then points to."""
        struct.window = (
            self.kernel_width,
            self.kernel_height,
            self.stride_in_pixels_x,
            self.stride_in_pixels_y,
            self.dilation_rate_x,
            self.dilation_rate_y,
        )
        struct.input_channels, struct.output_channels = (
            self.input_feature_channels,
            self.output_feature_channels,
        )
        struct.groups, struct.is_depthwise = self.groups, self._is_depthwise
        struct.sub_pixel_scale_factor = self._values.get("sub_pixel_scale_factor", 1)
        return self.fused_neuron_descriptor._fill(struct.neuron) if with_neuron else None

    def _sizes(self) -> Any:
        struct = ffi.new("mpsnn_convolution *")
        self._fill(struct)
        return struct

    def _check(self) -> None:
        check(lib.mpsnn_check_convolution(self._sizes()))


class MPSCNNSubPixelConvolutionDescriptor(MPSCNNConvolutionDescriptor):
    """A convolution that spreads each pixel's channels over a block, row by row. It has no gradient.

    Each pixel of the block takes a run of neighbouring channels, unlike in PyTorch's PixelShuffle.
    """

    _values = {"sub_pixel_scale_factor": 1}  # noqa: RUF012 (never changed)

    sub_pixel_scale_factor = Field(int, "The side of the block, whose square must divide the output channels.")

    def _check(self) -> None:
        integer(type(self).__name__, "sub_pixel_scale_factor", self.sub_pixel_scale_factor, lowest=1)
        super()._check()


class MPSCNNDepthWiseConvolutionDescriptor(MPSCNNConvolutionDescriptor):
    """A convolution of each channel by itself, whose weights are [channel][row][column]."""

    _is_depthwise = True

    @property
    def channel_multiplier(self) -> int:
        """The outputs for each input, which must be 1. Mirrors ``channelMultiplier``."""
        return self.output_feature_channels // self.input_feature_channels


def _sizes_of(where: str, descriptor: object) -> Any:
    return instance(where, "cnn_convolution_descriptor", descriptor, MPSCNNConvolutionDescriptor)._sizes()


class MPSCNNConvolutionWeightsAndBiasesState(MPSState):
    """Buffers of float32 weights, [output][row][column][input], and of biases."""

    weights: Property[MTLBuffer] = Property(None, "The buffer with the weights.")
    biases: Property[MTLBuffer | MaybeNone] = Property(None, "The buffer with the biases, if there are any.")
    weights_offset = Property(int, "Where the weights start in their buffer, in bytes.")
    biases_offset = Property(int, "Where the biases start in their buffer, in bytes.")

    @overload
    def __init__(self, weights: MTLBuffer, biases: MTLBuffer | None = None) -> None: ...
    @overload
    def __init__(self, device: MTLDevice, cnn_convolution_descriptor: MPSCNNConvolutionDescriptor) -> None: ...
    @overload
    def __init__(
        self,
        weights: MTLBuffer,
        weights_offset: int,
        biases: MTLBuffer | None,
        biases_offset: int,
        cnn_convolution_descriptor: MPSCNNConvolutionDescriptor,
    ) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """Use whole buffers, parts of them, or new ones of zeros.

        Mirrors ``initWithWeights:biases:``, its form with offsets, and ``initWithDevice:cnnConvolutionDescriptor:``.
        """
        where, last = self._name, "cnn_convolution_descriptor"
        if kwargs.get("device") is not None or (args and isinstance(args[0], MTLDevice)):
            given = bind(where, args, ("device", last), kwargs)
            self._create(
                lib.mpsnn_weights_state_create,
                device_handle(where, given["device"]),
                _sizes_of(where, given[last]),
            )
            return
        has_offset = len(args) > 1 and not isinstance(args[1], MTLBuffer | None)
        middle = ("weights_offset", "biases") if has_offset else ("biases", "weights_offset")
        given = bind(where, args, ("weights", *middle, "biases_offset", last), kwargs)
        for name in ("weights", "biases"):
            require_readable_as(where, name, given[name], "float32")
        self._create(
            lib.mpsnn_weights_state_wrap,
            handle_of(where, "weights", given["weights"], "MTLBuffer"),
            integer(where, "weights_offset", given["weights_offset"] or 0),
            optional_handle(where, "biases", given["biases"], "MTLBuffer"),
            integer(where, "biases_offset", given["biases_offset"] or 0),
            ffi.NULL if given[last] is None else _sizes_of(where, given[last]),
        )

    @staticmethod
    def temporary_cnn_convolution_weights_and_biases_state(
        command_buffer: MTLCommandBuffer, cnn_convolution_descriptor: MPSCNNConvolutionDescriptor
    ) -> "MPSCNNConvolutionWeightsAndBiasesState":
        """Make a temporary one.

        Mirrors ``temporaryCNNConvolutionWeightsAndBiasesStateWithCommandBuffer:cnnConvolutionDescriptor:``.
        """
        where = "MPSCNNConvolutionWeightsAndBiasesState"
        owner, sizes = commands_handle(where, command_buffer), _sizes_of(where, cnn_convolution_descriptor)
        state: MPSCNNConvolutionWeightsAndBiasesState = wrap_result(lib.mpsnn_weights_state_create, owner, sizes)
        return state


class MPSImageSizeEncodingState:
    """A state that remembers the size of its kernel's source."""

    source_width = Property(int, "Pixels across the forward source.")
    source_height = Property(int, "Pixels down the forward source.")


class MPSCNNConvolutionGradientState(MPSNNGradientState, MPSImageSizeEncodingState):
    """The float32 gradients of a layer's weights and biases, summed over the batch."""

    gradient_for_weights: Property[MTLBuffer] = Property(None, "One for each weight, in the same order.")
    gradient_for_biases: Property[MTLBuffer] = Property(None, "One for each output channel.")
    gradient_for_weights_layout = Property(MPSCNNConvolutionWeightsLayout, "The order of the weights.")
    convolution: "Property[MPSCNNConvolution]" = Property(None, "The layer's kernel.", id=lib.MPSNN_PROPERTY_KERNEL)


class MPSCNNConvolutionTransposeGradientState(MPSCNNConvolutionGradientState):
    """The same for a transposed convolution, whose `convolution` is its `convolution_transpose`."""

    convolution_transpose: "Property[MPSCNNConvolutionTranspose]" = Property(
        None, "The layer's kernel.", id=lib.MPSNN_PROPERTY_KERNEL
    )


class MPSCNNConvolutionGradientStateBatch(MPSStateBatch[MPSCNNConvolutionGradientState]):
    """One state, listed for each image. Mirrors ``MPSCNNConvolutionGradientStateBatch``."""

    _element = "MPSCNNConvolutionGradientState"


class MPSCNNConvolutionTransposeGradientStateBatch(MPSStateBatch[MPSCNNConvolutionTransposeGradientState]):
    """One state, listed for each image. Mirrors ``MPSCNNConvolutionTransposeGradientStateBatch``."""

    _element = "MPSCNNConvolutionTransposeGradientState"
