"""MPSNNGraph."""

from collections.abc import Iterable, Sequence
from typing import Any, Self, overload

from .._core.allocators import HasAllocator, MPSImageAllocator
from .._core.batches import handles_of
from .._core.kernel import MPSKernel
from .._ffi.arguments import MaybeNone, bind, boolean, integer, items, wrong_type
from .._ffi.library import check, lib
from .._ffi.object import (
    Property,
    device_handle,
    get_list,
    get_object,
    get_tuple,
    list_handles,
    wrap_all,
)
from .._ffi.protocols import answer
from .._metal.device import MTLDevice
from .._nn.source_bridge import clock
from .._nodes.data_nodes import MPSHandle, MPSNNImageNode
from .._nodes.links import RawNodes
from .._nodes.traversal import topological_order, update_style
from ..enums import MPSImageFeatureChannelFormat, MPSNNTrainingStyle
from ..errors import MPSValueError
from . import pickling, serialize
from .encoding import Encodes
from .listing import listing

_LISTS = {
    "source_image_handles": lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES,
    "source_state_handles": lib.MPSNN_PROPERTY_SOURCE_STATE_NODES,
    "intermediate_image_handles": lib.MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES,
    "result_state_handles": lib.MPSNN_PROPERTY_RESULT_STATE_NODES,
}


def _label_of(handle: object) -> bytes | None:
    """Return the label that a handle gives its images or states. A string is its own label."""
    text = answer(handle, "label") if isinstance(handle, MPSHandle) else handle
    return text.partition("\0")[0].encode(errors="replace") if isinstance(text, str) else None


class MPSNNGraph(MPSKernel, HasAllocator, Encodes):
    """A network that is ready to run: every node that the results depend on, with a copy of its settings and weights.

    Changes to the nodes after the graph is created have no effect on the graph. Images are rounded to float16 unless
    you set `format`.

    archive() saves the weights that the data sources give at that time. It raises for a graph that would call Python
    for padding, allocation, a callback or an update. Handles must be None, numbers, strings, or tuples or lists of
    those. pickle and copy.deepcopy() have no such limits: they copy those Python objects too.
    """

    _repr_names = ("format",)
    _copied = (*MPSKernel._copied, "format", "output_state_is_temporary")
    _origin: "tuple[Sequence[Any], Sequence[MPSNNImageNode]] | None" = None  # the user's filter nodes and inputs
    _loaded_at = 0  # the `clock` when the graph last read all its data sources

    format = Property(
        MPSImageFeatureChannelFormat,
        "The format of every image that sets none, including the result. FLOAT16 by default.",
        writable=True,
    )
    result_image_is_needed = Property(bool, "Whether an encode returns the result.")
    output_state_is_temporary = Property(
        bool, "Whether exported states are temporary; False by default.", writable=True
    )

    @overload
    def __init__(
        self, device: MTLDevice, result_image: MPSNNImageNode, result_image_is_needed: bool = True
    ) -> None: ...
    @overload
    def __init__(
        self,
        device: MTLDevice,
        result_images: Sequence[MPSNNImageNode],
        results_are_needed: Sequence[bool] | None = None,
    ) -> None: ...
    def __init__(self, device: MTLDevice, *args: object, **kwargs: object) -> None:
        """Load the weights and build the graph.

        An encode returns the first result, and appends the others to `intermediate_images`. A result that is not needed
        is not returned, but its layers still train.
        Mirrors ``initWithDevice:resultImage:resultImageIsNeeded:`` and its overload for several results.
        """
        where = self._name
        has_several = kwargs.get("result_images") is not None or (args and isinstance(args[0], Sequence))
        order = ("result_images", "results_are_needed") if has_several else ("result_image", "result_image_is_needed")
        results, needed = bind(where, args, order, kwargs).values()
        if not has_several:
            if not isinstance(results, MPSNNImageNode):
                raise wrong_type(where, "result_image", results, "an MPSNNImageNode, such as a node's result_image")
            results, needed = [results], None if needed is None else [needed]
        handles_of(where, order[0], results, "MPSNNImageNode")
        flags = [True] * len(results) if needed is None else items(where, order[1], needed)
        self._build(device_handle(where, device), results, [boolean(where, order[1], flag) for flag in flags])

    def _build(self, device: int, results: Sequence[MPSNNImageNode], needed: Sequence[int]) -> None:
        if len(needed) < len(results):  # a C array may be longer than the results
            raise MPSValueError(
                f"{self._name}: results_are_needed has {len(needed)} entries; it must have {len(results)}"
            )
        nodes = topological_order(results)
        hooks: list[object] = []
        updates_on_cpu = False
        for node in nodes:
            if node._callback_name:
                node._prepare_for_graph()
                hooks.append(node._callback_hook)
            attributes = node.__dict__  # faster than attribute access, which goes through a __getattr__ hook
            hooks.append(attributes["_padding_hook"])
            for output in attributes["_output_attributes"].values():
                hooks.append(output.get("_allocator_hook"))
            if attributes["_bridge"] and update_style(node) == MPSNNTrainingStyle.UPDATE_DEVICE_CPU:
                updates_on_cpu = True
        self._create(lib.mpsnn_graph_create, device, [image._handle for image in results], needed, len(results))
        inputs = get_list(self._handle, lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES)
        self._keep_alive = nodes, hooks, [image._allocator_hook for image in inputs]
        self._origin, self._updates_on_cpu, self._loaded_at = (nodes, inputs), updates_on_cpu, next(clock)

    def _attach(self, handle: int) -> None:
        super()._attach(handle)
        self._user_handles = {name: [node.handle for node in get_list(handle, which)] for name, which in _LISTS.items()}
        self._user_handles["result_handle"] = [get_object(handle, lib.MPSNN_PROPERTY_RESULT_IMAGE).handle]
        self._returns = self.result_image_is_needed
        intermediates = get_list(handle, lib.MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES)
        self._export_count = len({node for node in intermediates if node.export_from_graph})
        self._read_labels()

    def _read_labels(self) -> None:
        """Ask the handles of the outputs for their labels. An exported input keeps its own label."""
        inputs = {
            *get_list(self._handle, lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES),
            *get_list(self._handle, lib.MPSNN_PROPERTY_SOURCE_STATE_NODES),
        }
        labels = [[_label_of(self.result_handle) if self._returns else None]]
        for name in ("intermediate_image_handles", "result_state_handles"):
            pairs = zip(get_list(self._handle, _LISTS[name]), self._user_handles[name], strict=True)
            labels.append(
                [None if node in inputs and node.export_from_graph else _label_of(handle) for node, handle in pairs]
            )
        self._labels = tuple(labels) if any(label is not None for each in labels for label in each) else ()

    def _copy_results(self) -> tuple[list[MPSNNImageNode], list[int]]:
        """Return new result nodes with the settings that the graph was built from, and which results are needed."""
        results = wrap_all(list_handles(lib.mpsnn_graph_copy_nodes, self._handle))
        return results, self._needed(results)

    def _needed(self, results: Sequence[object]) -> list[int]:
        return get_tuple(self._handle, lib.MPSNN_PROPERTY_RESULTS_ARE_NEEDED, len(results))

    def _nodes(self) -> "tuple[Sequence[Any], Sequence[MPSNNImageNode]]":
        """Return the user's filter nodes and inputs, or copies if the graph was created through the C ABI."""
        return self._origin or self.copy()._origin or ((), ())

    def copy(self, device: MTLDevice | None = None) -> Self:
        """Return a graph with the same data sources, callbacks and handles. It loads the weights again.

        Mirrors ``copyWithZone:device:``.
        """
        graph = type(self).__new__(type(self))
        graph._build(
            device_handle(f"{self._name}.copy", self.device if device is None else device), *self._copy_results()
        )
        graph._user_handles, graph._origin = self._user_handles, self._origin or graph._origin
        graph._labels, graph._keep_alive = self._labels, self._keep_alive or graph._keep_alive
        for name in (*self._copied, "destination_image_allocator"):
            setattr(graph, name, getattr(self, name))
        return graph

    def __reduce__(self) -> Any:
        return pickling.empty_graph, (type(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return pickling.save_graph(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickling.restore_graph(self, state)

    def _settings(self) -> dict[str, Any]:
        serialize.refuse_allocator("the graph", "destination_image_allocator", self)
        handles = {
            name: [serialize.save_handle(name, handle) for handle in handles]
            for name, handles in self._user_handles.items()
        }
        with RawNodes() as raw:
            raw.held += (results := list_handles(lib.mpsnn_graph_copy_nodes, self._handle))
            own = {"needed": self._needed(results), "handles": handles, "result_is_temporary": self._image_is_temporary}
            return own | serialize.save_nodes(raw, results)

    def _create_from(self, device: int, settings: dict[str, Any]) -> None:
        self._build(device, serialize.restore_nodes(settings), [bool(flag) for flag in settings["needed"]])
        self._image_is_temporary = settings["result_is_temporary"]
        for name, handles in self._user_handles.items():
            handles[:] = [
                serialize.restore_handle(handle) for handle, _ in zip(settings["handles"][name], handles, strict=True)
            ]
        self._read_labels()

    def _repr_values(self) -> dict[str, object]:
        own: dict[str, object] = {"nodes": len(self._origin[0])} if self._origin else {}
        return own | {"source_image_handles": self.source_image_handles} | super()._repr_values()

    def _description_lines(self) -> Iterable[str]:
        return listing(*self._nodes())

    @property
    def source_image_handles(self) -> list[Any]:
        """Each input's handle (or None), in the order in which an encode takes them. Mirrors ``sourceImageHandles``."""
        return list(self._user_handles["source_image_handles"])

    @property
    def source_state_handles(self) -> list[Any] | MaybeNone:
        """The handle of each source state in order, or None if there are none. Mirrors ``sourceStateHandles``."""
        return list(self._user_handles["source_state_handles"]) or None

    @property
    def intermediate_image_handles(self) -> list[Any]:
        """The handle (or None) of each image for `intermediate_images`.

        As in Apple's list, further results that come after the last handle have no entry.
        Mirrors ``intermediateImageHandles``.
        """
        handles = self._user_handles["intermediate_image_handles"]
        named = [count for count, handle in enumerate(handles, 1) if handle is not None]
        return handles[: max(named[-1], self._export_count)] if named else list(handles)

    @property
    def result_state_handles(self) -> list[Any] | MaybeNone:
        """The handle of each state for `destination_states`, or None. Mirrors ``resultStateHandles``."""
        return list(self._user_handles["result_state_handles"]) or None

    @property
    def result_handle(self) -> Any:
        """The handle of the first result. Mirrors ``resultHandle``."""
        return self._user_handles["result_handle"][0]

    @property
    def destination_image_allocator(self) -> MPSImageAllocator:
        """The result's allocator. The default creates permanent images. Mirrors ``destinationImageAllocator``."""
        return self._allocator()

    @destination_image_allocator.setter
    def destination_image_allocator(self, allocator: MPSImageAllocator) -> None:
        self._set_allocator("destination_image_allocator", allocator)

    def reload_from_data_sources(self) -> None:
        """Wait for the graph's committed work, then read all its weights from the data sources again.

        The layers of pympsnn.layers need no reload. Mirrors ``reloadFromDataSources``.
        """
        self._collect_async_failure()
        check(lib.mpsnn_graph_reload(self._handle))
        self._loaded_at = next(clock)

    def read_count_for_source_image(self, index: int) -> int:
        """Return the reads of a source image per encode: always 1. Mirrors ``readCountForSourceImageAtIndex:``."""
        integer("MPSNNGraph.read_count_for_source_image", "index", index, highest=len(self.source_image_handles) - 1)
        return 1

    def read_count_for_source_state(self, index: int) -> int:
        """Return the reads of a source state per encode: always 1. Mirrors ``readCountForSourceStateAtIndex:``."""
        count = len(self._user_handles["source_state_handles"])
        integer("MPSNNGraph.read_count_for_source_state", "index", index, highest=count - 1)
        return 1
