"""The ready-made data sources, in graphs and with kernels."""

import copy
import pickle

import numpy as np
import optimizer_rules as rules
import pytest
from refusals import refused
from support import assert_close, graph_of, run_code, run_graph

import pympsnn as mps
from pympsnn import layers

SHAPE = (3, 5, 7, 8)
WINDOW = {"stride": (2, 1), "dilation": (1, 2)}
# For each kind of layer: a function that makes it, and the stem of its node's and kernels' class names.
KINDS = {
    "convolution": (lambda **k: layers.Convolution(8, 16, (3, 2), groups=2, **WINDOW, **k), "Convolution"),
    "no biases": (lambda **k: layers.Convolution(8, 3, 3, biases=False, **k), "Convolution"),
    "depthwise": (lambda **k: layers.DepthwiseConvolution(8, (2, 3), **WINDOW, **k), "Convolution"),
    "transposed": (lambda **k: layers.ConvolutionTranspose(8, 3, (3, 2), stride=2, **k), "ConvolutionTranspose"),
    "dense": (lambda **k: layers.FullyConnected(SHAPE[1:], 3, **k), "FullyConnected"),
    "batch": (lambda **k: layers.BatchNormalization(8, momentum=0.3, **k), "BatchNormalization"),
    "instance": (lambda **k: layers.InstanceNormalization(8, **k), "InstanceNormalization"),
    "group": (lambda **k: layers.GroupNormalization(8, groups=2, **k), "GroupNormalization"),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def make(kind, rng, **settings):
    layer = KINDS[kind][0](**settings)
    layer.assign(**{name: rng.uniform(0.5, 1.5, values.shape) for name, values in layer.numpy().items()})
    return layer


def node_of(kind, layer):
    return getattr(mps, f"MPSCNN{KINDS[kind][1]}Node")(mps.MPSNNImageNode("x"), layer)


def forward(device, kind, layer, x):
    node = node_of(kind, layer)
    if kind == "batch":
        node.flags = mps.MPSCNNBatchNormalizationFlags.CALCULATE_STATISTICS_ALWAYS
    return run_graph(graph_of(device, node), x)


def trainer(device, kind, layer):
    """Returns the graph, and a function that takes a step from a source and the gradient of the result."""
    graph = graph_of(device, node_of(kind, layer).gradient_filter(mps.MPSNNImageNode("dy")))
    return graph, lambda x, dy: run_graph(graph, *({"x": x, "dy": dy}[name] for name in graph.source_image_handles))


def gradients(device, kind, x, dy):
    """The result is linear in the parameters, so each one's gradient is <dy, the result with it alone at 1>."""
    probe = KINDS[kind][0]()
    node = node_of(kind, probe)
    if kind == "batch":
        node.flags = mps.MPSCNNBatchNormalizationFlags.CALCULATE_STATISTICS_ALWAYS
    graph = graph_of(device, node)
    zeros = {name: 0 * values for name, values in probe.numpy().items() if name not in ("mean", "variance")}

    def gradient(name, index):
        unit = zeros[name].copy()
        unit.flat[index] = 1
        probe.assign(**zeros | {name: unit})
        graph.reload_from_data_sources()
        return np.vdot(run_graph(graph, x).astype("d"), dy)

    positions = {name: np.linspace(0, values.size - 1, 3).astype(int) for name, values in zeros.items()}
    return positions, {name: np.array([gradient(name, i) for i in indices]) for name, indices in positions.items()}


def data(device, kind, rng, count=SHAPE[0]):
    x = rng.standard_normal((count, *SHAPE[1:]), np.float32)
    return x, rng.standard_normal(forward(device, kind, KINDS[kind][0](), x).shape, np.float32)


@each_kind
@pytest.mark.parametrize("rule", ["plain", "nesterov", "rms_prop", "adam"])
def test_training_follows_each_optimizers_formula(device, rng, kind, rule):
    """Two layers share the optimizer. The learning rate and the batch size change between steps."""
    descriptor = mps.MPSNNOptimizerDescriptor(0.05, 0.5, rules.Regularization.L2, 0.1)
    optimizer = rules.SGD(device, optimizer_descriptor=descriptor) if rule == "plain" else None
    optimizer = optimizer or rules.make(device, rule, descriptor)
    pair = [make(kind, np.random.default_rng(1), optimizer=optimizer) for _ in range(2)]
    steps, start, expected, moments = [trainer(device, kind, each)[1] for each in pair], pair[0].numpy(), {}, {}
    for t, count in enumerate((3, 1, 2), 1):
        x, dy = data(device, kind, rng, count)
        optimizer.learning_rate = descriptor.learning_rate = 0.05 / t
        positions, found = gradients(device, kind, x, dy)
        for name, gradient in found.items():
            values = expected.get(name, start[name].flat[positions[name]])
            own = moments.setdefault(name, [np.zeros(3), np.zeros(3)])
            expected[name] = rules.step(rule, descriptor, t, gradient, values, own)
        for step in steps:
            step(x, dy)
    for layer in pair:
        for name, values in expected.items():
            assert_close(layer.numpy()[name].flat[positions[name]], values, 1e-4)


@each_kind
def test_kernels_train_as_a_graph_does(device, queue, rng, kind):
    adam, stem = mps.MPSNNOptimizerAdam(device, 0.1), f"MPSCNN{KINDS[kind][1]}"
    in_graph, alone = (make(kind, np.random.default_rng(1), optimizer=adam) for _ in range(2))
    step, kernel = trainer(device, kind, in_graph)[1], getattr(mps, stem)(device, alone)
    has_weights = isinstance(alone, mps.MPSCNNConvolutionDataSource)
    gradient = getattr(mps, f"{stem}Gradient")(device, *([alone] if has_weights else []))
    gradient.destination_image_allocator = mps.MPSImage.default_allocator()
    for _ in range(3):
        x, dy = data(device, kind, rng)
        xs, dys = (mps.MPSImageBatch.from_numpy(device, each) for each in (x, dy))
        with mps.MPSCommandBuffer(queue) as commands:
            if kind == "batch":
                ys = mps.MPSImageBatch.from_numpy(device, 0 * dy)
                state = kernel.result_state(xs[0], None, ys[0])
                mps.MPSCNNBatchNormalizationStatistics(device).encode_batch(commands, xs, state)
                kernel.encode_batch(commands, xs, batch_normalization_state=state, destination_images=ys)
                mps.MPSCNNBatchNormalizationStatisticsGradient(device).encode_batch(commands, dys, xs, state)
                dx = gradient.encode_batch(commands, dys, xs, state)
                kernel.reload_mean_and_variance(commands, alone.update_mean_and_variance(commands, state))
            else:
                _, state = kernel.encode_batch(commands, xs, destination_state_is_temporary=True)
                mps.MPSStateBatchIncrementReadCount(state, 1)
                dx = gradient.encode_batch(commands, dys, xs, state)
            if has_weights:
                new = alone.update(commands, state[0])
                for each in (kernel, gradient):
                    each.reload_weights_and_biases(commands, new)
            else:
                kernel.reload_gamma_and_beta(commands, alone.update_gamma_and_beta(commands, state))
        assert_close(dx.numpy(), step(x, dy), 1e-4)
    for name, values in in_graph.numpy().items():
        assert_close(alone.numpy()[name], values, 1e-4)


def test_running_averages(device, rng):
    layer = make("batch", rng, optimizer=mps.MPSNNOptimizerRMSProp(device))
    expected, step = layer.numpy(), trainer(device, "batch", layer)[1]
    for _ in range(2):
        x, dy = data(device, "batch", rng)
        step(x, dy)
        for name, value in (("mean", x.mean((0, 1, 2))), ("variance", x.var((0, 1, 2)))):
            expected[name] = 0.7 * expected[name] + 0.3 * value
            assert_close(layer.numpy()[name], expected[name])
    normalized = (x - expected["mean"]) / np.sqrt(expected["variance"] + 1e-5)
    result = run_graph(graph_of(device, node_of("batch", layer)), x)
    assert_close(result, normalized * layer.gamma() + layer.beta())


@each_kind
def test_a_frozen_layer_stays_and_its_graph_can_be_archived(device, rng, kind):
    layer = make(kind, rng)
    before, (graph, step) = layer.numpy(), trainer(device, kind, layer)
    x, dy = data(device, kind, rng)
    np.testing.assert_array_equal(step(x, dy), step(x, dy))
    np.testing.assert_equal(layer.numpy(), before)
    assert graph.archive()


def test_half_precision_rounds_the_graphs_copy_alone(device):
    layer = layers.FullyConnected(
        1, 1, weights=[[1.0001]], biases=False, half_precision=True, optimizer=rules.SGD(device, 1e-5)
    )
    one = np.ones((1, 1, 1, 1), "f")
    assert forward(device, "dense", layer, one).item() == 1
    trainer(device, "dense", layer)[1](one, one)
    assert layer.weights().item() == pytest.approx(1.00009, abs=2e-7)


def test_a_fused_neuron(device):
    relu = mps.MPSNNNeuronDescriptor(mps.MPSCNNNeuronType.RELU, a=0)
    layer = layers.FullyConnected(1, 2, weights=[[1], [-1]], biases=[2, 1], neuron=relu)
    assert forward(device, "dense", layer, np.full((1, 1, 1, 1), 3, "f")).ravel().tolist() == [5, 0]


@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        ("convolution", lambda: layers.Convolution(32, 32, 3, groups=2, seed=1)),
        ("depthwise", lambda: layers.DepthwiseConvolution(32, 3, seed=1)),
        ("transposed", lambda: layers.ConvolutionTranspose(32, 32, 4, stride=2, seed=1)),
        ("dense", lambda: layers.FullyConnected((16, 16, 32), 64, seed=1)),
    ],
)
def test_drawn_weights_double_the_variance_that_a_relu_halves(device, rng, kind, layer):
    result = forward(device, kind, layer(), rng.standard_normal((4, 16, 16, 32), np.float32))
    assert 1.6 < result.var() < 2.4


def test_seeds():
    def draw(seed=None):
        return layers.FullyConnected(3, 2, seed=seed).weights().tolist()

    generator = np.random.default_rng(5)
    assert draw(5) == draw(np.int64(5)) == draw(generator) != draw(generator)
    assert draw() != draw()
    code = "from pympsnn import layers; print(layers.FullyConnected(3, 2).weights().tolist())"
    assert run_code(code) == f"{draw(0)}\n"


@pytest.mark.parametrize("is_trained", [False, True])
def test_values_are_copied_both_ways_and_replaced_all_or_not_at_all(device, is_trained):
    given = np.arange(6, dtype="f").reshape(2, 3)
    layer = layers.FullyConnected(3, 2, weights=given, optimizer=rules.Adam(device) if is_trained else None)
    given[:] = layer.weights()[:] = layer.numpy()["weights"][:] = -1
    with refused(ValueError, "FullyConnected.assign", "biases has shape (3,)", "(2,)"):
        layer.assign(weights=given, biases=[1, 2, 3])
    np.testing.assert_equal(layer.numpy(), {"weights": [[0, 1, 2], [3, 4, 5]], "biases": [0, 0]})
    ending = "trained by MPSNNOptimizerAdam" if is_trained else "frozen"
    assert repr(layer) == f"<FullyConnected weights=(2, 3), biases=(2,), {ending}>"


@each_kind
def test_a_frozen_layer_can_be_copied_and_pickled(rng, kind):
    layer = make(kind, rng)
    before = layer.numpy()
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        np.testing.assert_equal(clone.numpy(), before)
        clone.assign(**{name: 0 * values for name, values in before.items()})
        assert not any(values.any() for values in clone.numpy().values())
    np.testing.assert_equal(layer.numpy(), before)


def test_assign_wins_over_training_that_was_encoded_before_it(device, queue, rng):
    layer = make("dense", rng, optimizer=rules.Adam(device))
    graph, before = trainer(device, "dense", layer)[0], layer.weights()
    arrays = dict(zip(("x", "dy"), data(device, "dense", rng), strict=True))
    with queue.command_buffer() as commands:
        batches = [mps.MPSImageBatch.from_numpy(device, arrays[name]) for name in graph.source_image_handles]
        graph.encode_batch(commands, batches)
        layer.assign(biases=np.zeros(3))
    assert not layer.bias_terms().any()
    assert (layer.weights() != before).all()


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "Convolution: inputs is 0", lambda: layers.Convolution(0, 4, 3)),
        (TypeError, "kernel_size is (3, 3, 3)", lambda: layers.Convolution(4, 4, (3, 3, 3))),
        (TypeError, "stride is 1.5", lambda: layers.Convolution(4, 4, 3, stride=1.5)),
        (ValueError, "groups", lambda: layers.Convolution(4, 4, 3, groups=3)),
        (ValueError, "pympsnn.pytorch", lambda: layers.Convolution(2, 4, 3, weights=np.zeros((4, 2, 3, 3)))),
        (TypeError, "weights is 'abc'", lambda: layers.FullyConnected(1, 1, weights="abc")),
        (TypeError, "biases is [[1], []]", lambda: layers.FullyConnected(1, 1, biases=[[1], []])),
        (TypeError, "(height, width, channels)", lambda: layers.FullyConnected((7, 7), 1)),
        (TypeError, "optimizer is 'adam'", lambda: layers.FullyConnected(1, 1, optimizer="adam")),
        (TypeError, "seed is 0.5", lambda: layers.FullyConnected(1, 1, seed=0.5)),
        (TypeError, "label is 3", lambda: layers.InstanceNormalization(1, label=3)),
        (TypeError, "has gamma, beta", lambda: layers.InstanceNormalization(1).assign(mean=[0])),
        (ValueError, "momentum is 2", lambda: layers.BatchNormalization(1, momentum=2)),
        (ValueError, "epsilon is -1", lambda: layers.BatchNormalization(1, epsilon=-1)),
        (ValueError, "divide the 8 channels", lambda: layers.GroupNormalization(8, groups=3)),
        (TypeError, "subclasses", layers.Layer),
    ],
)
def test_mistakes(error, words, call):
    with refused(error, words):
        call()
