"""Experiments on where a forward kernel reads and writes, and on the kernels that have no node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import pympsnn as mps

from ..cases.kernels import cropped, region
from ..graph_helpers import Array, ConvolutionSource, floats, labels_for
from ..kernel_helpers import PREFILL, Edge, MakeKernel, encoded, factory, rectangle
from .graph import pixel, row
from .table import FATAL, experiment, probe

UNCHANGED = PREFILL
RAMP = row([10, 20, 30, 40])


def ask(
    name: str,
    question: str,
    assumed: list[float],
    make: MakeKernel,
    *sources: ArrayLike,
    into: Sequence[int] | None = None,
    part: tuple[int, ...] = (),
) -> None:
    """Register an experiment that observes the result of one encode, or the index `part` of that result."""
    experiment(f"kernels-{name}", question, assumed)(lambda: encoded(make(), *sources, into=into)[part].ravel())


def wide(width: int, channels: int = 1) -> tuple[int, ...]:
    return 1, 1, width, channels


def convolution(weights: ArrayLike, layer: dict[str, Any] | None = None, **settings: object) -> MakeKernel:
    return lambda: factory(mps.MPSCNNConvolution, ConvolutionSource(weights, None, **layer or {}), **settings)()


class UnitGamma(mps.MPSCNNInstanceNormalizationDataSource):
    number_of_feature_channels = 1

    def gamma(self) -> Array:
        return floats([1])

    def beta(self) -> Array:
        return floats([0])


probe("kernels-1/bare-edge-modes", "What is the edge mode of each of the four new poolings?", "0 0 0 0")
probe("kernels-1/bare-paddings", "What is the padding of a convolution, a pooling and a dense layer?", "16 16 0")
probe("kernels-1/bare-threshold", "What is the threshold of a new comparison?", "1e-05")
probe("kernels-1/made-destination", "What is made for one float32 channel at an offset of 4?", "float32; 5 channels")

ask(
    "2/rest-of-the-group",
    "What does a result of two channels leave in a destination of four?",
    [2, 4, UNCHANGED, UNCHANGED],
    factory(mps.MPSCNNNeuronLinear, 2, 0),
    pixel([1, 2]),
    into=wide(1, 4),
)
ask(
    "2/part-of-a-group",
    "What is the softmax of at most two of four equal channels?",
    [0.5, 0.5],
    factory(mps.MPSCNNSoftMax, source_feature_channel_max_count=2),
    pixel([1, 1, 1, 1]),
    into=wide(1, 2),
)
ask(
    "2/spare-channels",
    "What does a weight of 2 give for a source whose other channels are infinite?",
    [6],
    convolution([[[[2]]]]),
    pixel([3, np.inf, np.inf]),
)

probe("kernels-3/batch-range", "What does a copy from z = 1 with a depth of 1 make of a batch of 1, 2?", "2 -1")

LEFT = {"offset": (-1, 0, 0)}
ask(
    "4/neuron",
    "What is x + 1 from a pixel before 10, 20?",
    [1, 11],
    factory(mps.MPSCNNNeuronLinear, 1, 1, **LEFT),
    RAMP,
    into=wide(2),
)
ask(
    "4/soft-max",
    "What is a softmax of two channels beyond the edge?",
    [0.5, 0.5],
    factory(mps.MPSCNNSoftMax, **LEFT),
    pixel([1, 3]),
    into=wide(1, 2),
)
ask(
    "4/arithmetic",
    "What is 10, 20 plus itself from a pixel before, with CLAMP?",
    [20, 30],
    factory(mps.MPSCNNAdd, secondary_offset=(-1, 0, 0), secondary_edge_mode=Edge.CLAMP),
    *(RAMP, RAMP),
    into=wide(2),
)

ask(
    "5/statistics",
    "What is the instance normalization of the middle two of 10, 20, 30, 90?",
    [-1, 1],
    factory(mps.MPSCNNInstanceNormalization, UnitGamma(), offset=(1, 0, 0)),
    row([10, 20, 30, 90]),
    into=wide(2),
)


@experiment(
    "kernels-5/labels",
    "What is the squared error of the middle two of 10, 20, 30, 40, against two labels of 19 and 28?",
    {"gradient": [2, 4], "loss": [5]},
)
def clipped_loss() -> dict[str, Array]:
    descriptor = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
    kernel, labels = factory(mps.MPSCNNLoss, descriptor, offset=(1, 0, 0))(), labels_for(row([19, 28]))
    gradient = encoded(kernel, RAMP, into=wide(2), labels=labels)
    return {"gradient": gradient.ravel(), "loss": labels.loss_images().numpy().ravel()}


ask(
    "6/upsampling",
    "Where does a doubling of 10, 20, 30, 40 start, with an offset of 1?",
    [20, 20, 30],
    factory(mps.MPSCNNUpsamplingNearest, 2, 1, offset=(1, 0, 0)),
    RAMP,
    into=wide(3),
)
ask(
    "6/bilinear-edge",
    "What is 10, 20 doubled with CLAMP, in five pixels?",
    [10, 15, 20, 10, 10],
    factory(mps.MPSCNNUpsamplingBilinear, 2, 1, edge_mode=Edge.CLAMP),
    row([10, 20]),
    into=wide(5),
)
ask(
    "6/sub-pixel",
    "Where does a sub-pixel convolution with weights 1 to 4 start, with an offset of 1?",
    [20, 40, 30],
    convolution(
        np.reshape([1, 2, 3, 4], (4, 1, 1, 1)),
        {"descriptor_class": mps.MPSCNNSubPixelConvolutionDescriptor, "sub_pixel_scale_factor": 2},
        offset=(1, 0, 0),
    ),
    RAMP,
    into=wide(3),
)

ask(
    "7/reduction",
    "Where do the column sums of the middle two of 10, 20, 30, 40 go, with a clip from 1 on?",
    [UNCHANGED, 20, 30, UNCHANGED],
    factory(mps.MPSNNReduceColumnSum, clip_rect_source=rectangle(1, 0, 2, 1), clip_rect=rectangle(1, 0, 3, 1)),
    RAMP,
    into=wide(4),
)
ask(
    "7/resize",
    "What does a clip of two pixels get of 10, 20, 30, 40, resized to four?",
    [UNCHANGED, 10, 20, UNCHANGED],
    factory(mps.MPSNNResizeBilinear, 4, 1, True, clip_rect=rectangle(1, 0, 2, 1)),
    RAMP,
    into=wide(4),
)
ask(
    "7/reshape",
    "What does a clip of two pixels get of one pixel of 1, 2?",
    [UNCHANGED, 1, 2],
    factory(mps.MPSNNReshape, clip_rect=rectangle(1, 0, 2, 1)),
    pixel([1, 2]),
    into=wide(3),
)

ask(
    "8/larger",
    "What is 10, 20 resized to 4?",
    [10, 15, 20, 10],
    factory(mps.MPSNNResizeBilinear, 4, 1, False),
    row([10, 20]),
)
ask("8/smaller", "What is 10, 20, 30, 40 resized to 2?", [10, 30], factory(mps.MPSNNResizeBilinear, 2, 1, False), RAMP)
ask(
    "8/aligned",
    "What is 10, 20, 30, 40 resized to 3, with corners aligned?",
    [10, 25, 40],
    factory(mps.MPSNNResizeBilinear, 3, 1, True),
    RAMP,
)


@experiment(
    "kernels-9/regions",
    "What is cropped from 10, 20, 30, 40, 50 at 0.25 with a width of 0.5, and at 0.5 with a width of 1?",
    {"three pixels": [20, 30, 40, 30, 50, 0], "one pixel": [30, 50]},
)
def regions() -> dict[str, Array]:
    source, both = row([[10, 20, 30, 40, 50]] * 2), (region(0.25, 0, 0.5, 1), region(0.5, 0, 1, 1))
    return {"three pixels": cropped(source, 3, 1, *both).ravel(), "one pixel": cropped(source, 1, 1, *both).ravel()}


GRID = np.reshape([0, 0, 0.5, 0, 1, 0, -0.5, 0], wide(4, 2))
ask(
    "10/coordinates",
    "What is sampled from 10, 20, 30, 40 at x = 0, 0.5, 1 and -0.5?",
    [10, 15, 20, 5],
    factory(mps.MPSNNGridSample),
    *(RAMP, GRID),
)
ask(
    "10/displacements",
    "What is sampled from 10, 20, 30, 40 with displacements of 0, 0.5, 1 and -0.5?",
    [10, 25, 40, 35],
    factory(mps.MPSNNGridSample, use_grid_value_as_input_coordinate=False),
    *(RAMP, GRID),
)

ask(
    "11/channel-order",
    "What is the correlation of ones with 1 to 5 over 6 to 10, at the top middle, with windows of 2 and 1?",
    [0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
    factory(mps.MPSNNLocalCorrelation, 2, 1, 1, 1),
    *(row(np.ones((2, 5))), row(np.arange(1, 11).reshape(2, 5))),
    part=(0, 0, 2),
)
ask(
    "11/source-clip",
    "What does the correlation of ones with the middle two of 10, 20, 30, 40 see beside them?",
    [0, 20, 30, 20, 30, 0],
    factory(mps.MPSNNLocalCorrelation, 1, 0, 1, 1, secondary_source_clip_rect=rectangle(1, 0, 2, 1)),
    *(row([1, 1]), RAMP),
    into=wide(2, 3),
)

WEIGHTED = np.reshape([1, 2, 3, 4] * 2, wide(2, 4)), np.reshape([3, 0, 0, 3, 0, 0, 0, 0], wide(2, 4))
ask(
    "12/mean",
    "What is the mean of 1 to 4 with weights of 3, 0, 0, 3, and with zeros?",
    [3.75, 0],
    factory(mps.MPSNNReduceFeatureChannelsAndWeightsMean),
    *WEIGHTED,
)
ask(
    "12/by-non-zero",
    "What is the sum of 1 to 4 per non-zero weight, with weights of 3, 0, 0, 3, and with zeros?",
    [7.5, 0],
    factory(mps.MPSNNReduceFeatureChannelsAndWeightsSum, True),
    *WEIGHTED,
)
ask(
    "12/one-pixel",
    "What is the mean of 1 to 4 with weights of 3, 0, 0, 3, in an image of one pixel?",
    [3.75],
    factory(mps.MPSNNReduceFeatureChannelsAndWeightsMean),
    *(each[:, :, :1] for each in WEIGHTED),
)

probe("kernels-17/image-read-twice", "How many reads does a sum take from a temporary that is both sources?", "1")
probe("kernels-17/state-reads", "How many reads do a forward encode and its gradient take from a state?", "0 1")
probe("kernels-17/pass-reads", "How many reads does each of a batch norm's four passes take from a state?", "0 1 1 1")

MISTAKES = {
    "odd-channel-offset": "a destination channel offset of 2",
    "narrow-destination": "a destination with too few channels",
    "in-place": "a destination that is the source",
    "mirrored-pooling": "a pooling with the edge mode MIRROR",
}
for _name, _mistake in MISTAKES.items():
    probe(f"kernels-18/{_name}", f"Is {_mistake} fatal?", FATAL, also_validated=True)
