"""New nodes for some steps of a network, whose data sources are fixed values that nothing updates."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.batches import MPSImageBatch
from .._core.image import MPSImage, MPSTemporaryImage
from .._core.image_descriptor import MPSImageDescriptor
from .._ffi.arguments import Array
from .._ffi.library import check, lib
from .._ffi.object import get_uint, wrap_result
from .._graph.graph import MPSNNGraph
from .._metal.commands import MTLCommandBuffer
from .._nn.loss import MPSCNNLossLabelsBatch
from .._nn.padding import MPSNNPadding
from .._nn.serialize import restore_source
from .._nodes.base import MPSNNFilterNode, MPSNNTrainableNode
from .._nodes.convolution import MPSCNNConvolutionNode
from .._nodes.data_nodes import MPSNNImageNode
from ..enums import MPSDataType, MPSImageFeatureChannelFormat, MPSNNConvolutionAccumulatorPrecisionOption
from ..enums import MPSNNPaddingMethod as Method
from ..errors import MPSUnsupportedError
from ._network import Layer, Network, Step
from ._probe import Probe

FLOAT32 = MPSImageFeatureChannelFormat.FLOAT32


def as_floats(values: Array) -> Array:
    """What a graph reads in an image's array, as float32."""
    if values.dtype.kind == "u":
        return values / np.float32(np.iinfo(values.dtype).max)
    return values.astype(np.float32, copy=False)


def _in_float32(layer: Layer) -> Layer:
    if layer.get("data_type", MPSDataType.UINT32) == MPSDataType.UINT32:  # a normalization, or bits
        return layer
    types = dict.fromkeys(("data_type", "kernel_data_type"), MPSDataType.FLOAT32)
    return layer | types | {"weights": as_floats(layer["weights"])}


class _Float32Padding(MPSNNPadding):
    """A user's policy, without its say in the format."""

    def __init__(self, policy: MPSNNPadding) -> None:
        self._policy = policy

    def padding_method(self) -> Method:
        return self._policy.padding_method()

    def destination_image_descriptor(self, *arguments: Any) -> MPSImageDescriptor:
        descriptor = self._policy.destination_image_descriptor(*arguments).copy()
        descriptor.channel_format = FLOAT32
        return descriptor


class Replica:
    """An image that it is asked to read, and has no node for, is an input. Subclasses may vary the nodes."""

    def __init__(self, network: Network, *, in_float32: bool) -> None:
        self.network, self.in_float32 = network, in_float32
        self.nodes: dict[Step, MPSNNFilterNode] = {}
        self.images: dict[Step, MPSNNImageNode] = {}
        self._probes: dict[Step, Probe] = {}

    def probe(self, steps: Sequence[Step]) -> Probe:
        """Have the nodes of these steps, which are yet to be made, update one source."""
        probe = Probe(self.network.where, steps[0], _in_float32(steps[0].layer or {}))
        self._probes |= dict.fromkeys(steps, probe)
        return probe

    def image(self, step: Step) -> MPSNNImageNode:
        if step not in self.images:
            self.images[step] = MPSNNImageNode(step)
        return self.images[step]

    def add_all(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if not step.is_input:
                self.images[step] = self.add(step).result_image

    def add(self, step: Step, struct: Any = None, layer: Layer | None = None) -> MPSNNFilterNode:
        """Make its node, with these in place of its own mpsnn_node and layer. Later nodes do not read the result."""
        struct, layer = struct or step.node._describe().struct, layer or step.layer
        weights = probe.source if (probe := self._probes.get(step)) else None
        if layer and not weights:
            weights = restore_source(self.network.where, _in_float32(layer) if self.in_float32 else layer)
        struct.weights = weights._handle if weights else 0
        if step.forward:
            state = (self.nodes.get(step.forward) or self.add(step.forward)).result_state
            struct.state = state._handle if state else 0
        sources = [self.image(source)._handle for source in step.sources]
        node: MPSNNFilterNode = wrap_result(lib.mpsnn_node_create, struct, sources, len(sources))
        self._copy_settings(step, node)
        if probe and isinstance(node, MPSNNTrainableNode):
            node.training_style = Probe.STYLE  # which its gradient node takes over
        self.nodes[step] = node
        return node

    def _copy_settings(self, step: Step, node: MPSNNFilterNode) -> None:
        model = step.node
        hook = model._callback_hook
        hooks = {lib.MPSNN_PROPERTY_PADDING_CONTEXT: model._padding_hook, lib.MPSNN_PROPERTY_CALLBACK_CONTEXT: hook}
        if any(get_uint(model._handle, context) and not known for context, known in hooks.items()):
            raise MPSUnsupportedError(f"{self.network.where}: {step.title} has a callback of the C ABI; use Python's")
        node.label = model.label
        node.result_image.format = FLOAT32 if self.in_float32 else model.result_image.format
        node.result_image.handle = step
        if not step.is_gradient:  # which takes its geometry from the forward node
            policy = model.padding_policy
            node.padding_policy = _Float32Padding(policy) if self.in_float32 and model._padding_hook else policy
        if isinstance(node, MPSCNNConvolutionNode) and isinstance(model, MPSCNNConvolutionNode):
            exact = MPSNNConvolutionAccumulatorPrecisionOption.FLOAT
            node.accumulator_precision = exact if self.in_float32 else model.accumulator_precision
        if hook and step.family == lib.MPSNN_FAMILY_SCALE:
            check(lib.mpsnn_node_set_transform_callback(node._handle, lib.pympsnn_transform, hook.context))
        elif hook:
            check(lib.mpsnn_node_set_factor_callback(node._handle, lib.pympsnn_factor, hook.context))
        node._callback_hook = hook


class Program:
    """A graph of a replica's nodes, which gives the images of the wanted steps, and the states of others."""

    def __init__(
        self, replica: Replica, wanted: Sequence[Step], states: Collection[Step] = (), *, is_read: bool = True
    ) -> None:
        network, allocator = replica.network, (MPSImage if is_read else MPSTemporaryImage).default_allocator()
        for step, node in replica.nodes.items():
            node.result_image.image_allocator = allocator
            if port := node._own_state():
                port.handle, port.export_from_graph = step, step in states
        self._graph = MPSNNGraph(network.device, [replica.nodes[step].result_image for step in wanted])
        self._graph.format = FLOAT32 if replica.in_float32 else network.format
        self._graph.destination_image_allocator = allocator
        self._convert = as_floats if replica.in_float32 else np.asarray
        self.inputs: list[Step] = self._graph.source_image_handles

    def encode(
        self, commands: MTLCommandBuffer, images: Sequence[Sequence[MPSImage]], labels: Mapping[Step, Any]
    ) -> tuple[dict[Step, MPSImageBatch], dict[Step, Sequence[Any]]]:
        graph = self._graph
        others: list[Any] = []
        states: list[Any] = []
        given = [labels[step] for step in graph.source_state_handles or ()]
        first = graph.encode_batch(commands, images, given, others, states)
        steps = [graph.result_handle, *(graph.intermediate_image_handles or ())]
        return (
            dict(zip(steps, [first, *others], strict=True)),
            dict(zip(graph.result_state_handles or (), states, strict=True)),
        )

    def run(
        self, values: Mapping[Step, Array], labels: Mapping[Step, MPSCNNLossLabelsBatch]
    ) -> tuple[dict[Step, MPSImageBatch], dict[Step, Sequence[Any]]]:
        device = self._graph.device
        images = [MPSImageBatch.from_numpy(device, self._convert(values[step])) for step in self.inputs]
        with device.new_command_queue().command_buffer() as commands:
            return self.encode(commands, images, labels)
