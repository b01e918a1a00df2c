"""Each optimizer for a few steps: on vectors, on matrices, and on the states of a convolution or a normalization."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pympsnn as mps

from ..graph_helpers import Array, commands, device, floats, graph_of, run, vector
from .convolution import random_layer
from .normalization import BatchNormalization
from .table import SHAPE, Outputs, Rng, add

STEPS = 3
L1, L2 = mps.MPSNNRegularizationType.L1, mps.MPSNNRegularizationType.L2
PLAIN = mps.MPSNNOptimizerDescriptor(0.05)
DECAYED = mps.MPSNNOptimizerDescriptor(0.05, 0.5, L2, 0.1)
CLIPPED = mps.MPSNNOptimizerDescriptor(
    0.05, 0.5, L1, 0.1, apply_gradient_clipping=True, gradient_clip_max=0.8, gradient_clip_min=-0.6
)
# With the default epsilon, the rounding of a gradient near 0 would decide a whole step.
Descent = mps.MPSNNOptimizerStochasticGradientDescent
RMSProp = partial(mps.MPSNNOptimizerRMSProp, decay=0.8, epsilon=0.01)
Adam = partial(mps.MPSNNOptimizerAdam, beta1=0.8, beta2=0.95, epsilon=0.01)

Make = Callable[[mps.MTLDevice], Any]
MOMENTUM, VELOCITY = "input_momentum", "input_velocity"
OPTIMIZERS: dict[str, tuple[Make, list[str]]] = {
    "descent": (partial(Descent, optimizer_descriptor=CLIPPED), []),
    "momentum": (partial(Descent, momentum_scale=0.9, optimizer_descriptor=DECAYED), [MOMENTUM]),
    "nesterov": (partial(Descent, momentum_scale=0.9, use_nesterov_momentum=True, learning_rate=0.05), [MOMENTUM]),
    "rms-prop": (partial(RMSProp, optimizer_descriptor=DECAYED), ["input_sum_of_squares"]),
    "adam": (partial(Adam, optimizer_descriptor=PLAIN), [MOMENTUM, VELOCITY]),
    "amsgrad": (partial(Adam, time_step=4, optimizer_descriptor=CLIPPED), [MOMENTUM, VELOCITY, "maximum_velocity"]),
}


def on_buffers(rng: Rng, make: Make, moments: list[str], suffix: str, view: Callable[[mps.MTLBuffer], Any]) -> Outputs:
    """The operands are parts of longer buffers, which are compared whole to catch writes outside the operands."""

    def operand(values: Array) -> Any:
        return view(vector(values).data)

    start = floats(rng.normal(size=96))
    optimizer, values = make(device()), operand(start)
    kept = {f"{name}_{suffix}": operand(np.zeros_like(start)) for name in moments}
    with commands() as buffer:
        for _ in range(STEPS):
            gradient = operand(rng.normal(size=start.shape))
            optimizer.encode(buffer, gradient, values, **kept, **{f"result_values_{suffix}": values})
    whole = {name: mps.MPSVector(each.data, mps.MPSVectorDescriptor(start.size)) for name, each in kept.items()}
    after = mps.MPSVector(values.data, mps.MPSVectorDescriptor(start.size)).numpy()
    return {"change": start - after} | {name: each.numpy() for name, each in whole.items()}


def on_states(rng: Rng, make: Make, moments: list[str]) -> Outputs:
    layer = random_layer(rng, 7, 3, 2, SHAPE[3])
    layer.optimizer = make(device())
    layer.moments = {f"{name}_vectors": [vector(np.zeros_like(part)) for part in layer.parts] for name in moments}
    node = mps.MPSCNNConvolutionNode(mps.MPSNNImageNode("x"), layer)
    graph = graph_of(node.gradient_filter(mps.MPSNNImageNode("g")))
    for _ in range(STEPS):
        gradient = run(graph, x=rng.normal(size=SHAPE), g=rng.normal(0, 0.1, (*SHAPE[:3], 7)))
    return {"gradient": gradient} | layer.changes()


def on_normalization(rng: Rng, make: Make, moments: list[str], *, has_two_states: bool = False) -> Outputs:
    layer = BatchNormalization(rng)
    layer.optimizer, layer.states_per_update = make(device()), 2 if has_two_states else 1
    layer.moments = {f"{name}_vectors": [vector(np.zeros(SHAPE[3])) for _ in layer.vectors] for name in moments}
    node = mps.MPSCNNBatchNormalizationNode(mps.MPSNNImageNode("x"), layer)
    graph = graph_of(node.gradient_filter(mps.MPSNNImageNode("g")))
    for _ in range(STEPS):
        gradient = run(graph, x=rng.normal(size=SHAPE), g=rng.normal(0, 0.1, SHAPE))
    return {"gradient": gradient} | layer.changes()


def as_vector(buffer: mps.MTLBuffer) -> mps.MPSVector:
    return mps.MPSVector(buffer, 16, mps.MPSVectorDescriptor(37, vector_bytes=160))


def as_matrix(buffer: mps.MTLBuffer) -> mps.MPSMatrix:
    return mps.MPSMatrix(buffer, 32, mps.MPSMatrixDescriptor(7, 9, 48))


for label, setup in OPTIMIZERS.items():
    add(f"optimizer/{label}-vectors", on_buffers, *setup, "vector", as_vector)
    add(f"optimizer/{label}-matrices", on_buffers, *setup, "matrix", as_matrix)
    add(f"optimizer/{label}-states", on_states, *setup)
    add(f"optimizer/{label}-normalization", on_normalization, *setup)
    add(f"optimizer/{label}-normalization-two-states", on_normalization, *setup, has_two_states=True)
