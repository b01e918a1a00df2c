"""PyTorch's side of the training workloads: eager, with fused Adam, in each memory layout."""

from collections.abc import Callable
from typing import Any

import torch

from pympsnn.examples._common.aliases import Floats
from pympsnn.examples.digits import BATCH_SIZE

from . import digits, pytorch_recurrent, vgg
from .workload import LAYOUT_NAMES, RATE, Batches, PeerSteps, assert_same_work

nn = torch.nn
LAYOUTS = dict(zip(LAYOUT_NAMES, (torch.contiguous_format, torch.channels_last), strict=True))


def images(pixels: Floats, layout: Any) -> Any:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous(memory_format=layout)


def load(parameter: Any, values: Floats) -> None:
    parameter.detach().copy_(torch.from_numpy(values).view(parameter.shape))


class Training:
    def __init__(self, layers: list[Any], layout: Any, feed: Batches) -> None:
        self.network, self.layout, self.feed = nn.Sequential(*layers).to(memory_format=layout), layout, feed
        self.optimizer = torch.optim.Adam(self.network.parameters(), RATE, fused=True)

    def step(self) -> float:
        pixels, classes = next(self.feed)
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.network(images(pixels, self.layout)), torch.from_numpy(classes))
        loss.backward()
        self.optimizer.step()
        return float(loss.item())


def digits_training(layout: Any) -> Training:
    layers = []
    for inputs, outputs in ((1, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(True), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(True), nn.Dropout(0.5), nn.Linear(1024, 10)]
    return Training(layers, layout, digits.batches(BATCH_SIZE))


def vgg_training(layout: Any) -> Training:
    *convolutions, last = vgg.initial_weights()
    layers = []
    for index, weights in enumerate(convolutions):
        outputs, inputs = weights.shape[:2]
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        load(convolution.weight, weights)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(True), *([nn.MaxPool2d(2)] if index % 2 else [])]
    head = nn.Linear(last[0].size, vgg.CLASSES)
    load(head.weight, last)
    nn.init.zeros_(head.bias)
    return Training([*layers, nn.Flatten(), head], layout, vgg.batches(vgg.BATCH_SIZE))


TRAININGS: dict[str, Callable[[Any], Training]] = {"digits_train": digits_training, "vgg_bn_train": vgg_training}


def match_digits(ours: digits.Training, trainings: list[Training], tolerance: float = 1e-3) -> None:
    """Copy the weights to PyTorch, and compare the predictions. The losses would differ, as the dropout masks do."""
    pixels, _ = next(digits.batches(BATCH_SIZE))
    expected = digits.log_probabilities(ours.probabilities(pixels))
    for theirs in trainings:
        arrays = (values for layer in ours.layers() for values in layer)
        for parameter, values in zip(theirs.network.parameters(), arrays, strict=True):
            load(parameter, values)
        probabilities = theirs.network.eval()(images(pixels, theirs.layout)).softmax(1).detach().numpy()
        assert_same_work(expected, digits.log_probabilities(probabilities), tolerance)
        theirs.network.train()


def match_vgg(ours: vgg.Training, trainings: list[Training]) -> None:
    losses = [ours.step(), ours.step()]  # the second loss also checks the update
    for theirs in trainings:
        assert_same_work(losses, [theirs.step(), theirs.step()])


def settings(name: str, ours: Any, threads: int) -> PeerSteps:
    torch.set_num_threads(threads)
    if name not in TRAININGS:
        return pytorch_recurrent.settings(ours)
    trainings = {setting: TRAININGS[name](layout) for setting, layout in LAYOUTS.items()}
    (match_digits if name == "digits_train" else match_vgg)(ours, list(trainings.values()))
    return {setting: training.step for setting, training in trainings.items()}
