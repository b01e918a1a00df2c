"""Finds what the nodes that the C library made read, and gives those nodes their wrappers.

A filter node's wrapper holds the wrappers of all that the node reads. That keeps every upstream data source, callback
and handle alive, and lets Python walk a network without calling the C library.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from .._ffi.library import check, ffi, lib
from .._ffi.object import borrow, classes, existing_wrapper, get_string, new_reference
from .._nn.source_bridge import NativeSource

Key = TypeVar("Key", bound=Hashable)

NODE_POINTER = ffi.typeof("mpsnn_node *")


def post_order(ends: Sequence[Key], earlier: Callable[[Key], Sequence[Key]]) -> list[Key]:
    """Return the ends and all that they depend on, each after its `earlier` ones. A chain is too deep for recursion."""
    ordered: list[Key] = []
    seen: set[Key] = set()
    stack: list[Any] = list(reversed(ends))
    while stack:
        item = stack.pop()
        if item is None:  # the mark above an item whose earlier ones are done
            ordered.append(stack.pop())
        elif item not in seen:
            seen.add(item)
            stack += item, None
            stack += earlier(item)[::-1]
    return ordered


# A filter node in raw handles: its mpsnn_node, the origins of its source images, and the node whose gradient state it
# reads or 0. The garbage collector stops visiting a plain tuple of such values, but not a named tuple.
Links: TypeAlias = tuple[Any, tuple[int, ...], int]


class RawNodes:
    """Reads nodes by their raw handles, which is much faster than through wrappers. Use it in a `with` statement.

    The handles that it returns are valid until the statement ends.
    """

    def __init__(self) -> None:
        self.held: list[int] = []
        self._count, self._out = ffi.new("size_t *"), ffi.new("mpsnn_handle *")
        self._name = ffi.new("char[]", 64)
        self._reserve(4)

    def _reserve(self, sources: int) -> None:
        self._capacity = sources
        self._images, self._producers = ffi.new("mpsnn_handle[]", sources + 1), ffi.new("mpsnn_handle[]", sources + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        lib.mpsnn_release_all(self.held, len(self.held))

    def result(self, function: Callable[..., int], *arguments: object) -> int:
        """Call a C function whose last parameter receives a handle."""
        check(function(*arguments, self._out))
        handle: int = self._out[0]
        self.held.append(handle)
        return handle

    def origin(self, image: int) -> int:
        return self.result(lib.mpsnn_get_object, image, lib.MPSNN_PROPERTY_PRODUCER) or image

    def sources(self, node: int, extra: int) -> tuple[list[int], list[int]]:
        """Return the node's source images and then the data node `extra`, unless it is 0, and the producer of each."""
        images = self._images
        check(lib.mpsnn_get_list(node, lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES, images, self._capacity, self._count))
        if (count := self._count[0]) > self._capacity:
            self._reserve(count)
            return self.sources(node, extra)
        listed = ffi.unpack(images, count)
        self.held += listed
        if extra:
            images[count] = extra
            listed.append(extra)
            count += 1
        check(lib.mpsnn_get_object_of_each(images, count, lib.MPSNN_PROPERTY_PRODUCER, self._producers))
        producers = ffi.unpack(self._producers, count)
        self.held += producers
        return listed, producers

    def _read(self, node: int) -> tuple[Links, list[int]]:
        """Return the node's links, and the filter nodes among them."""
        struct = ffi.new(NODE_POINTER)
        check(lib.mpsnn_node_describe(node, struct))
        state = struct.state
        self.held += struct.weights, state
        images, producers = self.sources(node, state)
        origins, earlier = origins_of(images, producers), [*filter(None, producers)]
        forward = origins.pop() if state else 0
        return (struct, tuple(origins), forward), earlier

    def links(self, node: int) -> Links:
        return self._read(node)[0]

    def walk(self, ends: Sequence[int], *, skips_wrapped: bool = False) -> dict[int, Links]:
        """Return the links of these filter nodes and of all that they depend on, producers first."""
        found: dict[int, Links] = {}

        def earlier(node: int) -> list[int]:
            if skips_wrapped and existing_wrapper(node) is not None:
                return []
            found[node], producers = self._read(node)
            return producers

        return {node: found[node] for node in post_order(ends, earlier) if node in found}

    def label(self, node: int) -> str | None:
        check(lib.mpsnn_get_string(node, lib.MPSNN_PROPERTY_LABEL, ffi.NULL, 0, self._count))
        return get_string(node, lib.MPSNN_PROPERTY_LABEL) if self._count[0] else None

    def class_of(self, node: int) -> Any:
        check(lib.mpsnn_get_string(node, lib.MPSNN_PROPERTY_CLASS_NAME, self._name, len(self._name), self._count))
        return classes[ffi.string(self._name).decode()]

    def new_wrapper(self, node: int, links: Links, kind: Any = None) -> Any:
        """Wrap a filter node that has no wrapper. The nodes that it reads should have theirs."""
        kind = kind or self.class_of(node)
        wrapper = kind.__new__(kind)
        wrapper.__dict__.update(_link_attributes(*links))
        wrapper._take_reference(new_reference(lib.pympsnn_retain_into, node))
        return wrapper


def origins_of(images: list[int], producers: list[int]) -> list[int]:
    """An image's origin is its producer, or the image itself if it is an input."""
    if all(producers):
        return producers
    return [producer or image for image, producer in zip(images, producers, strict=True)]


def _link_attributes(struct: Any, origins: tuple[int, ...], forward: int) -> dict[str, Any]:
    return {
        "_origins": tuple(map(borrow, origins)),
        "_forward_node": borrow(forward) if forward else None,
        "_bridge": borrow(struct.weights, NativeSource) if struct.weights else None,
    }


def read_link_attributes(node: int) -> dict[str, Any]:
    """Return the attributes in which a filter node holds what it reads. This wraps all that it depends on."""
    with RawNodes() as raw:
        links, earlier = raw._read(node)
        _keep_alive = [raw.new_wrapper(*entry) for entry in raw.walk(earlier, skips_wrapped=True).items()]
        return _link_attributes(*links)
