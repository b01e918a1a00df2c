"""The engine's optimizations take effect. Nothing here is timed: the profile and the allocated size show what ran.

An optimization that is switched off still gives the right numbers, so no other test would notice. The tests of the
fusions are in test_fast_paths.py.
"""

import gc

import numpy as np
import pytest
from cells import Cell
from networks import Regression, normal
from recurrent import infer
from steps import descent, node_of, run, trainer_of
from support import Layer, graph_of, needs_cpu, needs_engine

import pympsnn as mps
from pympsnn import layers, profiling

pytestmark = needs_engine
needs_fast_kernels = pytest.mark.skipif(
    "CPU (" not in (NAME := mps.MTLCreateSystemDefaultDevice().name) or "reference" in NAME,
    reason="needs the engine's SIMD kernels on the CPU",
)


def profile_of(device, action):
    with profiling.record(device) as profile:
        action()
    return profile.entries


def fast_paths_of_each_pass(device, layer, x):
    """The fast paths of a trained layer's forward node, and of its gradient node for the data and the weights."""
    node = node_of(layer)
    graph = graph_of(device, node.gradient_filter(node.result_image))
    entries = profile_of(device, lambda: run(graph, x))
    return [set(entry.fast_paths) for entry in entries if entry.name.endswith("Node")]


# Algorithms


@needs_fast_kernels
@pytest.mark.parametrize(
    ("shape", "outputs", "size"),
    [((16, 32, 32, 64), 64, 3), ((16, 16, 16, 128), 128, 3), ((16, 16, 16, 32), 64, 5)],
    ids=str,
)
def test_a_wide_convolution_uses_winograd_in_all_three_passes(device, rng, shape, outputs, size):
    layer = layers.Convolution(shape[3], outputs, size, optimizer=descent(device, 0))
    assert fast_paths_of_each_pass(device, layer, normal(rng, *shape)) == [
        {"winograd"},
        {"winograd", "winograd_weights"},
    ]


@needs_fast_kernels
@pytest.mark.parametrize(
    ("inputs", "size", "settings"),
    [(64, 1, {}), (64, 3, {"stride": 2}), (64, 3, {"dilation": 2})],
    ids=["1x1", "strided", "dilated"],
)
def test_other_convolutions_use_the_plain_gemm(device, rng, inputs, size, settings):
    layer = layers.Convolution(inputs, 64, size, optimizer=descent(device, 0), **settings)
    assert fast_paths_of_each_pass(device, layer, normal(rng, 4, 16, 16, inputs)) == [set(), set()]


@needs_fast_kernels
def test_winograd_is_not_used_where_its_transforms_cost_more_than_they_save(device, rng):
    layer = layers.Convolution(1, 32, 3, optimizer=descent(device, 0))
    forward, _ = fast_paths_of_each_pass(device, layer, normal(rng, 16, 28, 28, 1))
    assert forward == set()


@needs_fast_kernels
@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_convolution_uses_direct_loops_in_all_three_passes(device, rng, stride):
    layer = layers.DepthwiseConvolution(32, 3, stride=stride, optimizer=descent(device, 0))
    assert fast_paths_of_each_pass(device, layer, normal(rng, 2, 14, 14, 32)) == [
        {"depthwise"},
        {"depthwise", "depthwise_weights"},
    ]


@needs_fast_kernels
@pytest.mark.parametrize(("batch", "expected"), [(1, {"gemv"}), (8, set())])
def test_a_fully_connected_layer_uses_a_gemv_for_one_image(device, rng, batch, expected):
    graph = graph_of(device, node_of(layers.FullyConnected(256, 128)))
    entries = profile_of(device, lambda: run(graph, normal(rng, batch, 1, 1, 256)))
    assert [entry.fast_paths for entry in entries if entry.name.endswith("Node")] == [expected]


# Weights


@needs_fast_kernels
@pytest.mark.parametrize("size", [1, 3], ids=["gemm", "winograd"])
def test_frozen_weights_are_packed_once_and_again_when_they_change(device, rng, size):
    layer, x = layers.Convolution(64, 64, size), normal(rng, 4, 32, 32, 64)
    graph = graph_of(device, node_of(layer))

    def prepacks():
        return sum(entry.prepacks for entry in profile_of(device, lambda: run(graph, x)))

    assert [prepacks() for _ in range(3)] == [1, 0, 0]
    layer.assign(weights=2 * layer.weights())
    assert [prepacks() for _ in range(2)] == [1, 0]


@needs_cpu
def test_a_recurrent_inference_layer_packs_its_weights_once(device, queue, rng):
    cell = Cell(rng, "lstm")
    layer, (xs, _) = mps.MPSRNNMatrixInferenceLayer(device, cell.descriptor()), cell.data(rng, (2, 2))
    profiles = [profile_of(device, lambda: infer(queue, layer, xs)) for _ in range(3)]
    assert [sum(entry.prepacks for entry in entries) for entries in profiles] == [1, 0, 0]


def optimizer_paths(entries):
    return [entry.fast_paths for entry in entries if entry.name.startswith("MPSNNOptimizer")]


def test_the_optimizer_writes_the_new_weights_and_biases_into_the_graph(device, rng):
    entries = profile_of(device, Regression(device, rng).build().step)
    assert optimizer_paths(entries) == [{"fused_weight_copy"}] * 2


@pytest.mark.parametrize(
    "make",
    [lambda **k: layers.Convolution(4, 6, 3, **k), lambda **k: layers.GroupNormalization(4, groups=2, **k)],
    ids=["convolution", "normalization"],
)
def test_a_ready_made_layer_has_its_copy_fused_too(device, rng, make):
    node, x = node_of(make(optimizer=mps.MPSNNOptimizerAdam(device))), normal(rng, 1, 5, 5, 4)
    graph = graph_of(device, node.gradient_filter(node.result_image))
    assert set(optimizer_paths(profile_of(device, lambda: run(graph, x)))) == {frozenset({"fused_weight_copy"})}


@needs_cpu
def test_the_optimizer_writes_the_weights_that_a_kernel_then_reloads(device, queue, rng):
    kernel = mps.MPSCNNConvolution(device, Layer(normal(rng, 4, 1, 1, 3)))
    gradient, weights = (mps.MPSVector.from_numpy(device, normal(rng, 12)) for _ in range(2))

    def step():
        with queue.command_buffer() as commands:
            descent(device).encode(commands, gradient, weights, None, weights)
            kernel.reload_weights_and_biases(commands, mps.MPSCNNConvolutionWeightsAndBiasesState(weights.data))

    assert optimizer_paths(profile_of(device, step)) == [{"fused_weight_copy"}]


# The plan cache


def graph_runner(device):
    graph = graph_of(device, node_of(layers.Convolution(2, 3, 3)))
    return lambda x: run(graph, x)


def kernel_runner(device):
    kernel = mps.MPSCNNConvolution(device, layers.Convolution(2, 3, 3))

    def encode(x):
        with device.new_command_queue().command_buffer() as commands:
            kernel.encode_batch(commands, mps.MPSImageBatch.from_numpy(device, x))

    return encode


def planner(device, make_runner):
    """A function that runs one network on each of some shapes, and returns how many plans each run made."""
    runner = make_runner(device)

    def plans(shape):
        return sum(entry.plans for entry in profile_of(device, lambda: runner(np.ones((*shape, 2), "f"))))

    return lambda *shapes: [plans(shape) for shape in shapes]


# The batch size, height and width.
SHAPES = [(2, 5, 5), (3, 5, 5), (2, 6, 5), (2, 5, 6)]


@pytest.mark.parametrize("runner", [graph_runner, kernel_runner])
def test_each_of_four_shapes_is_planned_once(device, runner):
    assert planner(device, runner)(*SHAPES * 3) == [1] * 4 + [0] * 8


@pytest.mark.parametrize(("runner", "capacity"), [(graph_runner, 64), (kernel_runner, 4)])
def test_a_full_cache_evicts_the_least_recently_used_plan(device, runner, capacity):
    first, second, *rest, extra = [(1, 1, 1 + width) for width in range(capacity + 1)]
    plans_for = planner(device, runner)
    plans_for(first, second, *rest, first)
    assert plans_for(extra, first, *rest, second) == [1] + [0] * (capacity - 1) + [1]


@needs_cpu
def test_large_plans_are_evicted_sooner(device):
    node = mps.MPSCNNUpsamplingNearestNode(mps.MPSNNImageNode(), 64, 64)  # its result takes about 100 MB
    graph = graph_of(device, mps.MPSCNNPoolingMaxNode(node.result_image, 1, 64))
    shapes = [(1, 56, 56 + more) for more in range(5)]
    assert planner(device, lambda _: lambda x: run(graph, x))(*shapes, shapes[1], shapes[0]) == [1] * 5 + [0, 1]


@needs_fast_kernels
@pytest.mark.parametrize("size", [1, 3], ids=["gemm", "winograd"])
def test_the_plans_of_a_graph_share_its_packed_weights(device, rng, size):
    layer, inputs = layers.Convolution(64, 64, size), [normal(rng, n, 32, 32, 64) for n in (4, 5, 6)]
    graph = graph_of(device, node_of(layer))

    def prepacks(x):
        return sum(entry.prepacks for entry in profile_of(device, lambda: run(graph, x)))

    assert [*map(prepacks, inputs)] == [1, 0, 0]
    before = run(graph, inputs[0])
    layer.assign(weights=2 * layer.weights(), biases=2 * layer.bias_terms())
    assert [*map(prepacks, inputs[::-1])] == [1, 0, 0]
    np.testing.assert_array_equal(run(graph, inputs[0]), 2 * before)


@needs_cpu
def test_memory_does_not_grow_with_a_dilation_beyond_the_image(device, rng):
    def memory(dilation):
        before, graph = allocated(), graph_of(device, node_of(layers.Convolution(8, 8, 3, dilation=dilation)))
        run(graph, normal(rng, 2, 8, 8, 8))
        return allocated() - before

    def allocated():
        gc.collect()
        return device.current_allocated_size

    assert 0 < memory(512) <= memory(16)


# The arena

DEPTH, IMAGES = 24, (2, 64, 64, 32)


def working_memory(device, graph, **labels):
    """What a graph holds after its first run, in units of one layer's batch of images."""
    x = np.zeros(IMAGES, "f")
    gc.collect()
    before = device.current_allocated_size
    run(graph, x, **labels)
    return (device.current_allocated_size - before) / x.nbytes


def chain(make_node):
    node = make_node(mps.MPSNNImageNode())
    for _ in range(DEPTH - 1):
        node = make_node(node.result_image)
    return node


@needs_cpu
def test_inference_needs_memory_for_two_layers_however_deep_it_is(device):
    graph = graph_of(device, chain(lambda image: node_of(layers.Convolution(32, 32, 1), image)))
    assert 1 < working_memory(device, graph) < 2.5


@needs_cpu
def test_neurons_work_in_place(device):
    assert 0.5 < working_memory(device, graph_of(device, chain(mps.MPSCNNNeuronTanHNode))) < 1.5


@needs_cpu
def test_training_keeps_each_activation_but_reuses_the_memory_of_the_gradients(device):
    last = chain(lambda image: node_of(layers.Convolution(32, 32, 1, optimizer=descent(device)), image))
    assert DEPTH < working_memory(device, trainer_of(device, last), target=np.zeros(IMAGES)) < DEPTH + 4
