"""Every stand-alone kernel that has no weights or labels, with its gradient. Each allocates its destination."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pympsnn as mps

from ..graph_helpers import Array, commands, floats
from ..kernel_helpers import Edge, MakeKernel, batch, encoded, factory, gradient_from, readable, with_states
from .table import EXACT, STATISTICAL, Outputs, Rng, add, slug

Type = mps.MPSCNNNeuronType
SHAPE = (2, 4, 6, 5)


def distinct(rng: Rng, shape: tuple[int, ...] = SHAPE) -> Array:
    """Values without ties, whose gradient depends on the device, and within the domain of every neuron below."""
    return rng.permutation(np.linspace(-2, 2.1, np.prod(shape))).reshape(shape)


def forward(rng: Rng, make: MakeKernel, sources: int = 1) -> Outputs:
    return {"result": encoded(make(), *(distinct(rng) for _ in range(sources)))}


def both_ways(rng: Rng, make: MakeKernel, back: MakeKernel, *, reads_result: bool = False, **named: Any) -> Outputs:
    x = distinct(rng)
    result, states = with_states(make(), x, **named)
    incoming = rng.normal(size=result.shape)
    return {"result": result, "gradient": gradient_from(back(), incoming, result if reads_result else x, states)}


def factory_pair(
    kind: Callable[..., Any], gradient: Callable[..., Any], *arguments: object, **settings: object
) -> tuple[MakeKernel, MakeKernel]:
    """The factories of a kernel and of its gradient kernel, with the same parameters."""
    return factory(kind, *arguments, **settings), factory(gradient, *arguments, **settings)


def arithmetic(rng: Rng, kind: Any, gradient: Any, shape: tuple[int, ...] = SHAPE, **settings: object) -> Outputs:
    x, y = rng.normal(size=SHAPE), rng.uniform(0.5, 2, shape)
    if gradient is None:
        return {"result": encoded(factory(kind, **settings)(), x, y)}
    result, states = with_states(factory(kind, **settings)(), x, y)
    incoming, sources = rng.normal(size=SHAPE), (y, x) if kind is mps.MPSCNNMultiply else (x, y)
    return {"result": result} | {
        f"gradient of {name}": gradient_from(factory(gradient, name == "y")(), incoming, source, states)
        for name, source in zip("xy", sources, strict=True)
    }


def comparison(rng: Rng, kind: mps.MPSNNComparisonType) -> Outputs:
    kernel = factory(mps.MPSNNCompare, comparison_type=kind, threshold=0.3)()
    return {"result": encoded(kernel, *rng.integers(-3, 4, (2, *SHAPE)) / 4)}


def dropout(_: Rng) -> Outputs:
    make, back = factory_pair(mps.MPSCNNDropout, mps.MPSCNNDropoutGradient, 0.75, 3, (1, 1, 1))
    ones = np.ones((2, 48, 48, 5))
    result, states = with_states(make(), ones)
    agreement = np.isclose(gradient_from(back(), ones, ones, states), result).mean()
    return {"share kept": np.mean(result != 0), "scale": result.max(), "share with the same mask": agreement}


def grid_sample(rng: Rng, is_absolute: bool, edge_mode: Edge) -> Outputs:
    settings = {"use_grid_value_as_input_coordinate": is_absolute, "primary_edge_mode": edge_mode}
    # The coordinates are multiples of 1/8, which a GPU's sampler represents exactly.
    grid = rng.integers(-12, 44 if is_absolute else 12, (*SHAPE[:3], 2)) / 8
    return {"result": encoded(factory(mps.MPSNNGridSample, **settings)(), distinct(rng), grid)}


def weighted(rng: Rng, make: MakeKernel) -> Outputs:
    return {"result": encoded(make(), distinct(rng), rng.integers(0, 3, SHAPE))}


def region(x: float, y: float, width: float, height: float) -> mps.MPSRegion:
    return mps.MPSRegion(mps.MPSOrigin(x, y, 0), mps.MPSSize(width, height, 1))


def cropped(values: Array, width: int, height: int, *regions: mps.MPSRegion) -> Array:
    kernel = readable(factory(mps.MPSNNCropAndResizeBilinear, width, height, len(regions), regions)())
    with commands() as buffer:
        result = kernel.encode(buffer, batch(values)[0])
    return np.asarray(result)


def crop(rng: Rng) -> Outputs:
    return {"result": cropped(distinct(rng), 3, 2, region(0.125, 0.25, 0.5, 0.625), region(0.5, -0.25, 0.75, 1))}


PRELU_SLOPES = floats(np.linspace(-0.5, 0.7, SHAPE[3]))
NEURONS: dict[Type, tuple[Any, tuple[float, ...]]] = {
    Type.LINEAR: (mps.MPSCNNNeuronLinear, (-1.5, 0.3)),
    Type.RELU: (mps.MPSCNNNeuronReLU, (0.1,)),
    Type.SIGMOID: (mps.MPSCNNNeuronSigmoid, ()),
    Type.HARD_SIGMOID: (mps.MPSCNNNeuronHardSigmoid, (0.3, 0.4)),
    Type.TANH: (mps.MPSCNNNeuronTanH, (1.7, 0.6)),
    Type.ABSOLUTE: (mps.MPSCNNNeuronAbsolute, ()),
    Type.SOFT_PLUS: (mps.MPSCNNNeuronSoftPlus, (0.8, 1.3)),
    Type.SOFT_SIGN: (mps.MPSCNNNeuronSoftSign, ()),
    Type.ELU: (mps.MPSCNNNeuronELU, (0.7,)),
    Type.RELUN: (mps.MPSCNNNeuronReLUN, (0.1, 1.5)),
    Type.POWER: (mps.MPSCNNNeuronPower, (0.5, 2, 1.7)),
    Type.EXPONENTIAL: (mps.MPSCNNNeuronExponential, (0.6, 0.2, 3)),
    Type.LOGARITHM: (mps.MPSCNNNeuronLogarithm, (0.5, 2, 3)),
}
GELU = mps.MPSNNNeuronDescriptor(Type.GELU)
PRELU = mps.MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(PRELU_SLOPES)
LOCAL = {"alpha": 0.8, "beta": 0.6, "delta": 1.3}
WINDOW = (3, 2, 2, 1)

PAIRS: dict[str, tuple[MakeKernel, MakeKernel]] = {
    **{
        slug(kind): (factory(make, *terms), factory(mps.MPSCNNNeuronGradient, mps.MPSNNNeuronDescriptor(kind, *terms)))
        for kind, (make, terms) in NEURONS.items()
    },
    "prelu": (
        factory(mps.MPSCNNNeuronPReLU, PRELU_SLOPES, len(PRELU_SLOPES)),
        factory(mps.MPSCNNNeuronGradient, PRELU),
    ),
    "gelu": factory_pair(mps.MPSCNNNeuron, mps.MPSCNNNeuronGradient, GELU),
    "max-pooling": factory_pair(mps.MPSCNNPoolingMax, mps.MPSCNNPoolingMaxGradient, *WINDOW),
    "average-pooling": factory_pair(mps.MPSCNNPoolingAverage, mps.MPSCNNPoolingAverageGradient, *WINDOW),
    "l2-pooling": factory_pair(mps.MPSCNNPoolingL2Norm, mps.MPSCNNPoolingL2NormGradient, *WINDOW),
    "dilated-pooling": factory_pair(mps.MPSCNNDilatedPoolingMax, mps.MPSCNNDilatedPoolingMaxGradient, 3, 2, 2, 3, 2, 1),
    "spatial": factory_pair(mps.MPSCNNSpatialNormalization, mps.MPSCNNSpatialNormalizationGradient, 3, 3, **LOCAL),
    "contrast": factory_pair(
        mps.MPSCNNLocalContrastNormalization,
        mps.MPSCNNLocalContrastNormalizationGradient,
        *(3, 3),
        **LOCAL | {"p0": 0.9, "pm": 0.2, "ps": 1.4},
    ),
    "cross-channel": factory_pair(
        mps.MPSCNNCrossChannelNormalization, mps.MPSCNNCrossChannelNormalizationGradient, 3, **LOCAL
    ),
    "nearest": factory_pair(mps.MPSCNNUpsamplingNearest, mps.MPSCNNUpsamplingNearestGradient, 2, 3),
    "bilinear": factory_pair(mps.MPSCNNUpsamplingBilinear, mps.MPSCNNUpsamplingBilinearGradient, 2, 4),
    "gram-matrix": factory_pair(mps.MPSNNGramMatrixCalculation, mps.MPSNNGramMatrixCalculationGradient, 0.7),
    **{
        f"pad-{slug(mode)}": (
            factory(mps.MPSNNPad, (2, 1, 1), (1, 3, 2), edge_mode=mode, fill_value=0.4),
            factory(mps.MPSNNPadGradient),
        )
        for mode in Edge
    },
}
REDUCTIONS = [
    *(f"{axis}{how}" for axis in ("Row", "Column", "FeatureChannels") for how in ("Min", "Max", "Mean", "Sum")),
    *(f"FeatureChannelsArgument{how}" for how in ("Min", "Max")),
]
FORWARD_ONLY: dict[str, MakeKernel] = {
    **{f"reduce-{name.lower()}": factory(getattr(mps, f"MPSNNReduce{name}")) for name in REDUCTIONS},
    "reduce-with-a-weight": factory(mps.MPSNNReduceFeatureChannelsSum, weight=0.7),
    "initial-gradient": factory(mps.MPSNNInitialGradient),
    "slice": factory(mps.MPSNNSlice),
    "resize": factory(mps.MPSNNResizeBilinear, 8, 2, False),
    "resize-aligned": factory(mps.MPSNNResizeBilinear, 9, 7, True),
    "bilinear-aligned": factory(mps.MPSCNNUpsamplingBilinear, 2, 3, True),
    "pad-fill-values": factory(mps.MPSNNPad, (1, 0, 0), (0, 2, 0), PRELU_SLOPES, edge_mode=Edge.CONSTANT),
}
OPERATIONS: dict[str, tuple[Any, Any]] = {
    "add": (mps.MPSCNNAdd, mps.MPSCNNAddGradient),
    "subtract": (mps.MPSCNNSubtract, mps.MPSCNNSubtractGradient),
    "multiply": (mps.MPSCNNMultiply, mps.MPSCNNMultiplyGradient),
    "divide": (mps.MPSCNNDivide, None),
}

for name, pair in PAIRS.items():
    add(f"kernel/{name}", both_ways, *pair)
for name, maker in FORWARD_ONLY.items():
    add(f"kernel/{name}", forward, maker)
soft = partial(both_ways, reads_result=True)
add("kernel/soft-max", soft, *factory_pair(mps.MPSCNNSoftMax, mps.MPSCNNSoftMaxGradient))
add("kernel/log-soft-max", soft, *factory_pair(mps.MPSCNNLogSoftMax, mps.MPSCNNLogSoftMaxGradient))
size = {"reshaped_width": 5, "reshaped_height": 3, "reshaped_feature_channels": 8}
add("kernel/reshape", both_ways, *factory_pair(mps.MPSNNReshape, mps.MPSNNReshapeGradient), tolerance=EXACT, **size)
add("kernel/dropout", dropout, tolerance=STATISTICAL)

for name, kinds in OPERATIONS.items():
    add(f"kernel/{name}", arithmetic, *kinds)
    add(f"kernel/{name}-one-pixel", arithmetic, *kinds, (SHAPE[0], 1, 1, SHAPE[3]))
    terms = {"primary_scale": 1.5, "secondary_scale": -0.7, "bias": 0.3, "minimum_value": -1, "maximum_value": 1.2}
    add(f"kernel/{name}-scales", arithmetic, kinds[0], None, **terms)
for how in mps.MPSNNComparisonType:
    add(f"kernel/compare-{slug(how)}", comparison, how, tolerance=EXACT)

for edge in (Edge.ZERO, Edge.CLAMP):
    add(f"kernel/grid-coordinates-{slug(edge)}", grid_sample, True, edge)
    add(f"kernel/grid-displacements-{slug(edge)}", grid_sample, False, edge)
add("kernel/correlation", forward, factory(mps.MPSNNLocalCorrelation, 1, 1, 2, 1), 2)
add("kernel/weighted-mean", weighted, factory(mps.MPSNNReduceFeatureChannelsAndWeightsMean))
add("kernel/weighted-sum", weighted, factory(mps.MPSNNReduceFeatureChannelsAndWeightsSum))
add("kernel/weighted-sum-by-non-zero", weighted, factory(mps.MPSNNReduceFeatureChannelsAndWeightsSum, True))
add("kernel/crop", crop)
