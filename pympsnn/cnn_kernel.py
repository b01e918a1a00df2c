"""The kernels of a graph, as its states and callbacks hand them out.

Only a padding policy may change one, and only its offset and its edge mode. Any other change is refused.
"""

from typing import Any, NoReturn

from ._abi import check, ffi, lib
from ._bridge import NativeSource
from ._object import NativeObject, Property, RegionProperty, SignedProperty, new_handle, wrap
from .allocators import MPSImageAllocator, default_allocator
from .data_source import MPSCNNConvolutionDataSource
from .enums import MPSCNNNeuronType, MPSImageEdgeMode, MPSNNConvolutionAccumulatorPrecisionOption
from .errors import MPSUnsupportedError
from .kernel import MPSKernel
from .neuron import MPSNNNeuronDescriptor, descriptor_of
from .normalization_source import (
    MPSCNNBatchNormalizationDataSource,
    MPSCNNGroupNormalizationDataSource,
    MPSCNNInstanceNormalizationDataSource,
)
from .padding import MPSNNDefaultPadding, MPSNNPadding, PaddingHook, padding_value
from .structs import MPSOffset

_OFFSET, _EDGE_MODE = lib.MPSNN_PROPERTY_KERNEL_OFFSET, lib.MPSNN_PROPERTY_EDGE_MODE
_FIRST_CHANNEL = lib.MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET
_MOST_CHANNELS = lib.MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT
_WIDTH, _HEIGHT = lib.MPSNN_PROPERTY_KERNEL_WIDTH, lib.MPSNN_PROPERTY_KERNEL_HEIGHT
_DILATION_X, _DILATION_Y = lib.MPSNN_PROPERTY_DILATION_RATE_X, lib.MPSNN_PROPERTY_DILATION_RATE_Y
_SECONDARY = lib.MPSNN_PROPERTY_SECONDARY


class _OfAGraph(MPSKernel):
    _made_by = "a graph hands it to callbacks, and gradient states have one"
    __init__ = NativeObject.__init__

    clip_rect = RegionProperty("The part of the result that it writes.")
    destination_feature_channel_offset = Property(int, "The first channel that it writes.", writable=True)
    is_backwards = Property(bool, "Whether its stride makes the result larger.")
    is_state_modified = Property(bool, "Whether it changes the states that it is given.")
    _padding = Property(int, "The policy's value.")

    def _adopt(self, handle: int) -> None:
        super()._adopt(handle)
        self._padding_hook = PaddingHook.of(handle, lib.MPSNN_PROPERTY_PADDING_CONTEXT)

    def _settings(self) -> NoReturn:
        raise MPSUnsupportedError(f"{self._name}: a graph's kernel cannot be copied or archived; do that to the graph")

    def _start(self, device: int, settings: dict[str, Any]) -> NoReturn:
        self._settings()

    def _refuse(self, name: str, value: object, instead: str) -> NoReturn:
        raise MPSUnsupportedError(
            f"{self._name}: {name} cannot become {value!r} in a graph; set the node's {instead} and make another graph"
        )

    @property
    def padding(self) -> MPSNNPadding:
        """The policy of its node. Mirrors ``padding``."""
        return self._padding_hook.target if self._padding_hook else MPSNNDefaultPadding._from_value(self._padding)

    @padding.setter
    def padding(self, policy: MPSNNPadding) -> None:
        is_same = padding_value(self._name, policy) == self._padding and not PaddingHook.is_needed(policy)
        if not (policy is self._padding_hook.target if self._padding_hook else is_same):
            self._refuse("padding", policy, "padding_policy")

    @property
    def destination_image_allocator(self) -> MPSImageAllocator:
        """MPSTemporaryImage's, since a graph itself places what it exports. Mirrors ``destinationImageAllocator``."""
        return default_allocator(is_temporary=True)

    @destination_image_allocator.setter
    def destination_image_allocator(self, allocator: MPSImageAllocator) -> None:
        if allocator is not self.destination_image_allocator:
            self._refuse("destination_image_allocator", allocator, "result_image.image_allocator")


class MPSCNNKernel(_OfAGraph):
    """The kernel of a node with one source."""

    offset = SignedProperty(MPSOffset, "The source pixel under the middle of the first window.", id=_OFFSET)
    source_feature_channel_offset = Property(int, "The first channel that it reads.", writable=True)
    source_feature_channel_max_count = Property(int, "The most channels that it reads.", writable=True)
    edge_mode = Property(MPSImageEdgeMode, "What lies beyond the source's edge.", writable=True)
    kernel_width = Property(int, "Taps across.")
    kernel_height = Property(int, "Taps down.")
    stride_in_pixels_x = Property(int, "Source pixels between two results, across.")
    stride_in_pixels_y = Property(int, "Source pixels between two results, down.")
    dilation_rate_x = Property(int, "Source pixels between two taps, across.")
    dilation_rate_y = Property(int, "Source pixels between two taps, down.")


class MPSCNNBinaryKernel(_OfAGraph):
    """The kernel of an arithmetic node. Each of its two sources has the settings of an MPSCNNKernel's."""

    primary_offset = SignedProperty(MPSOffset, "Where reading starts.", id=_OFFSET)
    primary_source_feature_channel_offset = Property(int, "The first channel read.", writable=True, id=_FIRST_CHANNEL)
    primary_source_feature_channel_max_count = Property(
        int, "The most channels read.", writable=True, id=_MOST_CHANNELS
    )
    primary_edge_mode = Property(MPSImageEdgeMode, "What lies beyond the edge.", writable=True, id=_EDGE_MODE)
    primary_kernel_width = Property(int, "Taps across.", id=_WIDTH)
    primary_kernel_height = Property(int, "Taps down.", id=_HEIGHT)
    primary_stride_in_pixels_x = Property(int, "1, or 0 to repeat the first column.", writable=True)
    primary_stride_in_pixels_y = Property(int, "1, or 0 to repeat the first row.", writable=True)
    primary_dilation_rate_x = Property(int, "Pixels between two taps, across.", id=_DILATION_X)
    primary_dilation_rate_y = Property(int, "Pixels between two taps, down.", id=_DILATION_Y)

    secondary_offset = SignedProperty(MPSOffset, "Where reading starts.", id=_SECONDARY + _OFFSET)
    secondary_source_feature_channel_offset = Property(
        int, "The first channel read.", writable=True, id=_SECONDARY + _FIRST_CHANNEL
    )
    secondary_source_feature_channel_max_count = Property(
        int, "The most channels read.", writable=True, id=_SECONDARY + _MOST_CHANNELS
    )
    secondary_edge_mode = Property(
        MPSImageEdgeMode, "What lies beyond the edge.", writable=True, id=_SECONDARY + _EDGE_MODE
    )
    secondary_kernel_width = Property(int, "Taps across.", id=_SECONDARY + _WIDTH)
    secondary_kernel_height = Property(int, "Taps down.", id=_SECONDARY + _HEIGHT)
    secondary_stride_in_pixels_x = Property(int, "1, or 0 to repeat the first column.", writable=True)
    secondary_stride_in_pixels_y = Property(int, "1, or 0 to repeat the first row.", writable=True)
    secondary_dilation_rate_x = Property(int, "Pixels between two taps, across.", id=_SECONDARY + _DILATION_X)
    secondary_dilation_rate_y = Property(int, "Pixels between two taps, down.", id=_SECONDARY + _DILATION_Y)


class _SourceProperty(Property[Any]):
    def __init__(self) -> None:
        super().__init__(None, "The layer's data source, or None if the values came from an archive or from C.")

    def _read(self, instance: "_Layer") -> Any:
        return instance._weights._source


class _Layer(MPSCNNKernel):
    def _adopt(self, handle: int) -> None:
        super()._adopt(handle)
        source = new_handle(lib.mpsnn_get_object, handle, lib.MPSNN_PROPERTY_DATA_SOURCE)
        self._weights: NativeSource = wrap(source, NativeSource)


class _Convolution(_Layer):
    _shown = ("kernel_width", "kernel_height", "input_feature_channels", "output_feature_channels")

    data_source: Property[MPSCNNConvolutionDataSource | None] = _SourceProperty()
    input_feature_channels = Property(int, "Channels of the source.")
    output_feature_channels = Property(int, "Channels that it computes.")
    groups = Property(int, "Its independent parts.")
    accumulator_precision_option = Property(
        MPSNNConvolutionAccumulatorPrecisionOption,
        "Whether sums may be kept in half precision.",
        writable=True,
        id=lib.MPSNN_PROPERTY_ACCUMULATOR_PRECISION,
    )


class MPSCNNConvolution(_Convolution):
    """The kernel of a convolution or a fully connected node."""

    sub_pixel_scale_factor = Property(int, "The side of the block that each pixel's channels are spread over.")
    channel_multiplier = Property(int, "The outputs for each input of a depthwise layer: always 1.")

    @property
    def fused_neuron_descriptor(self) -> MPSNNNeuronDescriptor | None:
        """What it applies after the bias, if anything. Mirrors ``fusedNeuronDescriptor``."""
        struct = ffi.new("mpsnn_neuron *")
        check(lib.mpsnn_kernel_get_neuron(self._handle, struct))
        return None if struct.type == MPSCNNNeuronType.NONE else descriptor_of(struct)


class MPSCNNConvolutionTranspose(_Convolution):
    """The kernel of a transposed convolution."""

    kernel_offset_x = SignedProperty(int, "What is added to stride * offset.x, among the inserted zeros.")
    kernel_offset_y = SignedProperty(int, "What is added to stride * offset.y, among the inserted zeros.")


class _Normalization(_Layer):
    epsilon = Property(float, "What is added to the variance.", writable=True)


class MPSCNNBatchNormalization(_Normalization):
    """The kernel of a batch normalization."""

    data_source: Property[MPSCNNBatchNormalizationDataSource | None] = _SourceProperty()
    number_of_feature_channels = Property(int, "Channels of the source.")


class MPSCNNInstanceNormalization(_Normalization):
    """The kernel of an instance normalization."""

    data_source: Property[MPSCNNInstanceNormalizationDataSource | None] = _SourceProperty()


class MPSCNNGroupNormalization(_Normalization):
    """The kernel of a group normalization."""

    data_source: Property[MPSCNNGroupNormalizationDataSource | None] = _SourceProperty()
