"""A shared layer's new weights reach a graph's forward and gradient kernels, by whichever callback exposes them."""

import gc

import numpy as np
import pytest
from networks import normal
from support import FLOAT32, Layer, assert_close, graph_of, needs_standin, run_graph, standin_live_objects, switched

import pympsnn as mps
from pympsnn import layers

Padding = mps.MPSNNDefaultPadding
KINDS = {
    "convolution": (mps.MPSCNNConvolutionNode, lambda: layers.Convolution(4, 6, 3, stride=2, seed=1)),
    "depthwise": (mps.MPSCNNConvolutionNode, lambda: layers.DepthwiseConvolution(4, 3, seed=1)),
    "dense": (mps.MPSCNNFullyConnectedNode, lambda: layers.FullyConnected((5, 6, 4), 3, seed=1)),
    "transposed": (mps.MPSCNNConvolutionTransposeNode, lambda: layers.ConvolutionTranspose(4, 3, 3, stride=2, seed=1)),
    "batch": (mps.MPSCNNBatchNormalizationNode, lambda: layers.BatchNormalization(4)),
    "instance": (mps.MPSCNNInstanceNormalizationNode, lambda: layers.InstanceNormalization(4)),
    "group": (mps.MPSCNNGroupNormalizationNode, lambda: layers.GroupNormalization(4, groups=2)),
}


def scramble(layer, rng):
    layer.assign(**{name: rng.uniform(0.5, 1.5, old.shape) for name, old in layer.numpy().items()})


def there_and_back(device, kind, layer, *, is_inner=False):
    """The node's result is also its incoming gradient, so the output depends on the forward and gradient kernels."""
    node = kind(mps.MPSNNImageNode(), layer)
    last = node.gradient_filter(node.result_image)
    return graph_of(device, mps.MPSCNNNeuronLinearNode(last.result_image, 2, 0) if is_inner else last)


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_both_kernels_take_new_values(device, rng, name, has_run):
    kind, make = KINDS[name]
    layer, x = make(), normal(rng, 2, 5, 6, 4)
    graph = there_and_back(device, kind, layer)
    if has_run:
        run_graph(graph, x)
    for _ in range(2):
        scramble(layer, rng)
        expected = run_graph(there_and_back(device, kind, layer), x)
        assert_close(run_graph(graph, x), expected)
        assert_close(run_graph(graph, x), expected)


def dense_round_trip(device, rng, **options):
    layer, x = layers.FullyConnected(3, 2, seed=1), normal(rng, 2, 1, 1, 3)
    graph = there_and_back(device, mps.MPSCNNFullyConnectedNode, layer, **options)

    def check():
        scramble(layer, rng)
        weights, biases = np.float64(layer.weights()).reshape(2, 3), layer.bias_terms()
        expected = (x @ weights.T + biases) @ weights * (2 if options.get("is_inner") else 1)
        assert_close(run_graph(graph, x), expected)

    return check


def scalar_graph(device, layer, *, trains):
    node = mps.MPSCNNFullyConnectedNode(mps.MPSNNImageNode(), layer)
    if not trains:
        return graph_of(device, node)
    descriptor = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
    return graph_of(device, *mps.MPSCNNLossNode(node.result_image, descriptor).training_graph(), needed=False)


def test_a_first_encode_sees_a_step_of_its_own_command_buffer_and_steps_once(device, queue):
    optimizer = mps.MPSNNOptimizerStochasticGradientDescent(device, learning_rate=0.1)
    layer = layers.FullyConnected(1, 1, weights=[[7]], biases=False, optimizer=optimizer)
    trainer, predictor = (scalar_graph(device, layer, trains=each) for each in (True, False))
    layer.assign(weights=[[1]])
    x = mps.MPSImageBatch.from_numpy(device, np.ones((1, 1, 1, 1), "f"))
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, np.float32([[3]]))
    with mps.MPSCommandBuffer(queue) as commands:
        trainer.encode_batch(commands, [x], [labels])
        result = predictor.encode_batch(commands, [x])
    assert labels.loss_images().numpy().item() == pytest.approx(4)
    assert (layer.weights().item(), result.numpy().item()) == pytest.approx((1.4, 1.4))


@pytest.mark.parametrize("format", [FLOAT32, mps.MPSImageFeatureChannelFormat.FLOAT16])
@pytest.mark.parametrize("padding", [None, Padding(mps.MPSNNPaddingMethod.SIZE_FULL), "preset"], ids=str)
def test_padding_and_rounding_are_those_of_a_plain_data_source(device, rng, padding, format):
    def build(source):
        node = mps.MPSCNNConvolutionNode(mps.MPSNNImageNode(), source)
        if padding:
            node.padding_policy = Padding.padding_for_tensorflow_average_pooling() if padding == "preset" else padding
        return graph_of(device, mps.MPSCNNNeuronTanHNode(node.result_image, 1, 0.1), format=format)

    layer, x = layers.Convolution(4, 5, 3, stride=2, seed=1), normal(rng, 2, 6, 7, 4)
    graph = build(layer)
    scramble(layer, rng)
    plain = Layer(layer.weights(), layer.bias_terms(), stride_in_pixels_x=2, stride_in_pixels_y=2)
    assert_close(run_graph(graph, x), run_graph(build(plain), x))


def test_a_normalization_after_a_convolution_changes_by_itself(device, rng):
    convolution, norm, x = layers.Convolution(4, 3, 1, seed=1), layers.BatchNormalization(3), normal(rng, 2, 2, 2, 4)
    image = mps.MPSCNNConvolutionNode(mps.MPSNNImageNode(), convolution).result_image
    graph = graph_of(device, mps.MPSCNNBatchNormalizationNode(image, norm))
    for layer in (norm, convolution):
        scramble(layer, rng)
        y = np.float64(x) @ convolution.weights().reshape(3, 4).T + convolution.bias_terms()
        y = (y - norm.mean()) / np.sqrt(norm.variance() + norm.epsilon()) * norm.gamma() + norm.beta()
        assert_close(run_graph(graph, x), y)


@needs_standin
@pytest.mark.parametrize("is_inner", [False, True])
@pytest.mark.parametrize(
    "switch", ["no-gradient-policies", "no-inner-allocators", "callback-thread", "reload-often", "shuffle-handles"]
)
def test_any_one_route_to_a_kernel_will_do(device, rng, switch, is_inner):
    with switched(switch):
        check = dense_round_trip(device, rng, is_inner=is_inner)
        check()
        check()


@needs_standin
@pytest.mark.parametrize(
    ("switches", "message"),
    [
        ("no-layer-policies", "showed no MPSCNNConvolution for an MPSCNNFullyConnectedNode"),
        ("no-gradient-policies,no-inner-allocators", "showed no MPSCNNConvolutionGradient"),
        ("new-kernels", "replaced the kernel of an MPSCNNFullyConnectedNode"),
    ],
)
def test_values_that_miss_their_kernel_raise(device, rng, switches, message):
    with switched(switches), pytest.raises(mps.MPSBackendError, match=message):
        dense_round_trip(device, rng, is_inner=True)()


@needs_standin
def test_a_graph_that_knows_its_kernels_is_freed(device, rng):
    def count():
        dense_round_trip(device, rng)()
        gc.collect()
        return standin_live_objects()

    assert count() == count()
