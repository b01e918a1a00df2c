"""The kernels' defaults and properties, their base classes, and subclasses of them."""

import numpy as np
import pytest
import reference
from kernel_cases import KINDS, REGIONS
from kernel_cases.case import permanent
from kernel_cases.shorthands import Edge, Method, blanks, image, neuron, run
from networks import normal
from node_cases.api import CLASSES, lineage
from refusals import refused
from support import Layer, assert_close

import pympsnn as mps

FLT_MAX = np.finfo("f").max


def values(kernel, names):
    return tuple(getattr(kernel, name) for name in names.split())


@pytest.mark.parametrize("case", KINDS, ids=repr)
def test_every_property_can_be_read_and_set_to_what_it_is(device, case):
    arrays = case.arrays()
    kernels = [case.kernel(device, arrays)]
    kernels += [case.gradient_kernel(device, arrays, case.node_case.differentiated()[0])] if case.has_gradient else []
    for kernel in kernels:
        for entry in (each for name in lineage(type(kernel).__name__) for each in CLASSES[name].get("properties", [])):
            if "excluded" in entry:
                continue
            value = getattr(kernel, entry["python"])
            if entry["writable"]:
                setattr(kernel, entry["python"], value)
                after = getattr(kernel, entry["python"])
                assert after == value or after.padding_method() == value.padding_method(), entry["python"]
    assert_close(*(case.encoded(each, arrays) for each in (kernels[0], case.kernel(device, arrays))), 0)


@pytest.mark.parametrize("make", [mps.MPSCNNKernel, mps.MPSCNNSoftMax, lambda d: mps.MPSCNNPoolingMax(d, 1, 1, 1, 1)])
def test_the_defaults_of_a_kernel(device, make):
    kernel = make(device)
    assert values(kernel, "device offset edge_mode is_backwards is_state_modified") == (
        device,
        (0, 0, 0),
        Edge.ZERO,
        0,
        0,
    )
    assert values(kernel, "source_feature_channel_offset destination_feature_channel_offset") == (0, 0)
    assert kernel.source_feature_channel_max_count == 2**64 - 1
    assert (kernel.clip_rect.origin, min(kernel.clip_rect.size) >= 2**63 - 1) == ((0, 0, 0), True)
    assert {getattr(kernel, name + axis) for name in ("stride_in_pixels_", "dilation_rate_") for axis in "xy"} == {1}
    assert kernel.padding.padding_method() == Method.SIZE_SAME


def test_the_defaults_that_the_headers_give(device):
    assert values(mps.MPSCNNSpatialNormalization(device, 3, 3), "alpha beta delta") == (1, 5, 1)
    assert values(mps.MPSCNNCrossChannelNormalization(device, 3), "alpha beta delta kernel_size") == (1, 5, 1, 3)
    contrast = mps.MPSCNNLocalContrastNormalization(device, 3, 3)
    assert values(contrast, "alpha beta delta p0 pm ps") == (0, 0.5, 1 / 1024, 1, 0, 1)
    assert values(mps.MPSCNNAdd(device), "primary_scale secondary_scale bias") == (1, 1, 0)
    assert values(mps.MPSCNNAdd(device), "minimum_value maximum_value") == (-FLT_MAX, FLT_MAX)
    assert values(mps.MPSNNLocalCorrelation(device), "window_in_x window_in_y stride_in_x stride_in_y") == (0, 0, 1, 1)
    assert values(mps.MPSNNPad(device), "padding_size_before padding_size_after fill_value") == (
        (0, 0, 0),
        (0, 0, 0),
        0,
    )
    assert mps.MPSNNGridSample(device).use_grid_value_as_input_coordinate is True
    assert mps.MPSNNGramMatrixCalculation(device).alpha == mps.MPSNNReduceFeatureChannelsSum(device).weight == 1


def test_a_kernel_shows_what_it_was_made_with(device, rng):
    layer = Layer(normal(rng, 8, 3, 2, 4), groups=2, stride_in_pixels_x=3, dilation_rate_y=4)
    layer.settings.fused_neuron_descriptor = neuron("TANH", 2, 0.5)
    kernel = mps.MPSCNNConvolution(device, layer)
    assert values(kernel, "kernel_width kernel_height stride_in_pixels_x dilation_rate_y") == (2, 3, 3, 4)
    assert values(kernel, "input_feature_channels output_feature_channels groups data_source") == (8, 8, 2, layer)
    assert values(kernel.fused_neuron_descriptor, "neuron_type a b") == (mps.MPSCNNNeuronType.TANH, 2, 0.5)
    kernel = mps.MPSCNNConvolutionGradient(device, Layer(normal(rng, 5, 1, 1, 3)))
    assert values(kernel, "source_gradient_feature_channels source_image_feature_channels gradient_option") == (5, 3, 3)
    assert mps.MPSCNNConvolutionTranspose(device, Layer(normal(rng, 5, 1, 1, 3))).is_backwards
    kernel = mps.MPSCNNDilatedPoolingMax(device, 2, 3, 4, 5, 6, 7)
    sizes = "kernel_width kernel_height dilation_rate_x dilation_rate_y stride_in_pixels_x stride_in_pixels_y"
    assert values(kernel, sizes) == (2, 3, 4, 5, 6, 7)
    assert values(mps.MPSCNNNeuronPower(device, 2, 3, 4), "neuron_type a b c") == (mps.MPSCNNNeuronType.POWER, 2, 3, 4)
    assert values(mps.MPSCNNUpsamplingBilinear(device, 2, 3, True), "scale_factor_x scale_factor_y align_corners") == (
        2,
        3,
        1,
    )
    kernel = mps.MPSCNNDropout(device, 0.25, 9, (1, 0, 1))
    assert values(kernel, "keep_probability seed mask_stride_in_pixels") == (0.25, 9, (1, 0, 1))
    regions = [((x, y, 0), (width, height, 0)) for x, y, width, height in REGIONS[:2]]
    kernel = mps.MPSNNCropAndResizeBilinear(device, 3, 4, 2, regions)
    assert values(kernel, "resize_width resize_height number_of_regions") == (3, 4, 2)
    assert [(each.origin[:2], each.size[:2]) for each in kernel.regions] == [
        (each[:2], each[2:]) for each in REGIONS[:2]
    ]


def test_a_bare_pooling_reads_zeros_beyond_the_edge(device):
    x = -np.ones((1, 1, 3, 1), "f")
    assert run(mps.MPSCNNPoolingMax(device, 3, 1, 1, 1), x).ravel().tolist() == [0, -1, 0]
    assert_close(run(mps.MPSCNNPoolingAverage(device, 3, 1, 1, 1), x).ravel(), [-2 / 3, -1, -2 / 3])


def test_the_two_sources_of_a_binary_kernel_have_their_own_settings(device):
    kernel = mps.MPSCNNBinaryKernel(device)
    settings = {"offset": (1, -2, 3), "edge_mode": Edge.CLAMP, "source_feature_channel_offset": 8}
    settings |= {"source_feature_channel_max_count": 5, "stride_in_pixels_x": 0, "stride_in_pixels_y": 0}
    for name, value in settings.items():
        default = getattr(kernel, f"primary_{name}")
        setattr(kernel, f"secondary_{name}", value)
        assert values(kernel, f"primary_{name} secondary_{name}") == (default, value)
        assert default != value


def test_each_source_of_a_multiary_kernel_has_its_own_settings(device):
    kernel = mps.MPSCNNMultiaryKernel(device, 3)
    settings = {"offset": ((0, 0, 0), (1, -2, 3)), "edge_mode": (Edge.ZERO, Edge.CLAMP)}
    settings |= {"source_feature_channel_offset": (0, 8), "source_feature_channel_max_count": (2**64 - 1, 5)}
    sizes = "kernel_width kernel_height stride_in_pixels_x stride_in_pixels_y dilation_rate_x dilation_rate_y"
    settings |= {name: (1, value) for value, name in enumerate(sizes.split(), 2)}
    for name, (_, value) in settings.items():
        getattr(kernel, f"set_{name}")(value, at_index=1)
    for name, (default, value) in settings.items():
        assert [getattr(kernel, name)(index) for index in range(kernel.source_count)] == [default, value, default]
        with refused(ValueError, "MPSCNNMultiaryKernel", "index", "3"):
            getattr(kernel, name)(3)
        with refused(ValueError, "MPSCNNMultiaryKernel", "index", "3"):
            getattr(kernel, f"set_{name}")(value, 3)


def test_a_base_class_has_nothing_to_encode(device, queue):
    x, (y,) = image(device, np.ones((2, 2, 1))), blanks(device, 1, 2, 2, 1)
    kernels = {
        mps.MPSCNNKernel(device): [x],
        mps.MPSCNNPooling(device, 2, 2): [x],
        mps.MPSCNNBinaryKernel(device): [x, x],
    }
    with mps.MPSCommandBuffer(queue) as commands:
        for kernel, sources in (kernels | {mps.MPSCNNMultiaryKernel(device, 2): [[x, x]]}).items():
            for destination in ({}, {"destination_image": y}):
                with refused(mps.MPSError, type(kernel).__name__, "subclass"):
                    kernel.encode(commands, *sources, **destination)


@pytest.mark.parametrize("name", ["MPSCNNArithmetic", "MPSCNNUpsampling", "MPSNNReduceUnary", "MPSNNReduceBinary"])
def test_a_class_without_a_constructor_cannot_be_made(device, name):
    with refused(TypeError, name):
        getattr(mps, name)(device)


class Slim(mps.MPSCNNConvolution):
    """As in Apple's samples: it loads its own weights, and sets its own offset before each encode."""

    def __init__(self, device, weights, biases, *, is_padded):
        outputs, height, width, inputs = weights.shape
        sizes = mps.MPSCNNConvolutionDescriptor(width, height, inputs, outputs, mps.MPSCNNNeuronReLU(device, 0))
        super().__init__(device, sizes, weights, biases, mps.MPSCNNConvolutionFlags.NONE)
        self.is_padded = is_padded

    def encode(self, command_buffer, source_image, destination_image):
        self.offset = (0, 0, 0) if self.is_padded else (self.kernel_width // 2, self.kernel_height // 2, 0)
        super().encode(command_buffer, source_image, destination_image)


@pytest.mark.parametrize(("is_padded", "method"), [(True, reference.SAME), (False, 0)])
def test_a_subclass_may_wrap_the_encode(device, queue, rng, is_padded, method):
    x, w, b = normal(rng, 1, 6, 7, 3), normal(rng, 5, 3, 3, 3), normal(rng, 5)
    expected = np.maximum(reference.Convolution(x, reference.to_half(w), method=method).result[0] + b, 0)
    (y,) = blanks(device, 1, *expected.shape)
    with mps.MPSCommandBuffer(queue) as commands:
        Slim(device, w, b, is_padded=is_padded).encode(commands, image(device, x[0]), y)
    assert_close(y.numpy(), expected)


def test_a_state_hands_back_the_subclass(device, queue, rng):
    class Named(mps.MPSCNNConvolution):
        name = "first"

    kernel = Named(device, Layer(normal(rng, 4, 1, 1, 3)))
    with mps.MPSCommandBuffer(queue) as commands:
        _, state = kernel.encode(commands, image(device, normal(rng, 2, 2, 3)), destination_state_is_temporary=False)
    assert (state.convolution is kernel, state.convolution.name) == (True, "first")


def test_a_subclass_of_a_base_class_may_encode_other_kernels(device, queue, rng):
    class Swish(mps.MPSCNNKernel):
        def encode(self, command_buffer, source_image):
            gate = mps.MPSCNNNeuronSigmoid(self.device).encode(command_buffer, source_image)
            return permanent(mps.MPSCNNMultiply(self.device)).encode(command_buffer, source_image, gate)

    x = normal(rng, 2, 3, 5)
    with mps.MPSCommandBuffer(queue) as commands:
        y = Swish(device).encode(commands, image(device, x))
    assert_close(y.numpy(), x * reference.neuron(x, "SIGMOID"))
