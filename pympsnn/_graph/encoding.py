"""The methods with which an MPSNNGraph runs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._core import allocators
from .._core.arrays import array_type, c_array
from .._core.batches import Batch, MPSImageBatch, MPSStateBatch, handles_of, state_batch
from .._core.image import MPSImage, MPSTemporaryImage
from .._core.image_descriptor import DTYPES
from .._core.state import MPSNNGradientState, MPSState
from .._ffi import completion as _completion
from .._ffi.arguments import Array, MaybeNone, items, wrong_type
from .._ffi.library import check, exception_of, ffi, lib
from .._ffi.object import (
    NativeObject,
    Property,
    commands_handle,
    get_uint,
    reference_to,
    wrap_all,
)
from .._metal.commands import MTLCommandBuffer, MTLCommandQueue
from .._metal.device import MTLDevice
from .._nn.loss import MPSCNNLossLabelsBatch
from ..errors import MPSError, MPSValueError

_Outputs = tuple[MPSImageBatch | None, list[MPSImageBatch], list[MPSStateBatch[Any]]]
_ResultType = tuple[tuple[int, ...], np.dtype[Any], Any]  # with its mpsnn_array_type
_MAX_RESULT_TYPES = 64
_HANDLES = ffi.typeof("mpsnn_handle[]")


def _joined(where: str, name: str, batches: list[Any], size: int) -> Any:
    """Concatenate batches of handles. The C library takes one flat array, so their lengths must be checked here."""
    if len(batches) == 1 and len(batches[0]) == size and isinstance(batches[0], ffi.CData):
        return batches[0]
    handles: list[int] = []
    for i, batch in enumerate(batches):
        if len(batch) != size:
            raise MPSValueError(f"{where}: {name}[{i}] has {len(batch)} entries; the first batch of images has {size}")
        handles.extend(batch)
    return ffi.new("mpsnn_handle[]", handles)


def _native_batches(images: Any, labels: Any) -> tuple[int, list[int]]:
    """If every batch is one object of the C library, and all have one size, return that size and their handles."""
    handles, size = [], 0
    for batches, kind in ((images, MPSImageBatch), (() if labels is None else labels, MPSCNNLossLabelsBatch)):
        if type(batches) is not list and type(batches) is not tuple:
            return 0, []
        for each in batches:
            if type(each) is not kind or not each._batch or (size and each._count != size):
                return 0, []
            size = each._count
            handles.append(each._batch)
    return size, handles


def _image_count(batches: list[Any]) -> int:
    """Return the number of single images in the largest batch. An MPSImage may hold several."""
    counts = (len(each) * get_uint(each[0], lib.MPSNN_PROPERTY_NUMBER_OF_IMAGES) for each in batches if len(each))
    return max(counts, default=0)


def _set_labels(labels: list[bytes | None], batches: Iterable[Any]) -> None:
    for label, batch in zip(labels, batches, strict=False):  # the caller may not have asked for the batches
        if label is not None:
            for handle in batch._handles:
                check(lib.mpsnn_set_string(handle, lib.MPSNN_PROPERTY_LABEL, label, len(label)))


def _split(entries: list[Any], size: int) -> list[list[Any]]:
    return [entries[first : first + size] for first in range(0, len(entries), size)]


def _given_results(where: str, out: Any, types: list[_ResultType]) -> list[Any]:
    """Return the fields of an mpsnn_array for each array that is to receive a result."""
    if not isinstance(out, list | tuple) or len(out) != len(types):
        raise wrong_type(where, "out", out, f"a list with an array for each result, here {len(types)}: write out=[…]")
    for i, (each, (shape, dtype, _)) in enumerate(zip(out, types, strict=True)):
        if not isinstance(each, np.ndarray):
            raise wrong_type(where, f"out[{i}]", each, "an array")
        if (each.shape, each.dtype) != (shape, dtype):
            raise MPSValueError(
                f"{where}: out[{i}] is {each.dtype} of {each.shape}; it must be {dtype} of {shape}"
                + ", unless you change the graph's format" * (each.dtype != dtype)
            )
        if not each.flags.writeable or array_type(shape, each.strides, dtype)[0] is None:
            fault = "has gaps" if each.flags.writeable else "is read-only"
            raise MPSValueError(f"{where}: out[{i}] {fault}; it must be writable, and dense as NHWC or as NCHW")
    return [c_array(where, "out", np.asarray(each)) for each in out]


class Encodes(NativeObject):
    device: "Property[MTLDevice]"
    _user_handles: dict[str, list[Any]]
    _returns: bool
    _keep_alive: object = None  # every Python object that the graph may call, even if the nodes change later
    _labels: tuple[list[bytes | None], ...] = ()  # for the result, the intermediates and the states, if any has one
    _updates_on_cpu = False
    _result_types: dict[tuple[Any, ...], list[_ResultType]] = {}  # noqa: RUF012 (never mutated); by the sources' types
    _queue: MTLCommandQueue | None = None
    _async_failure: _completion.UpdateFailure | None = None  # for execute_async()'s handler, not a later call

    def _collect_async_failure(self) -> None:
        if failure := self._async_failure:
            failure.collect()
            self._async_failure = None

    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Sequence[MPSImage],
        source_states: Sequence[MPSState | Sequence[MPSState]] | None = None,
        intermediate_images: list[MPSImage] | None = None,
        destination_states: list[Any] | None = None,
    ) -> MPSImage | MaybeNone:
        """Encode the graph for one image per input. Returns the result, or None if it is not needed.

        If the sources hold several images, so do the results. Labels and other per-image states then come in batches.
        Mirrors ``encodeToCommandBuffer:sourceImages:sourceStates:intermediateImages:destinationStates:``.
        """
        where = "MPSNNGraph.encode"
        images = [[handle] for handle in handles_of(where, "source_images", source_images, "MPSImage")]
        given = () if source_states is None else items(where, "source_states", source_states, "a sequence of MPSState")
        states = [
            [each._handle] if isinstance(each, MPSState) else handles_of(where, f"source_states[{i}]", each, "MPSState")
            for i, each in enumerate(given)
        ]
        result, exports, states_out = self._encode(
            where, command_buffer, images, states, intermediate_images, destination_states
        )
        if intermediate_images is not None:
            intermediate_images.extend(batch[0] for batch in exports)
        if destination_states is not None:
            destination_states.extend(batch if len(set(batch._handles)) > 1 else batch[0] for batch in states_out)
        return None if result is None else result[0]

    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Sequence[Sequence[MPSImage]],
        source_states: Sequence[Sequence[MPSState]] | None = None,
        intermediate_images: list[MPSImageBatch] | None = None,
        destination_states: list[Sequence[MPSState]] | None = None,
    ) -> MPSImageBatch | MaybeNone:
        """Encode the graph for one batch per input. Returns the result, or None if it is not needed.

        `source_images` is a list of batches, so a graph with one input takes `[batch]`. Each trained layer's update()
        is called once, with gradients that are summed over the batch, not averaged.
        Mirrors ``encodeBatchToCommandBuffer:sourceImages:sourceStates:intermediateImages:destinationStates:``.
        """
        where = "MPSNNGraph.encode_batch"
        if destination_states is None and (intermediate_images is None or type(intermediate_images) is list):
            size, batches = _native_batches(source_images, source_states)
            if size:
                return self._encode_batches(
                    where, command_buffer, size, batches, len(source_images), intermediate_images
                )
        for name, given in (("source_images", source_images), ("source_states", source_states)):
            if isinstance(given, Batch):
                raise wrong_type(where, name, given, "a list with a batch for each input: write [batch]")
        # The lists keep the batches alive.
        image_batches = items(where, "source_images", source_images, "a list of batches")
        state_batches = (
            () if source_states is None else items(where, "source_states", source_states, "a list of batches")
        )
        images = [handles_of(where, f"source_images[{i}]", batch, "MPSImage") for i, batch in enumerate(image_batches)]
        states = [handles_of(where, f"source_states[{i}]", batch, "MPSState") for i, batch in enumerate(state_batches)]
        result, exports, states_out = self._encode(
            where, command_buffer, images, states, intermediate_images, destination_states
        )
        if intermediate_images is not None:
            intermediate_images.extend(exports)
        if destination_states is not None:
            destination_states.extend(states_out)
        return result

    def execute_async(
        self,
        source_images: Sequence[MPSImage],
        completion_handler: Callable[[MPSImage | None, MPSError | None], object],
    ) -> MPSImage | MaybeNone:
        """Run the graph on its own queue. Returns the image that will hold the result, if the result is needed.

        `completion_handler(result, error)` is called on the handler thread afterwards. After an error, the result is
        None. If a CPU update raised, that exception is the error's `__cause__`.
        Mirrors ``executeAsyncWithSourceImages:completionHandler:``.
        """
        where = "MPSNNGraph.execute_async"
        if not callable(completion_handler):
            raise wrong_type(where, "completion_handler", completion_handler, "a function")
        images = [[handle] for handle in handles_of(where, "source_images", source_images, "MPSImage")]
        self._queue = self._queue or self.device.new_command_queue()
        commands = self._queue.command_buffer()
        try:
            check(lib.mpsnn_command_buffer_allow_early_start(commands._handle))
            batch = self._encode(where, commands, images, [], None, None)[0]
            result = None if batch is None else batch[0]
            if result is not None and not isinstance(result, MPSTemporaryImage):
                result.synchronize(commands)
        except BaseException:
            lib.mpsnn_command_buffer_discard(commands._handle)
            raise
        failure = _completion.UpdateFailure(commands) if self._updates_on_cpu else None

        def report(done: MTLCommandBuffer) -> None:
            error = done.error
            if failure and (cause := failure.collect()) is not None:
                error = MPSError(f"{where}: an update on the CPU raised {cause!r}")
                error.__cause__ = cause
            completion_handler(None if error else result, error)

        commands.add_completed_handler(report)
        commands.commit()
        self._async_failure = failure
        return result

    def run(self, *sources: Array, out: Sequence[Array] | None = None) -> Any:
        """Run the graph on an NHWC array for each input, and wait. This is an addition to Apple's API.

        The arrays follow `source_image_handles`. Returns an array for the result, or a tuple if there are intermediate
        images too. `out` may give those arrays. An NCHW array may be given as the view `x.transpose(0, 2, 3, 1)`.
        """
        where = "MPSNNGraph.run"
        given: list[Any] = []
        kinds = []
        for each in sources:
            if type(each) is not np.ndarray and isinstance(each, list | tuple | dict):
                raise wrong_type(where, f"sources[{len(given)}]", each, "an array: write run(a, b), with no list")
            given.append(fields := c_array(where, f"sources[{len(given)}]" if given else "sources[0]", each))
            kinds.append(fields[0])
        known = self._result_types.get(key := tuple(kinds))
        results: Any = []
        wanted = []
        if out is None:
            for shape, dtype, kind in known or self._find_result_types(key):
                results.append(values := np.empty(shape, dtype))
                wanted.append((kind, ffi.from_buffer(values), values.nbytes))
        else:
            try:
                results, wanted = out, _given_results(where, out, known or self._find_result_types(key))
            except MPSValueError:  # the format may have changed since the last run
                results, wanted = out, _given_results(where, out, self._find_result_types(key))
        if self._async_failure:
            self._collect_async_failure()
        status = lib.mpsnn_graph_run(self._handle, given, len(given), wanted, len(wanted))
        if status:
            error = exception_of(status)
            # A new format, or a padding policy, may have changed the results.
            if known and status == lib.MPSNN_ERROR_VALUE and self._find_result_types(key) != known:
                return self.run(*sources, out=out)
            raise error
        return results[0] if len(results) == 1 else tuple(results)

    def _find_result_types(self, sources: tuple[Any, ...]) -> list[_ResultType]:
        if self._user_handles["source_state_handles"]:
            raise MPSValueError("MPSNNGraph.run: the graph takes labels or other states; give them to encode_batch()")
        if len(sources) != (inputs := len(self._user_handles["source_image_handles"])):
            raise MPSValueError(f"MPSNNGraph.run: sources has {len(sources)} arrays; the graph takes {inputs}")
        count = self._returns + len(self._user_handles["intermediate_image_handles"])
        shapes = ffi.new("mpsnn_image_shape[]", count)
        given = [each.shape for each in sources]
        check(lib.mpsnn_graph_result_shapes(self._handle, given, len(given), shapes, count, [0]))
        found: list[_ResultType] = []
        for each in shapes:
            size, dtype = each.size, DTYPES[each.format]
            shape = sources[0].count, size.height, size.width, size.channels
            found.append((shape, dtype, array_type(shape, None, dtype)[0]))
        self._result_types = dict([*self._result_types.items()][-_MAX_RESULT_TYPES:]) | {sources: found}
        return found

    def _call_encode(self, where: str, command_buffer: object, arguments: Any) -> None:
        if self._async_failure:
            self._collect_async_failure()
        status = lib.mpsnn_graph_encode(self._handle, commands_handle(where, command_buffer), arguments)
        allocators.allocated.images = None
        # A negative status is a callback's exception. Some updates may have been encoded before it was raised.
        if self._updates_on_cpu and status <= 0:
            _completion.expect_callbacks(command_buffer, self._keep_alive)
        if status:
            raise exception_of(status)

    def _encode_batches(
        self, where: str, command_buffer: object, size: int, batches: list[int], images: int, exports: list[Any] | None
    ) -> MPSImageBatch | None:
        """`batches` has that many batches of images, and then those of labels."""
        given, returns, null = ffi.new(_HANDLES, batches), self._returns, ffi.NULL
        result = reference_to(0) if returns else null
        count = 0 if exports is None else len(self._user_handles["intermediate_image_handles"])
        further = ffi.new(_HANDLES, count) if count else null
        inputs = size, given, images, given + images, len(batches) - images
        self._call_encode(where, command_buffer, [(*inputs, result, returns, further, count, null, 0, True)])
        first = MPSImageBatch._of(result, size) if returns else None
        others = [MPSImageBatch._of(each, size) for each in [*map(reference_to, further)]] if count else []
        if self._labels:
            _set_labels(self._labels[0], [first])
            _set_labels(self._labels[1], others)
        if exports is not None:
            exports.extend(others)
        return first

    def _encode(
        self,
        where: str,
        command_buffer: object,
        images: list[Any],
        states: list[Any],
        exports: object,
        states_out: object,
    ) -> _Outputs:
        for name, given in (("intermediate_images", exports), ("destination_states", states_out)):
            if given is not None and not isinstance(given, list):
                raise wrong_type(where, name, given, "a list to append to, or None")
        size = len(images[0]) if images else 1
        arguments, image_handles, state_handles = ffi.new("mpsnn_graph_arguments *"), (), ()
        arguments.batch_size = size
        arguments.source_images = sources = _joined(where, "source_images", images, size)
        arguments.source_image_count = len(sources)
        if states:
            each = size if len(states[0]) == size else _image_count(images)
            arguments.source_states = labels = _joined(where, "source_states", states, each)
            arguments.source_state_count = len(labels)
        if self._returns:
            arguments.results = results = ffi.new("mpsnn_handle[]", size)
            arguments.result_count = size
        if exports is not None:
            arguments.intermediate_image_count = count = size * len(self._user_handles["intermediate_image_handles"])
            arguments.intermediate_images = image_handles = ffi.new("mpsnn_handle[]", count)
        if states_out is not None and (exported := len(self._user_handles["result_state_handles"])):
            each = _image_count(images)
            arguments.destination_state_count = count = each * exported
            arguments.destination_states = state_handles = ffi.new("mpsnn_handle[]", count)
        self._call_encode(where, command_buffer, arguments)
        outputs: _Outputs = (
            MPSImageBatch._owning(results) if self._returns else None,
            [MPSImageBatch._owning(batch) for batch in _split(list(image_handles), size)] if image_handles else [],
            [state_batch(batch) for batch in _split(self._wrap_states(state_handles), each)] if state_handles else [],
        )
        if self._labels:
            _set_labels(self._labels[0], outputs[:1])
            _set_labels(self._labels[1], outputs[1])
            _set_labels(self._labels[2], outputs[2])
        return outputs

    def _wrap_states(self, handles: Iterable[int]) -> list[MPSState]:
        states = wrap_all(handles)
        for state in states:
            if isinstance(state, MPSNNGradientState):
                state._keep_alive = self._keep_alive
        return states
