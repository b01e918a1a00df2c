"""PyTorch's side of one layer."""

from typing import Any

import torch

from pympsnn.examples._common.aliases import Floats

from . import layers
from .pytorch import LAYOUTS, images
from .workload import PeerSteps, assert_same_work

functional = torch.nn.functional


class TorchLayer:
    """The same layer in PyTorch, with the same initial values. Its results are views, so no layout change is timed."""

    def __init__(self, ours: layers.LayerBenchmark, layout: Any) -> None:
        self.shape, self.x, self.layout = ours.shape, ours.x, layout
        self.with_numpy, self._tensors = ours.with_numpy, dict[int, Any]()
        self.output_gradient = ours.output_gradient if isinstance(ours, layers.Training) else None
        self.parameters = [self.arrange(values).requires_grad_() for values in ours.parameters()]
        if self.shape.kind == "batch norm":
            self.statistics = torch.tensor(ours.source.mean()), torch.tensor(ours.source.variance())

    def arrange(self, parameter: Floats) -> Any:
        """Copy one of pympsnn's parameters into PyTorch's layout."""
        values = torch.tensor(parameter)
        if values.ndim == 1:
            return values
        if self.shape.kind == "fully connected":
            return values.flatten(1)
        is_transposed = self.shape.kind == "transposed"
        values = values.flip(1, 2).permute(3, 0, 1, 2) if is_transposed else values.permute(0, 3, 1, 2)
        return values.clone(memory_format=self.layout)

    def tensor(self, pixels: Floats) -> Any:
        if self.with_numpy or id(pixels) not in self._tensors:
            is_flat = self.shape.kind == "fully connected"
            self._tensors[id(pixels)] = torch.from_numpy(pixels).flatten(1) if is_flat else images(pixels, self.layout)
        return self._tensors[id(pixels)]

    def forward(self, x: Any) -> Any:
        shape = self.shape
        padding = (shape.kernel - 1) * shape.dilation // 2
        match shape.kind:
            case "convolution":
                return functional.conv2d(x, *self.parameters, shape.stride, padding, shape.dilation, shape.groups)
            case "transposed":
                return functional.conv_transpose2d(x, *self.parameters, shape.stride)
            case "fully connected":
                return functional.linear(x, *self.parameters)
            case "max pool":
                return functional.max_pool2d(x, shape.kernel, shape.stride, padding)
            case "average pool":
                return functional.avg_pool2d(x, shape.kernel, shape.stride, padding, count_include_pad=False)
            case "mean":
                return functional.adaptive_avg_pool2d(x, 1)
            case "batch norm":
                is_training = self.output_gradient is not None
                return functional.batch_norm(x, *self.statistics, *self.parameters, training=is_training)

    def step(self) -> list[Any]:
        if self.output_gradient is None:
            with torch.inference_mode():
                results = [self.forward(self.tensor(self.x))]
        else:
            x = self.tensor(self.x).detach().requires_grad_()
            y = self.forward(x)
            dx, *gradients = torch.autograd.grad(y, [x, *self.parameters], self.tensor(self.output_gradient))
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.detach().sub_(gradient, alpha=layers.RATE)  # an optimizer object would only add time
            results = [y.detach(), dx]
        return [result.movedim(1, -1).numpy() for result in results]


def settings(ours: layers.Inference | layers.Training) -> PeerSteps:
    layouts = {"rows": None} if ours.shape.kind == "fully connected" else LAYOUTS
    peers = {name: TorchLayer(ours, layout) for name, layout in layouts.items()}
    before, results, after = ours.parameters(), ours.step(), ours.parameters()
    for peer in peers.values():
        for our_result, their_result in zip(results, peer.step(), strict=True):
            assert_same_work(our_result, their_result)
        if isinstance(ours, layers.Training):
            for old, new, theirs in zip(before, after, peer.parameters, strict=True):
                assert_same_work(peer.arrange(new - old).numpy(), (theirs.detach() - peer.arrange(old)).numpy())
    return {name: peer.step for name, peer in peers.items()}
