"""Batch, instance and group normalization nodes: `(x - mean) * gamma / sqrt(variance + epsilon) + beta`."""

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


class _Forward(MPSNNFilterNode, MPSNNTrainableNode):
    def _make(self, source: object, data_source: object, protocol: type) -> None:
        self._bridge = normalization_bridge_to(self._name, data_source, protocol)
        self._make_node({"source": source}, weights=self._bridge._handle)


class _Gradient(PlainGradientNode, MPSNNTrainableNode):
    pass


class MPSCNNBatchNormalizationNode(_Forward):
    """Normalizes each channel, by the statistics of the batch or by those of its data source."""

    _repr_names = ("flags",)

    flags = Property(
        MPSCNNBatchNormalizationFlags,
        "Which statistics it uses. By default a ready-made layer uses the batch's in a graph that trains it, and any "
        "other data source does once the node has a gradient node, in whatever graph.",
        writable=True,
    )

    def __init__(self, source: MPSNNImageNode, data_source: MPSCNNBatchNormalizationDataSource | AnyLayer) -> None:
        """The values are read when a graph is made. Mirrors ``initWithSource:dataSource:``."""
        self._make(source, data_source, MPSCNNBatchNormalizationDataSource)


class MPSCNNInstanceNormalizationNode(_Forward):
    """Normalizes each channel of each image by its own statistics."""

    def __init__(self, source: MPSNNImageNode, data_source: MPSCNNInstanceNormalizationDataSource | AnyLayer) -> None:
        """The values are read when a graph is made. Mirrors ``initWithSource:dataSource:``."""
        self._make(source, data_source, MPSCNNInstanceNormalizationDataSource)


class MPSCNNGroupNormalizationNode(_Forward):
    """Normalizes each group of channels of each image by its own statistics."""

    def __init__(self, source: MPSNNImageNode, data_source: MPSCNNGroupNormalizationDataSource | AnyLayer) -> None:
        """The values are read when a graph is made. Mirrors ``initWithSource:dataSource:``."""
        self._make(source, data_source, MPSCNNGroupNormalizationDataSource)


class MPSCNNBatchNormalizationGradientNode(_Gradient):
    """Gives the gradient of a batch normalization's source, and has its data source update the values."""


class MPSCNNInstanceNormalizationGradientNode(_Gradient):
    """Gives the gradient of an instance normalization's source, and has its data source update the values."""


class MPSCNNGroupNormalizationGradientNode(_Gradient):
    """Gives the gradient of a group normalization's source, and has its data source update the values."""
