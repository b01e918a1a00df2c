"""MPSCNNConvolutionDataSource, and the callbacks through which the C library reads one."""

import abc
import math
from collections.abc import Callable
from sys import getrefcount
from typing import TYPE_CHECKING, Any

import numpy as np

from .._ffi.arguments import Bytes, fill_floats, floats, instance, is_untyped, leading, member, memory
from .._ffi.callbacks import context_of, overrides, receiver_of, route_callback
from .._ffi.library import define_callback, ffi, lib
from .._ffi.object import borrow, class_of, keep, lent
from .._ffi.protocols import UserProtocol, answer, missing
from .._metal.commands import MTLCommandBuffer
from ..enums import MPSCNNConvolutionWeightsLayout, MPSCNNWeightsQuantizationType, MPSDataType
from .convolution import (
    MPSCNNConvolutionDescriptor,
    MPSCNNConvolutionGradientState,
    MPSCNNConvolutionWeightsAndBiasesState,
)
from .source_bridge import SourceBridge, bridge_of, commands_of
from .weight_layouts import refuse_foreign_layout

if TYPE_CHECKING:
    from .padding import MPSNNPadding


class MPSCNNConvolutionDataSource(UserProtocol, abc.ABC):
    """Supplies a convolution's weights, and updates them during training. Subclass it.

    A graph or kernel calls load(), the getters and purge() when it is created, and keeps its own copy of the weights.
    If you change your arrays later, call its reload method. Only the layers of pympsnn.layers need no reload.
    data_type, descriptor and weights are required. Each getter may also be a property or an attribute.
    """

    _default_padding: "MPSNNPadding | None" = None  # set by pympsnn.layers, for new nodes and kernels

    def data_type(self) -> MPSDataType:
        """Return the type of weights(): FLOAT32, FLOAT16, UINT8 (quantized) or UINT32 (bits of binary weights).

        A binary convolution reads untyped bytes and uint32 arrays as bits, whatever this says. Mirrors ``dataType``.
        """
        raise missing(self, "data_type")

    def descriptor(self) -> MPSCNNConvolutionDescriptor:
        """Return the layer's shape. Mirrors ``descriptor``."""
        raise missing(self, "descriptor")

    def weights(self) -> Bytes:
        """Return an array or buffer in OHWI order: [output][row][column][input channel within the group].

        Convert PyTorch's OIHW with `.transpose(0, 2, 3, 1)`, and TensorFlow's HWIO with `.transpose(3, 0, 1, 2)`.
        Untyped bytes may be longer than needed, and FLOAT16 weights may be held as uint16. Mirrors ``weights``.
        """
        raise missing(self, "weights")

    def bias_terms(self) -> Bytes | None:
        """Return one float32 per output channel. None or an empty buffer means no biases. Mirrors ``biasTerms``."""
        return None

    def load(self) -> bool:
        """Prepare the data. Returning False makes the call that needs the data fail. Mirrors ``load``."""
        return True

    def purge(self) -> None:
        """Called after each load(), once the data has been copied. Mirrors ``purge``."""

    def label(self) -> str | None:
        """Return a name for error messages, used if the node has no label. Mirrors ``label``."""
        return None

    def weights_layout(self) -> MPSCNNConvolutionWeightsLayout:
        """Return the layout of the weights. OHWI is the only layout. Mirrors ``weightsLayout``."""
        return MPSCNNConvolutionWeightsLayout.OHWI

    def kernel_weights_data_type(self) -> MPSDataType:
        """Return the type that the layer rounds its weights to.

        The default is FLOAT16, even for float32 weights. Return FLOAT32 to keep full precision.
        Mirrors ``kernelWeightsDataType``.
        """
        return MPSDataType.FLOAT16

    def weights_quantization_type(self) -> MPSCNNWeightsQuantizationType:
        """Return how UINT8 weights are decoded. Quantized weights cannot be trained.

        The default depends on whether you override ranges_for_uint8_kernel() or lookup_table_for_uint8_kernel().
        Mirrors ``weightsQuantizationType``.
        """
        own = (each for each in _TABLES.items() if overrides(self, MPSCNNConvolutionDataSource, each[1]))
        kinds = (kind for kind, getter in own if getattr(self, getter) is not None)
        return next(kinds, MPSCNNWeightsQuantizationType.NONE)

    def ranges_for_uint8_kernel(self) -> Bytes | None:
        """Return the float32 weights for 0 and 255, per output channel. Mirrors ``rangesForUInt8Kernel``."""
        return None

    def lookup_table_for_uint8_kernel(self) -> Bytes | None:
        """Return the float32 weight for each of the 256 byte values. Mirrors ``lookupTableForUInt8Kernel``."""
        return None

    def update(
        self,
        command_buffer: MTLCommandBuffer,
        gradient_state: MPSCNNConvolutionGradientState,
        source_state: MPSCNNConvolutionWeightsAndBiasesState,
    ) -> MPSCNNConvolutionWeightsAndBiasesState | None:
        """Encode an optimizer step. Return the state that will hold the new weights, or None to keep the old ones.

        This is called during the graph's encode, before anything is computed, so the gradients cannot be read here.
        Both states are temporaries, and are valid only until this method returns.
        Mirrors ``updateWithCommandBuffer:gradientState:sourceState:``.
        """
        return None

    def update_on_cpu(
        self, gradient_state: MPSCNNConvolutionGradientState, source_state: MPSCNNConvolutionWeightsAndBiasesState
    ) -> bool:
        """Update your weights on the CPU, and return True to make the graph's next encode load them.

        With the training style UPDATE_DEVICE_CPU, this is called on another thread when the command buffer completes.
        It can read both states, but cannot wait for any work. If it raises, wait_until_completed() raises the
        exception. Mirrors ``updateWithGradientState:sourceState:``.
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


def fill_weight_arrays(where: str, struct: Any, arrays: dict[str, Any]) -> object:
    """Point an mpsnn_weights, whose data type is set, at the weights and the biases. The keys name them in errors.

    The caller must keep the result alive.
    """
    (name, values), (bias_name, biases) = arrays.items()
    struct.weights = weights = memory(where, name, values, WEIGHT_TYPES.get(struct.data_type))
    struct.weights_length = len(weights)
    if biases is not None and len(memory(where, bias_name, biases, np.float32)):
        biases, struct.bias_count = floats(where, bias_name, biases)
        struct.biases = biases
    return weights, biases


def _weights_shape(sizes: MPSCNNConvolutionDescriptor, data_type: int) -> tuple[int, int, int, int]:
    """Return the OHWI shape of the weights. Each tap of binary weights takes whole words."""
    inputs = 1 if sizes._is_depthwise else sizes.input_feature_channels // sizes.groups
    elements = math.ceil(inputs / 32) if data_type == MPSDataType.UINT32 else inputs
    return sizes.output_feature_channels, sizes.kernel_height, sizes.kernel_width, elements


def fill_weights(where: str, struct: Any, descriptor: MPSCNNConvolutionDescriptor, arrays: dict[str, Any]) -> object:
    """Fill an mpsnn_weights, whose data type is set, from a descriptor and fill_weight_arrays()'s `arrays`.

    The caller must keep the result alive.
    """
    slopes = descriptor._fill(struct.convolution, with_neuron=True)
    shape = _weights_shape(descriptor, struct.data_type)
    refuse_foreign_layout(where, *next(iter(arrays.items())), shape)
    lengths = (
        math.prod(shape) * np.dtype(WEIGHT_TYPES.get(struct.data_type)).itemsize,
        4 * descriptor.output_feature_channels,
    )
    arrays = {name: leading(values, length) for (name, values), length in zip(arrays.items(), lengths, strict=True)}
    return slopes, fill_weight_arrays(where, struct, arrays), descriptor._fill_normalization(struct)


_RAW = object()  # in place of lent wrappers, for a receiver that takes handles


class update_callback:
    """For users of the C ABI: `struct` is an mpsnn_data_source_callbacks whose update calls a Python function.

    `function(commands, gradient, source)` takes raw handles. It returns the state with the new weights, or 0. Keep this
    object alive while the data source is in use. If the function raises, check() of the encode's status raises it.
    """

    def __init__(self, function: Callable[[int, int, int], int]) -> None:
        self._function, self._lent = function, _RAW
        self.struct = ffi.new(
            "mpsnn_data_source_callbacks *", {"context": context_of(self), "update": lib.pympsnn_update}
        )


class ConvolutionBridge(SourceBridge):
    """The bridge to an MPSCNNConvolutionDataSource."""

    def __init__(self, source: MPSCNNConvolutionDataSource, *, is_binary: bool = False) -> None:
        self._is_binary, self._lent = is_binary, None
        callbacks = {"load": lib.pympsnn_load}
        # Only overridden updates are registered, so that a frozen layer's weight gradient is never computed.
        for method in ("update", "update_on_cpu"):
            if overrides(source, MPSCNNConvolutionDataSource, method):
                callbacks[method] = getattr(lib, f"pympsnn_{method}")
        self._create_source(source, lib.mpsnn_data_source_create, "mpsnn_data_source_callbacks", callbacks)

    def _recipe(self) -> tuple[str, object]:
        return "convolution", self._is_binary

    def _descriptor(self) -> MPSCNNConvolutionDescriptor:
        return instance(self._where, "descriptor()", answer(self._source, "descriptor"), MPSCNNConvolutionDescriptor)

    def _loaded_descriptor(self) -> MPSCNNConvolutionDescriptor:
        """Ask for the descriptor between a load() and a purge(), as Apple's protocol promises."""
        self._call_load()
        try:
            return self._descriptor()
        finally:
            self._unload()

    def _fill(self, struct: Any) -> object:
        source, where = self._source, self._where
        descriptor = self._descriptor()
        member(where, "weights_layout()", answer(source, "weights_layout"), MPSCNNConvolutionWeightsLayout)
        struct.data_type = data_type = member(where, "data_type()", answer(source, "data_type"), MPSDataType)
        struct.kernel_data_type = member(
            where, "kernel_weights_data_type()", answer(source, "kernel_weights_data_type"), MPSDataType
        )
        weights = answer(source, "weights")
        # Apple's binary convolutions ignore the data type. An array of floats cannot be meant, so it stays an error.
        if self._is_binary and (is_untyped(weights) or np.asarray(weights).dtype == np.uint32):
            struct.data_type = data_type = MPSDataType.UINT32
        arrays = {"weights()": weights, "bias_terms()": answer(source, "bias_terms")}
        kept = fill_weights(where, struct, descriptor, arrays)
        return kept, self._fill_quantization(struct) if data_type == MPSDataType.UINT8 else None

    def _fill_quantization(self, struct: Any) -> object:
        source, where = self._source, self._where
        struct.quantization = kind = member(
            where,
            "weights_quantization_type()",
            answer(source, "weights_quantization_type"),
            MPSCNNWeightsQuantizationType,
        )
        count = 2 * struct.convolution.output_channels if kind == MPSCNNWeightsQuantizationType.LINEAR else 256
        method = _TABLES.get(kind)
        return method and fill_floats(where, f"{method}()", leading(answer(source, method), 4 * count), struct.table)

    def _update_on_cpu(self, gradient: int, source: int, succeeded: Any) -> None:
        succeeded[0] = self._succeeded("update_on_cpu", self._source.update_on_cpu(borrow(gradient), borrow(source)))


def _update(context: Any, commands: int, gradient: int, source: int, result: Any) -> int:
    """Runs for every layer of every step, so it reuses the states' wrappers unless the data source has kept one."""
    bridge = receiver_of(context, "a data source")
    own = bridge.__dict__  # faster than StrictAttributes
    if (spare := own["_lent"]) is _RAW:
        result[0] = own["_function"](commands, gradient, source)
        return 0
    own["_lent"] = None
    first, second = spare or (lent(gradient, class_of(gradient)), lent(source, MPSCNNConvolutionWeightsAndBiasesState))
    spare, one, two, unshared = None, first.__dict__, second.__dict__, object()
    one["_handle"], two["_handle"] = gradient, source
    try:
        state = own["_source"].update(commands_of(commands), first, second)
        result[0] = bridge._result_handle("update", state, "MPSCNNConvolutionWeightsAndBiasesState")
    finally:
        if getrefcount(first) + getrefcount(second) > 2 * getrefcount(unshared):
            keep(first)
            keep(second)
        elif len(one) + len(two) == 2 and "_is_shared" not in own:  # another node of a shared source may be transposed
            own["_lent"] = first, second
    return 0


define_callback("pympsnn_update", _update)
route_callback("pympsnn_load", "a data source", "_load")
route_callback("pympsnn_update_on_cpu", "a data source", "_update_on_cpu")


def bridge_to(where: str, name: str, source: object, *, is_binary: bool = False) -> ConvolutionBridge:
    checked = instance(where, name, source, MPSCNNConvolutionDataSource)
    return bridge_of(checked, lambda: ConvolutionBridge(checked, is_binary=is_binary))
