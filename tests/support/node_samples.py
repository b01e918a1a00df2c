"""A node of every family, with settings that are not the defaults, on sources of one shape."""

import numpy as np
from graph_runs import image, kept
from networks import normal, padded
from norm_sources import BatchNorm, GroupNorm, InstanceNorm
from support import Layer, assign, graph_of

import pympsnn as mps

SHAPE = (2, 4, 6, 4)
Loss, Reduction, Type = mps.MPSCNNLossType, mps.MPSCNNReductionType, mps.MPSDataType
Binary, Quantization = mps.MPSCNNBinaryConvolutionType, mps.MPSCNNWeightsQuantizationType
BETA_SCALING, NO_FLAGS = mps.MPSCNNBinaryConvolutionFlags.USE_BETA_SCALING, mps.MPSCNNBinaryConvolutionFlags.NONE


class Given(mps.MPSCNNConvolutionDataSource):
    """Any descriptor, and weights of any type. `table` has a pair for each output, or 256 weights."""

    def __init__(self, descriptor, values, biases=None, table=None):
        self.settings, self.values, self.biases, self.table = descriptor, values, biases, table

    def data_type(self):
        return Type[self.values.dtype.name.upper()]

    def descriptor(self):
        return self.settings

    def weights(self):
        return self.values

    def bias_terms(self):
        return self.biases

    def weights_quantization_type(self):
        if self.table is None:
            return Quantization.NONE
        return Quantization.LINEAR if self.table.ndim == 2 else Quantization.LOOKUP_TABLE

    def ranges_for_uint8_kernel(self):
        return self.table

    def lookup_table_for_uint8_kernel(self):
        return self.table


def sizes(width=3, height=2, inputs=4, outputs=5, kind=mps.MPSCNNConvolutionDescriptor, **settings):
    return assign(kind(width, height, inputs, outputs), **settings)


def depthwise(rng):
    return Given(sizes(outputs=4, kind=mps.MPSCNNDepthWiseConvolutionDescriptor), normal(rng, 24), normal(rng, 4))


def sub_pixel(rng):
    descriptor = sizes(outputs=16, kind=mps.MPSCNNSubPixelConvolutionDescriptor, sub_pixel_scale_factor=2)
    return Given(descriptor, normal(rng, 16, 2, 3, 4))


def quantized(rng, *table):
    return Given(sizes(), rng.integers(256, size=120, dtype=np.uint8), normal(rng, 5), np.sort(normal(rng, *table)))


def bits(rng, width=3, height=2):
    return Given(sizes(width, height), rng.integers(2**32, size=5 * width * height, dtype=np.uint32), normal(rng, 5))


def fused(rng):
    descriptor = sizes(fused_neuron_descriptor=mps.MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(normal(rng, 5)))
    descriptor.set_batch_normalization_parameters_for_inference(*rng.uniform(0.5, 2, (4, 5)).astype("f"), 0.25)
    return Given(descriptor, normal(rng, 5, 2, 3, 4).astype(np.float16), normal(rng, 5))


def joined(*sources):
    return mps.MPSNNConcatenationNode(list(sources))


def loss_settings(kind=Loss.MEAN_SQUARED_ERROR, reduction=Reduction.SUM, **settings):
    return assign(mps.MPSCNNLossDescriptor(kind, reduction), **settings)


def with_labels(node, handle="labels"):
    node.input_labels.handle = handle
    return node


def yolo(source, handle="boxes"):
    """Two anchors, so 12 channels make one class."""
    parts = [Loss.MEAN_SQUARED_ERROR, Loss.HUBER, Loss.SIGMOID_CROSS_ENTROPY, Loss.MEAN_ABSOLUTE_ERROR]
    descriptor = mps.MPSCNNYOLOLossDescriptor(*parts, Reduction.SUM, np.array([1, 2, 0.5, 0.75], "f"), 2)
    return with_labels(mps.MPSCNNYOLOLossNode(source, assign(descriptor, scale_xy=3, rescore=False)), handle)


def resumed_transpose(x, rng):
    down = mps.MPSCNNConvolutionNode(x, Layer(normal(rng, 5, 3, 3, 4), stride_in_pixels_x=2))
    weights = Layer(normal(rng, 3, 3, 3, 5), stride_in_pixels_x=2)
    return mps.MPSCNNConvolutionTransposeNode(down.result_image, down.convolution_gradient_state, weights)


SCALES = {"primary_scale": 2, "secondary_scale": -3, "bias": 0.5, "minimum_value": -4}
LOCAL = {"alpha": 0.5, "beta": 0.75, "delta": 2}
SMOOTH = {"weight": 0.5, "label_smoothing": 0.25, "number_of_classes": 4, "reduce_across_batch": True}
PART = ((1, 1, 0), (3, 2, 1))

WITH_GRADIENTS = {
    "convolution": lambda x, rng: padded(
        mps.MPSCNNConvolutionNode(
            x, Layer(normal(rng, 5, 2, 3, 4), normal(rng, 5), stride_in_pixels_x=2, dilation_rate_y=2)
        ),
        28,
    ),
    "grouped": lambda x, rng: mps.MPSCNNConvolutionNode(
        joined(x, image("y")).result_image, Layer(normal(rng, 8, 1, 3, 4), groups=2, keeps_float32=False)
    ),
    "depthwise": lambda x, rng: mps.MPSCNNConvolutionNode(x, depthwise(rng)),
    "ranges": lambda x, rng: mps.MPSCNNConvolutionNode(x, quantized(rng, 5, 2)),
    "lookup": lambda x, rng: mps.MPSCNNConvolutionNode(x, quantized(rng, 256)),
    "fully_connected": lambda x, rng: mps.MPSCNNFullyConnectedNode(x, Layer(normal(rng, 3, 4, 6, 4))),
    "transpose": lambda x, rng: mps.MPSCNNConvolutionTransposeNode(
        x, None, Layer(normal(rng, 3, 2, 3, 4), normal(rng, 3), stride_in_pixels_x=2)
    ),
    "resumed_transpose": resumed_transpose,
    "neuron": lambda x, rng: mps.MPSCNNNeuronTanHNode(x, a=2, b=0.5),
    "prelu": lambda x, rng: mps.MPSCNNNeuronPReLUNode(x, normal(rng, 4)),
    "pooling": lambda x, rng: padded(mps.MPSCNNPoolingAverageNode(x, 3, 2), 0x401C),
    "dilated_pooling": lambda x, rng: mps.MPSCNNDilatedPoolingMaxNode(x, 2),
    "dropout": lambda x, rng: mps.MPSCNNDropoutNode(x, 0.75, 7, (1, 0, 1)),
    "soft_max": lambda x, rng: mps.MPSCNNLogSoftMaxNode(x),
    "forward_loss": lambda x, rng: mps.MPSNNForwardLossNode(
        [x, image("y"), image("z")], loss_settings(Loss.SOFT_MAX_CROSS_ENTROPY, Reduction.MEAN, **SMOOTH)
    ),
    "batch_norm": lambda x, rng: BatchNorm(rng, 4).node(x),
    "stored_batch_norm": lambda x, rng: assign(BatchNorm(rng, 4).node(x), flags=2),
    "instance_norm": lambda x, rng: InstanceNorm(rng, 4).node(x),
    "group_norm": lambda x, rng: GroupNorm(rng, 4).node(x),
    "cross_channel": lambda x, rng: assign(mps.MPSCNNCrossChannelNormalizationNode(x, 3), **LOCAL),
    "spatial": lambda x, rng: assign(mps.MPSCNNSpatialNormalizationNode(x, 2), **LOCAL),
    "contrast": lambda x, rng: assign(mps.MPSCNNLocalContrastNormalizationNode(x, 3), **LOCAL, p0=0.5, pm=1, ps=2),
    "addition": lambda x, rng: assign(mps.MPSNNAdditionNode(x, image("y")), **SCALES),
    "subtraction": lambda x, rng: assign(mps.MPSNNSubtractionNode(x, image("y")), **SCALES),
    "multiplication": lambda x, rng: assign(mps.MPSNNMultiplicationNode(x, image("y")), **SCALES),
    "concatenation": lambda x, rng: joined(x, image("y"), x),
    "reshape": lambda x, rng: mps.MPSNNReshapeNode(x, 2, 8, 6),
    "pad": lambda x, rng: assign(
        mps.MPSNNPadNode(x, (1, 2, 0), (3, 0, 1), mps.MPSImageEdgeMode.CONSTANT), fill_value=7
    ),
    "upsampling": lambda x, rng: mps.MPSCNNUpsamplingBilinearNode(x, 2, 3, True),
    "spatial_mean": lambda x, rng: assign(mps.MPSNNReductionSpatialMeanNode(x), clip_rect_source=PART),
    "gram_matrix": lambda x, rng: mps.MPSNNGramMatrixCalculationNode(x, 0.25),
}
# Nodes that start a backward pass: their result is already a gradient.
STARTS = {
    "loss": lambda x, rng: with_labels(mps.MPSCNNLossNode(x, loss_settings(Loss.HUBER, delta=0.25, weight=3))),
    "yolo": lambda x, rng: yolo(joined(x, image("y"), image("z")).result_image),
    "initial_gradient": lambda x, rng: mps.MPSNNInitialGradientNode(mps.MPSCNNNeuronSigmoidNode(x).result_image),
}
FORWARD_ONLY = {
    "sub_pixel": lambda x, rng: mps.MPSCNNConvolutionNode(x, sub_pixel(rng)),
    "fused": lambda x, rng: mps.MPSCNNConvolutionNode(x, fused(rng)),
    "binary": lambda x, rng: mps.MPSCNNBinaryConvolutionNode(x, bits(rng), 0.5, Binary.XNOR, BETA_SCALING),
    "binary_terms": lambda x, rng: mps.MPSCNNBinaryFullyConnectedNode(
        x, bits(rng, 6, 4), normal(rng, 5), normal(rng, 5), None, normal(rng, 4), Binary.BINARY_WEIGHTS, NO_FLAGS
    ),
    "division": lambda x, rng: assign(mps.MPSNNDivisionNode(x, image("y")), **SCALES, secondary_stride_in_pixels_x=0),
    "comparison": lambda x, rng: assign(mps.MPSNNComparisonNode(x, image("y")), comparison_type=2),
    "scale": lambda x, rng: mps.MPSNNLanczosScaleNode(x, (5, 7, 1)),
    "channel_sum": lambda x, rng: assign(mps.MPSNNReductionFeatureChannelsSumNode(x), weight=3, clip_rect_source=PART),
}
SAMPLES = WITH_GRADIENTS | STARTS | FORWARD_ONLY


def sample_graph(device, rng, *names):
    """The samples side by side on one source, each with its backward pass. Every result has a handle."""
    x, results = image(), []
    for name in names:
        node = SAMPLES[name](x, rng)
        ends = [] if name in FORWARD_ONLY else [end for end in node.training_graph() if end is not node]
        results += [kept(each, f"{name} {i}") for i, each in enumerate([node, *ends])]
    return graph_of(device, *results)


def sample_inputs():
    """Inputs that use no random generator, so they are the same on every version of NumPy."""
    x, y, z, labels, boxes = np.split(
        np.sin(np.arange(7 * np.prod(SHAPE)) ** 2).reshape(*SHAPE[:3], -1), [4, 8, 12, 16], 3
    )
    inputs = {"x": x, "y": y, "z": z, "labels": labels, "boxes": 0.5 + boxes / 4}
    return {handle: values.astype("f") for handle, values in inputs.items()}
