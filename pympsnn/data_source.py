"""MPSCNNConvolutionDataSource, and the callbacks through which the C library reads one."""

import abc
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ._abi import ffi, lib, shielded
from ._arguments import Bytes, floats, instance, member, memory
from ._object import NativeObject, borrow, optional_handle, set_string
from .convolution import (
    MPSCNNConvolutionDescriptor,
    MPSCNNConvolutionGradientState,
    MPSCNNConvolutionWeightsAndBiasesState,
)
from .enums import MPSCNNConvolutionWeightsLayout, MPSDataType
from .errors import MPSStateError, MPSValueError

if TYPE_CHECKING:
    from .commands import MTLCommandBuffer


class MPSCNNConvolutionDataSource(abc.ABC):
    """Gives a layer its weights, and trains them. Subclass it.

    A graph calls load(), the getters and purge() when it is made and when it reloads, and keeps its own copy.
    """

    @abc.abstractmethod
    def data_type(self) -> MPSDataType:
        """The type of weights(): FLOAT32 or FLOAT16. Mirrors ``dataType``."""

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

    def purge(self) -> None:  # noqa: B027 (optional)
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

    def update(
        self,
        command_buffer: "MTLCommandBuffer",
        gradient_state: MPSCNNConvolutionGradientState,
        source_state: MPSCNNConvolutionWeightsAndBiasesState,
    ) -> MPSCNNConvolutionWeightsAndBiasesState | None:
        """Encode a training step, and return the state that will hold the new weights, or None to keep the old.

        It is called during the graph's encode, before anything is computed. Both states are temporaries that end
        when it returns. Mirrors ``updateWithCommandBuffer:gradientState:sourceState:``.
        """
        return None


# The C library holds only tokens, so a cycle through a data source is collected like any other.
_bridges: "weakref.WeakValueDictionary[int, Bridge | update_callback]" = weakref.WeakValueDictionary()
_tokens = itertools.count(1)
_WEIGHT_TYPES = {MPSDataType.FLOAT32: np.float32, MPSDataType.FLOAT16: np.float16}


class _Lent(threading.local):
    """The memory that this thread's loads have lent, until their purges."""

    def __init__(self) -> None:
        self.stack: list[object] = []


_lent = _Lent()


def _refuse_pytorch_layout(where: str, values: object, sizes: MPSCNNConvolutionDescriptor) -> None:
    """Such an array has the right length, so nothing else would notice."""
    outputs, inputs = sizes.output_feature_channels, sizes.input_feature_channels // sizes.groups
    taps = (sizes.kernel_height, sizes.kernel_width)
    theirs, ours = (outputs, inputs, *taps), (outputs, *taps, inputs)
    if getattr(values, "shape", None) == theirs != ours and inputs > 1 and taps != (1, 1):
        raise MPSValueError(f"{where}: weights() has shape {theirs}; it must be {ours}, as from .transpose(0, 2, 3, 1)")


def _context_of(bridge: "Bridge | update_callback") -> Any:
    token = next(_tokens)
    _bridges[token] = bridge
    return ffi.cast("void *", token)


class update_callback:
    """An mpsnn_data_source_callbacks, in `struct`, whose update calls a Python function on raw handles.

    `function(commands, gradient, source)` returns the state with the new weights, or 0. Keep this object alive for
    as long as the data source is used. An exception comes back from check() of the encode.
    """

    def __init__(self, function: Callable[[int, int, int], int]) -> None:
        self._function = function
        self.struct = ffi.new(
            "mpsnn_data_source_callbacks *", {"context": _context_of(self), "update": lib.pympsnn_update}
        )

    def _update(self, commands: int, gradient: int, source: int, result: Any) -> None:
        result[0] = self._function(commands, gradient, source)


class Bridge(NativeObject):
    """The C library's data source for a Python one."""

    def __init__(self, source: MPSCNNConvolutionDataSource) -> None:
        self._source = source
        self._returned: object = None
        token = next(_tokens)
        _bridges[token] = self
        callbacks = {
            "context": ffi.cast("void *", token),
            "load": lib.pympsnn_load,
            "purge": lib.pympsnn_purge,
        }
        # A layer without update() has no use for the gradient of its weights.
        if getattr(source.update, "__func__", None) is not MPSCNNConvolutionDataSource.update:
            callbacks["update"] = lib.pympsnn_update
        self._create(lib.mpsnn_data_source_create, ffi.NULL, ffi.new("mpsnn_data_source_callbacks *", callbacks))

    def _load(self, struct: Any) -> None:
        loaded: object = self._source.load()
        if loaded is not None and not loaded:
            raise MPSStateError(f"{type(self._source).__name__}: load() returned {loaded!r}; it must return True")
        try:
            _lent.stack.append(self._describe(struct))
        except BaseException:
            self._source.purge()
            raise

    def _describe(self, struct: Any) -> object:
        source, where = self._source, type(self._source).__name__
        set_string(where, "label()", self._handle, lib.MPSNN_PROPERTY_LABEL, source.label())
        descriptor = instance(where, "descriptor()", source.descriptor(), MPSCNNConvolutionDescriptor)
        slopes = descriptor._fill(struct.convolution, with_neuron=True)
        member(where, "weights_layout()", source.weights_layout(), MPSCNNConvolutionWeightsLayout)
        struct.data_type = data_type = member(where, "data_type()", source.data_type(), MPSDataType)
        struct.kernel_data_type = member(
            where, "kernel_weights_data_type()", source.kernel_weights_data_type(), MPSDataType
        )
        values = source.weights()
        _refuse_pytorch_layout(where, values, descriptor)
        struct.weights = weights = memory(where, "weights()", values, _WEIGHT_TYPES.get(data_type))
        struct.weights_length = len(weights)
        if (biases := source.bias_terms()) is not None:
            biases, struct.bias_count = floats(where, "bias_terms()", biases)
            struct.biases = biases
        return slopes, weights, biases

    def _purge(self) -> None:
        _lent.stack.pop()
        self._source.purge()

    def _update(self, commands: int, gradient: int, source: int, result: Any) -> None:
        # The C library only borrows the state, so it must outlive this call.
        self._returned = self._source.update(borrow(commands), borrow(gradient), borrow(source))
        where = type(self._source).__name__
        result[0] = optional_handle(
            where, "what update() returned", self._returned, "MPSCNNConvolutionWeightsAndBiasesState"
        )


def _call(context: Any, method: str, *arguments: object) -> None:
    bridge = _bridges.get(int(ffi.cast("uintptr_t", context)))
    if bridge is None:
        raise MPSStateError("a data source has been collected; keep the Python node or graph while you use its handle")
    getattr(bridge, method)(*arguments)


ffi.def_extern("pympsnn_load")(lambda context, struct: shielded(_call, context, "_load", struct))
ffi.def_extern("pympsnn_purge")(lambda context: shielded(_call, context, "_purge"))
ffi.def_extern("pympsnn_update")(lambda context, *handles: shielded(_call, context, "_update", *handles))
