"""The calls of the C library behind every kernel's encodes, result states and sizes."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from .._core import allocators
from .._core.batches import MPSImageBatch, MPSStateBatch
from .._core.image import MPSImage
from .._core.image_descriptor import MPSImageDescriptor
from .._core.kernel import MPSKernel
from .._core.state import MPSState
from .._ffi.library import check, ffi, lib
from .._ffi.members import is_library_class
from .._ffi.object import commands_handle, uint_result, wrap
from .._nn.padding import HasPadding
from .overloads import ARGUMENTS, HANDLES, Arguments, OverloadSet, handle_array

Images: TypeAlias = Sequence[MPSImage]
States: TypeAlias = Sequence[MPSState]
# A new state, or a batch of them, of the class that goes with the kernel; None if the kernel has none.
NewStates: TypeAlias = Any

_METHODS = (
    *("encode", "encode_batch", "destination_image_descriptor", "encoding_storage_size", "batch_encoding_storage_size"),
    *("result_state", "result_state_batch", "temporary_result_state", "temporary_result_state_batch"),
)


class KernelEncoder(MPSKernel, HasPadding):
    _overload_sets: ClassVar[dict[str, OverloadSet]] = {}
    _state_batch: ClassVar[type[MPSStateBatch[Any]]] = MPSStateBatch

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = [name for name in _METHODS if name in vars(cls)] if is_library_class(cls) else []
        if own:
            cls._overload_sets = cls._overload_sets | {
                name: OverloadSet(vars(cls)[name], cls._overload_sets.get(name)) for name in own
            }

    def _call_with_hooks(self, arguments: Arguments, function: Callable[..., int], *others: object) -> None:
        """Call a function that may ask the padding policy and the allocator."""
        hook = self._padding_hook
        if hook:
            outer = hook.current.source_states
            firsts = [each if isinstance(each, MPSState) else each[0] for each in arguments.source_states]
            hook.current.source_states = firsts or None
        status = function(self._handle, *others)
        allocators.allocated.images = None
        if hook:
            hook.current.source_states = outer
        check(status)

    def _wrap_states(self, handles: Any, is_batch: bool) -> NewStates:
        """They keep the kernel, so that the one that they hand out is this object."""
        if not handles[0]:
            return None
        batch = self._state_batch._owning(handles)
        batch._keep_alive = self
        return batch if is_batch else batch[0]

    def _run_encode(self, name: str, command_buffer: object, args: Sequence[object], kwargs: dict[str, object]) -> Any:
        method, values = self._overload_sets[name], (*args, *kwargs.values())
        call = (type(command_buffer), *map(type, values), *kwargs)
        if call in method.fast_calls and not self._padding_hook:
            result = self._run_fast(command_buffer, method.is_for_batches, *values)
            if result is not NotImplemented:
                return result
        where = f"{self._name}.{name}"
        commands = commands_handle(where, command_buffer)
        overload, given = method.bind(where, args, kwargs)
        arguments = Arguments(where, overload, given)
        if overload.has_fast_path(values, list(kwargs)):
            method.fast_calls.add(call)
        struct = arguments.struct
        struct.makes_destinations = overload.returns
        images = arguments.output_array(images=True) if overload.returns else None
        states = arguments.output_array(images=False) if struct.makes_states else None
        self._call_with_hooks(arguments, lib.mpsnn_image_kernel_encode, commands, struct)
        if images is None:
            return None
        result = MPSImageBatch._owning(images) if method.is_for_batches else wrap(images[0])
        return result if states is None else (result, self._wrap_states(states, method.is_for_batches))

    def _run_fast(self, commands: Any, is_batch: bool, source: Any, destination: Any = None) -> Any:
        """The commonest call, once its types have been accepted. It halves the cost of an encode."""
        sources = handle_array(source._handles if is_batch else [source._handle])
        count = len(sources)
        if destination is None:
            destinations = ffi.new(HANDLES, count)
        else:
            destinations = handle_array(destination._handles if is_batch else [destination._handle])
        if not 0 < count == len(destinations):
            return NotImplemented
        struct = ffi.new(ARGUMENTS)
        struct.batch_size = struct.source_count = struct.destination_count = count
        struct.sources, struct.destinations, struct.makes_destinations = sources, destinations, destination is None
        status = lib.mpsnn_image_kernel_encode(self._handle, commands._handle, struct)
        allocators.allocated.images = None
        check(status)
        if destination is not None:
            return None
        return MPSImageBatch._owning(destinations) if is_batch else wrap(destinations[0])

    def _arguments_of(self, name: str, values: Sequence[object]) -> Arguments:
        """For a method with one form."""
        overload = self._overload_sets[name].overloads[0]
        given = {parameter.name: value for parameter, value in zip(overload.parameters, values, strict=True)}
        return Arguments(f"{self._name}.{name}", overload, given)

    def _run_single_overload(self, name: str, command_buffer: object, *values: object) -> None:
        """An encode that makes nothing."""
        commands, arguments = commands_handle(f"{self._name}.{name}", command_buffer), self._arguments_of(name, values)
        check(lib.mpsnn_image_kernel_encode(self._handle, commands, arguments.struct))

    def _new_states(self, name: str, command_buffer: object, *values: object) -> NewStates:
        is_temporary = name.startswith("temporary")
        owner = commands_handle(f"{self._name}.{name}", command_buffer) if is_temporary else self.device._handle
        arguments = self._arguments_of(name, values)
        states = arguments.output_array(images=False)
        check(lib.mpsnn_image_kernel_states(self._handle, owner, arguments.struct))
        return self._wrap_states(states, self._overload_sets[name].is_for_batches)

    def _storage_size(self, name: str, *values: object) -> int:
        arguments = self._arguments_of(name, values)
        return uint_result(lib.mpsnn_image_kernel_storage_size, self._handle, arguments.struct)

    def _destination(self, *values: object) -> MPSImageDescriptor:
        arguments, struct = (
            self._arguments_of("destination_image_descriptor", values),
            ffi.new("mpsnn_image_descriptor *"),
        )
        self._call_with_hooks(arguments, lib.mpsnn_image_kernel_destination, arguments.struct, struct)
        return MPSImageDescriptor._from_struct(struct)
