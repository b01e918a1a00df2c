"""One direction of one recurrent layer: Apple's layers, and the arrays in PyTorch's layout that feed them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pympsnn as mps
from pympsnn import layers

from .._lowering.program import Array
from .architecture import GATES, Architecture
from .encoder import Encoder, Steps
from .weight_lists import CopiedList, ViewedList, places_of

_PATIENCE = 8  # passes with the same weights before an inference layer is worth making

# Takes the outputs' gradients and any steps for those of the inputs. Returns each trained array with its gradient.
Backward = Callable[[Steps, Steps | None], list[tuple[layers.Matrix, mps.MPSMatrix]]]


def descriptor_with(cell: str, arrays: Sequence[Array]) -> Any:
    """Return the descriptor of a cell with these input weights, recurrent weights, and any two biases."""
    descriptor, gates = layers.cell(cell, 1, 1, seed=0), GATES[cell]
    inputs, hidden = arrays[0].shape[1], arrays[1].shape[1]
    descriptor.input_feature_channels, descriptor.output_feature_channels = inputs, hidden
    for gate, w, u, *biases in zip(gates, *(np.split(each, len(gates)) for each in arrays), strict=True):
        neuron = getattr(descriptor, f"{gate}input_weights").descriptor().fused_neuron_descriptor
        bias = biases[0] + biases[1] if biases else None
        first = layers.FullyConnected(inputs, hidden, weights=w, biases=bias, neuron=neuron)
        setattr(descriptor, f"{gate}input_weights", first)
        setattr(descriptor, f"{gate}recurrent_weights", layers.FullyConnected(hidden, hidden, weights=u, biases=None))
    return descriptor


class _Weights:
    """What is known of one version of a cell's arrays."""

    def __init__(self, versions: list[int | None]) -> None:
        self.versions, self.passes = versions, 0
        self.layer: mps.MPSRNNMatrixInferenceLayer | None = None


class Cell:
    """The arrays are the weights, and Apple's layers get views or copies.

    So each array has its own optimizer or none, and PyTorch's two biases both train, where Apple's layer has one.
    """

    def __init__(
        self, device: mps.MTLDevice, architecture: Architecture, layer: int, arrays: Sequence[layers.Matrix]
    ) -> None:
        self._device, self._kind, self._arrays = device, architecture.cell, arrays
        self._parts = [own for own in (arrays[:1], arrays[1:2], arrays[2:]) if own]  # the biases are summed
        self.is_trained = any(array.optimizer for array in arrays)
        self._latest = _Weights([])
        descriptor = layers.cell(self._kind, architecture.inputs_of(layer), architecture.hidden, seed=0)
        initial: list[mps.MPSMatrix] = []
        self._kernel = kernel = mps.MPSRNNMatrixTrainingLayer(device, descriptor, initial)
        kernel.training_state_is_temporary = True
        places = places_of(self._kind, descriptor, initial)
        self._weights, self._gradients = (  # in which any unused biases stay zeros
            ViewedList(places, self._kind, zeros) if places else CopiedList(kernel, self._kind, zeros)
            for zeros in (kernel.create_weight_matrices(), kernel.create_weight_gradient_matrices())
        )

    def infer(self, encoder: Encoder, xs: Steps, hs: Steps) -> None:
        if layer := self._inference_layer():
            encoder.run(layer.encode_sequence, *xs, *hs, None, None)
        else:
            self.forward(encoder, xs, hs)

    def forward(self, encoder: Encoder, xs: Steps, hs: Steps) -> Backward:
        commands, encoder.calls = encoder.commands, None
        sources = [encoder.sum([*map(encoder.weights, own)]) for own in self._parts]
        for part, source in enumerate(sources):
            self._weights.copy(commands, part, source, False)
        weights = self._weights.matrices(sources)
        states: list[mps.MPSRNNMatrixTrainingState] = []
        self._kernel.encode_forward_sequence(commands, *xs, *hs, states, None, None, weights)

        def backward(dhs: Steps, dxs: Steps | None) -> list[tuple[layers.Matrix, mps.MPSMatrix]]:
            results = [encoder.empty(each.rows, each.columns) for each in sources]
            gradients, pairs = self._gradients.matrices(results), []
            dx, dx_at = dxs or (None, None)
            self._kernel.encode_gradient_sequence(
                commands, *xs, *dhs, dx, dx_at, gradients, states, None, None, weights
            )
            for part, (own, result) in enumerate(zip(self._parts, results, strict=True)):
                if trained := [(array, result) for array in own if array.optimizer]:
                    self._gradients.copy(commands, part, result, True)
                    pairs += trained
            return pairs

        return backward

    def _inference_layer(self) -> mps.MPSRNNMatrixInferenceLayer | None:
        """Return a layer that holds the current weights, once they have lasted for _PATIENCE passes.

        Making one waits for the device and costs about what that many passes lose, so a loop that trains and infers in
        turn is better off with the training layer.
        """
        versions, latest = [array.version for array in self._arrays], self._latest
        if versions != latest.versions:
            latest = self._latest = _Weights(versions)
        latest.passes += 1
        if not latest.layer and latest.passes > _PATIENCE and None not in versions:
            with contextlib.suppress(mps.MPSError):  # the CPU may not read what a failed step wrote, or memory is short
                descriptor = descriptor_with(self._kind, [array.numpy()["weights"] for array in self._arrays])
                latest.layer = mps.MPSRNNMatrixInferenceLayer(self._device, descriptor)
        return latest.layer
