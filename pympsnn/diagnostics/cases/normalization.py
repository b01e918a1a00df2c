"""Batch, instance and group normalization with their updates, and the three local normalizations."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pympsnn as mps

from ..graph_helpers import Array, Format, MakeNode, configured, device, floats, graph_of, run, vector
from .table import HALF, SHAPE, Outputs, Rng, add, both_ways, from_state

Flags = mps.MPSCNNBatchNormalizationFlags
Style = mps.MPSNNTrainingStyle
RATE = 0.02


class GammaAndBeta:
    """The base of the three data sources: gamma and beta, which SGD trains on the device or on the CPU."""

    def __init__(self, rng: Rng, channels: int = SHAPE[3]) -> None:
        self.start = floats(rng.uniform(0.5, 2, (2, channels)))
        self.vectors = [vector(part) for part in self.start]
        self.state = mps.MPSCNNNormalizationGammaAndBetaState(*(each.data for each in self.vectors))
        self.optimizer: Any = mps.MPSNNOptimizerStochasticGradientDescent(device(), RATE)

    def gamma(self) -> Array:
        return self.vectors[0].numpy()

    def beta(self) -> Array:
        return self.vectors[1].numpy()

    def epsilon(self) -> float:
        return 0.01

    def descend_on_cpu(self, *gradients: Any) -> None:
        pairs = zip(self.vectors, gradients, strict=True)
        self.vectors = [vector(values.numpy() - RATE * gradient.numpy()) for values, gradient in pairs]

    def changes(self) -> Outputs:
        return {"change of gamma": self.start[0] - self.gamma(), "change of beta": self.start[1] - self.beta()}


class BatchNormalization(GammaAndBeta, mps.MPSCNNBatchNormalizationDataSource):
    """Each update replaces the stored statistics with those of the batch."""

    def __init__(self, rng: Rng, channels: int = SHAPE[3]) -> None:
        super().__init__(rng, channels)
        self.statistics = [vector(part) for part in rng.uniform(0.5, 2, (2, channels))]
        self.moments: dict[str, list[mps.MPSVector]] = {}
        self.states_per_update = 1  # 2 selects the optimizers' overload with a gradient state and a source state

    def number_of_feature_channels(self) -> int:
        return self.vectors[0].length

    def mean(self) -> Array:
        return self.statistics[0].numpy()

    def variance(self) -> Array:
        return self.statistics[1].numpy()

    def update_gamma_and_beta(
        self, command_buffer: mps.MTLCommandBuffer, batch_normalization_state: mps.MPSCNNBatchNormalizationState
    ) -> mps.MPSCNNNormalizationGammaAndBetaState:
        states = [batch_normalization_state] * self.states_per_update
        self.optimizer.encode(command_buffer, *states, result_state=self.state, **self.moments)
        return self.state

    def update_mean_and_variance(
        self, command_buffer: mps.MTLCommandBuffer, batch_normalization_state: Any
    ) -> mps.MPSCNNNormalizationMeanAndVarianceState:
        copier, sizes = mps.MPSNNOptimizerStochasticGradientDescent(device(), 0), self.number_of_feature_channels()
        buffers = batch_normalization_state.mean(), batch_normalization_state.variance()
        for buffer, stored in zip(buffers, self.statistics, strict=True):
            value = mps.MPSVector(buffer, mps.MPSVectorDescriptor(sizes))
            copier.encode(command_buffer, value, value, result_values_vector=stored)
        return mps.MPSCNNNormalizationMeanAndVarianceState(*(each.data for each in self.statistics))

    def update_gamma_and_beta_on_cpu(self, batch_normalization_state: mps.MPSCNNBatchNormalizationState) -> bool:
        self.descend_on_cpu(
            batch_normalization_state.gradient_for_gamma(), batch_normalization_state.gradient_for_beta()
        )
        return True

    def update_mean_and_variance_on_cpu(self, batch_normalization_state: Any) -> bool:
        buffers = batch_normalization_state.mean(), batch_normalization_state.variance()
        self.statistics = [vector(buffer.numpy()) for buffer in buffers]
        return True

    def changes(self) -> Outputs:
        return super().changes() | {"mean": self.mean(), "variance": self.variance()}


class PerImage(GammaAndBeta):
    """Each image has its own state, which holds that image's part of the gradients."""

    @property
    def number_of_feature_channels(self) -> int:
        return self.vectors[0].length

    def update_gamma_and_beta(
        self, command_buffer: mps.MTLCommandBuffer, states: Sequence[Any]
    ) -> mps.MPSCNNNormalizationGammaAndBetaState:
        for state in states:
            for buffer, values in zip((state.gradient_for_gamma, state.gradient_for_beta), self.vectors, strict=True):
                gradient = mps.MPSVector(buffer, mps.MPSVectorDescriptor(values.length))
                self.optimizer.encode(command_buffer, gradient, values, result_values_vector=values)
        return self.state

    def update_gamma_and_beta_on_cpu(self, states: Sequence[Any]) -> bool:
        for state in states:
            self.descend_on_cpu(state.gradient_for_gamma, state.gradient_for_beta)
        return True


class InstanceNormalization(PerImage, mps.MPSCNNInstanceNormalizationDataSource):
    pass


class GroupNormalization(PerImage, mps.MPSCNNGroupNormalizationDataSource):
    number_of_groups = 2


KINDS: dict[str, tuple[Any, Any, Any]] = {
    "batch": (BatchNormalization, mps.MPSCNNBatchNormalizationNode, mps.MPSCNNBatchNormalizationGradientNode),
    "instance": (
        InstanceNormalization,
        mps.MPSCNNInstanceNormalizationNode,
        mps.MPSCNNInstanceNormalizationGradientNode,
    ),
    "group": (GroupNormalization, mps.MPSCNNGroupNormalizationNode, mps.MPSCNNGroupNormalizationGradientNode),
}
WIDE = (*SHAPE[:3], 10)  # the two groups of five channels share one slice of four


def normalization(
    rng: Rng, kind: str, *, is_by_hand: bool = False, format: Format = Format.FLOAT32, **settings: object
) -> Outputs:
    source, forward, gradient = KINDS[kind]
    layer, values, by_hand = source(rng, WIDE[3]), rng.normal(1, 2, WIDE), from_state(gradient) if is_by_hand else None
    found = both_ways(rng, lambda x: configured(forward(x, layer), **settings), values, format=format, by_hand=by_hand)
    return found | dict(layer.changes())


def updates(rng: Rng, kind: str, style: Style) -> Outputs:
    """Train for three steps. The gradient depends on the result, so each step checks the previous step's update."""
    source, forward, _ = KINDS[kind]
    layer = source(rng, WIDE[3])
    node = configured(forward(mps.MPSNNImageNode("x"), layer), training_style=style)
    bend = mps.MPSCNNNeuronTanHNode(node.result_image, 0.1, 1)
    graph = graph_of(node.gradient_filter(bend.result_image))
    found = {f"gradient {step}": run(graph, x=rng.normal(1, 2, WIDE)) for step in range(3)}
    return found | dict(layer.changes())


for name in KINDS:
    add(f"normalization/{name}", normalization, name)
    add(f"normalization/{name}-gradient-by-hand", normalization, name, is_by_hand=True)
    add(f"normalization/{name}-updates", updates, name, Style.UPDATE_DEVICE_GPU)
    add(f"normalization/{name}-updates-on-cpu", updates, name, Style.UPDATE_DEVICE_CPU)
    add(f"half/{name}-normalization", normalization, name, format=Format.FLOAT16, tolerance=HALF)
add("normalization/batch-statistics-always", normalization, "batch", flags=Flags.CALCULATE_STATISTICS_ALWAYS)
add("normalization/batch-statistics-never", normalization, "batch", flags=Flags.CALCULATE_STATISTICS_NEVER)


def local_node(kind: Any, size: int, settings: dict[str, float], source: mps.MPSNNImageNode) -> Any:
    return configured(kind(source, size), **settings)


POWER = {"alpha": 0.6, "beta": 0.8, "delta": 1.3}
LOCAL: dict[str, tuple[Any, Any, int, dict[str, float]]] = {  # the int counts the gradient node's size arguments
    "cross-channel": (mps.MPSCNNCrossChannelNormalizationNode, mps.MPSCNNCrossChannelNormalizationGradientNode, 1, {}),
    "spatial": (mps.MPSCNNSpatialNormalizationNode, mps.MPSCNNSpatialNormalizationGradientNode, 1, POWER),
    "contrast": (
        mps.MPSCNNLocalContrastNormalizationNode,
        mps.MPSCNNLocalContrastNormalizationGradientNode,
        2,
        POWER | {"p0": 0.7, "pm": 0.2, "ps": 1.4},
    ),
}
for name, (forward_class, gradient_class, count, own) in LOCAL.items():
    add(f"local-normalization/{name}-defaults", both_ways, forward_class)
    for window in (3, 4):
        make: MakeNode = partial(local_node, forward_class, window, POWER | own)
        add(f"local-normalization/{name}-of-{window}", both_ways, make)
    add(
        f"local-normalization/{name}-gradient-by-hand",
        both_ways,
        partial(local_node, forward_class, 3, own),
        by_hand=from_state(gradient_class, *[3] * count, **own),
    )
