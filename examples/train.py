"""Trains a dense layer and a recurrent layer with Apple's API alone. The program passes mypy --strict."""

import numpy as np
from numpy.typing import NDArray

import pympsnn as mps

Floats = NDArray[np.float32]
rng = np.random.default_rng(0)
device = mps.MTLCreateSystemDefaultDevice()
queue = device.new_command_queue()
sgd = mps.MPSNNOptimizerStochasticGradientDescent(device, learning_rate=0.005)


class Dense(mps.MPSCNNConvolutionDataSource):
    """A data source that keeps its weights on the device. A training graph calls update() in each encode."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.convolution_descriptor = mps.MPSCNNConvolutionDescriptor(1, 1, inputs, outputs)
        self.values = mps.MPSVector.from_numpy(device, np.zeros(inputs * outputs, np.float32))
        self.state = mps.MPSCNNConvolutionWeightsAndBiasesState(self.values.data)

    def data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.FLOAT32

    def descriptor(self) -> mps.MPSCNNConvolutionDescriptor:
        return self.convolution_descriptor

    def weights(self) -> Floats:
        return self.values.numpy()

    def update(
        self,
        command_buffer: mps.MTLCommandBuffer,
        gradient_state: mps.MPSCNNConvolutionGradientState,
        source_state: mps.MPSCNNConvolutionWeightsAndBiasesState,
    ) -> mps.MPSCNNConvolutionWeightsAndBiasesState:
        sgd.encode(command_buffer, gradient_state, source_state, result_state=self.state)
        return self.state


def fit_a_graph(x: Floats, y: Floats) -> Floats:
    """Fit a fully connected node to the data, and return its predictions."""
    dense = Dense(x.shape[-1], 1)
    node = mps.MPSCNNFullyConnectedNode(mps.MPSNNImageNode(), dense)
    squared_error = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
    (last,) = mps.MPSCNNLossNode(node.result_image, squared_error).training_graph()
    training = mps.MPSNNGraph(device, last.result_image, result_image_is_needed=False)

    images = mps.MPSImageBatch.from_numpy(device, x[:, None, None])
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, y)
    for _ in range(50):
        with mps.MPSCommandBuffer(queue) as commands:
            training.encode_batch(commands, [images], [labels])
    with mps.MPSCommandBuffer(queue) as commands:
        result = mps.MPSNNGraph(device, node.result_image).encode_batch(commands, [images])
    return result.numpy().reshape(y.shape)


def fit_a_recurrent_layer(x: Floats, y: Floats) -> Floats:
    """Fit a recurrent layer to the data, as a sequence of one step, and return its predictions."""
    cell = mps.MPSRNNSingleGateDescriptor(x.shape[-1], 1)
    cell.use_float32_weights, cell.input_weights = True, Dense(x.shape[-1], 1)
    weights: list[mps.MPSMatrix] = []
    layer = mps.MPSRNNMatrixTrainingLayer(device, cell, trainable_weights=weights)
    gradients = layer.create_weight_gradient_matrices()
    sources, results = ([mps.MPSMatrix.from_numpy(device, values)] for values in (x, 0 * y))
    for _ in range(50):
        states: list[mps.MPSRNNMatrixTrainingState] = []
        with mps.MPSCommandBuffer(queue) as commands:
            layer.encode_forward_sequence(commands, sources, results, states, weights)
        loss_gradients = [mps.MPSMatrix.from_numpy(device, 2 * (results[0].numpy() - y))]
        with mps.MPSCommandBuffer(queue) as commands:
            layer.encode_gradient_sequence(commands, sources, loss_gradients, None, gradients, states, weights)
            for gradient, values in zip(gradients, weights, strict=True):
                sgd.encode(commands, gradient, values, result_values_matrix=values)
    return results[0].numpy()


if __name__ == "__main__":
    inputs = rng.standard_normal((32, 3), np.float32)
    targets = inputs @ np.array([[2], [-1], [0.5]], np.float32)
    for fit in (fit_a_graph, fit_a_recurrent_layer):
        print(f"{fit.__name__}: the largest error is {np.abs(fit(inputs, targets) - targets).max():.4f}")
