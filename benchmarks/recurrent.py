"""One recurrent layer's forward pass, and its gradients for the inputs and the weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import pympsnn as mps
from pympsnn.examples.cells import Cell, Floats, Steps

from .workload import OURS, Contenders, Workload, assert_same_work

ROWS = 32


class OurLayer:
    def __init__(self, device: mps.MTLDevice, cell: Cell, steps: int) -> None:
        self.queue = device.new_command_queue()
        self.weights: list[mps.MPSMatrix] = []
        self.layer = mps.MPSRNNMatrixTrainingLayer(device, cell.descriptor(), self.weights)
        self.layer.training_state_is_temporary = True
        self.gradients = self.layer.create_weight_gradient_matrices()
        _, outputs, inputs = cell.input_weights.shape
        self.x, self.dx, self.h, self.dh = (Steps(device, steps, ROWS, n) for n in (inputs, inputs, outputs, outputs))

    def step(self, batch: Floats, incoming: Floats) -> Floats:
        """Returns the gradient for the batch."""
        x, dx, h, dh = self.x, self.dx, self.h, self.dh
        x.fill(batch)
        dh.fill(incoming)
        states: list[mps.MPSRNNMatrixTrainingState] = []
        with mps.MPSCommandBuffer(self.queue) as commands:
            self.layer.encode_forward_sequence(
                commands,
                x.matrices,
                h.matrices,
                states,
                self.weights,
                source_offsets=x.offsets,
                destination_offsets=h.offsets,
            )
            self.layer.encode_gradient_sequence(
                commands,
                x.matrices,
                dh.matrices,
                dx.matrices,
                self.gradients,
                states,
                self.weights,
                forward_source_offsets=x.offsets,
                source_gradient_offsets=dh.offsets,
                destination_offsets=dx.offsets,
            )
        return dx.numpy()


class TheirLayer:
    """The same weights in PyTorch. It reads the arrays in place, time first, and trains one bias a gate as we do."""

    def __init__(self, cell: Cell, *, uses_onednn: bool) -> None:
        _, outputs, inputs = cell.input_weights.shape
        self.layer = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}[cell.kind](inputs, outputs)
        self.weights = [self.layer.weight_ih_l0, self.layer.weight_hh_l0, self.layer.bias_ih_l0]
        for weights, values in zip(self.weights, cell[1:], strict=True):
            weights.detach().copy_(torch.from_numpy(values).view_as(weights))
        self.layer.bias_hh_l0.requires_grad_(False).zero_()
        self.uses_onednn = uses_onednn

    def step(self, batch: Floats, incoming: Floats) -> Any:
        before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, self.uses_onednn
        x = torch.from_numpy(batch).requires_grad_()
        self.h, _ = self.layer(x)
        dx, *self.gradients = torch.autograd.grad(self.h, [x, *self.weights], torch.from_numpy(incoming))
        torch.backends.mkldnn.enabled = before
        return dx.numpy()


def train(kind: str, steps: int, inputs: int, outputs: int) -> Callable[[mps.MTLDevice], Contenders]:
    def make_contenders(device: mps.MTLDevice) -> Contenders:
        rng = np.random.default_rng(0)
        cell = Cell.random(kind, inputs, outputs, rng)
        data = [rng.standard_normal((steps, ROWS, columns), np.float32) for columns in (inputs, outputs)]
        ours, theirs = OurLayer(device, cell, steps), {"own kernels": TheirLayer(cell, uses_onednn=False)}
        if kind == "lstm":  # PyTorch sends only the LSTM to oneDNN, and its GRU is another function of the same cost
            theirs["oneDNN"] = peer = TheirLayer(cell, uses_onednn=True)
            assert_same_work(ours.step(*data), peer.step(*data))
            assert_same_work(ours.h.numpy(), peer.h.detach().numpy())
            gradients = Cell.read(kind, ours.queue, ours.layer, ours.gradients)
            for our_gradient, their_gradient in zip(gradients[1:], peer.gradients, strict=True):
                assert_same_work(our_gradient, their_gradient.numpy())
        return {OURS: partial(ours.step, *data)} | {name: partial(layer.step, *data) for name, layer in theirs.items()}

    return make_contenders


WORKLOADS = {
    "lstm_train": Workload(train("lstm", steps=20, inputs=64, outputs=200), 0.81),
    "gru_train": Workload(train("gru", steps=64, inputs=128, outputs=256), 3.6),
}
