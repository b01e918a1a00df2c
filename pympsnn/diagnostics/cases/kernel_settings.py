"""Offsets, clip rectangles, channel offsets and edge modes. The whole prefilled destination is compared."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pympsnn as mps

from ..graph_helpers import Format, commands, configured, device
from ..kernel_helpers import PREFILL, Edge, MakeKernel, batch, encoded, factory, gradient_from, rectangle, with_states
from .convolution import random_layer
from .kernel_layers import weight_gradients
from .kernels import PAIRS, distinct
from .table import Outputs, Rng, add

# Every kernel here uses whole slices of four channels, because Apple's handling of a partial slice is unknown.
SOURCE, DESTINATION = (2, 5, 6, 12), (2, 4, 5, 16)
CHANNELS = {"source_feature_channel_offset": 4, "source_feature_channel_max_count": 4}
SETTINGS: dict[str, dict[str, Any]] = {
    "offset": {"offset": (-2, 3, 0)},
    "clamp": {"offset": (-1, 2, 0), "edge_mode": Edge.CLAMP},
    "clip": {"offset": (1, 1, 0), "clip_rect": rectangle(2, 1, 9, 2)},
    "channels": CHANNELS | {"destination_feature_channel_offset": 8},
}


def layered(kind: Any, outputs: int = 4, **settings: Any) -> Callable[[Rng], Any]:
    return lambda rng: kind(device(), random_layer(rng, outputs, 2, 3, 4, **settings))


def plain(kind: Any, *arguments: object, **settings: object) -> Callable[[Rng], Any]:
    return lambda _: factory(kind, *arguments, **settings)()


SUB_PIXEL: dict[str, Any] = {"descriptor_class": mps.MPSCNNSubPixelConvolutionDescriptor, "sub_pixel_scale_factor": 2}
KERNELS = {
    "convolution": layered(mps.MPSCNNConvolution, stride_in_pixels_x=2),
    "sub-pixel": layered(mps.MPSCNNConvolution, 16, **SUB_PIXEL),
    "transpose": layered(mps.MPSCNNConvolutionTranspose, stride_in_pixels_x=2),
    "max-pooling": plain(mps.MPSCNNPoolingMax, 3, 2, 2, 1),
    "average-pooling": plain(mps.MPSCNNPoolingAverage, 3, 2, 2, 1, zero_pad_size_x=1),
    "spatial": plain(mps.MPSCNNSpatialNormalization, 3, 3, beta=0.6),
    "neuron": plain(mps.MPSCNNNeuronSigmoid),
    "soft-max": plain(mps.MPSCNNSoftMax),
    "upsampling": plain(mps.MPSCNNUpsamplingNearest, 2, 3),
    "slice": plain(mps.MPSNNSlice),
    "pad": plain(mps.MPSNNPad),
}


def with_settings(rng: Rng, make: Callable[[Rng], Any], sources: int = 1, **settings: object) -> Outputs:
    values = [distinct(rng, SOURCE) for _ in range(sources)]
    return {"result": encoded(configured(make(rng), **settings), *values, into=DESTINATION)}


def gradient(rng: Rng, name: str, **settings: Any) -> Outputs:
    """The forward kernel's settings reach the gradient through the state."""
    x, found = distinct(rng, (*SOURCE[:3], 4)), {}
    if name == "convolution":
        layer = random_layer(rng, 4, 2, 3, 4, stride_in_pixels_x=2)
        make, back = factory(mps.MPSCNNConvolution, layer), factory(mps.MPSCNNConvolutionGradient, layer)
    else:
        make, back = PAIRS[name]
    shape = (*DESTINATION[:3], 4)
    found["result"], states = with_states(configured(make(), **settings), x, into=shape)
    incoming = rng.normal(size=(2, 2, 3, 4) if "clip_rect" in settings else shape)
    found["gradient"] = gradient_from(back(), incoming, x, states)
    return found | (weight_gradients(states[0]) if name == "convolution" else {})


def several_images(rng: Rng, make: MakeKernel) -> Outputs:
    """The last two of three images in one MPSImage go to the first two of another."""
    descriptor = mps.MPSImageDescriptor(Format.FLOAT32, 6, 5, 8, 3)
    source, destination = mps.MPSImage(device(), descriptor), mps.MPSImage(device(), descriptor)
    for index, values in enumerate(rng.normal(size=(3, 5, 6, 8)).astype(np.float32)):
        source.write_bytes(values, image_index=index)
        destination.write_bytes(np.full_like(values, PREFILL), image_index=index)
    kernel = configured(make(), offset=(0, 0, 1), clip_rect=rectangle(0, 0, 6, 5, 0, 2))
    with commands() as buffer:
        kernel.encode(buffer, source, destination_image=destination)
    return {"result": destination.numpy()}


def joined(rng: Rng) -> Outputs:
    """Two kernels read one temporary and fill the halves of another."""
    source, result = batch(distinct(rng, (1, 5, 6, 4)))[0], batch(np.zeros((1, 5, 6, 8)))[0]
    with commands() as buffer:
        shared = factory(mps.MPSCNNNeuronTanH, 1, 1)().encode(buffer, source)
        shared.read_count = 2
        both = mps.MPSTemporaryImage(buffer, mps.MPSImageDescriptor(Format.FLOAT32, 6, 5, 8))
        for first, kind in ((0, mps.MPSCNNPoolingMax), (4, mps.MPSCNNPoolingAverage)):
            pool = factory(kind, 3, 3, 1, 1, destination_feature_channel_offset=first)()
            pool.encode(buffer, shared, destination_image=both)
        factory(mps.MPSCNNSoftMax)().encode(buffer, both, destination_image=result)
    return {"result": result.numpy()}


for kernel_name, maker in KERNELS.items():
    for setting, chosen in SETTINGS.items():
        if (kernel_name, setting) != ("transpose", "clamp"):
            add(
                f"kernel-setting/{kernel_name}-{setting}",
                with_settings,
                maker,
                **{"source_feature_channel_max_count": 4} | chosen,
            )
for kernel_name in ("convolution", "max-pooling", "average-pooling", "tanh"):
    for setting in ("offset", "clamp", "clip"):
        # Beyond the edge, a max pooling would have ties, whose gradient depends on the device.
        if kernel_name != "max-pooling" or setting == "clip":
            add(f"kernel-setting/{kernel_name}-gradient-{setting}", gradient, kernel_name, **SETTINGS[setting])

PART, OTHER_PART = rectangle(1, 2, 4, 3), rectangle(2, 0, 4, 3)
add(
    "kernel-setting/transpose-kernel-offset", with_settings, KERNELS["transpose"], kernel_offset_x=1, kernel_offset_y=-1
)
add("kernel-setting/reduction-source-clip", with_settings, plain(mps.MPSNNReduceRowSum), clip_rect_source=PART)
add(
    "kernel-setting/weighted-source-clips",
    with_settings,
    plain(mps.MPSNNReduceFeatureChannelsAndWeightsSum),
    2,
    primary_source_clip_rect=PART,
    secondary_source_clip_rect=OTHER_PART,
)
BINARY: dict[str, dict[str, Any]] = {
    "offsets": {"primary_offset": (-1, 2, 0), "secondary_offset": (3, -1, 0), "secondary_edge_mode": Edge.CLAMP},
    "clip": {"clip_rect": rectangle(2, 1, 9, 2), "secondary_stride_in_pixels_x": 0},
    "channels": {
        "primary_source_feature_channel_offset": 8,
        "secondary_source_feature_channel_offset": 4,
        "secondary_source_feature_channel_max_count": 4,
        "destination_feature_channel_offset": 12,
    },
}
for setting, chosen in BINARY.items():
    add(f"kernel-setting/subtract-{setting}", with_settings, plain(mps.MPSCNNSubtract), 2, **chosen)
add("kernel-setting/several-images", several_images, factory(mps.MPSCNNPoolingMax, 3, 2, 1, 1))
add("kernel-setting/several-images-reduced", several_images, factory(mps.MPSNNReduceRowSum))
add("kernel-setting/joined-temporaries", joined)
