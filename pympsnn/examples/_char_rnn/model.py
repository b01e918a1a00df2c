"""A language model built from matrix kernels: an embedding, one recurrent layer, a dense layer and a softmax."""

import math
from typing import NamedTuple

import numpy as np

import pympsnn as mps
from pympsnn import layers
from pympsnn.examples._char_rnn.corpus import Symbols
from pympsnn.examples._common.aliases import Floats
from pympsnn.examples._common.sequences import SequenceBuffer, TrainingStates, encode_backward, encode_forward

EMBEDDING_SIZE = 32


class Weights(NamedTuple):
    embedding: Floats  # symbols, EMBEDDING_SIZE
    dense: Floats  # hidden, symbols: the matrix kernels take weights as (inputs, outputs)
    biases: Floats  # 1, symbols
    cell: mps.MPSRNNDescriptor  # its data sources hold the recurrent layer's weights

    @staticmethod
    def random(kind: str, symbols: int, hidden: int, rng: np.random.Generator) -> "Weights":
        embedding = rng.standard_normal((symbols, EMBEDDING_SIZE), np.float32)
        dense = (rng.uniform(-1, 1, (hidden, symbols)) / hidden**0.5).astype(np.float32)
        cell = layers.cell(kind, EMBEDDING_SIZE, hidden, seed=rng)
        return Weights(embedding, dense, np.zeros((1, symbols), np.float32), cell)


def as_vector(row: mps.MPSMatrix) -> mps.MPSVector:
    """View a matrix of one row as a vector, which is how the fully connected kernels take their biases."""
    return mps.MPSVector(row.data, mps.MPSVectorDescriptor(row.columns))


class Network:
    """The embedding and the head, which training and inference share. Every batch has the shape (steps, rows)."""

    def __init__(self, queue: mps.MTLCommandQueue, weights: Weights, steps: int, rows: int) -> None:
        self.queue, device = queue, queue.device
        hidden, symbols = weights.dense.shape
        self.embedding, self.dense, self.biases = (mps.MPSMatrix.from_numpy(device, values) for values in weights[:3])
        self.bias_vector = as_vector(self.biases)
        self.one_hot = np.eye(symbols, dtype=np.float32)
        self.inputs, self.x, self.h, self.logits, self.predictions = (
            SequenceBuffer(device, steps, rows, columns)
            for columns in (symbols, EMBEDDING_SIZE, hidden, symbols, symbols)
        )
        self.fully_connected = mps.MPSMatrixFullyConnected(device)
        self.state: mps.MPSRNNRecurrentMatrixState | None = None  # carried from one batch to the next

    def encode_embedding(self, commands: mps.MTLCommandBuffer, symbols: Symbols) -> None:
        self.inputs.fill(self.one_hot[symbols])
        self.fully_connected.encode(commands, self.inputs.whole, self.embedding, None, self.x.whole)

    def encode_head(self, commands: mps.MTLCommandBuffer, soft_max: mps.MPSMatrixSoftMax) -> None:
        self.fully_connected.encode(commands, self.h.whole, self.dense, self.bias_vector, self.logits.whole)
        soft_max.encode(commands, self.logits.whole, self.predictions.whole)


class Parameter:
    """A trained matrix, with its gradient and Adam's two moments."""

    def __init__(self, values: mps.MPSMatrix, adam: mps.MPSNNOptimizerAdam) -> None:
        self.values = values
        self.adam = adam.copy()  # Adam counts every encode as a step, so each matrix needs its own
        self.gradient, self.momentum, self.velocity = (
            mps.MPSMatrix(values.device, mps.MPSMatrixDescriptor(values.rows, values.columns)) for _ in range(3)
        )

    def encode_update(self, commands: mps.MTLCommandBuffer, learning_rate: float) -> None:
        self.adam.learning_rate = learning_rate
        self.adam.encode(
            commands, self.gradient, self.values, self.momentum, self.velocity, result_values_matrix=self.values
        )


class Trainer(Network):
    """Truncated backpropagation through time: the state carries over between batches, and the gradient does not."""

    def __init__(self, queue: mps.MTLCommandQueue, weights: Weights, steps: int, rows: int) -> None:
        super().__init__(queue, weights, steps, rows)
        device = queue.device
        self.adam = mps.MPSNNOptimizerAdam(device, beta2=0.99)
        self.layer = layers.Recurrent(weights.cell, optimizer=self.adam)
        self.layer.kernel.training_state_is_temporary = True
        self.parameters = [Parameter(matrix, self.adam) for matrix in (self.embedding, self.dense, self.biases)]
        self.embedding_gradient, self.dense_gradient, bias_gradient = (each.gradient for each in self.parameters)
        self.bias_gradient = as_vector(bias_gradient)

        self.targets, self.dlogits, self.dh, self.dx = (
            SequenceBuffer(device, *like.shape) for like in (self.logits, self.logits, self.h, self.x)
        )
        self.soft_max = mps.MPSMatrixSoftMax(device)
        self.sum = mps.MPSMatrixSum(device, 2, steps * rows, len(self.one_hot))
        self.scales = mps.MPSVector.from_numpy(device, np.array([1, -1], np.float32) / (steps * rows))
        self.fully_connected_gradient = mps.MPSMatrixFullyConnectedGradient(device)

    def step(self, batch: Symbols, learning_rate: float) -> float:
        """Train on a batch of (steps + 1, rows) symbols. Returns the mean cross-entropy in bits."""
        self.adam.learning_rate = learning_rate
        last_states: list[mps.MPSRNNRecurrentMatrixState] = []
        with mps.MPSCommandBuffer(self.queue) as commands:
            self.encode_embedding(commands, batch[:-1])
            training_states = encode_forward(commands, self.layer, self.x, self.h, self.state, last_states)
            self.encode_head(commands, self.soft_max)
            self.encode_gradients(commands, batch[1:], training_states)
            self.layer.update(commands)
            for parameter in self.parameters:
                parameter.encode_update(commands, learning_rate)
        (self.state,) = last_states
        probabilities = np.take_along_axis(self.predictions.numpy(), batch[1:, :, None], axis=2)
        return float(-np.log2(np.maximum(probabilities, np.finfo(np.float32).tiny)).mean())

    def encode_gradients(self, commands: mps.MTLCommandBuffer, targets: Symbols, states: TrainingStates) -> None:
        # MPS has no loss kernel for matrices. The gradient of softmax with cross-entropy is predictions - targets.
        self.targets.fill(self.one_hot[targets])
        dlogits, dense = self.dlogits.whole, self.fully_connected_gradient
        self.sum.encode(commands, [self.predictions.whole, self.targets.whole], dlogits, self.scales)
        dense.encode_gradient_for_weights_and_bias(
            commands, dlogits, self.h.whole, self.dense_gradient, self.bias_gradient
        )
        dense.encode_gradient_for_data(commands, dlogits, self.dense, self.dh.whole)
        encode_backward(commands, self.layer, states, self.x, self.dh, self.dx)
        dense.encode_gradient_for_weights_and_bias(commands, self.dx.whole, self.inputs.whole, self.embedding_gradient)

    def weights(self) -> Weights:
        return Weights(self.embedding.numpy(), self.dense.numpy(), self.biases.numpy(), self.layer.descriptor())


class Predictor(Network):
    """Runs frozen weights through the inference layer."""

    def __init__(self, queue: mps.MTLCommandQueue, weights: Weights, steps: int, rows: int) -> None:
        super().__init__(queue, weights, steps, rows)
        self.layer = mps.MPSRNNMatrixInferenceLayer(queue.device, weights.cell)
        self.log_soft_max = mps.MPSMatrixLogSoftMax(queue.device)

    def predict(self, symbols: Symbols) -> Floats:
        """Read the next (steps, rows) symbols. Returns the log-probabilities of the symbol after each one."""
        last_states: list[mps.MPSRNNRecurrentMatrixState] = []
        with mps.MPSCommandBuffer(self.queue) as commands:
            self.encode_embedding(commands, symbols)
            self.layer.encode_sequence(
                commands,
                self.x.matrices,
                self.h.matrices,
                source_offsets=self.x.offsets,
                destination_offsets=self.h.offsets,
                recurrent_input_state=self.state,
                recurrent_output_states=last_states,
            )
            self.encode_head(commands, self.log_soft_max)
        (self.state,) = last_states
        return self.predictions.numpy()


def score(queue: mps.MTLCommandQueue, weights: Weights, symbols: Symbols, part: range, steps: int = 64) -> float:
    """The total cross-entropy of `symbols[part]` in bits, given the symbols before it.

    For speed, the part is split among the rows of a batch. Each row warms up its state on the `steps` symbols before
    its share, so the part must start after at least that many.
    """
    rows = min(32, math.ceil(len(part) / (4 * steps)))
    batches = math.ceil(len(part) / (rows * steps))
    predictor = Predictor(queue, weights, steps, rows)
    positions = part.start + np.arange(steps)[:, None] + np.arange(rows) * batches * steps
    predictor.predict(symbols.take(positions - steps - 1, mode="clip"))
    nats = 0.0
    for _ in range(batches):
        log_probabilities = predictor.predict(symbols.take(positions - 1, mode="clip"))
        targets = symbols.take(positions, mode="clip")[..., None]
        nats -= float(np.take_along_axis(log_probabilities, targets, axis=2)[positions < part.stop].sum())
        positions += steps
    return nats / math.log(2)


def sample(
    queue: mps.MTLCommandQueue,
    weights: Weights,
    prompt: Symbols,
    length: int,
    temperature: float,
    rng: np.random.Generator,
) -> list[int]:
    """Draw `length` symbols to follow a prompt, which must not be empty. Temperature 0 always takes the likeliest."""
    predictor, symbols = Predictor(queue, weights, 1, 1), [int(symbol) for symbol in prompt]
    for position in range(len(prompt) + length - 1):
        log_probabilities = predictor.predict(np.full((1, 1), symbols[position], np.uint8))[0, 0]
        if position == len(symbols) - 1:
            noise = rng.gumbel(scale=temperature, size=len(log_probabilities))
            symbols.append(int(np.argmax(log_probabilities + noise)))  # the Gumbel-max trick
    return symbols[len(prompt) :]
