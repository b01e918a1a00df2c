"""Image formats, layouts, regions, views and temporaries."""

import numpy as np

import pympsnn as mps
from pympsnn._core.image_descriptor import DTYPES

from ..graph_helpers import Array, Format, commands, configured, device, floats, graph_of, run
from .table import EXACT, HALF, SHAPE, Outputs, Rng, add, slug

Layout = mps.MPSDataLayout
LAYOUTS = {"hwc": Layout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS, "chw": Layout.FEATURE_CHANNELS_X_HEIGHT_X_WIDTH}
HEIGHT, WIDTH, CHANNELS = 5, 7, 11


def pixels(rng: Rng, format: Format, *shape: int) -> Array:
    dtype = DTYPES[format]
    return (rng.random(shape) * (np.iinfo(dtype).max if dtype.kind == "u" else 1)).astype(dtype)


def doubling() -> mps.MPSNNGraph:
    return graph_of(mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode("x"), 2))


def doubled(image: mps.MPSImage) -> Array:
    """Read the image through a kernel. A write and a read with the same layout mistake would cancel out."""
    with commands() as buffer:
        result = doubling().encode(buffer, [image])
    assert result is not None
    return result.numpy()


def source_format(rng: Rng, format: Format) -> Outputs:
    image = mps.MPSImage.from_numpy(device(), pixels(rng, format, HEIGHT, WIDTH, CHANNELS))
    return {"read": image.numpy(), "doubled": doubled(image)}


def result_format(rng: Rng, format: Format) -> Outputs:
    node = mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode("x"))
    return {"result": run(graph_of(node, format), x=rng.uniform(-0.2, 1.2, SHAPE))}


def layout(rng: Rng, order: Layout, channels: int) -> Outputs:
    image = mps.MPSImage(device(), mps.MPSImageDescriptor(Format.FLOAT32, WIDTH, HEIGHT, channels))
    image.write_bytes(floats(rng.random(HEIGHT * WIDTH * channels)), order)
    found = {name: np.zeros(HEIGHT * WIDTH * channels, np.float32) for name in LAYOUTS}
    for name, values in found.items():
        image.read_bytes(values, LAYOUTS[name])
    return found | {"doubled": doubled(image)}


def region(rng: Rng, order: Layout, format: Format) -> Outputs:
    image = mps.MPSImage.from_numpy(device(), pixels(rng, format, HEIGHT, WIDTH, CHANNELS))
    image.write_bytes(pixels(rng, format, 3 * 2 * 4), order, region=((2, 1, 0), (3, 2, 1)), feature_channel_info=(4, 4))
    part = np.zeros(4 * 3 * 4, DTYPES[format])
    image.read_bytes(part, order, region=((1, 2, 0), (4, 3, 1)), feature_channel_info=(4, 4))
    return {"part": part, "whole": image.numpy()}


def channel_view(rng: Rng) -> Outputs:
    parent = mps.MPSImage.from_numpy(device(), pixels(rng, Format.FLOAT32, HEIGHT, WIDTH, CHANNELS))
    parent.sub_image((4, 4)).write_bytes(pixels(rng, Format.FLOAT32, HEIGHT, WIDTH, 4))
    return {"parent": parent.numpy(), "doubled": doubled(parent.sub_image((4, 7)))}


def batch_views(rng: Rng) -> Outputs:
    parent = mps.MPSImage(device(), mps.MPSImageDescriptor(Format.FLOAT32, WIDTH, HEIGHT, CHANNELS, 3))
    for index in range(3):
        parent.write_bytes(pixels(rng, Format.FLOAT32, HEIGHT, WIDTH, CHANNELS), image_index=index)
    return {"parent": parent.numpy(), "doubled": np.array([doubled(view) for view in parent.batch_representation()])}


def temporary(rng: Rng) -> Outputs:
    """A temporary result is read by another graph, after the first part of the work was committed."""
    first = configured(doubling(), destination_image_allocator=mps.MPSTemporaryImage.default_allocator())
    source = mps.MPSImage.from_numpy(device(), pixels(rng, Format.FLOAT32, HEIGHT, WIDTH, CHANNELS))
    with commands() as buffer:
        middle = first.encode(buffer, [source])
        buffer.commit_and_continue()
        result = middle and doubling().encode(buffer, [middle])
    assert result is not None
    return {"result": result.numpy()}


def export(rng: Rng) -> Outputs:
    middle = mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode("x"), 2).result_image
    configured(middle, export_from_graph=True, image_allocator=mps.MPSImage.default_allocator())
    ends = [mps.MPSCNNNeuronLinearNode(middle, factor).result_image for factor in (4, -8)]
    ends[1].image_allocator = mps.MPSImage.default_allocator()
    source = mps.MPSImageBatch.from_numpy(device(), floats(rng.random(SHAPE)))
    graph = configured(mps.MPSNNGraph(device(), ends), format=Format.FLOAT32)
    others: list[mps.MPSImageBatch] = []
    with commands() as buffer:
        result = graph.encode_batch(buffer, [source], None, others)
    return {"result": np.asarray(result), "others": np.array([batch.numpy() for batch in others])}


for each in DTYPES:
    add(f"image/from-{slug(each)}", source_format, each)
    # One step of a Unorm8 is just within the tolerance for half precision.
    add(f"image/to-{slug(each)}", result_format, each, tolerance=EXACT if each == Format.FLOAT32 else HALF)
for label, value in LAYOUTS.items():
    for count in (1, 2, 3, 4, CHANNELS):
        add(f"image/{label}-{count}-channels", layout, value, count, tolerance=EXACT)
    for each in (Format.FLOAT32, Format.FLOAT16):
        add(f"image/{label}-region-{slug(each)}", region, value, each, tolerance=EXACT)
add("image/channel-view", channel_view, tolerance=EXACT)
add("image/batch-views", batch_views, tolerance=EXACT)
add("image/temporary", temporary, tolerance=EXACT)
add("image/exports", export, tolerance=EXACT)
