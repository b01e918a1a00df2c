"""The size and format of every image, as the core infers them."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core.image import MPSImage
from .._core.image_descriptor import FORMATS
from .._ffi.arguments import integer
from .._ffi.library import check, ffi, lib
from ..enums import MPSImageFeatureChannelFormat
from ..errors import MPSValueError
from ._network import Network, Step
from ._replica import FLOAT32
from ._runs import Source, one_for_each, source_array

Shaped = Source | Sequence[int]


class Form(NamedTuple):
    shape: tuple[int, int, int, int]  # batch, height, width, channels
    format: MPSImageFeatureChannelFormat


def _form_of_image(image: MPSImage, batch: int) -> Form:
    return Form((batch, image.height, image.width, image.feature_channels), image.feature_channel_format)


def _form(where: str, name: str, given: Any) -> Form:
    first = given[0] if isinstance(given, Sequence) and given else given
    if isinstance(first, MPSImage):  # whose values may not be there yet
        return _form_of_image(first, 1 if first is given else len(given))
    if isinstance(first, numbers.Real) and first is not given:
        if len(given) not in (3, 4):
            wanted = "(batch, height, width, channels), or the last three"
            raise MPSValueError(f"{where}: {name} has {len(given)} sizes; it must be {wanted}")
        sizes, format = [1, *(integer(where, f"a size of {name}", size, lowest=1) for size in given)][-4:], FLOAT32
    else:
        values = source_array(where, name, given)
        sizes, format = list(values.shape), FORMATS[values.dtype]
    batch, height, width, channels = sizes
    return Form((batch, height, width, channels), format)


def forms_of(network: Network, source_images: object) -> dict[Step, Form]:
    """Empty without the sources, since a graph has no sizes of its own."""
    if source_images is None:
        return {}
    where, given = network.where, one_for_each(network, "source_images", source_images, network.inputs)
    forms = {step: _form(where, f"source_images[{i}]", given[i]) for i, step in enumerate(network.inputs)}
    batch = max(form.shape[0] for form in forms.values())
    if others := {form.shape[0] for form in forms.values()} - {batch}:
        raise MPSValueError(f"{where}: source_images has batches of {batch} and {min(others)}; they must be alike")

    sources = [((width, height, channels), format) for (_, height, width, channels), format in forms.values()]
    results, count = ffi.new("mpsnn_image_shape[]", len(network.computed)), ffi.new("size_t *")
    check(lib.mpsnn_graph_shapes(network.graph._handle, sources, len(sources), results, len(results), count))
    for step, result in zip(network.computed, results, strict=True):
        shape = batch, result.size.height, result.size.width, result.size.channels
        forms[step] = Form(shape, MPSImageFeatureChannelFormat(result.format))
    return forms
