"""Small graphs that several test files use."""

import numpy as np
from support import Layer, TrainedLayer, graph_of, run_graph

import pympsnn as mps

PRESETS = {
    0x401C: mps.MPSNNDefaultPadding.padding_for_tensorflow_average_pooling,
    0x400D: mps.MPSNNDefaultPadding.padding_for_tensorflow_average_pooling_valid_only,
}


def padded(node, method):
    node.padding_policy = PRESETS[method]() if method in PRESETS else mps.MPSNNDefaultPadding(method)
    return node


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


class Spy(Layer):
    """A data source that never changes its weights, and records their gradients by a step of rate -1 from zeros."""

    def __init__(self, device, weights, biases=None, **settings):
        super().__init__(weights, biases, **settings)
        self.optimizer = mps.MPSNNOptimizerStochasticGradientDescent(device, -1)
        self.zeros, self.seen = (mps.MPSCNNConvolutionWeightsAndBiasesState(device, self.settings) for _ in range(2))

    def update(self, command_buffer, gradient_state, source_state):
        self.optimizer.encode(command_buffer, gradient_state, self.zeros, result_state=self.seen)

    def gradients(self):
        weights, biases = (
            mps.MPSVector(buffer, mps.MPSVectorDescriptor(buffer.length // 4)).numpy()
            for buffer in (self.seen.weights, self.seen.biases)
        )
        return weights.reshape(self.values.shape), biases


def forward(device, make_node, x, **options):
    return run_graph(graph_of(device, make_node(mps.MPSNNImageNode()), **options), x)


def backward(device, make_node, x, dy, make_gradient=lambda node, incoming, source: node.gradient_filter(incoming)):
    source = mps.MPSNNImageNode("x")
    graph = graph_of(device, make_gradient(make_node(source), mps.MPSNNImageNode("dy"), source))
    return run_graph(graph, *({"x": x, "dy": dy}[handle] for handle in graph.source_image_handles))


def squared_loss(image):
    return mps.MPSCNNLossNode(
        image, mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
    )


class Regression:
    """One fully connected layer from 3 values to 2, trained on the same batch of 5 in every step."""

    def __init__(self, device, rng, layer_class=TrainedLayer, **settings):
        self.device = device
        self.x, self.targets = normal(rng, 5, 1, 1, 3), normal(rng, 5, 2)
        optimizer = mps.MPSNNOptimizerStochasticGradientDescent(device, 0.01)
        self.layer = layer_class(optimizer, normal(rng, 2, 1, 1, 3), normal(rng, 2), **settings)
        self.node = mps.MPSCNNFullyConnectedNode(mps.MPSNNImageNode("x"), self.layer)
        self.loss = squared_loss(self.node.result_image)

    def build(self):
        self.graph = graph_of(self.device, *self.loss.training_graph(), needed=False)
        return self

    def encode(self, commands):
        labels = mps.MPSCNNLossLabelsBatch.from_numpy(self.device, self.targets)
        self.graph.encode_batch(commands, [mps.MPSImageBatch.from_numpy(self.device, self.x)], [labels])
        return labels

    def step(self):
        """Returns the loss before the step."""
        with mps.MPSCommandBuffer(self.device.new_command_queue()) as commands:
            labels = self.encode(commands)
        return labels.loss_images().numpy().sum()
