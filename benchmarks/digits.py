"""The digit classifier's two workloads."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import pympsnn as mps
from pympsnn.examples import digits
from pympsnn.examples.idx import BUNDLED, read_examples

from .workload import OURS, Contenders, Workload, assert_same_work

LAYOUTS = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}


class Float32Weights(digits.TrainedWeights):
    def kernel_weights_data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.FLOAT32


class Float32Classifier(digits.Classifier):
    weights_class = Float32Weights
    format = mps.MPSImageFeatureChannelFormat.FLOAT32


def torch_network(classifier: digits.Classifier, layout: Any, *, is_training: bool) -> Any:
    """The same network, from the same initial weights."""
    nn = torch.nn
    layers = [
        nn.Conv2d(1, 32, 5, padding=2),
        nn.Conv2d(32, 64, 5, padding=2),
        nn.Linear(3136, 1024),
        nn.Linear(1024, 10),
    ]
    for layer, source in zip(layers, classifier.sources, strict=True):
        sizes, (weights, biases) = source.sizes, (torch.from_numpy(vector.numpy()) for vector in source.values)
        weights = weights.view(-1, sizes.kernel_height, sizes.kernel_width, sizes.input_feature_channels)
        layer.load_state_dict({"weight": weights.permute(0, 3, 1, 2).reshape(layer.weight.shape), "bias": biases})
    convolutions = [part for layer in layers[:2] for part in (layer, nn.ReLU(inplace=True), nn.MaxPool2d(2))]
    head = [nn.Dropout(0.5), layers[3]] if is_training else [layers[3], nn.Softmax(1)]
    network = nn.Sequential(*convolutions, nn.Flatten(), layers[2], nn.ReLU(inplace=True), *head)
    return network.to(memory_format=layout).train(is_training)


def torch_images(pixels: Any, layout: Any) -> Any:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous(memory_format=layout)


def batches(size: int) -> Any:
    """Real digits without end, so that training keeps its usual values."""
    images, labels = read_examples(BUNDLED, "train")
    pixels = images.astype(np.float32) / 255
    return itertools.cycle(
        [(pixels[i : i + size], labels[i : i + size].astype(np.int64)) for i in range(0, 4000, size)]
    )


def digits_train(device: mps.MTLDevice) -> Contenders:
    queue = device.new_command_queue()
    classifier, feed, one_hot = Float32Classifier(queue, 0.001, 0), batches(digits.BATCH_SIZE), np.eye(10, dtype="f")

    def ours() -> float:
        pixels, classes = next(feed)
        images = mps.MPSImageBatch.from_numpy(device, pixels)
        labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, one_hot[classes])
        with mps.MPSCommandBuffer(queue) as commands:
            classifier.training_graph.encode_batch(commands, [images], [labels])
        return float(labels.loss_images().numpy().sum())

    def theirs(layout: Any) -> Callable[[], float]:
        network, feed = torch_network(classifier, layout, is_training=True), batches(digits.BATCH_SIZE)
        optimizer = torch.optim.Adam(network.parameters(), 0.001, fused=True)

        def step() -> float:
            pixels, classes = next(feed)
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(torch_images(pixels, layout)), torch.from_numpy(classes))
            loss.backward()
            optimizer.step()
            return float(loss.item())

        return step

    return {OURS: ours} | {name: theirs(layout) for name, layout in LAYOUTS.items()}


def digits_infer(device: mps.MTLDevice) -> Contenders:
    queue = device.new_command_queue()
    classifier, (pixels, _) = Float32Classifier(queue, 0.001, 0), next(batches(1))

    def ours() -> Any:
        with mps.MPSCommandBuffer(queue) as commands:
            chances = classifier.inference_graph.encode_batch(commands, [mps.MPSImageBatch.from_numpy(device, pixels)])
        return np.asarray(chances)

    def theirs(layout: Any) -> Callable[[], Any]:
        network = torch_network(classifier, layout, is_training=False)

        def step() -> Any:
            with torch.inference_mode():
                return network(torch_images(pixels, layout)).numpy()

        assert_same_work(ours(), step())
        return step

    return {OURS: ours} | {name: theirs(layout) for name, layout in LAYOUTS.items()}


WORKLOADS = {"digits_train": Workload(digits_train, 3.3), "digits_infer": Workload(digits_infer, 0.028)}
