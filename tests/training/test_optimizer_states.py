"""The optimizers' forms for the states of convolutions and batch normalizations, against their formulas."""

import numpy as np
import pytest
import reference
from graph_runs import encode, exported, image, result_of, run
from networks import normal
from norm_sources import CHANNELS, BatchNorm, having
from optimizer_rules import CLIPPED, RULES, SGD, Adam, Regularization, each_rule, make, step
from refusals import refused
from support import Layer, assert_close, graph_of

import pympsnn as mps

GammaAndBeta = mps.MPSCNNNormalizationGammaAndBetaState
SETTINGS = mps.MPSNNOptimizerDescriptor(0.05, 1.5, Regularization.L2, 0.25, **CLIPPED)


class Trainer:
    """An optimizer with the moments of two arrays, and the same in float64."""

    def __init__(self, device, rule, *values):
        self.rule, self.optimizer, self.values, self.time = rule, make(device, rule, SETTINGS), list(values), 0
        self.vectors = [mps.MPSVector.from_numpy(device, each) for each in values]
        self.moments = {
            f"{name}_vectors": [mps.MPSVector.from_numpy(device, 0 * each) for each in values]
            for name in RULES[rule][2]
        }
        self.expected_moments = [np.zeros((len(self.moments), len(each))) for each in values]

    def encode(self, commands, states, result):
        """By keyword and by position in turn. `states` maps keywords to states."""
        self.time += 1
        if self.time % 2:
            self.optimizer.encode(commands, **states, **self.moments, result_state=result)
        else:
            self.optimizer.encode(commands, *states.values(), *self.moments.values(), result)
        return result

    def check(self, *gradients):
        for i, gradient in enumerate(gradients):
            self.values[i] = step(self.rule, SETTINGS, self.time, gradient, self.values[i], self.expected_moments[i])
            assert_close(self.vectors[i].numpy(), self.values[i], 1e-4)
            for vectors, expected in zip(self.moments.values(), self.expected_moments[i], strict=True):
                assert_close(vectors[i].numpy(), expected, 1e-4)


def batches(rng):
    """The gradients straddle the clipping limits and then shrink, which tells AMSGrad from Adam."""
    for scale in (0.1, 0.3, 0.01, 0.05):
        yield {"x": normal(rng, 3, 2, 5, CHANNELS), "dy": scale * normal(rng, 3, 2, 5, CHANNELS)}


def backward(device, node):
    return graph_of(device, node.gradient_filter(image("dy")))


def exporting(device, node):
    exported(node.result_state, "state")
    return backward(device, node)


@each_rule
def test_the_convolution_form(device, queue, rng, rule):
    layer = Layer(normal(rng, CHANNELS, 2, 1, CHANNELS), normal(rng, CHANNELS))
    graph = exporting(device, mps.MPSCNNConvolutionNode(image(), layer))
    trainer = Trainer(device, rule, layer.values.ravel(), layer.biases)
    weights = mps.MPSCNNConvolutionWeightsAndBiasesState(*(vector.data for vector in trainer.vectors))
    for inputs in batches(rng):
        with mps.MPSCommandBuffer(queue) as commands:
            state = encode(graph, commands, **inputs).states["state"][0]
            trainer.encode(
                commands, {"convolution_gradient_state": state, "convolution_source_state": weights}, weights
            )
        _, dw, db = reference.Convolution(inputs["x"], layer.values).gradients(inputs["dy"])
        trainer.check(dw.ravel(), db)


@each_rule
@pytest.mark.parametrize("names", [["state"], ["gradient_state", "source_state"]], ids=["one", "two"])
def test_the_batch_normalization_forms(device, rng, rule, names):
    def update(self, commands, state):
        states = {f"batch_normalization_{name}": state for name in names}
        return trainer.encode(commands, states, GammaAndBeta(*(vector.data for vector in trainer.vectors)))

    source = having(BatchNorm, update_gamma_and_beta=update)(rng)
    graph, trainer = backward(device, source.node(image())), Trainer(device, rule, source.gamma(), source.beta())
    for inputs in batches(rng):
        _, dx, d_gamma, d_beta = source.formulas(**inputs)
        assert_close(result_of(graph, **inputs), dx, 1e-4)
        trainer.check(d_gamma.sum(0), d_beta.sum(0))
        source.values |= dict(zip(("gamma", "beta"), trainer.values, strict=True))


def state_of(device, source, inputs):
    return run(exporting(device, source.node(image())), **inputs).states["state"][0]


def sevens(device, *counts):
    return [mps.MPSVector.from_numpy(device, np.full(count, 7, "f")) for count in counts]


@pytest.mark.parametrize("moments", [1, 2])
def test_two_states_give_the_gradients_and_the_values(device, queue, rng, moments):
    first, second, (inputs, others, *_) = BatchNorm(rng), BatchNorm(rng), batches(rng)
    states, (gamma, beta) = (state_of(device, first, inputs), state_of(device, second, others)), sevens(device, 6, 6)
    with mps.MPSCommandBuffer(queue) as commands:
        SGD(device, 2).encode(commands, *states, sevens(device, 6, 6)[:moments], GammaAndBeta(gamma.data, beta.data))
    _, _, d_gamma, d_beta = first.formulas(**inputs)
    assert_close(gamma.numpy(), second.gamma() - 2 * d_gamma.sum(0))
    assert_close(beta.numpy(), second.beta() - 2 * d_beta.sum(0) if moments == 2 else np.full(6, 7))


def test_what_the_batch_normalization_forms_refuse(device, queue, rng):
    def result(*counts):
        return GammaAndBeta(*(vector.data for vector in sevens(device, *counts)))

    inputs, adam = next(batches(rng)), Adam(device)
    good, blank = (state_of(device, BatchNorm(rng), inputs) for _ in range(2))
    narrow = state_of(device, BatchNorm(rng, 5), {name: values[..., :5] for name, values in inputs.items()})
    blank.reset()
    m, v = sevens(device, 6, 6), sevens(device, 6, 6)
    with mps.MPSCommandBuffer(queue) as commands:
        for operands, error, words in [
            ((good, m, v, result(5, 5)), ValueError, ["5", "6"]),
            ((good, narrow, m, v, result(6, 6)), ValueError, ["5", "6"]),
            ((good, sevens(device, 5, 6), v, result(6, 6)), ValueError, ["momentum", "5", "6"]),
            ((good, m, None, result(6, 6)), ValueError, ["velocity"]),
            ((good, m, m, result(6, 6)), ValueError, ["overlaps"]),
            ((blank, m, v, result(6, 6)), mps.MPSError, ["gradient"]),
            ((good, m, v, mps.MPSCNNNormalizationMeanAndVarianceState(m[0].data, m[1].data)), TypeError, ["result"]),
        ]:
            with refused(error, "MPSNNOptimizerAdam", *words):
                adam.encode(commands, *operands)
    assert (adam.time_step, {value for vector in m + v for value in vector.numpy()}) == (0, {7})
