"""MPSNNGraph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, overload

from ._abi import check, ffi, lib
from ._arguments import boolean, integer, items, merge, wrong_type
from ._object import Property, commands_of, device_of, get_list, get_object
from .allocators import MPSImageAllocator, default_allocator, makes_temporaries
from .batches import MPSImageBatch, handles_of
from .enums import MPSImageFeatureChannelFormat
from .errors import MPSUnsupportedError, MPSValueError
from .image import MPSImage
from .kernel import MPSKernel
from .nodes.base import MPSNNImageNode
from .state import MPSState

if TYPE_CHECKING:
    from .commands import MTLCommandBuffer
    from .device import MTLDevice


class MPSNNGraph(MPSKernel):
    """The nodes that some results depend on, with its own copy of their settings and weights."""

    _shown = ("format",)

    format = Property(
        MPSImageFeatureChannelFormat,
        "What images without a format of their own are rounded to, the result too. FLOAT16 by default.",
        writable=True,
    )
    result_image_is_needed = Property(bool, "Whether an encode returns the result.")
    _image_is_temporary = Property(bool, "Which default allocator makes the result.", writable=True)

    @overload
    def __init__(
        self, device: "MTLDevice", result_image: MPSNNImageNode, result_image_is_needed: bool = True
    ) -> None: ...
    @overload
    def __init__(
        self,
        device: "MTLDevice",
        result_images: Sequence[MPSNNImageNode],
        results_are_needed: Sequence[bool] | None = None,
    ) -> None: ...
    def __init__(
        self,
        device: "MTLDevice",
        *leading: object,
        result_image: object = None,
        result_image_is_needed: object = None,
        result_images: object = None,
        results_are_needed: object = None,
    ) -> None:
        """Load the weights and build it. A result that is not needed is not returned, but its layers still train.

        An encode returns the first result, and adds the others to `intermediate_images`.
        Mirrors ``initWithDevice:resultImage:resultImageIsNeeded:`` and its form for several results.
        """
        where = self._name
        named = {"result_image": result_image, "result_image_is_needed": result_image_is_needed}
        named |= {"result_images": result_images, "results_are_needed": results_are_needed}
        has_several = result_images is not None or (leading and isinstance(leading[0], Sequence))
        order = ("result_images", "results_are_needed") if has_several else ("result_image", "result_image_is_needed")
        results, needed = merge(where, leading, order, named).values()
        if not has_several:
            if not isinstance(results, MPSNNImageNode):
                raise wrong_type(where, "result_image", results, "an MPSNNImageNode, such as a node's result_image")
            results, needed = [results], None if needed is None else [needed]
        handles = handles_of(where, order[0], results, "MPSNNImageNode")
        flags = (
            [True] * len(handles)
            if needed is None
            else [boolean(where, order[1], flag) for flag in items(where, order[1], needed)]
        )
        if len(flags) != len(handles):
            raise MPSValueError(f"{where}: results_are_needed has {len(flags)} entries; it must have {len(handles)}")
        self._results = tuple(results)  # which keep every node and data source alive
        self._create(lib.mpsnn_graph_create, device_of(where, device), handles, flags, len(handles))

    def _adopt(self, handle: int) -> None:
        super()._adopt(handle)
        lists = (
            lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES,
            lib.MPSNN_PROPERTY_SOURCE_STATE_NODES,
            lib.MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES,
        )
        self._sources, self._states, self._intermediates = (
            [node.handle for node in get_list(handle, which)] for which in lists
        )
        self._result = get_object(handle, lib.MPSNN_PROPERTY_RESULT_IMAGE).handle
        self._returns = self.result_image_is_needed

    def _settings(self) -> NoReturn:
        raise MPSUnsupportedError("MPSNNGraph: a graph cannot be copied or archived; make another from the same nodes")

    def _start(self, device: int, settings: dict[str, Any]) -> NoReturn:
        self._settings()

    @property
    def source_image_handles(self) -> list[Any]:
        """The handle of each input, or None, in the order that an encode takes them. Mirrors ``sourceImageHandles``."""
        return list(self._sources)

    @property
    def source_state_handles(self) -> list[Any] | None:
        """The same for the states, if it takes any. Mirrors ``sourceStateHandles``."""
        return list(self._states) or None

    @property
    def intermediate_image_handles(self) -> list[Any] | None:
        """The same for what an encode adds to `intermediate_images`. Mirrors ``intermediateImageHandles``."""
        return list(self._intermediates) or None

    @property
    def result_handle(self) -> Any:
        """The handle of the first result. Mirrors ``resultHandle``."""
        return self._result

    @property
    def destination_image_allocator(self) -> MPSImageAllocator:
        """What makes the result: permanent images, unless you set MPSTemporaryImage's.

        Mirrors ``destinationImageAllocator``.
        """
        return default_allocator(is_temporary=self._image_is_temporary)

    @destination_image_allocator.setter
    def destination_image_allocator(self, allocator: MPSImageAllocator) -> None:
        self._image_is_temporary = makes_temporaries(self._name, "destination_image_allocator", allocator)

    def reload_from_data_sources(self) -> None:
        """Wait for its committed work, then read all its weights again. Mirrors ``reloadFromDataSources``."""
        check(lib.mpsnn_graph_reload(self._handle))

    def read_count_for_source_image(self, index: int) -> int:
        """What an encode takes from a temporary source: always 1. Mirrors ``readCountForSourceImageAtIndex:``."""
        integer("MPSNNGraph.read_count_for_source_image", "index", index, highest=len(self._sources) - 1)
        return 1

    def read_count_for_source_state(self, index: int) -> int:
        """The same for a state. Mirrors ``readCountForSourceStateAtIndex:``."""
        integer("MPSNNGraph.read_count_for_source_state", "index", index, highest=len(self._states) - 1)
        return 1

    def encode(
        self,
        command_buffer: "MTLCommandBuffer",
        source_images: Sequence[MPSImage],
        source_states: Sequence[MPSState] | None = None,
        intermediate_images: list[MPSImage] | None = None,
        destination_states: list[MPSState] | None = None,
    ) -> MPSImage | None:
        """Encode it for one image of each input, and return the result if that is needed.

        Mirrors ``encodeToCommandBuffer:sourceImages:sourceStates:intermediateImages:destinationStates:``.
        """
        where = "MPSNNGraph.encode"
        images = [[handle] for handle in handles_of(where, "source_images", source_images, "MPSImage")]
        states = [
            [handle]
            for handle in handles_of(where, "source_states", () if source_states is None else source_states, "MPSState")
        ]
        result, exports = self._encode(where, command_buffer, images, states, intermediate_images, destination_states)
        if intermediate_images is not None:
            intermediate_images.extend(batch[0] for batch in exports)
        return None if result is None else result[0]

    def encode_batch(
        self,
        command_buffer: "MTLCommandBuffer",
        source_images: Sequence[Sequence[MPSImage]],
        source_states: Sequence[Sequence[MPSState]] | None = None,
        intermediate_images: list[MPSImageBatch] | None = None,
        destination_states: list[Sequence[MPSState]] | None = None,
    ) -> MPSImageBatch | None:
        """Encode it for a batch of each input, and return the result if that is needed.

        Each trained layer's update() is called once, with gradients summed over the batch.
        Mirrors ``encodeBatchToCommandBuffer:sourceImages:sourceStates:intermediateImages:destinationStates:``.
        """
        where = "MPSNNGraph.encode_batch"
        # The lists keep the batches alive.
        image_batches = items(where, "source_images", source_images, "a list of batches")
        state_batches = items(
            where, "source_states", () if source_states is None else source_states, "a list of batches"
        )
        images = [handles_of(where, f"source_images[{i}]", batch, "MPSImage") for i, batch in enumerate(image_batches)]
        states = [handles_of(where, f"source_states[{i}]", batch, "MPSState") for i, batch in enumerate(state_batches)]
        result, exports = self._encode(where, command_buffer, images, states, intermediate_images, destination_states)
        if intermediate_images is not None:
            intermediate_images.extend(exports)
        return result

    def _encode(
        self,
        where: str,
        command_buffer: object,
        images: list[Any],
        states: list[Any],
        exports: object,
        made_states: object,
    ) -> tuple[MPSImageBatch | None, list[MPSImageBatch]]:
        for name, given in (("intermediate_images", exports), ("destination_states", made_states)):
            if not isinstance(given, list | None):
                raise wrong_type(where, name, given, "a list to append to, or None")
        # The C library takes one array of all the batches, so only here can their lengths be told apart.
        size = len(images[0]) if images else 1
        for name, batches in (("source_images", images), ("source_states", states)):
            for i, batch in enumerate(batches):
                if len(batch) < size or (len(batch) > size and batches is images):
                    raise MPSValueError(
                        f"{where}: {name}[{i}] has {len(batch)} entries; the first batch of images has {size}"
                    )
        sources = ffi.new("mpsnn_handle[]", [handle for batch in images for handle in batch])
        labels = ffi.new("mpsnn_handle[]", [handle for batch in states for handle in batch[0:size]])
        results = ffi.new("mpsnn_handle[]", size if self._returns else 0)
        others = ffi.new("mpsnn_handle[]", 0 if exports is None else size * len(self._intermediates))
        arrays = (sources, len(sources), labels, len(labels), results, len(results), others, len(others))
        arguments = ffi.new("mpsnn_graph_arguments *", (size, *arrays))
        check(lib.mpsnn_graph_encode(self._handle, commands_of(where, command_buffer), arguments))
        made = [MPSImageBatch._owning(list(others[first : first + size])) for first in range(0, len(others), size)]
        return MPSImageBatch._owning(results) if self._returns else None, made
