"""Neurons and softmaxes."""

from functools import partial

import numpy as np

import pympsnn as mps

from ..graph_helpers import Format, MakeNode
from .table import HALF, SHAPE, Outputs, Rng, add, both_ways, slug

Type = mps.MPSCNNNeuronType

# No parameter has its default, so that a lost or swapped parameter changes the result.
NEURONS: dict[Type, MakeNode] = {
    Type.NONE: partial(mps.MPSCNNNeuronNode, descriptor=mps.MPSNNNeuronDescriptor(Type.NONE)),
    Type.RELU: partial(mps.MPSCNNNeuronReLUNode, a=0.1),
    Type.LINEAR: partial(mps.MPSCNNNeuronLinearNode, a=-1.5, b=0.3),
    Type.SIGMOID: mps.MPSCNNNeuronSigmoidNode,
    Type.HARD_SIGMOID: partial(mps.MPSCNNNeuronHardSigmoidNode, a=0.3, b=0.4),
    Type.TANH: partial(mps.MPSCNNNeuronTanHNode, a=1.7, b=0.6),
    Type.ABSOLUTE: mps.MPSCNNNeuronAbsoluteNode,
    Type.SOFT_PLUS: partial(mps.MPSCNNNeuronSoftPlusNode, a=0.8, b=1.3),
    Type.SOFT_SIGN: mps.MPSCNNNeuronSoftSignNode,
    Type.ELU: partial(mps.MPSCNNNeuronELUNode, a=0.7),
    Type.PRELU: partial(mps.MPSCNNNeuronPReLUNode, a_data=np.linspace(-0.5, 0.7, SHAPE[3], dtype=np.float32)),
    Type.RELUN: partial(mps.MPSCNNNeuronReLUNNode, a=0.1, b=1.5),
    Type.POWER: partial(mps.MPSCNNNeuronPowerNode, a=0.5, b=2, c=1.7),
    Type.EXPONENTIAL: partial(mps.MPSCNNNeuronExponentialNode, a=0.6, b=0.2, c=3),
    Type.LOGARITHM: partial(mps.MPSCNNNeuronLogarithmNode, a=0.5, b=2, c=3),
    Type.GELU: mps.MPSCNNNeuronGeLUNode,
}


def neuron(rng: Rng, make: MakeNode) -> Outputs:
    # In this range the power and the logarithm above are defined.
    return both_ways(rng, make, rng.uniform(-3, 3, SHAPE))


def soft_max(rng: Rng, make: MakeNode, channels: int) -> Outputs:
    return both_ways(rng, make, rng.normal(0, 4, (2, 3, 2, channels)))


for kind in Type:
    add(f"neuron/{slug(kind)}", neuron, NEURONS[kind])
add("neuron/natural-exponential", neuron, mps.MPSCNNNeuronExponentialNode)
add("neuron/natural-logarithm", neuron, partial(mps.MPSCNNNeuronLogarithmNode, b=4))
add(
    "neuron/gradient-by-hand",
    both_ways,
    NEURONS[Type.TANH],
    by_hand=lambda g, x, node: mps.MPSCNNNeuronGradientNode(
        g, x, node.result_state, mps.MPSNNNeuronDescriptor(Type.TANH, node.a, node.b)
    ),
)

for name, forward, gradient in (
    ("soft-max", mps.MPSCNNSoftMaxNode, mps.MPSCNNSoftMaxGradientNode),
    ("log-soft-max", mps.MPSCNNLogSoftMaxNode, mps.MPSCNNLogSoftMaxGradientNode),
):
    for count in (3, 10, 133):
        add(f"{name}/{count}-channels", soft_max, forward, count)
    add(
        f"{name}/gradient-by-hand",
        both_ways,
        forward,
        by_hand=lambda g, _, node, make=gradient: make(g, node.result_image, node.result_state),
    )

add("half/neuron", both_ways, NEURONS[Type.TANH], format=Format.FLOAT16, tolerance=HALF)
add("half/soft-max", both_ways, mps.MPSCNNSoftMaxNode, format=Format.FLOAT16, tolerance=HALF)
