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
from .._ffi.members import is_mirrored
from .._ffi.object import commands_of, new_handle, wrap
from .._nn.padding import Padded
from .forms import ARGUMENTS, HANDLES, Arguments, Method, handle_array

Images: TypeAlias = Sequence[MPSImage]
States: TypeAlias = Sequence[MPSState]
# A new state, or a batch of them, of the class that goes with the kernel; None if the kernel has none.
Made: TypeAlias = Any

_METHODS = (
    *("encode", "encode_batch", "destination_image_descriptor", "encoding_storage_size", "batch_encoding_storage_size"),
    *("result_state", "result_state_batch", "temporary_result_state", "temporary_result_state_batch"),
)


class Encoding(MPSKernel, Padded):
    _methods: ClassVar[dict[str, Method]] = {}
    _state_batch: ClassVar[type[MPSStateBatch[Any]]] = MPSStateBatch

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = [name for name in _METHODS if name in vars(cls)] if is_mirrored(cls) else []
        if own:
            cls._methods = cls._methods | {name: Method(vars(cls)[name], cls._methods.get(name)) for name in own}

    def _placing(self, arguments: Arguments, function: Callable[..., int], *others: object) -> None:
        """Call a function that may ask the padding policy and the allocator."""
        hook = self._padding_hook
        if hook:
            outer = hook.in_hand.source_states
            firsts = [each if isinstance(each, MPSState) else each[0] for each in arguments.source_states]
            hook.in_hand.source_states = firsts or None
        status = function(self._handle, *others)
        allocators.lent.images = None
        if hook:
            hook.in_hand.source_states = outer
        check(status)

    def _made_states(self, handles: Any, is_batch: bool) -> Made:
        """They keep the kernel, so that the one that they hand out is this object."""
        if not handles[0]:
            return None
        batch = self._state_batch._owning(handles)
        batch._kept = self
        return batch if is_batch else batch[0]

    def _run_encode(
        self, name: str, command_buffer: object, leading: Sequence[object], named: dict[str, object]
    ) -> Any:
        method, values = self._methods[name], (*leading, *named.values())
        call = (type(command_buffer), *map(type, values), *named)
        if call in method.plain_calls and not self._padding_hook:
            result = self._run_plain(command_buffer, method.is_for_batches, *values)
            if result is not NotImplemented:
                return result
        where = f"{self._name}.{name}"
        commands = commands_of(where, command_buffer)
        form, given = method.bind(where, leading, named)
        arguments = Arguments(where, form, given)
        if form.is_plain(values, list(named)):
            method.plain_calls.add(call)
        struct = arguments.struct
        struct.makes_destinations = form.returns
        images = arguments.room_for(images=True) if form.returns else None
        states = arguments.room_for(images=False) if struct.makes_states else None
        self._placing(arguments, lib.mpsnn_image_kernel_encode, commands, struct)
        if images is None:
            return None
        result = MPSImageBatch._owning(images) if method.is_for_batches else wrap(images[0])
        return result if states is None else (result, self._made_states(states, method.is_for_batches))

    def _run_plain(self, commands: Any, is_batch: bool, source: Any, destination: Any = None) -> Any:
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
        allocators.lent.images = None
        check(status)
        if destination is not None:
            return None
        return MPSImageBatch._owning(destinations) if is_batch else wrap(destinations[0])

    def _arguments_of(self, name: str, values: Sequence[object]) -> Arguments:
        """For a method with one form."""
        form = self._methods[name].forms[0]
        given = {parameter.name: value for parameter, value in zip(form.parameters, values, strict=True)}
        return Arguments(f"{self._name}.{name}", form, given)

    def _run_only_form(self, name: str, command_buffer: object, *values: object) -> None:
        """An encode that makes nothing."""
        commands, arguments = commands_of(f"{self._name}.{name}", command_buffer), self._arguments_of(name, values)
        check(lib.mpsnn_image_kernel_encode(self._handle, commands, arguments.struct))

    def _new_states(self, name: str, command_buffer: object, *values: object) -> Made:
        is_temporary = name.startswith("temporary")
        owner = commands_of(f"{self._name}.{name}", command_buffer) if is_temporary else self.device._handle
        arguments = self._arguments_of(name, values)
        states = arguments.room_for(images=False)
        check(lib.mpsnn_image_kernel_states(self._handle, owner, arguments.struct))
        return self._made_states(states, self._methods[name].is_for_batches)

    def _storage_size(self, name: str, *values: object) -> int:
        arguments = self._arguments_of(name, values)
        return new_handle(lib.mpsnn_image_kernel_storage_size, self._handle, arguments.struct)

    def _destination(self, *values: object) -> MPSImageDescriptor:
        arguments, struct = (
            self._arguments_of("destination_image_descriptor", values),
            ffi.new("mpsnn_image_descriptor *"),
        )
        self._placing(arguments, lib.mpsnn_image_kernel_destination, arguments.struct, struct)
        return MPSImageDescriptor._from_struct(struct)
