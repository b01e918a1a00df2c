"""The numerical cases for kernels: every node case that has a kernel, and the cases that only a kernel can run.

test_kernel_numbers.py runs KERNEL_CASES, and test_kernel_coverage.py checks that they cover the API.
test_kernel_placement.py runs PLACEMENT_CASES with random offsets and clip rectangles.
"""

import node_cases as nodes
from node_cases import convolutions, losses, normalizations, shapes
from node_cases import filters as node_filters

from . import filters, kernel_only, layers
from .case import KernelCase, Unclipped, Whole

BASES = {"MPSCNNKernel", "MPSCNNBinaryKernel", "MPSCNNGradientKernel", "MPSCNNMultiaryKernel"}
ABSTRACT = BASES | {"MPSNNReduceUnary", "MPSNNReduceBinary"}
ABSTRACT |= {f"MPSCNN{kind}{end}" for kind in ("Pooling", "Arithmetic", "Upsampling") for end in ("", "Gradient")}

# Maps the class of a node case to the class that runs it as a kernel. The most derived match wins.
BY_CLASS = {
    convolutions.Convolution: layers.Convolution,
    convolutions.Transpose: layers.Transpose,
    convolutions.Binary: layers.Binary,
    normalizations.Normalization: layers.Normalization,
    losses.ForwardLoss: layers.ForwardLoss,
    losses.Loss: layers.Loss,
    losses.Yolo: layers.Yolo,
    node_filters.Neuron: filters.Neuron,
    node_filters.Pooling: filters.Pooling,
    node_filters.SoftMax: filters.SoftMax,
    node_filters.Dropout: filters.Dropout,
    node_filters.LocalNormalization: filters.LocalNormalization,
    node_filters.Arithmetic: filters.Arithmetic,
    shapes.Reshape: filters.Reshape,
    shapes.Pad: filters.Pad,
    shapes.Upsampling: filters.Upsampling,
    shapes.Reduction: filters.Reduction,
    shapes.Gram: Unclipped,
    shapes.InitialGradient: KernelCase,
    kernel_only.Slice: KernelCase,
    kernel_only.Resize: Whole,
    kernel_only.Crop: kernel_only.CropKernel,
    kernel_only.GridSample: kernel_only.GridSampleKernel,
    kernel_only.Paired: kernel_only.PairedKernel,
}
BY_NAME = {
    "MPSCNNFullyConnectedNode": layers.FullyConnected,
    "MPSCNNBinaryFullyConnectedNode": layers.BinaryFullyConnected,
    "MPSCNNBatchNormalizationNode": layers.BatchNormalization,
}
NO_KERNEL = ("Concatenation", "Scale", "ReductionSpatialMean")

WINDOW = {"kernel_width": 3, "kernel_height": 4, "stride_in_pixels_x": 2, "stride_in_pixels_y": 1}
CONSTANTS = {"alpha": 0.4, "beta": 0.75, "delta": 2}
SCALES = {"primary_scale": 1.5, "secondary_scale": -0.75, "bias": 0.3}
CORRELATION = {"window_in_x": 2, "window_in_y": 1, "stride_in_x": 1, "stride_in_y": 2}
CLIPS = {"primary_source_clip_rect": ((1, 0, 0), (3, 2, 1)), "secondary_source_clip_rect": ((0, 1, 0), (3, 2, 1))}
FILLS = (1.5, -2, 3, 0.25, 5, -6, 7, 8, 9, 10)
REGIONS = ((0, 0, 1, 1), (0.125, 0.25, 0.5, 0.625), (-0.3, 0.4, 0.9, 0.9), (0.75, 0.875, -0.5, -0.625))
WEIGHTED = "MPSNNReduceFeatureChannelsAndWeights"


def kernel_case_of(case):
    return (BY_NAME.get(case.name) or next(BY_CLASS[kind] for kind in type(case).mro() if kind in BY_CLASS))(case)


def has_kernel(case):
    return not any(word in case.name for word in NO_KERNEL) and "property_call_back" not in case.settings


def _settings_of_kernels():
    average = kernel_only.PaddedAverage("MPSCNNPoolingAverageNode", (2, 5, 7, 3), **WINDOW)
    yield from average.varying(zero_pad_size_x=[1, 9], zero_pad_size_y=[1, 2], edge_mode="ZERO")
    yield average.but(WINDOW | {"zero_pad_size_x": 1, "zero_pad_size_y": 1, "edge_mode": "ZERO"})
    for kind in ("Spatial", "LocalContrast"):
        yield from kernel_only.EdgedNormalization(kind, kernel_width=4, kernel_height=4, **CONSTANTS).varying(
            edge_mode="CLAMP"
        )
    for flags in ("ALWAYS", "NEVER"):
        case = kernel_only.FusedNormalization("Batch", flags=flags, fused_neuron_descriptor="RELU", epsilon=0.01)
        yield from case.varying(fused_neuron_descriptor=["NONE", "TANH", "PRELU", "SIGMOID", "RELUN"])
    yield from kernel_only.Threshold("Comparison").varying(threshold=[0, 1, 2.5])
    yield kernel_only.Threshold("Comparison", threshold=1, comparison_type="NOT_EQUAL")
    case = kernel_only.FilledPad((2, 3, 4, 5), (1, 2, 3), (2, 0, 1), "CONSTANT", fill_value=-9, fill_value_array=FILLS)
    yield from case.varying(fill_value_array=FILLS[::-1])


def _kernels_without_nodes():
    yield kernel_only.Slice("MPSNNSlice")
    yield kernel_only.Slice("MPSNNSlice", nodes.LARGE)
    sizes = {"resize_width": [1, 3, 5, 16], "resize_height": [1, 2, 4, 9]}
    for is_aligned in (False, True):
        case = kernel_only.Resize(
            "MPSNNResizeBilinear", (2, 4, 5, 3), resize_width=7, resize_height=6, align_corners=is_aligned
        )
        yield from case.varying(**sizes)
        yield kernel_only.Resize(case.name, nodes.LARGE, resize_width=31, resize_height=11, align_corners=is_aligned)
    yield from kernel_only.Resize(
        case.name, (1, 1, 2, 1), resize_width=5, resize_height=3, align_corners=False
    ).varying(align_corners=True)
    case = kernel_only.Crop(
        "MPSNNCropAndResizeBilinear", (2, 5, 9, 6), resize_width=7, resize_height=6, regions=REGIONS
    )
    yield from case.varying(resize_width=[1, 3], resize_height=[1, 9], regions=[REGIONS[1:2], REGIONS[::-1]])
    yield kernel_only.Crop(case.name, (1, 17, 23, 37), resize_width=29, resize_height=14, regions=REGIONS)
    yield from kernel_only.GridSample("MPSNNGridSample", (2, 4, 6, 5)).varying(
        use_grid_value_as_input_coordinate=False, primary_edge_mode="CLAMP"
    )
    yield kernel_only.GridSample("MPSNNGridSample", nodes.LARGE)
    moved = dict.fromkeys(CLIPS, ((1, 1, 0), (3, 2, 1)))
    for name in ("Sum", "Mean"):
        yield from kernel_only.Weighted(WEIGHTED + name, **CLIPS).varying(**moved)
        yield kernel_only.Weighted(WEIGHTED + name, nodes.LARGE)
    yield from kernel_only.Weighted(WEIGHTED + "Sum").varying(do_weighted_sum_by_non_zero_weights=True)
    case = kernel_only.Correlation("MPSNNLocalCorrelation", (2, 5, 6, 3), **CORRELATION)
    yield from case.varying(
        window_in_x=[0, 1], window_in_y=[0, 3], stride_in_x=4, stride_in_y=1, secondary_edge_mode="CLAMP"
    )
    yield from kernel_only.Correlation(case.name, **CORRELATION, **CLIPS).varying(**moved, secondary_edge_mode="CLAMP")
    yield kernel_only.Correlation(case.name, nodes.LARGE, **CORRELATION)


KERNEL_CASES = list(
    map(kernel_case_of, [*filter(has_kernel, nodes.CASES), *_settings_of_kernels(), *_kernels_without_nodes()])
)


def _placement_cases():
    """A few cases for each family of kernels in docs/kernels.md."""
    convolution, arithmetic = convolutions.Convolution, node_filters.Arithmetic
    yield convolution(output_feature_channels=5)
    yield convolution(**WINDOW, dilation_rate_y=2)
    yield convolution(shape=(2, 9, 8, 32), output_feature_channels=32, kernel_width=3)  # wide enough for Winograd
    yield convolution(kernel_width=1, kernel_height=1)
    yield convolution(shape=(2, 3, 4, 8), output_feature_channels=8, groups=2)
    yield convolution(shape=(2, 4, 5, 6), is_depthwise=True, **WINDOW)
    yield convolution(fused_neuron_descriptor="PRELU")
    yield convolution(output_feature_channels=16, sub_pixel_scale_factor=2)
    yield convolution("MPSCNNFullyConnectedNode", output_feature_channels=7)
    yield convolutions.Transpose(stride_in_pixels_x=2, stride_in_pixels_y=3)
    yield convolutions.Transpose(dilation_rate_x=2)
    yield convolutions.Binary("MPSCNNBinaryConvolutionNode", (2, 4, 5, 7), type="XNOR", scale_value=0.5)
    yield convolutions.Binary("MPSCNNBinaryFullyConnectedNode", (2, 2, 3, 5), scale_value=0.5)
    for kind in ("Max", "Average", "L2Norm"):
        yield node_filters.Pooling(f"MPSCNNPooling{kind}Node", (2, 5, 6, 3), **WINDOW)
    yield node_filters.Pooling("MPSCNNPoolingMaxNode", (2, 6, 8, 5), filter_size=2)
    yield node_filters.Pooling("MPSCNNDilatedPoolingMaxNode", (2, 5, 6, 3), **WINDOW, **nodes.DILATION)
    yield kernel_only.PaddedAverage(
        "MPSCNNPoolingAverageNode", (2, 5, 6, 3), **WINDOW, zero_pad_size_x=1, zero_pad_size_y=2
    )
    for kind in ("Spatial", "LocalContrast"):
        yield from (node_filters.LocalNormalization(kind, kernel_size=size, **CONSTANTS) for size in (2, 3))
    yield node_filters.LocalNormalization("CrossChannel", kernel_size=3, **CONSTANTS)
    for kind, settings in [("Batch", {"flags": "ALWAYS"}), ("Batch", {"flags": "NEVER"}), ("Instance", {})]:
        yield normalizations.Normalization(kind, (3, 4, 5, 6), epsilon=0.25, **settings)
    yield normalizations.Normalization("Group", epsilon=0.25, number_of_groups=2)
    yield node_filters.Neuron("Sigmoid")
    yield node_filters.Neuron("PReLU", a_data=nodes.SLOPES)
    yield from (node_filters.SoftMax(f"MPSCNN{kind}SoftMaxNode") for kind in ("", "Log"))
    yield node_filters.Dropout()
    yield kernel_only.Slice("MPSNNSlice")
    yield shapes.InitialGradient("MPSNNInitialGradientNode")
    yield shapes.Pad((2, 3, 4, 5), (1, 2, 3), (2, 0, 1), "ZERO", fill_value=1.5)
    yield kernel_only.FilledPad((2, 3, 2, 2), (0, 0, 1), (0, 0, 4), "ZERO", fill_value_array=FILLS)
    yield losses.Loss("MEAN_SQUARED_ERROR", "SUM", weights=True)
    yield losses.Loss(losses.SOFT_MAX, "NONE")
    yield losses.Yolo()
    yield losses.ForwardLoss("HUBER", "NONE", weights=True)
    yield losses.ForwardLoss(losses.SOFT_MAX, "MEAN")
    yield shapes.Upsampling("Nearest", (2, 3, 4, 5), 2, 3)
    yield shapes.Upsampling("Bilinear", (2, 3, 4, 5), 3, 2)
    yield shapes.Upsampling("Bilinear", (2, 3, 4, 5), 2, 2, align_corners=True)
    yield from (arithmetic(kind, (2, 3, 4, 5), (2, 5, 2, 5), **SCALES) for kind in ("Subtraction", "Multiplication"))
    yield arithmetic("Addition", (2, 3, 4, 5), (2, 3, 1, 5), secondary_stride_in_pixels_x=0)
    yield arithmetic("Multiplication", (2, 1, 4, 1), (2, 3, 4, 6), **{f"primary_{each}": 0 for each in BROADCAST})
    yield arithmetic("Comparison", comparison_type="LESS", primary_stride_in_pixels_y=0)
    for is_absolute in (True, False):
        yield kernel_only.GridSample("MPSNNGridSample", use_grid_value_as_input_coordinate=is_absolute)
    yield shapes.Reduction("Row", "Sum")
    yield shapes.Reduction("Column", "Max", clip_rect_source=((1, 1, 0), (3, 2, 1)))
    yield shapes.Reduction("FeatureChannels", "ArgumentMin")
    yield kernel_only.Weighted(WEIGHTED + "Mean", **CLIPS)
    yield kernel_only.Correlation("MPSNNLocalCorrelation", **CORRELATION)
    yield shapes.Gram("MPSNNGramMatrixCalculationNode", alpha=0.3)
    yield kernel_only.Resize("MPSNNResizeBilinear", resize_width=5, resize_height=4, align_corners=False)
    yield shapes.Reshape("MPSNNReshapeNode", result_width=2, result_height=5, result_feature_channels=6)


BROADCAST = ("stride_in_pixels_y", "stride_in_feature_channels")
PLACEMENT_CASES = list(map(kernel_case_of, _placement_cases()))


def _fits_any_encode(case):
    """False if the operands cannot be broadcast to one shape, in which case the caller must supply the destination."""
    sides = zip(case.node_case.shape, getattr(case.node_case, "other", case.node_case.shape), strict=True)
    return all(a == b or 1 in (a, b) for a, b in sides)


# One case for each kernel class, for the tests that are not about values.
KINDS = list({case.name: case for case in PLACEMENT_CASES if _fits_any_encode(case)}.values())
