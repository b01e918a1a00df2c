"""The kernels that have weights or labels."""

import numpy as np
from node_cases import normalizations
from node_cases.api import policy
from node_cases.convolutions import neuron_descriptor
from node_cases.losses import loss_descriptor
from reference import Custom
from support import FLOAT32, Layer

import pympsnn as mps

from .case import KernelCase, Reading, Unclipped, Whole, batch, gather, permanent


class Convolution(KernelCase):
    has_weights = True

    def arguments(self, arrays):
        return {"weights": self.node_case.data_source(arrays)}

    def wanted(self, name):
        """Leaves out the settings whose names the deprecated constructor happens to share."""
        return super().wanted(name) - {"bias_terms", "flags"}

    def with_padding(self, method):
        return self.node_case.but(self.node_case.settings | {"padding_policy": method})

    def model(self, view, origin, **arrays):
        factor, (height, width) = self.node_case.get("sub_pixel_scale_factor", 1), view.size
        method = Custom((-(-height // factor), -(-width // factor)), *view.readings["x"])
        return self.with_padding(method).objective(origin, **arrays)[:, :height, :width]


class FullyConnected(Convolution):
    offsets, required_clip, model = "ignored", (1, 1), Whole.model


class Transpose(Convolution):
    edges = ("ZERO",)

    def extras(self, commands, images, arrays):
        if not (undone := self.node_case.get("convolution_gradient_state")):
            return {}
        strides = dict(zip(["stride_in_pixels_y", "stride_in_pixels_x"], self.node_case.stride, strict=True))
        first = mps.MPSCNNConvolution(commands.device, Layer(np.ones((1, *self.node_case.kernel, 1)), **strides))
        first.padding = policy(undone[1])
        original = batch(commands.device, arrays["original"])
        _, states = first.encode_batch(commands, original, destination_state_is_temporary=True)
        return {"convolution_gradient_states": states}

    def model(self, view, origin, **arrays):
        offset = np.multiply(view.readings["x"].offset, self.node_case.stride) + view.kernel_offset
        return self.with_padding(Custom(view.size, offset)).objective(origin, **arrays)


class Binary(Convolution):
    edges, wanted = ("ZERO",), KernelCase.wanted

    def arguments(self, arrays):
        return {"convolution_data": self.node_case.data_source(arrays)} | self.node_case.terms()

    def model(self, view, origin, **arrays):
        return self.with_padding(Custom(view.size, *view.readings["x"])).formula(**arrays)


class BinaryFullyConnected(Binary):
    offsets, required_clip, model = "ignored", (1, 1), Whole.model


class Normalization(KernelCase):
    has_weights = True

    def arguments(self, arrays):
        settings = self.node_case.settings
        methods = {"epsilon": lambda _: settings["epsilon"]} if "epsilon" in settings else {}
        source = type("Terms", (normalizations.TERMS[self.node_case.kind],), methods)
        return {"data_source": source(len(arrays["x"][0, 0, 0]), arrays, settings.get("number_of_groups"))}

    def wanted(self, name):
        """Epsilon comes from the data source."""
        return super().wanted(name) - {"epsilon"}


class BatchNormalization(Normalization):
    """Where the node would use batch statistics, this runs the statistics kernels too: four passes in all."""

    needs_state = property(lambda self: self.node_case.settings.get("flags") == "ALWAYS")
    has_gradient = property(lambda self: self.node_case.settings.get("flags") != "NEVER")
    largest_clip = property(
        lambda self: self.node_case.shape[1:3] if self.needs_state else (7, 7)
    )  # for the statistics

    def arguments(self, arrays):
        kind = self.node_case.settings.get("fused_neuron_descriptor")
        return super().arguments(arrays) | {"fused_neuron_descriptor": kind and neuron_descriptor(kind, 6)}

    def encode(self, commands, kernel, images, arrays, destinations=None, *, with_states=False):
        if not (with_states or self.needs_state):
            return super().encode(commands, kernel, images, arrays, destinations)
        device, sources = commands.device, images["x"]
        if destinations is None:
            descriptor = kernel.destination_image_descriptor(sources[:1], None)
            destinations = mps.MPSImage.default_allocator().image_batch(commands, descriptor, kernel, len(sources))
        state, statistics = (
            kernel.result_state(sources[0], None, destinations[0]),
            self.statistics(kernel, destinations),
        )
        statistics.encode_batch(commands, sources, state)
        kernel.encode_batch(commands, sources, batch_normalization_state=state, destination_images=destinations)
        images["sums"] = self.build("MPSCNNBatchNormalizationStatisticsGradient", device, arrays)
        return destinations, [state]

    @staticmethod
    def statistics(kernel, destinations):
        """Returns a statistics kernel that reads the same pixels and channels as the normalization kernel."""
        statistics = mps.MPSCNNBatchNormalizationStatistics(kernel.device)
        for name in ("offset", "edge_mode", "source_feature_channel_offset", "source_feature_channel_max_count"):
            setattr(statistics, name, getattr(kernel, name))
        (x, y, _), (width, height, depth) = kernel.clip_rect
        size = min(width, destinations[0].width - x), min(height, destinations[0].height - y), depth
        statistics.clip_rect = ((0, 0, 0), size)
        return statistics

    def encode_gradient(self, commands, kernel, dy, images, states, operand, destinations=None):
        images["sums"].encode_batch(commands, dy, images["x"], states[0])
        return super().encode_gradient(commands, kernel, dy, images, states[0], operand, destinations)


class Loss(KernelCase):
    """A loss kernel's result is the gradient. `images["labels"]` holds the last encode's labels, with the loss."""

    has_gradient, needs_state = False, True

    def arguments(self, arrays):
        return {"loss_descriptor": loss_descriptor(self.node_case.settings)}

    def extras(self, commands, images, arrays):
        _, height, width, channels = arrays["labels"].shape
        size = (width, height, channels) if self.node_case.settings["reduction_type"] == "NONE" else None
        data = [arrays[name].astype("f") for name in ("labels", "weights") if name in arrays]
        images["labels"] = mps.MPSCNNLossLabelsBatch.from_numpy(commands.device, *data, loss_image_size=size)
        return {"labels": images["labels"]}

    def losses(self, device, arrays):
        images = self.images(device, arrays)
        with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
            self.encode(commands, self.kernel(device, arrays), images, arrays)
        return images["labels"].loss_images().numpy()

    def expected(self, device, arrays):
        return self.node_case.run(device, arrays, FLOAT32)[1]

    def fitted(self, arrays, view):
        repeated = Reading(edge="MIRROR_WITH_EDGE")
        return {name: each if name == "x" else gather(each, view.size, repeated) for name, each in arrays.items()}

    def model(self, view, origin, x, **others):
        """NumPy gathers the pixels that the kernel reads, and the loss node computes their gradient."""
        arrays = {"x": gather(x, view.size, view.readings["x"]).astype("f")} | others
        return self.expected(mps.MTLCreateSystemDefaultDevice(), arrays)


class Yolo(Loss):
    def arguments(self, arrays):
        return {"loss_descriptor": self.node_case.descriptor()}


class ForwardLoss(Unclipped):
    gradient_name, needs_state, channel_step = "MPSNNLossGradient", True, 0
    arguments = Loss.arguments

    def wanted(self, name):
        """The other settings come from the descriptor."""
        return {"loss_descriptor"}

    def gradient_kernel(self, device, arrays, operand):
        kernel = permanent(mps.MPSNNLossGradient(device, **self.arguments(arrays)))
        kernel.compute_label_gradients = operand == "labels"
        return kernel

    def extras(self, commands, images, arrays):
        images |= {name: batch(commands.device, arrays[name]) for name in ("labels", "weights") if name in arrays}
        return {"labels": images["labels"], "weights": images.get("weights")}

    def encode(self, commands, kernel, images, arrays, destinations=None, *, with_states=False):
        """No overload of this kernel's encode creates a destination without also creating states."""
        with_states |= destinations is None
        return super().encode(commands, kernel, images, arrays, destinations, with_states=with_states)

    def encode_gradient(self, commands, kernel, dy, images, states, operand, destinations=None):
        given = {} if destinations is None else {"destination_gradients": destinations}
        made = kernel.encode_batch(commands, dy, images["x"], images["labels"], images.get("weights"), states, **given)
        return destinations or made
