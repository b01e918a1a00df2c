"""Batch, instance and group normalization nodes: `(x - mean) * gamma / sqrt(variance + epsilon) + beta`."""

import itertools

from .._ffi.object import Property
from .._nn.normalization_source import (
    MPSCNNBatchNormalizationDataSource,
    MPSCNNGroupNormalizationDataSource,
    MPSCNNInstanceNormalizationDataSource,
    normalization_bridge_to,
)
from .._nn.source_bridge import AnyLayer
from ..enums import MPSCNNBatchNormalizationFlags
from .base import MPSNNFilterNode, MPSNNTrainableNode, PlainGradientNode
from .data_nodes import MPSNNImageNode

_serials = itertools.count(1)


class _Forward(MPSNNFilterNode, MPSNNTrainableNode):
    def _make(self, source: object, data_source: object, protocol: type) -> None:
        self._make_node({"source": source}, weights=normalization_bridge_to(self._name, data_source, protocol))
        self._serial = next(_serials)


class _Gradient(PlainGradientNode, MPSNNTrainableNode):
    pass


class MPSCNNBatchNormalizationNode(_Forward):
    """Normalizes each channel by the batch's statistics, or by the stored statistics of its data source.

    `flags` chooses between the two. By default, a layer of pympsnn.layers uses the batch's statistics in a graph that
    trains it. Any other data source uses them as soon as the node has a gradient node, even in an inference graph.
    """

    _repr_names = ("flags",)

    flags = Property(MPSCNNBatchNormalizationFlags, "Which statistics the node uses.", writable=True)

    def __init__(self, source: MPSNNImageNode, data_source: MPSCNNBatchNormalizationDataSource | AnyLayer) -> None:
        """The data source is read when a graph is created. Mirrors ``initWithSource:dataSource:``."""
        self._make(source, data_source, MPSCNNBatchNormalizationDataSource)


class MPSCNNInstanceNormalizationNode(_Forward):
    """Normalizes each channel of each image by its own statistics."""

    def __init__(self, source: MPSNNImageNode, data_source: MPSCNNInstanceNormalizationDataSource | AnyLayer) -> None:
        """The data source is read when a graph is created. Mirrors ``initWithSource:dataSource:``."""
        self._make(source, data_source, MPSCNNInstanceNormalizationDataSource)


class MPSCNNGroupNormalizationNode(_Forward):
    """Normalizes each group of channels of each image by its own statistics."""

    def __init__(self, source: MPSNNImageNode, data_source: MPSCNNGroupNormalizationDataSource | AnyLayer) -> None:
        """The data source is read when a graph is created. Mirrors ``initWithSource:dataSource:``."""
        self._make(source, data_source, MPSCNNGroupNormalizationDataSource)


class MPSCNNBatchNormalizationGradientNode(_Gradient):
    """Computes the gradients of a batch normalization, and calls the data source's updates."""


class MPSCNNInstanceNormalizationGradientNode(_Gradient):
    """Computes the gradients of an instance normalization, and calls the data source's update."""


class MPSCNNGroupNormalizationGradientNode(_Gradient):
    """Computes the gradients of a group normalization, and calls the data source's update."""
