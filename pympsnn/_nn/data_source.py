"""MPSCNNConvolutionDataSource, and the callbacks through which the C library reads one."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._ffi.arguments import Bytes, fill_floats, floats, instance, member, memory
from .._ffi.callbacks import context_of, overrides, route_callback
from .._ffi.library import ffi, lib
from .._ffi.object import borrow
from .._ffi.repr import UserProtocol
from .._metal.commands import MTLCommandBuffer
from ..enums import MPSCNNConvolutionWeightsLayout, MPSCNNWeightsQuantizationType, MPSDataType
from ..errors import MPSValueError
from .convolution import (
    MPSCNNConvolutionDescriptor,
    MPSCNNConvolutionGradientState,
    MPSCNNConvolutionWeightsAndBiasesState,
)
from .source_bridge import SourceBridge, bridge_of

if TYPE_CHECKING:
    from .padding import MPSNNPadding


class MPSCNNConvolutionDataSource(UserProtocol, abc.ABC):
    """Gives a layer its weights, and trains them. Subclass it.

    A graph or a kernel calls load(), the getters and purge() when it is made or reloads, and keeps its own copy.
    Only the ready-made sources of pympsnn.layers are followed without a reload.
    """

    _default_padding: "MPSNNPadding | None" = None  # with which a ready-made layer's nodes and kernels start

    @abc.abstractmethod
    def data_type(self) -> MPSDataType:
        """The type of weights(): FLOAT32, FLOAT16, quantized UINT8, or UINT32 for a binary convolution's bits.

        Mirrors ``dataType``.
        """

    @abc.abstractmethod
    def descriptor(self) -> MPSCNNConvolutionDescriptor:
        """The layer's sizes. Mirrors ``descriptor``."""

    @abc.abstractmethod
    def weights(self) -> Bytes:
        """An array or buffer, [output][row][column][input of the group]. Mirrors ``weights``."""

    def bias_terms(self) -> Bytes | None:
        """One float32 for each output channel, or None. Mirrors ``biasTerms``."""
        return None

    def load(self) -> bool:
        """Get the data ready. Returning False fails the call that wanted it. Mirrors ``load``."""
        return True

    def purge(self) -> None:
        """Follows each load(), once the data has been copied. Mirrors ``purge``."""

    def label(self) -> str | None:
        """A name for messages, where the node has none. Mirrors ``label``."""
        return None

    def weights_layout(self) -> MPSCNNConvolutionWeightsLayout:
        """The order of the weights, of which there is only one. Mirrors ``weightsLayout``."""
        return MPSCNNConvolutionWeightsLayout.OHWI

    def kernel_weights_data_type(self) -> MPSDataType:
        """What the layer rounds its weights to: FLOAT16, unless you return FLOAT32.

        Mirrors ``kernelWeightsDataType``.
        """
        return MPSDataType.FLOAT16

    def weights_quantization_type(self) -> MPSCNNWeightsQuantizationType:
        """Which of the next two methods decodes UINT8 weights; by default the one that you override.

        Quantized weights cannot be trained. Mirrors ``weightsQuantizationType``.
        """
        kinds = (kind for kind, method in _TABLES.items() if overrides(self, MPSCNNConvolutionDataSource, method))
        return next(kinds, MPSCNNWeightsQuantizationType.NONE)

    def ranges_for_uint8_kernel(self) -> Bytes | None:
        """For each output channel, the float32 weights that 0 and 255 stand for. Mirrors ``rangesForUInt8Kernel``."""
        return None

    def lookup_table_for_uint8_kernel(self) -> Bytes | None:
        """The 256 float32 weights that the bytes stand for. Mirrors ``lookupTableForUInt8Kernel``."""
        return None

    def update(
        self,
        command_buffer: MTLCommandBuffer,
        gradient_state: MPSCNNConvolutionGradientState,
        source_state: MPSCNNConvolutionWeightsAndBiasesState,
    ) -> MPSCNNConvolutionWeightsAndBiasesState | None:
        """Encode a training step, and return the state that will hold the new weights, or None to keep the old.

        It is called during the graph's encode, before anything is computed. Both states are temporaries that end
        when it returns. Mirrors ``updateWithCommandBuffer:gradientState:sourceState:``.
        """
        return None

    def update_on_cpu(
        self, gradient_state: MPSCNNConvolutionGradientState, source_state: MPSCNNConvolutionWeightsAndBiasesState
    ) -> bool:
        """For UPDATE_DEVICE_CPU: change your weights, and return True to have the graph's next encode load them.

        It runs on another thread when the command buffer completes. Both states can be read, but nothing can be
        waited for. wait_until_completed() raises what it raises. Mirrors ``updateWithGradientState:sourceState:``.
        """
        return False


WEIGHT_TYPES: dict[int, Any] = {
    MPSDataType.FLOAT32: np.float32,
    MPSDataType.FLOAT16: np.float16,
    MPSDataType.UINT8: np.uint8,
    MPSDataType.UINT32: np.uint32,
}
_TABLES = {
    MPSCNNWeightsQuantizationType.LINEAR: "ranges_for_uint8_kernel",
    MPSCNNWeightsQuantizationType.LOOKUP_TABLE: "lookup_table_for_uint8_kernel",
}


def _refuse_pytorch_layout(where: str, name: str, values: object, sizes: MPSCNNConvolutionDescriptor) -> None:
    """Such an array has the right length, so nothing else would notice."""
    outputs, inputs = sizes.output_feature_channels, sizes.input_feature_channels // sizes.groups
    taps = (sizes.kernel_height, sizes.kernel_width)
    theirs, ours = (outputs, inputs, *taps), (outputs, *taps, inputs)
    if getattr(values, "shape", None) == theirs != ours and inputs > 1 and taps != (1, 1) and not sizes._is_depthwise:
        raise MPSValueError(f"{where}: {name} has shape {theirs}; it must be {ours}, as from .transpose(0, 2, 3, 1)")


def fill_weights(where: str, struct: Any, descriptor: MPSCNNConvolutionDescriptor, arrays: dict[str, Any]) -> object:
    """Fill an mpsnn_weights that has its data type, from the weights and the biases by the names that the user knows.

    Returns the memory that it then points to.
    """
    (name, values), (bias_name, biases) = arrays.items()
    slopes = descriptor._fill(struct.convolution, with_neuron=True)
    _refuse_pytorch_layout(where, name, values, descriptor)
    struct.weights = weights = memory(where, name, values, WEIGHT_TYPES.get(struct.data_type))
    struct.weights_length = len(weights)
    if biases is not None:
        biases, struct.bias_count = floats(where, bias_name, biases)
        struct.biases = biases
    return slopes, weights, biases, descriptor._fill_normalization(struct)


class update_callback:
    """An mpsnn_data_source_callbacks, in `struct`, whose update calls a Python function on raw handles.

    `function(commands, gradient, source)` returns the state with the new weights, or 0. Keep this object alive for
    as long as the data source is used. An exception comes back from check() of the encode.
    """

    def __init__(self, function: Callable[[int, int, int], int]) -> None:
        self._function = function
        self.struct = ffi.new(
            "mpsnn_data_source_callbacks *", {"context": context_of(self), "update": lib.pympsnn_update}
        )

    def _update(self, commands: int, gradient: int, source: int, result: Any) -> None:
        result[0] = self._function(commands, gradient, source)


class ConvolutionBridge(SourceBridge):
    def __init__(self, source: MPSCNNConvolutionDataSource) -> None:
        callbacks = {"load": lib.pympsnn_load}
        # A layer without an update has no use for the gradient of its weights.
        for method in ("update", "update_on_cpu"):
            if overrides(source, MPSCNNConvolutionDataSource, method):
                callbacks[method] = getattr(lib, f"pympsnn_{method}")
        self._create_source(source, lib.mpsnn_data_source_create, "mpsnn_data_source_callbacks", callbacks)

    def _fill(self, struct: Any) -> object:
        source, where = self._source, self._where
        descriptor = instance(where, "descriptor()", source.descriptor(), MPSCNNConvolutionDescriptor)
        member(where, "weights_layout()", source.weights_layout(), MPSCNNConvolutionWeightsLayout)
        struct.data_type = data_type = member(where, "data_type()", source.data_type(), MPSDataType)
        struct.kernel_data_type = member(
            where, "kernel_weights_data_type()", source.kernel_weights_data_type(), MPSDataType
        )
        kept = fill_weights(
            where, struct, descriptor, {"weights()": source.weights(), "bias_terms()": source.bias_terms()}
        )
        return kept, self._fill_quantization(struct) if data_type == MPSDataType.UINT8 else None

    def _fill_quantization(self, struct: Any) -> object:
        source, where = self._source, self._where
        struct.quantization = kind = member(
            where, "weights_quantization_type()", source.weights_quantization_type(), MPSCNNWeightsQuantizationType
        )
        method = _TABLES.get(kind)
        return method and fill_floats(where, f"{method}()", getattr(source, method)(), struct.table)

    def _update(self, commands: int, gradient: int, source: int, result: Any) -> None:
        states = borrow(gradient), borrow(source, MPSCNNConvolutionWeightsAndBiasesState)
        state = self._source.update(borrow(commands), *states)
        result[0] = self._result_handle("update", state, "MPSCNNConvolutionWeightsAndBiasesState")

    def _update_on_cpu(self, gradient: int, source: int, succeeded: Any) -> None:
        succeeded[0] = self._succeeded("update_on_cpu", self._source.update_on_cpu(borrow(gradient), borrow(source)))


route_callback("pympsnn_load", "a data source", "_load")
route_callback("pympsnn_update", "a data source", "_update")
route_callback("pympsnn_update_on_cpu", "a data source", "_update_on_cpu")


def bridge_to(where: str, name: str, source: object) -> ConvolutionBridge:
    checked = instance(where, name, source, MPSCNNConvolutionDataSource)  # type: ignore[type-abstract]
    return bridge_of(checked, lambda: ConvolutionBridge(checked))
