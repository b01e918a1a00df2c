"""Lists a graph's nodes, for its debug_description."""

from collections.abc import Iterator, Sequence

from .._nodes.base import MPSNNFilterNode
from .._nodes.data_nodes import MPSNNImageNode


def listing(nodes: Sequence[MPSNNFilterNode], inputs: Sequence[MPSNNImageNode]) -> Iterator[str]:
    """Yield a line for each input and each node. The nodes must come after the nodes that they read."""
    names: dict[object, str] = {image: f"input {index}" for index, image in enumerate(inputs)}
    yield from (f"  {name}: {image!r}" for image, name in names.items())
    for index, node in enumerate(nodes):
        names[node] = f"node {index}"
        sources = ", ".join(names[origin] for origin in node._origins)
        forward = node._forward_node
        state = "" if forward is None else f", and the state of {names[forward]}"
        yield f"  {names[node]}: {node!r} reads {sources}{state}"
