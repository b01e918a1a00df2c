"""The numerical cases for nodes. test_node_numbers.py runs them, and test_node_coverage.py checks their coverage."""

from reference import FULL, SAME, TENSORFLOW_SAME, TENSORFLOW_VALID, Custom

from .convolutions import Binary, Convolution, Transpose
from .filters import COMPARISONS, OPERATIONS, STRIDES, Arithmetic, Dropout, LocalNormalization, Neuron, Pooling, SoftMax
from .losses import SIGMOID, SOFT_MAX, ForwardLoss, Loss, Yolo
from .normalizations import Normalization
from .shapes import Concatenation, Gram, InitialGradient, Pad, Reduction, Reshape, Scale, Upsampling

LARGE = (3, 17, 23, 37)  # large enough for several threads, and no multiple of any SIMD width
DEEP = (2, 2, 3, 301)
STRIDED = {"stride_in_pixels_y": 2, "stride_in_pixels_x": 2}
WINDOW = {"kernel_width": [1, 3], "kernel_height": [2, 4], "stride_in_pixels_x": 3, "stride_in_pixels_y": 3}
DILATION = {"dilation_rate_x": 2, "dilation_rate_y": 2}
CUSTOM = [Custom((5, 4), (-1, 2)), Custom((5, 4), (-1, 2), "CLAMP"), Custom((2, 9), (1, -3)), Custom((2, 2), (1, 1))]
SLOPES = (0.5, -1, 0, 2, 0.1)


def _convolutions():
    statistics = [("mean", "variance", "gamma", "beta"), ("mean", "gamma"), ("variance", "beta")]
    stored = {"weights": 1, "bias_terms": [1, None], "data_type": "FLOAT16", "kernel_weights_data_type": "FLOAT16"}
    fused = {"fused_neuron_descriptor": ["TANH", "PRELU"], Convolution.FUSED_NORMALIZATION: statistics}
    common = stored | fused | {"input_feature_channels": 9, "weights_quantization_type": ["LINEAR", "LOOKUP_TABLE"]}
    sliding = common | WINDOW | DILATION | {"padding_policy": [0, SAME + 12, FULL, TENSORFLOW_SAME, *CUSTOM]}
    yield from Convolution().varying(**sliding, output_feature_channels=7, sub_pixel_scale_factor=2)
    yield from Convolution(is_depthwise=True).varying(**sliding)
    yield from Convolution("MPSCNNFullyConnectedNode").varying(**common, output_feature_channels=7)
    yield from Convolution(weights_quantization_type="LINEAR", **STRIDED).varying(ranges_for_uint8_kernel=1)
    yield from Convolution(weights_quantization_type="LOOKUP_TABLE", **STRIDED).varying(lookup_table_for_uint8_kernel=1)
    yield from Convolution(shape=(2, 3, 4, 24), output_feature_channels=48).varying(
        groups=[2, 3], sub_pixel_scale_factor=4
    )
    yield Convolution(output_feature_channels=36, sub_pixel_scale_factor=3, fused_neuron_descriptor="PRELU", **STRIDED)
    yield Convolution(
        **{Convolution.FUSED_NORMALIZATION: statistics[0]}, fused_neuron_descriptor="RELU", bias_terms=None
    )
    yield Convolution(shape=(3, 11, 13, 37), is_depthwise=True, kernel_width=3)
    yield Convolution(shape=DEEP, is_depthwise=True, **STRIDED)

    doubled = [Custom((8, 6), (0, 0)), Custom((8, 6), (-1, 1)), Custom((5, 9), (3, -3))]
    undone = [((8, 6), SAME), ((8, 5), SAME + 12), ((10, 7), 1), ((6, 4), FULL)]
    methods = [0, SAME + 1, SAME + 2, SAME + 12, FULL, *doubled]
    yield from Transpose(**STRIDED).varying(
        **common | WINDOW | DILATION, padding_policy=methods, convolution_gradient_state=undone
    )
    yield from Transpose((2, 3, 2, 16), output_feature_channels=8, stride_in_pixels_x=3).varying(groups=2)
    yield Transpose()
    yield Transpose((2, 1, 1, 5), padding_policy=FULL, **STRIDED)
    yield Transpose((2, 7, 9, 19), output_feature_channels=35, kernel_width=4, padding_policy=FULL, **STRIDED)

    terms = dict.fromkeys(["output_bias_terms", "output_scale_terms", "input_bias_terms", "input_scale_terms"], 0)
    choices = {"type": ["XNOR", "AND"], "flags": "USE_BETA_SCALING", "weights": 1, "fused_neuron_descriptor": "RELU"}
    for name in ("MPSCNNBinaryConvolutionNode", "MPSCNNBinaryFullyConnectedNode"):
        yield from Binary(name, (2, 4, 5, 37), scale_value=0.5).varying(**choices, scale_value=2, bias_terms=None)
        for kind in ("BINARY_WEIGHTS", "XNOR", "AND"):
            case = Binary(name, (2, 3, 4, 5), type=kind, flags="USE_BETA_SCALING", **terms)
            yield from case.varying(**dict.fromkeys(terms))
    case = Binary("MPSCNNBinaryConvolutionNode", (2, 4, 5, 64), type="XNOR", flags="USE_BETA_SCALING", scale_value=1)
    yield from case.varying(**WINDOW, **DILATION, padding_policy=[0, FULL, CUSTOM[0]])
    yield Binary("MPSCNNBinaryConvolutionNode", LARGE, type="AND", scale_value=0.25, output_feature_channels=19)


def _normalizations():
    terms = {"gamma": [1, None], "beta": [1, None], "epsilon": 0.5, "number_of_feature_channels": 18}
    statistics = {"mean": [1, None], "variance": [1, None]}
    yield from Normalization("Batch").varying(**terms, **statistics, flags=["ALWAYS", "NEVER"])
    yield from Normalization("Batch", flags="NEVER", epsilon=0.01).varying(**statistics)
    yield from Normalization("Instance").varying(**terms)
    yield from Normalization("Group", number_of_groups=2).varying(**terms, number_of_groups=[1, 3, 6])
    for kind, settings in {"Batch": {"flags": "ALWAYS"}, "Instance": {}, "Group": {"number_of_groups": 3}}.items():
        yield Normalization(kind, (3, 17, 23, 39), epsilon=1e-5, **settings)
        yield Normalization(kind, (2, 2, 3, 303), epsilon=1e-5, **settings)
        # The mean is too large for E[x^2] - E[x]^2 in float32.
        yield Normalization(kind, (2, 9, 7, 6), centre=100, **settings)
    yield Normalization("Batch", (7, 1, 1, 5), flags="ALWAYS")
    yield Normalization("Batch", LARGE, flags="NEVER")

    constants, square = {"alpha": 0.4, "beta": 0.75, "delta": 2}, {"kernel_width": 4, "kernel_height": 4}
    yield from LocalNormalization("CrossChannel").varying(
        **constants, kernel_size=[1, 2, 9], kernel_size_in_feature_channels=4
    )
    yield from LocalNormalization("Spatial").varying(square, **constants, kernel_size=[2, 3, 9])
    yield from LocalNormalization("LocalContrast").varying(square, **constants, kernel_size=[3, 9], p0=0.3, pm=2, ps=-3)
    for kind in ("CrossChannel", "Spatial", "LocalContrast"):
        yield LocalNormalization(kind, LARGE, kernel_size=3, **constants)


def _neurons():
    for kind in ("Absolute", "Sigmoid", "SoftSign", "GeLU", "Power"):
        yield Neuron(kind)
    yield from Neuron("ELU").varying(a=0.3)
    yield from Neuron("ReLU").varying(a=0.2)
    yield from Neuron("ReLUN").varying(a=0.1, b=1.5)
    yield from Neuron("Linear").varying(a=-2, b=0.5)
    yield from Neuron("HardSigmoid").varying(a=0.4, b=0.3)
    yield from Neuron("SoftPlus").varying(a=0.5, b=30)
    yield from Neuron("TanH").varying(a=1.7, b=0.6)
    yield from Neuron("PReLU", a_data=SLOPES).varying(a_data=SLOPES[::-1])
    yield from Neuron("Power", a=0.5, b=9, c=1.5).varying(a=-0.25, b=12, c=-2)
    yield from Neuron("Exponential").varying(a=0.5, b=0.25, c=3)
    yield from Neuron("Logarithm", b=20).varying(a=0.5, b=15, c=10)
    for kind, settings in {"ReLUN": (0.1, 1.5), "Linear": (-2, 0.5), "HardSigmoid": (0.4, 0.3)}.items():
        yield Neuron(kind, a=settings[0], b=settings[1])
    yield Neuron("SoftPlus", a=0.5, b=30)
    yield Neuron("Exponential", a=0.5, b=0.25, c=3)
    yield Neuron("Logarithm", a=0.5, b=9, c=10)
    yield from Neuron("", neuron_type="RELU").varying(a=0.5, neuron_type=["LINEAR", "GELU", "TANH", "HARD_SIGMOID"])
    yield from Neuron("", neuron_type="EXPONENTIAL", c=2).varying(a=0.5, b=-1, c=-1)
    yield from Neuron("", neuron_type="PRELU", data=SLOPES).varying(data=SLOPES[::-1])
    yield Neuron("", neuron_type="NONE")
    yield Neuron("TanH", LARGE, a=1.7, b=0.6)
    for name in ("MPSCNNSoftMaxNode", "MPSCNNLogSoftMaxNode"):
        yield from (SoftMax(name, shape) for shape in [(2, 2, 3, 7), LARGE, DEEP])
    yield from Dropout().varying(keep_probability=[0.25, 1], seed=4, mask_stride_in_pixels=[(0, 1, 1), (1, 0, 0)])
    yield Dropout(LARGE)


def _pools():
    sizes = {"kernel_width": 2, "kernel_height": 3, "stride_in_pixels_x": 1, "stride_in_pixels_y": 2}
    methods = [0, 1, 2, SAME + 1, SAME + 6, SAME + 8, FULL, FULL + 1, TENSORFLOW_SAME, TENSORFLOW_VALID, *CUSTOM]
    for kind in ("PoolingMax", "PoolingAverage", "PoolingL2Norm", "DilatedPoolingMax"):
        name, is_dilated = f"MPSCNN{kind}Node", "Dilated" in kind
        dilation = {"dilation_rate_x": 3, "dilation_rate_y": 3} if is_dilated else {}
        case = Pooling(name, (1, 8, 7, 2), **sizes, **dilation)
        yield from case.varying(**WINDOW, **DILATION if is_dilated else {}, padding_policy=methods)
        short = {"filter_size": 3, "stride": 1} | ({"dilation_rate": 1} if is_dilated else {})
        yield from Pooling(name, (2, 5, 7, 2), filter_size=2).varying(**short)
        yield Pooling(name, LARGE, filter_size=3, stride=2)
        yield Pooling(name, LARGE, filter_size=3, stride=2, padding_policy=Custom((9, 12), (0, 0)))


def _arithmetic():
    strides = {f"{operand}_{stride}": 0 for operand in ("primary", "secondary") for stride in STRIDES}
    scales = {"primary_scale": 1.5, "secondary_scale": -0.75, "bias": 0.3, "minimum_value": -0.5, "maximum_value": 0.7}
    shapes = [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 5), (2, 3, 4, 1), (2, 1, 1, 5), (2, 1, 1, 1)]
    pairs = [*((shapes[0], shape) for shape in shapes[1:]), (shapes[3], shapes[4]), (shapes[5], shapes[2])]
    for kind in OPERATIONS:
        yield from Arithmetic(kind).varying(**scales, **strides)
        yield Arithmetic(kind, **scales)
        yield from (Arithmetic(kind, *operands, **scales) for operands in pairs)
        yield Arithmetic(kind, (2, 3, 4, 5), (2, 3, 7, 5), primary_stride_in_pixels_x=0, secondary_stride_in_pixels_x=0)
    yield Arithmetic("Addition", LARGE)
    yield Arithmetic("Subtraction", (3, 17, 23, 1), LARGE, **scales)
    yield Arithmetic("Multiplication", LARGE, (3, 1, 1, 37), **scales)
    yield from Arithmetic("Comparison").varying(comparison_type=list(COMPARISONS)[1:], **strides)
    yield Arithmetic("Comparison", LARGE, (3, 17, 1, 1), comparison_type="LESS", primary_scale=-2, bias=3)


def _shapes():
    yield Concatenation((2, 3, 4, 3), (2, 3, 4, 5))
    yield Concatenation((2, 3, 2, 4), (2, 2, 5, 1), (2, 4, 3, 9))
    yield Concatenation((2, 3, 2, 6))
    yield Concatenation(LARGE, (3, 17, 23, 16), LARGE)
    case = Reshape("MPSNNReshapeNode", result_width=6, result_height=5, result_feature_channels=2)
    yield from case.varying({"result_width": 5, "result_height": 6}, {"result_width": 1, "result_feature_channels": 12})
    yield Reshape("MPSNNReshapeNode", LARGE, result_width=37, result_height=23, result_feature_channels=17)
    modes = ["ZERO", "CLAMP", "MIRROR", "MIRROR_WITH_EDGE"]
    case = Pad((2, 3, 4, 5), (1, 2, 3), (2, 0, 1), "CONSTANT", fill_value=1.5)
    yield from case.varying(edge_mode=modes, fill_value=-2, padding_size_before=(0, 1, 0), padding_size_after=(1, 1, 4))
    for mode in modes:
        yield Pad((2, 1, 3, 2), (7, 2, 5), (8, 3, 4), mode)  # wider than the source
        yield Pad(LARGE, (2, 1, 0), (1, 3, 2 * (mode == "MIRROR")), mode)
    factors = {"integer_scale_factor_x": [1, 4], "integer_scale_factor_y": [1, 2]}
    for kind, settings in [("Nearest", {}), ("Bilinear", {}), ("Bilinear", {"align_corners": True})]:
        yield from Upsampling(kind, (2, 3, 4, 5), 2, 3, **settings).varying(**factors)
        yield Upsampling(kind, (2, 1, 1, 3), 3, 1, **settings)
        yield Upsampling(kind, (3, 9, 13, 37), 3, 2, **settings)
    yield from Upsampling("Bilinear", (1, 2, 5, 3), 3, 2).varying(align_corners=True)
    for name in ("MPSNNBilinearScaleNode", "MPSNNLanczosScaleNode"):
        transforms = ((1.5, 0.75, -1.25, 0.5), (0.5, 2, 2, -3))
        sizes = [(7, 6, 1), (3, 2, 1), (1, 1, 1), (4, 15, 1)]
        yield from Scale(name, (2, 6, 7, 3), output_size=(11, 8, 1)).varying(
            output_size=sizes, transform_provider=transforms
        )
        yield Scale(name, (3, 67, 45, 4), output_size=(101, 29, 1))
        yield Scale(name, (1, 1, 2, 1), output_size=(5, 3, 1))


def _reductions():
    kinds = [(axis, each) for axis in ("Row", "Column", "FeatureChannels") for each in ("Min", "Max", "Mean", "Sum")]
    kinds += [("FeatureChannels", "ArgumentMin"), ("FeatureChannels", "ArgumentMax"), ("Spatial", "Mean")]
    for kind in kinds:
        weight = {"weight": -0.5} if kind == ("FeatureChannels", "Sum") else {}
        parts = [((1, 1, 0), (2, 2, 1)), ((2, 0, 0), (50, 1, 1))]
        yield from Reduction(*kind).varying(clip_rect_source=parts, **weight)
        yield Reduction(*kind, LARGE)
    yield from Gram("MPSNNGramMatrixCalculationNode").varying(alpha=0.3, property_call_back=-2)
    yield Gram("MPSNNGramMatrixCalculationNode", LARGE, alpha=0.01)
    yield InitialGradient("MPSNNInitialGradientNode")


def _losses():
    special = {
        "MEAN_ABSOLUTE_ERROR": {},
        "MEAN_SQUARED_ERROR": {},
        SOFT_MAX: {"labels_sum": 1.7},
        SIGMOID: {"label_smoothing": 0.2},
        "CATEGORICAL_CROSS_ENTROPY": {},
        "HINGE": {},
        "HUBER": {"delta": 0.3},
        "LOG": {"epsilon": 0.1},
        "KULLBACK_LEIBLER_DIVERGENCE": {},
    }
    for node in (Loss, ForwardLoss):
        for kind, choices in special.items():
            yield from node(kind, "MEAN", weight=0.7).varying(**choices, reduction_type=["NONE", "SUM"], weights=True)
        yield from node("MEAN_ABSOLUTE_ERROR", "SUM").varying(loss_type="HUBER")
        yield from node(SOFT_MAX, "SUM", label_smoothing=0.2, number_of_classes=5).varying(
            label_smoothing=0.6, number_of_classes=3, weight=-2
        )
        yield from node("COSINE_DISTANCE", "SUM", (3, 1, 1, 7)).varying(weight=2, reduce_across_batch=True)
        for reduction in ("SUM", "MEAN", "SUM_BY_NON_ZERO_WEIGHTS"):
            case = node("MEAN_SQUARED_ERROR", reduction, weight=9)
            yield from case.varying(
                {"weights": True, "reduce_across_batch": True}, weights=True, reduce_across_batch=True
            )
        yield node(SOFT_MAX, "MEAN", LARGE, reduce_across_batch=True)
        yield node("HUBER", "NONE", LARGE, weights=True)
    yield from ForwardLoss("MEAN_SQUARED_ERROR", "MEAN", weight=3).varying(property_call_back=0.25)

    yield from Yolo().varying(
        {"anchor_boxes": ((2, 1), (1, 1.5)), "number_of_anchor_boxes": 2},
        {"reduction_type": "SUM_BY_NON_ZERO_WEIGHTS", "weights": True},
        {"reduction_type": "MEAN", "reduce_across_batch": True},
        xy_loss_descriptor=[{"loss_type": SIGMOID, "label_smoothing": 0.1}, {"loss_type": "LOG", "weight": 2}],
        wh_loss_descriptor=[{"loss_type": "HUBER", "delta": 0.25}, {"loss_type": "MEAN_ABSOLUTE_ERROR"}],
        confidence_loss_descriptor=[{"loss_type": "MEAN_SQUARED_ERROR"}, {"weight": 0.5}],
        classes_loss_descriptor=[{"loss_type": SIGMOID}, {"label_smoothing": 0.2, "number_of_classes": 3}],
        anchor_boxes=((2, 1), (1, 1.5), (3, 3)),
        reduction_type=["NONE", "MEAN", "SUM_BY_NON_ZERO_WEIGHTS"],
        reduce_across_batch=True,
        rescore=False,
        weights=True,
        min_iou_for_object_presence=0.45,
        max_iou_for_object_absence=0.55,
        **dict.fromkeys(["scale_xy", "scale_wh", "scale_no_object", "scale_object", "scale_class"], 30),
    )
    yield Yolo(share_of_objects=0)
    yield Yolo((5, 13, 11, 20), share_of_objects=0.2)


FAMILIES = (_convolutions, _normalizations, _neurons, _pools, _arithmetic, _shapes, _reductions, _losses)
CASES = [case for family in FAMILIES for case in family()]
