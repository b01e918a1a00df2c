"""The two networks with batch normalization: a small VGG that trains, and ResNet-18 that classifies."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import pympsnn as mps
from pympsnn.examples import resnet_model
from pympsnn.examples.layers import BatchNormalization, Convolution, Floats, Format

from .digits import LAYOUTS, torch_images
from .workload import OURS, Contenders, Workload, assert_same_work

nn = torch.nn
BATCH_SIZE, SIDE, CLASSES, STAGES, RATE = 32, 32, 10, (32, 64, 128), 0.001


def torch_vgg() -> Any:
    """Always with the same weights. The normalizations make biases in the convolutions useless."""
    torch.manual_seed(0)
    layers, inputs = [], 3
    for outputs in STAGES:
        for _ in range(2):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]
            inputs = outputs
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs * (SIDE >> len(STAGES)) ** 2, CLASSES))


def vgg_nodes(device: mps.MTLDevice, network: Any) -> mps.MPSNNImageNode:
    """The same layers and weights as nodes. Like PyTorch's, they keep running averages of the statistics."""
    image = mps.MPSNNImageNode()
    for name, layer in network.named_children():
        values = [tensor.numpy() for tensor in layer.state_dict().values()]
        adam = mps.MPSNNOptimizerAdam(device, RATE)
        if isinstance(layer, nn.Conv2d):
            weights = Convolution(device, name, values[0].transpose(0, 2, 3, 1), format=Format.FLOAT32, optimizer=adam)
            image = mps.MPSCNNConvolutionNode(image, weights).result_image
        elif isinstance(layer, nn.BatchNorm2d):
            source = BatchNormalization(device, name, *values[:4], optimizer=adam)
            image = mps.MPSCNNBatchNormalizationNode(image, source).result_image
        elif isinstance(layer, nn.ReLU):
            image = mps.MPSCNNNeuronReLUNode(image).result_image
        elif isinstance(layer, nn.MaxPool2d):
            image = mps.MPSCNNPoolingMaxNode(image, 2).result_image
        elif isinstance(layer, nn.Linear):
            taps = values[0].reshape(CLASSES, STAGES[-1], SIDE >> len(STAGES), -1).transpose(0, 2, 3, 1)
            weights = Convolution(device, name, taps, values[1], format=Format.FLOAT32, optimizer=adam)
            image = mps.MPSCNNFullyConnectedNode(image, weights).result_image
    return image


def vgg_bn_train(device: mps.MTLDevice) -> Contenders:
    # The two cycles differ in length, so nothing is learnt by heart, which would make the gradients denormal.
    rng = np.random.default_rng(0)
    pictures = rng.standard_normal((64, BATCH_SIZE, SIDE, SIDE, 3), np.float32)
    classes = rng.integers(CLASSES, size=(61, BATCH_SIZE))

    def batches() -> Any:
        return zip(itertools.cycle(pictures), itertools.cycle(classes))

    trainer = resnet_model.Trainer(device, vgg_nodes(device, torch_vgg()), Format.FLOAT32, BATCH_SIZE)
    feed, one_hot = batches(), np.eye(CLASSES, dtype=np.float32)

    def ours() -> float:
        pixels, labels = next(feed)
        return trainer.step(pixels, one_hot[labels])

    first_losses = [ours(), ours()]  # the second has been through an update

    def theirs(layout: Any) -> Callable[[], float]:
        network, feed = torch_vgg().to(memory_format=layout), batches()
        optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)

        def step() -> float:
            pixels, labels = next(feed)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(network(torch_images(pixels, layout)), torch.from_numpy(labels))
            loss.backward()
            optimizer.step()
            return float(loss.item())

        assert_same_work(first_losses, [step(), step()])
        return step

    return {OURS: ours} | {name: theirs(layout) for name, layout in LAYOUTS.items()}


def random_resnet(rng: np.random.Generator) -> resnet_model.Tensors:
    """The time does not depend on the weights, so nothing is downloaded."""

    def draw(shape: tuple[int, ...]) -> Floats:
        values = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])) if shape[1:] else rng.uniform(0.5, 1, shape)
        return values.astype(np.float32)

    return {name: draw(shape) for name, shape in resnet_model.tensor_shapes(1000).items()}


def torch_resnet(tensors: resnet_model.Tensors, layout: Any) -> Callable[[Any], Any]:
    """Each normalization is folded into its convolution beforehand, as for any serious use."""
    functional, given, folded = nn.functional, {name: torch.from_numpy(values) for name, values in tensors.items()}, {}
    for unit in resnet_model.UNITS:
        gamma, beta, mean, variance = (
            given[f"{unit.normalization}.{part}"] for part in resnet_model.NORMALIZATION_PARTS
        )
        factor = gamma / (variance + 1e-5).sqrt()
        weights = given[f"{unit.convolution}.weight"] * factor[:, None, None, None]
        folded[unit] = weights.contiguous(memory_format=layout), beta - mean * factor

    def apply(unit: resnet_model.Unit, x: Any) -> Any:
        return functional.conv2d(x, *folded[unit], unit.stride, unit.shape[-1] // 2)

    def forward(x: Any) -> Any:
        x = functional.max_pool2d(apply(resnet_model.STEM, x).relu_(), 3, 2, 1)
        for first, second, shortcut in resnet_model.BLOCKS:
            x = apply(second, apply(first, x).relu_()).add_(apply(shortcut, x) if shortcut else x).relu_()
        return functional.linear(functional.adaptive_avg_pool2d(x, 1).flatten(1), given["fc.weight"], given["fc.bias"])

    return forward


def frozen(forward: Callable[[Any], Any], example: Any) -> Any:
    """TorchScript packs the weights for oneDNN once, where eager calls do so each time."""
    module = nn.Module()
    module.forward = forward
    with warnings.catch_warnings(action="ignore"):  # it is deprecated
        return torch.jit.optimize_for_inference(torch.jit.trace(module.eval(), example))


def resnet18_infer(device: mps.MTLDevice) -> Contenders:
    rng = np.random.default_rng(0)
    tensors, pixels = random_resnet(rng), rng.standard_normal((1, 224, 224, 3), np.float32)
    predictor = resnet_model.Predictor(resnet_model.ResNet(device, tensors, Format.FLOAT32))

    def ours() -> Floats:
        return predictor.logits(pixels)

    def theirs(layout: Any, *, is_frozen: bool = False) -> Callable[[], Any]:
        network = torch_resnet(tensors, layout)
        if is_frozen:
            network = frozen(network, torch_images(pixels, layout))

        def step() -> Any:
            with torch.inference_mode():
                return network(torch_images(pixels, layout)).numpy()

        assert_same_work(ours(), step())
        return step

    eager = {f"folded, {name}": theirs(layout) for name, layout in LAYOUTS.items()}
    return {OURS: ours} | eager | {"folded, frozen TorchScript": theirs(torch.contiguous_format, is_frozen=True)}


WORKLOADS = {"resnet18_infer": Workload(resnet18_infer, 3.6), "vgg_bn_train": Workload(vgg_bn_train, 7.4)}
