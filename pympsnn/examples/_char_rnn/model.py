"""A language model on command buffers: an embedding, one recurrent layer, a dense layer and a softmax."""

import math
from typing import NamedTuple

import numpy as np

import pympsnn as mps
from pympsnn.examples._char_rnn.corpus import Symbols
from pympsnn.examples.cells import Cell, Floats, SequenceBuffer, zeros

EMBEDDING_SIZE = 32


class Weights(NamedTuple):
    embedding: Floats  # symbols, EMBEDDING_SIZE
    dense: Floats  # hidden, symbols: a matrix kernel's weights are the transpose of a cell's
    biases: Floats  # 1, symbols
    cell: Cell

    @staticmethod
    def random(kind: str, symbols: int, hidden: int, rng: np.random.Generator) -> "Weights":
        embedding = rng.standard_normal((symbols, EMBEDDING_SIZE), np.float32)
        dense = (rng.uniform(-1, 1, (hidden, symbols)) / hidden**0.5).astype(np.float32)
        return Weights(
            embedding, dense, np.zeros((1, symbols), np.float32), Cell.random(kind, EMBEDDING_SIZE, hidden, rng)
        )


def as_vector(row: mps.MPSMatrix) -> mps.MPSVector:
    """The same memory: the dense kernels take biases as a vector, and Adam takes them with the other matrices."""
    return mps.MPSVector(row.data, mps.MPSVectorDescriptor(row.columns))


class Network:
    """What lies before and after the recurrent layer, for batches of one shape."""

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
        self.state: mps.MPSRNNRecurrentMatrixState | None = None  # where the last batch left off

    def encode_embedding(self, commands: mps.MTLCommandBuffer, symbols: Symbols) -> None:
        self.inputs.fill(self.one_hot[symbols])
        self.fully_connected.encode(commands, self.inputs.whole, self.embedding, None, self.x.whole)

    def encode_head(self, commands: mps.MTLCommandBuffer, soft_max: mps.MPSMatrixSoftMax) -> None:
        self.fully_connected.encode(commands, self.h.whole, self.dense, self.bias_vector, self.logits.whole)
        soft_max.encode(commands, self.logits.whole, self.predictions.whole)


class Parameter:
    """A trained matrix. Each has its own Adam, which counts every encode as a step."""

    def __init__(self, values: mps.MPSMatrix, gradient: mps.MPSMatrix, moments: list[mps.MPSMatrix]) -> None:
        self.values, self.gradient, (self.momentum, self.velocity) = values, gradient, moments
        self.adam = mps.MPSNNOptimizerAdam(values.device, beta2=0.99)

    def encode_update(self, commands: mps.MTLCommandBuffer, learning_rate: float) -> None:
        self.adam.learning_rate = learning_rate
        self.adam.encode(
            commands, self.gradient, self.values, self.momentum, self.velocity, result_values_matrix=self.values
        )


class Trainer(Network):
    """Truncated backpropagation: the state carries on from batch to batch, and the gradient stops between them."""

    def __init__(self, queue: mps.MTLCommandQueue, weights: Weights, steps: int, rows: int) -> None:
        super().__init__(queue, weights, steps, rows)
        device, self.kind = queue.device, weights.cell.kind
        self.cell_weights: list[mps.MPSMatrix] = []
        self.layer = mps.MPSRNNMatrixTrainingLayer(device, weights.cell.descriptor(), self.cell_weights)
        self.layer.training_state_is_temporary = True

        def zeros_like_weights() -> list[mps.MPSMatrix]:
            own = [zeros(device, *values.shape) for values in weights[:3]]
            return own + self.layer.create_weight_gradient_matrices()

        values, gradients = [self.embedding, self.dense, self.biases, *self.cell_weights], zeros_like_weights()
        self.parameters = [
            Parameter(matrix, gradient, moments)
            for matrix, gradient, *moments in zip(
                values, gradients, zeros_like_weights(), zeros_like_weights(), strict=True
            )
        ]
        self.embedding_gradient, self.dense_gradient, bias_gradient, *self.cell_gradients = gradients
        self.bias_gradient = as_vector(bias_gradient)

        self.targets, self.dlogits, self.dh, self.dx = (
            SequenceBuffer(device, *like.shape) for like in (self.logits, self.logits, self.h, self.x)
        )
        self.soft_max = mps.MPSMatrixSoftMax(device)
        self.sum = mps.MPSMatrixSum(device, 2, steps * rows, len(self.one_hot))
        self.scales = mps.MPSVector.from_numpy(device, np.array([1, -1], np.float32) / (steps * rows))
        self.fully_connected_gradient = mps.MPSMatrixFullyConnectedGradient(device)

    def step(self, batch: Symbols, learning_rate: float) -> float:
        """Learn from (steps + 1, rows) symbols. Returns the bits that each predicted symbol cost."""
        training_states: list[mps.MPSRNNMatrixTrainingState] = []
        last_states: list[mps.MPSRNNRecurrentMatrixState] = []
        with mps.MPSCommandBuffer(self.queue) as commands:
            self.encode_embedding(commands, batch[:-1])
            self.layer.encode_forward_sequence(
                commands,
                self.x.matrices,
                self.h.matrices,
                training_states,
                self.cell_weights,
                source_offsets=self.x.offsets,
                destination_offsets=self.h.offsets,
                recurrent_input_state=self.state,
                recurrent_output_states=last_states,
            )
            self.encode_head(commands, self.soft_max)
            self.encode_gradients(commands, batch[1:], training_states)
            for parameter in self.parameters:
                parameter.encode_update(commands, learning_rate)
        (self.state,) = last_states
        probabilities = np.take_along_axis(self.predictions.numpy(), batch[1:, :, None], axis=2)
        return float(-np.log2(np.maximum(probabilities, np.finfo(np.float32).tiny)).mean())

    def encode_gradients(
        self, commands: mps.MTLCommandBuffer, targets: Symbols, training_states: list[mps.MPSRNNMatrixTrainingState]
    ) -> None:
        # There is no loss kernel for matrices, but softmax and cross-entropy together have this simple gradient.
        self.targets.fill(self.one_hot[targets])
        dlogits, dense = self.dlogits.whole, self.fully_connected_gradient
        self.sum.encode(commands, [self.predictions.whole, self.targets.whole], dlogits, self.scales)
        dense.encode_gradient_for_weights_and_bias(
            commands, dlogits, self.h.whole, self.dense_gradient, self.bias_gradient
        )
        dense.encode_gradient_for_data(commands, dlogits, self.dense, self.dh.whole)
        self.layer.encode_gradient_sequence(
            commands,
            self.x.matrices,
            self.dh.matrices,
            self.dx.matrices,
            self.cell_gradients,
            training_states,
            self.cell_weights,
            forward_source_offsets=self.x.offsets,
            source_gradient_offsets=self.dh.offsets,
            destination_offsets=self.dx.offsets,
        )
        dense.encode_gradient_for_weights_and_bias(commands, self.dx.whole, self.inputs.whole, self.embedding_gradient)

    def weights(self) -> Weights:
        cell = Cell.read(self.kind, self.queue, self.layer, self.cell_weights)
        return Weights(self.embedding.numpy(), self.dense.numpy(), self.biases.numpy(), cell)


class Predictor(Network):
    """Frozen weights in an inference layer."""

    def __init__(self, queue: mps.MTLCommandQueue, weights: Weights, steps: int, rows: int) -> None:
        super().__init__(queue, weights, steps, rows)
        self.layer = mps.MPSRNNMatrixInferenceLayer(queue.device, weights.cell.descriptor())
        self.log_soft_max = mps.MPSMatrixLogSoftMax(queue.device)

    def predict(self, symbols: Symbols) -> Floats:
        """Read (steps, rows) more symbols. Returns, for each, the log of every symbol's chance to come next."""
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
    """The bits that a part of the symbols costs, given those before it.

    Rows share the part out, for speed. Each first reads the `steps` symbols before its share, which must exist.
    """
    rows = min(32, math.ceil(len(part) / (4 * steps)))
    batches = math.ceil(len(part) / (rows * steps))
    predictor = Predictor(queue, weights, steps, rows)
    positions = part.start + np.arange(steps)[:, None] + np.arange(rows) * batches * steps
    predictor.predict(symbols.take(positions - steps - 1, mode="clip"))
    nats = 0.0
    for _ in range(batches):
        log_probabilities = predictor.predict(symbols.take(positions - 1, mode="clip"))
        target_log_probabilities = np.take_along_axis(
            log_probabilities, symbols.take(positions, mode="clip")[..., None], axis=2
        )
        nats -= float(target_log_probabilities[positions < part.stop].sum())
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
    """The symbols that follow a prompt of at least one. At temperature 0 each is the likeliest."""
    predictor, symbols = Predictor(queue, weights, 1, 1), [int(symbol) for symbol in prompt]
    for position in range(len(prompt) + length - 1):
        log_probabilities = predictor.predict(np.full((1, 1), symbols[position], np.uint8))[0, 0]
        if position == len(symbols) - 1:
            symbols.append(
                int(np.argmax(log_probabilities + rng.gumbel(scale=temperature, size=len(log_probabilities))))
            )  # the Gumbel-max draw
    return symbols[len(prompt) :]
