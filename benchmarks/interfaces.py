"""One perceptron through each interface that users call, beside the wide benchmark's peers."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pympsnn as mps
from pympsnn import layers
from pympsnn.capi import check, ffi, handle_of, lib

from . import host, wide
from .report import compare_cases
from .workload import RATE, PeerSteps, Step

FLOAT32 = mps.MPSImageFeatureChannelFormat.FLOAT32
Weights = list[tuple[Any, Any]]  # and the biases, of each layer
Route = Callable[[mps.MTLDevice, Weights, int], Callable[..., Any]]  # the integer is the batch size


def _ready(device: mps.MTLDevice, weights: Any, biases: Any) -> layers.FullyConnected:
    adam = mps.MPSNNOptimizerAdam(device, RATE)
    inputs = weights.shape[1:] if weights.ndim > 2 else weights.shape[1]
    return layers.FullyConnected(inputs, len(weights), weights=weights, biases=biases, optimizer=adam)


def _network(device: mps.MTLDevice, weights: Weights, source: Callable[..., Any] = _ready) -> mps.MPSNNImageNode:
    image = mps.MPSNNImageNode()
    for i, each in enumerate(weights):
        image = mps.MPSCNNNeuronReLUNode(image).result_image if i else image
        image = mps.MPSCNNFullyConnectedNode(image, source(device, *each)).result_image
    return image


def _one_hot(weights: Weights) -> Any:
    return np.eye(len(weights[-1][1]), dtype=np.float32)


def _train_graph(source: Callable[..., Any], device: mps.MTLDevice, weights: Weights, batch: int) -> Any:
    graph = host.training_graph(device, _network(device, weights, source), 1 / batch)
    step, one_hot = host.stepper(device, graph), _one_hot(weights)
    return lambda x, y: step(x[:, None, None], one_hot[y]).sum()


def _train_from_c(device: mps.MTLDevice, weights: Weights, batch: int) -> Any:
    """The calls of examples/train.c, through cffi."""
    graph, queue = host.training_graph(device, _network(device, weights), 1 / batch), device.new_command_queue()
    one_hot, losses, made = _one_hot(weights), np.empty(batch, np.float32), ffi.new("mpsnn_handle[4]")
    kind = ffi.new("mpsnn_array_type *", (batch, ((1, 1, weights[0][0].shape[1]), FLOAT32)))
    arguments = ffi.new("mpsnn_graph_arguments *", (batch, made, 1, made + 1, 1))
    arguments.has_batches = 1

    def train(x: Any, y: Any) -> Any:
        targets = [((1, 1, len(one_hot)), 0, ffi.from_buffer("float[]", rows := one_hot[y]), rows.size)]
        check(lib.mpsnn_image_batch_create(handle_of(device), kind, ffi.from_buffer(x), x.nbytes, made))
        check(lib.mpsnn_labels_batch_create(handle_of(device), ffi.NULL, targets, ffi.NULL, batch, made + 1))
        check(lib.mpsnn_get_object(made[1], lib.MPSNN_PROPERTY_LOSS_IMAGE, made + 2))
        check(lib.mpsnn_command_buffer_create(handle_of(queue), made + 3))
        check(lib.mpsnn_graph_encode(handle_of(graph), made[3], arguments))
        check(lib.mpsnn_command_buffer_run(made[3], -1))
        check(lib.mpsnn_image_batch_read(made[2], ffi.from_buffer(losses), losses.nbytes, -1))
        check(lib.mpsnn_release_all(made, 4))
        return losses.sum()

    return train


def _inference_graph(device: mps.MTLDevice, weights: Weights) -> mps.MPSNNGraph:
    graph = mps.MPSNNGraph(device, _network(device, weights))
    graph.format = FLOAT32
    return graph


def _encoding(device: mps.MTLDevice, upload: Callable[[Any], Any], encode: Callable[[Any, Any], Any]) -> Any:
    queue = device.new_command_queue()

    def infer(x: Any) -> Any:
        with mps.MPSCommandBuffer(queue) as commands:
            result = encode(commands, upload(x))
            result.synchronize(commands)
        return result.numpy()

    return infer


def _upload(device: mps.MTLDevice, x: Any) -> mps.MPSImage:
    return mps.MPSImage.from_numpy(device, x[None])


def _infer_by_encode(device: mps.MTLDevice, weights: Weights, _: int) -> Any:
    graph = _inference_graph(device, weights)
    return _encoding(device, partial(_upload, device), lambda commands, image: graph.encode(commands, [image]))


def _infer_from_texture(device: mps.MTLDevice, weights: Weights, _: int) -> Any:
    """The row is a grey picture of 28 by 28, as a camera's frame would be."""
    (first, biases), *rest = weights
    image = mps.MPSImage.from_numpy(device, np.zeros((28, 28, 1), np.float32))
    whole, texture = mps.MTLRegion(mps.MTLOrigin(0, 0, 0), mps.MTLSize(28, 28, 1)), image.texture
    graph = _inference_graph(device, [(first.reshape(-1, 28, 28, 1), biases), *rest])

    def upload(x: Any) -> mps.MPSImage:
        texture.replace_region(whole, 0, x, 28 * x.itemsize)
        return image

    return _encoding(device, upload, lambda commands, image: graph.encode(commands, [image]))


def _infer_by_kernels(device: mps.MTLDevice, weights: Weights, _: int) -> Any:
    relu, kernels = mps.MPSCNNNeuronReLU(device, 0), list[Any]()
    for each in weights:
        kernels += [relu, mps.MPSCNNFullyConnected(device, _ready(device, *each))]
    kernels[-1].destination_image_allocator = mps.MPSImage.default_allocator()

    def encode(commands: Any, image: Any) -> Any:
        for kernel in kernels[1:]:
            image = kernel.encode(commands, image)
        return image

    return _encoding(device, partial(_upload, device), encode)


def _infer_by_run(device: mps.MTLDevice, weights: Weights, _: int) -> Any:
    graph = _inference_graph(device, weights)
    return lambda x: graph.run(x[None, None])


def _infer_from_c(device: mps.MTLDevice, weights: Weights, _: int) -> Any:
    graph, y = _inference_graph(device, weights), np.empty(len(weights[-1][1]), np.float32)
    kinds = [ffi.new("mpsnn_array_type *", (1, ((1, 1, n), FLOAT32))) for n in (weights[0][0].shape[1], len(y))]
    arrays = ffi.new("mpsnn_array[2]", [(kinds[0],), (kinds[1], ffi.from_buffer(y), y.nbytes)])

    def infer(x: Any) -> Any:
        arrays[0] = kinds[0], ffi.from_buffer(x), x.nbytes
        check(lib.mpsnn_graph_run(handle_of(graph), arrays, 1, arrays + 1, 1))
        return y

    return infer


# None stands for pympsnn.models.
ROUTES: dict[str, Route | None] = {
    "train/own_sources": partial(_train_graph, host.OwnDense),
    "train/layers": partial(_train_graph, _ready),
    "train/models": None,
    "train/c_abi": _train_from_c,
    "infer/kernels": _infer_by_kernels,
    "infer/texture": _infer_from_texture,
    "infer/encode": _infer_by_encode,
    "infer/run": _infer_by_run,
    "infer/models": None,
    "infer/c_abi": _infer_from_c,
}
CASES = ["/".join(parts) for parts in itertools.product(ROUTES, wide.SIZES)]


def steps_of(device: mps.MTLDevice, case: str, threads: int) -> tuple[Step, PeerSteps]:
    route, size = case.rsplit("/", 1)
    sides = wide.sides_of(device, "perceptron", size, threads)
    values = [each.detach().numpy().copy() for each in sides.module.parameters()]
    make = ROUTES[route]
    ours = make and make(device, list(zip(values[::2], values[1::2], strict=True)), len(sides.inputs[0]))
    return sides.training(ours) if route.startswith("train") else sides.inference(threads, ours)


def run(device: mps.MTLDevice, cases: list[str], threads: int, seconds: float) -> dict[str, Any]:
    return {"interfaces": compare_cases(cases, lambda case: steps_of(device, case, threads), seconds, wide.TURNS)}
