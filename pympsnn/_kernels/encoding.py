"""Calls the C library for every image kernel's encodes, result states and size queries."""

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
# A new state or batch of states, whose class depends on the kernel. None if the kernel needs no state.
NewStates: TypeAlias = Any

_METHODS = (
    *("encode", "encode_batch", "destination_image_descriptor", "encoding_storage_size", "batch_encoding_storage_size"),
    *("result_state", "result_state_batch", "temporary_result_state", "temporary_result_state_batch"),
)


class KernelEncoder(MPSKernel, HasPadding):
    """Implements the overloaded methods that the kernel classes declare. See overloads.py."""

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
        """Call a C function that may call the padding policy and the allocator."""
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
        """Wrap new states. They keep the kernel alive, so that a state's kernel property returns this wrapper."""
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
        """The fast path for one source and at most one destination, whose types are checked. It halves the overhead."""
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
        """Build the arguments of a method that has only one overload."""
        overload = self._overload_sets[name].overloads[0]
        given = {parameter.name: value for parameter, value in zip(overload.parameters, values, strict=True)}
        return Arguments(f"{self._name}.{name}", overload, given)

    def _run_single_overload(self, name: str, command_buffer: object, *values: object) -> None:
        """Run an encode that has only one overload, and creates no images or states."""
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
        arguments = self._arguments_of("destination_image_descriptor", values)
        struct = ffi.new("mpsnn_image_descriptor *")
        self._call_with_hooks(arguments, lib.mpsnn_image_kernel_destination, arguments.struct, struct)
        return MPSImageDescriptor._from_struct(struct)
