"""The arguments of one encode of a recurrent layer."""

from array import array
from typing import Any

from .._ffi.arguments import integer, items, output_list
from .._ffi.library import check, ffi, lib
from .._ffi.object import commands_handle, get_uint, optional_handle, wrap
from .._matrix.base import repeated_handles_of
from .states import MPSRNNMatrixTrainingState, MPSRNNRecurrentImageState, MPSRNNRecurrentMatrixState

_WORDS = ffi.typeof("uint64_t[]")


class EncodeArguments:
    """Fills an mpsnn_rnn_arguments, and keeps its arrays alive. Set the source sequence first."""

    _step_class = "MPSMatrix"
    _state_class: type[Any] = MPSRNNRecurrentMatrixState

    def __init__(self, where: str, layer: int, kind: int) -> None:
        self._where, self._layer = where, layer
        self._struct = ffi.new("mpsnn_rnn_arguments *", {"pass": kind})
        self._arrays: list[Any] = []
        self._outputs: list[tuple[list[Any], Any, type[Any]]] = []

    def _array(self, values: "array[int]") -> tuple[Any, int]:
        self._arrays.append(view := ffi.from_buffer(_WORDS, values))
        return view, len(values)

    def _handles(self, name: str, objects: object, class_name: str = "MPSMatrix") -> tuple[Any, int]:
        return self._array(repeated_handles_of(self._where, name, objects, class_name))

    def _output(self, name: str, given: object, count: int, kind: type[Any]) -> tuple[Any, int]:
        self._outputs.append((output_list(self._where, name, given), self._array(array("Q", [0]) * count)[0], kind))
        return self._arrays[-1], count

    def sequence(self, field: str, name: str, steps: object, offsets_name: str = "", offsets: object = None) -> None:
        struct, where = getattr(self._struct, field), self._where
        struct.matrices, struct.count = self._handles(name, steps, self._step_class)
        if offsets is not None:
            given = items(where, offsets_name, offsets, "a sequence of byte offsets")
            try:
                struct.offsets, struct.offset_count = self._array(array("Q", list(given)))
            except (TypeError, OverflowError):
                for t, each in enumerate(given):  # find the bad entry, to name it in the error
                    integer(where, f"{offsets_name}[{t}]", each)
                raise

    def weights(self, weights: object, weight_gradients: object = None) -> None:
        struct = self._struct
        struct.weights, struct.weight_count = self._handles("weights", weights)
        if weight_gradients is not None:
            struct.weight_gradients, struct.weight_gradient_count = self._handles("weight_gradients", weight_gradients)

    def make_training_states(self, states: object) -> None:
        struct = self._struct
        struct.training_states, struct.training_state_count = self._output(
            "training_states", states, struct.sources.count, MPSRNNMatrixTrainingState
        )

    def read_training_states(self, states: object) -> None:
        struct = self._struct
        struct.training_states, struct.training_state_count = self._handles(
            "training_states", states, "MPSRNNMatrixTrainingState"
        )

    def recurrent_states(self, input_state: object, output_states: object) -> None:
        struct, steps = self._struct, self._struct.sources.count
        struct.recurrent_input_state = optional_handle(
            self._where, "recurrent_input_state", input_state, self._state_class.__name__
        )
        if output_states is not None:
            count = steps if get_uint(self._layer, lib.MPSNN_PROPERTY_STORE_ALL_INTERMEDIATE_STATES) else min(steps, 1)
            struct.recurrent_output_states, struct.recurrent_output_state_count = self._output(
                "recurrent_output_states", output_states, count, self._state_class
            )

    def encode(self, command_buffer: object) -> None:
        check(lib.mpsnn_rnn_encode(self._layer, commands_handle(self._where, command_buffer), self._struct))
        for given, handles, kind in self._outputs:
            given.extend([wrap(handle, kind) for handle in handles])


class ImageEncodeArguments(EncodeArguments):
    _step_class, _state_class = "MPSImage", MPSRNNRecurrentImageState
