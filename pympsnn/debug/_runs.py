"""Running a whole network once, for every image and every gradient of its weights."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.batches import MPSImageBatch, handles_of
from .._core.image import MPSImage
from .._core.image_descriptor import FORMATS
from .._ffi.arguments import Array, array, items, wrong_type
from .._ffi.library import lib
from .._nn.loss import MPSCNNLossLabels, MPSCNNLossLabelsBatch
from ..errors import MPSValueError
from ..structs import MTLSize
from ._network import Network, Step
from ._probe import parameter_gradients
from ._replica import Program, Replica, as_floats

Source = Array | MPSImage | Sequence[MPSImage]
States = Array | MPSCNNLossLabels | Sequence[MPSCNNLossLabels]


class Labels(NamedTuple):
    """The values of a batch of labels. The user's own would have their loss images overwritten."""

    values: Array
    weights: Array | None
    loss_size: MTLSize

    @property
    def size(self) -> MTLSize:
        _, height, width, channels = self.values.shape
        return MTLSize(width, height, channels)

    def cut_to(self, channels: int) -> "Labels":
        """With just the channels of a prediction, and room for each term of its loss."""
        weights = None if self.weights is None else self.weights[..., :channels]
        return Labels(self.values[..., :channels], weights, self.size._replace(depth=channels))

    def batch(self, network: Network) -> MPSCNNLossLabelsBatch:
        return MPSCNNLossLabelsBatch.from_numpy(
            network.device, self.values, self.weights, loss_image_size=self.loss_size
        )


def one_for_each(network: Network, name: str, given: object, steps: Sequence[Step]) -> Sequence[Any]:
    what = "input" if steps is network.inputs else "loss node"
    if isinstance(given, np.ndarray | MPSImageBatch | MPSCNNLossLabelsBatch | Mapping):
        raise wrong_type(network.where, name, given, f"a list, with an entry for each {what}")
    entries = () if given is None else items(network.where, name, given, f"a list, with an entry for each {what}")
    if len(entries) != len(steps):
        raise MPSValueError(
            f"{network.where}: {name} has {len(entries)} entries; it must have {len(steps)}, one for each {what}"
        )
    return entries


def source_array(where: str, name: str, given: Any) -> Array:
    if isinstance(given, list | tuple) and any(isinstance(each, MPSImage) for each in given):
        handles_of(where, name, given, "MPSImage")
        given = MPSImageBatch(given)
    values = array(where, name, given, {4: "(batch, height, width, channels)", 3: "one such image"}, FORMATS)
    return values if values.ndim == 4 else values[None]


def _labels(network: Network, name: str, given: Any, step: Step) -> Labels:
    where = network.where
    if isinstance(given, np.ndarray):
        shapes = {2: "(batch, classes)", 4: "(batch, height, width, channels)"}
        values = array(where, name, given, shapes, [np.dtype(np.float32)])
        labels = Labels(values if values.ndim == 4 else values[:, None, None], None, MTLSize(1, 1, 1))
        parameters = step.node._describe().struct.parameters
        settings = parameters.loss if step.family == lib.MPSNN_FAMILY_LOSS else parameters.yolo
        return labels._replace(loss_size=labels.size) if settings.reduction == lib.MPSNN_REDUCTION_NONE else labels
    states = [given] if isinstance(given, MPSCNNLossLabels) else given
    if not len(handles_of(where, name, states, "MPSCNNLossLabels")):
        raise MPSValueError(f"{where}: {name} is empty; it must have labels for each image")
    values = as_floats(MPSImageBatch(state.labels_image() for state in states).numpy())
    images, weights = [image for state in states if (image := state.weights_image())], None
    if images:
        if len(images) < len(states):
            raise MPSValueError(f"{where}: only some labels of {name} have weights; all or none must")
        weights = as_floats(MPSImageBatch(images).numpy())
    loss = states[0].loss_image()
    return Labels(values, weights, MTLSize(loss.width, loss.height, loss.feature_channels))


def read_arguments(
    network: Network, source_images: object, source_states: object
) -> tuple[dict[Step, Array], dict[Step, Labels]]:
    """The arguments of an encode, as arrays."""
    where = network.where
    images = one_for_each(network, "source_images", source_images, network.inputs)
    states = one_for_each(network, "source_states", source_states, network.losses)
    values = {step: source_array(where, f"source_images[{i}]", images[i]) for i, step in enumerate(network.inputs)}
    labels = {step: _labels(network, f"source_states[{i}]", states[i], step) for i, step in enumerate(network.losses)}
    sizes = {f"source_images[{i}]": len(each) for i, each in enumerate(values.values())}
    size = sizes["source_images[0]"]
    sizes |= {f"source_states[{i}]": len(each.values) for i, each in enumerate(labels.values())}
    for name, count in sizes.items():
        if count != size:
            raise MPSValueError(f"{where}: {name} has {count} entries; the first batch of images has {size}")
    return values, labels


class Run:
    """Every image in its own type, each loss, and by gradient node the gradients of a layer's parameters.

    `updates` has, by the first step of each group in `probed`, the gradients that their data source is given.
    """

    def __init__(
        self,
        network: Network,
        inputs: Mapping[Step, Array],
        labels: Mapping[Step, Labels],
        *,
        in_float32: bool,
        probed: Sequence[Sequence[Step]] = (),
    ) -> None:
        computed = [step for step in network.steps if not step.is_input]
        layers = {
            step: step.forward for step in computed if step.is_gradient and step.forward and step.forward.parameters()
        }
        readers = Counter(layers.values())
        replica = Replica(network, in_float32=in_float32)
        probes = {group[0]: replica.probe(group) for group in probed}
        replica.add_all(computed)
        batches = {step: each.batch(network) for step, each in labels.items()}
        program = Program(replica, computed, {layer for layer, count in readers.items() if count == 1})
        images, states = program.run(inputs, batches)
        self.values = dict(inputs) | {step: images.pop(step).numpy() for step in computed}
        self.losses = {step: batch.loss_images().numpy() for step, batch in batches.items()}
        self.updates = {step: probe.gradients for step, probe in probes.items()}
        self.gradients: dict[Step, dict[str, Array]] = {}
        for step, layer in layers.items():
            if readers[layer] > 1:  # a graph exports the state of a layer only if one gradient node reads it
                replica = Replica(network, in_float32=in_float32)
                replica.add(step)
                states |= Program(replica, [step], [layer]).run(self.values, {})[1]
            self.gradients[step] = parameter_gradients(layer, states[layer])
