"""A small network whose data sources update their weights on the CPU or on the GPU, and its float64 reference."""

from graph_runs import Style, encode, image, run
from networks import normal, squared_loss
from node_samples import with_labels
from support import Layer, TrainedLayer, assert_close, assign, graph_of

import pympsnn as mps

CPU, GPU, RATE = Style.UPDATE_DEVICE_CPU, Style.UPDATE_DEVICE_GPU, 2**-7


class OnCpu(Layer):
    loads = 0

    def load(self):
        self.loads += 1
        return True

    def update_on_cpu(self, gradient_state, source_state):
        self.values = self.values - RATE * gradient_state.gradient_for_weights.numpy().reshape(self.values.shape)
        self.biases = self.biases - RATE * gradient_state.gradient_for_biases.numpy()
        return True


class OnGpu(TrainedLayer):
    """Trains on the GPU. weights() still returns the initial values, so a reload would undo the training."""

    def __init__(self, *values):
        device = mps.MTLCreateSystemDefaultDevice()
        super().__init__(mps.MPSNNOptimizerStochasticGradientDescent(device, RATE), *values)

    weights, bias_terms = Layer.weights, Layer.bias_terms


class Net:
    """A chain of linear layers of three channels, with a float64 reference in `model`."""

    def __init__(self, device, rng, *kinds, styles=None, node_class=mps.MPSCNNConvolutionNode, **settings):
        self.model = [[normal(rng, 3, 3) / 2, normal(rng, 3)] for _ in kinds]
        self.layers = [kind(w[:, None, None], b, **settings) for kind, (w, b) in zip(kinds, self.model, strict=True)]
        self.inputs, source = {"x": normal(rng, 4, 1, 1, 3), "labels": normal(rng, 4, 1, 1, 3)}, image()
        for layer, style in zip(self.layers, styles or [CPU] * len(kinds), strict=True):
            source = assign(node_class(source=source, weights=layer), training_style=style).result_image
        self.graph = graph_of(device, *with_labels(squared_loss(source)).training_graph())

    def expected(self, *, trains=True):
        """Returns the expected gradient of the input, and advances the reference by one training step."""
        xs = [self.inputs["x"][:, 0, 0].astype(float)]
        for w, b in self.model:
            xs.append(xs[-1] @ w.T + b)
        d = 2 * (xs.pop() - self.inputs["labels"][:, 0, 0])
        for layer in reversed(self.model):
            w, b = layer
            if trains:
                layer[:] = w - RATE * d.T @ xs.pop(), b - RATE * d.sum(0)
            d = d @ w
        return d[:, None, None]

    def encode(self, commands):
        return encode(self.graph, commands, **self.inputs).images["x"]

    def check_step(self, **options):
        assert_close(run(self.graph, **self.inputs).arrays()["x"], self.expected(**options))

    def check_weights(self):
        for layer, (w, b) in zip(self.layers, self.model, strict=True):
            assert_close(layer.weights()[:, 0, 0], w)
            assert_close(layer.bias_terms(), b)


def with_update(function):
    return type("Custom", (OnCpu,), {"update_on_cpu": function})
