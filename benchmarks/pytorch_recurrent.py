"""PyTorch's side of a recurrent layer."""

from typing import Any

import torch

from . import recurrent
from .workload import PeerSteps, assert_same_work


class TorchRecurrent:
    """The same layer in PyTorch. It reads the NumPy arrays without a copy, and trains one bias per gate as MPS does."""

    def __init__(self, ours: recurrent.RecurrentBenchmark, *, uses_onednn: bool) -> None:
        kind, _, _, inputs, outputs = ours.shape
        self.layer = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}[kind](inputs, outputs)
        self.weights = [self.layer.weight_ih_l0, self.layer.weight_hh_l0, self.layer.bias_ih_l0]
        arrays = recurrent.gate_arrays(ours.queue, ours.layer, ours.layer.weights)
        for weights, values in zip(self.weights, arrays, strict=True):
            weights.detach().copy_(torch.from_numpy(values).view_as(weights))
        self.layer.bias_hh_l0.requires_grad_(False).zero_()
        self.batch, self.output_gradient = ours.batch, ours.output_gradient
        self.uses_onednn, self.is_training = uses_onednn, isinstance(ours, recurrent.Training)

    def forward(self, x: Any) -> Any:
        return self.layer(x)[0]

    def step(self) -> list[Any]:
        """Returns the same arrays as results() on pympsnn's side."""
        before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, self.uses_onednn
        with torch.inference_mode(not self.is_training):
            x = torch.from_numpy(self.batch).requires_grad_(self.is_training)
            results = [self.forward(x)]
            if self.is_training:
                results += torch.autograd.grad(results[0], [x, *self.weights], torch.from_numpy(self.output_gradient))
        torch.backends.mkldnn.enabled = before
        return [result.detach().numpy() for result in results]


class ApplesGRU(TorchRecurrent):
    """The reference for pympsnn's GRU, which is never timed.

    Apple's GRU applies the reset gate before the recurrent GEMM. PyTorch's applies it after, at the same cost.
    """

    def forward(self, x: Any) -> Any:
        input_weights, recurrent_weights, biases = self.weights
        for_update, for_reset, for_output = (part.T for part in recurrent_weights.chunk(3))
        states = [torch.zeros(x.shape[1], len(for_reset))]
        for sums in torch.nn.functional.linear(x, input_weights, biases):
            (z, r, n), h = sums.chunk(3, 1), states[-1]
            r, z = (r + h @ for_reset).sigmoid(), (z + h @ for_update).sigmoid()
            states.append((1 - z) * (n + (r * h) @ for_output).tanh() + z * h)
        return torch.stack(states[1:])


def settings(ours: recurrent.Training | recurrent.Inference) -> PeerSteps:
    layers = {"own kernels": TorchRecurrent(ours, uses_onednn=False)}
    if ours.shape.kind == "lstm":  # PyTorch sends only the LSTM to oneDNN
        layers["oneDNN"] = TorchRecurrent(ours, uses_onednn=True)
    results = ours.results()
    for layer in layers.values() if ours.shape.kind == "lstm" else [ApplesGRU(ours, uses_onednn=False)]:
        for our_result, their_result in zip(results, layer.step(), strict=True):
            assert_same_work(our_result, their_result)
    return {name: layer.step for name, layer in layers.items()}
